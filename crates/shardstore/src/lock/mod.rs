//! Keeps `gc` and `repair` from deleting what a writer relies on (invariant 6).
//!
//! In a store with the feature `leases`, `gc` runs beside writers. In any other store, `gc` takes
//! an exclusive lock.

mod file;
mod holder;
mod intent;
mod lease;
mod lease_name;
mod objects;
mod retired;
mod retirement;
mod survey;
mod unlock;
mod wait;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use self::file::FileLock;
pub(crate) use self::holder::machine_name;
pub use self::holder::{HolderState, LockHolder};
use self::intent::Intent;
pub(crate) use self::intent::{doubted_revisions, is_doubted};
use self::lease::Lease;
pub use self::objects::HeldLock;
use self::objects::ObjectLock;
pub(crate) use self::retired::Retired;
pub(crate) use self::retirement::Retirement;
use self::survey::Survey;
pub(crate) use self::unlock::unlock;
pub use self::unlock::{UnlockOptions, UnlockReport};
use crate::backend::IfPresent;
use crate::format::config::{Feature, LockKind};
use crate::storage::Storage;
use crate::{Error, Id, Result, files};

const FOLDER: &str = "locks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    /// For `gc`: beside writers, but not beside another `gc`.
    Collecting,
    Exclusive,
}

/// Released on drop.
pub(crate) struct Lock {
    storage: Storage,
    hold: Hold,
    /// What had been retired when the lock was taken.
    retired: Arc<Retired>,
}

enum Hold {
    /// On a local disk a lease comes with a shared `flock`, so that [`Lock::without_room`] can wait
    /// for its holder.
    Lease(Box<Lease>, #[expect(dead_code, reason = "it is only held")] Option<FileLock>),
    File(FileLock),
    Object(ObjectLock),
    /// A `flock` that stands in for a lease.
    WithoutRoom(FileLock),
}

impl Lock {
    pub fn on_store(storage: &Storage, mode: Mode, operation: &str) -> Result<Self> {
        if !storage.config()?.has(Feature::Leases) {
            let mode = if mode == Mode::Shared { mode } else { Mode::Exclusive };
            let lock = Self::acquire(storage, "store", mode, operation)?;
            // The store may have been upgraded while this process waited or sat idle.
            if !storage.reload_config()?.has(Feature::Leases) {
                return Ok(lock);
            }
        }
        let file = is_on_own_disk(storage)?
            .then(|| flock(storage, "store", Mode::Shared, operation))
            .transpose()?;
        match Lease::acquire(storage, mode, operation) {
            Ok((lease, retired)) => {
                let (storage, hold) = (storage.clone(), Hold::Lease(lease.into(), file.flatten()));
                Ok(Self { storage, hold, retired: retired.into() })
            }
            Err(error) => {
                drop(file);
                Self::without_room(storage, operation, error)
            }
        }
    }

    /// Takes an exclusive `flock`, which needs no disk space, if `error` shows that a local disk is
    /// too full even for a lease. Any other error is passed on.
    pub fn without_room(storage: &Storage, operation: &str, error: Error) -> Result<Self> {
        if !error.is_lack_of_room() || !is_on_own_disk(storage)? {
            return Err(error);
        }
        let Some(file) = flock(storage, "store", Mode::Exclusive, operation)? else {
            return Err(error);
        };
        let survey = Survey::take(storage)?;
        if !survey.leases.iter().all(|lease| lease.name.has_ended()) {
            return Err(error);
        }
        // A process that has ended has no call under way on a local disk, so its intents can go.
        survey.leases.iter().try_for_each(|lease| intent::abandon(storage, &lease.name))?;
        let (hold, retired) = (Hold::WithoutRoom(file), survey.retired(storage, None)?.into());
        storage.reload_config().map(|_| Self { storage: storage.clone(), hold, retired })
    }

    /// Makes "read a tag, then change it" one step.
    pub fn on_tags(storage: &Storage) -> Result<Self> {
        Self::acquire(storage, "tags", Mode::Exclusive, "tag")
    }

    fn acquire(storage: &Storage, subject: &str, mode: Mode, operation: &str) -> Result<Self> {
        let hold = match flock(storage, subject, mode, operation)? {
            Some(file) => Hold::File(file),
            None => Hold::Object(ObjectLock::acquire(storage, subject, mode, operation)?),
        };
        Ok(Self { storage: storage.clone(), hold, retired: Arc::default() })
    }

    /// Fails if the lock has lapsed or was removed.
    pub fn check(&self) -> Result<()> {
        let is_held = match &self.hold {
            Hold::Lease(lease, _) => lease.is_held()?,
            // Other machines cannot see this `flock`, so check that none has taken a lease.
            Hold::WithoutRoom(lock) => {
                lock.is_held() && Survey::take(&self.storage)?.leases.is_empty()
            }
            Hold::File(lock) => lock.is_held(),
            Hold::Object(lock) => lock.is_held()?,
        };
        if is_held { Ok(()) } else { Err(Error::LockLost) }
    }

    /// Writes an object that keeps data alive, such as a revision or a tag's move. The write is
    /// declared as an intent first, so `gc` learns of it however late the request arrives. Returns
    /// `false` if an existing object was kept.
    pub fn put_fenced(&self, key: &str, bytes: Bytes, if_present: IfPresent) -> Result<bool> {
        let put = || self.storage.backend().put(key, bytes.clone(), if_present);
        self.fenced(&Intent::Put { key: key.into(), bytes: bytes.clone() }, put)
    }

    /// Deletes revision objects. The deletion is declared as an intent first, so that a late
    /// request cannot destroy a revision that is copied in again.
    pub fn delete_revisions(&self, keys: Vec<String>) -> Result<()> {
        let delete = || self.storage.request_each(&keys, |key| self.storage.backend().delete(key));
        self.fenced(&Intent::Delete(keys.clone()), delete)?;
        // Whoever ends the lease repeats its last intent. By then these revisions may have been
        // copied in again, so the deletion must not stay the last.
        self.fenced(&Intent::NOTHING, || Ok(()))
    }

    fn fenced<T>(&self, intent: &Intent, act: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Hold::Lease(lease, _) = &self.hold {
            return lease.carry_out(intent, act);
        }
        self.check()?;
        let outcome = act()?;
        // If someone removed the lock meanwhile, a `gc` may have deleted the records by now.
        self.check().map(|()| outcome)
    }

    /// What `gc` had retired when the lock was taken. The holder must not come to rely on it.
    pub fn retired(&self) -> &Arc<Retired> {
        &self.retired
    }

    /// Fails if `gc` is deleting the revision. Call this before tagging, restoring or copying it
    /// in.
    pub fn refuse_retired(&self, model: &str, revision: Id) -> Result<()> {
        match self.retired.revisions.contains(&revision) {
            true => Err(Error::BeingCollected { model: model.into(), revision }),
            false => Ok(()),
        }
    }

    /// Whether a killed process had left a lease. It may also have left packs that are not in the
    /// journal.
    pub fn found_abandoned(&self) -> bool {
        matches!(&self.hold, Hold::Lease(lease, _) if lease.found_abandoned)
    }

    fn lease(&self) -> Option<&Lease> {
        if let Hold::Lease(lease, _) = &self.hold { Some(lease) } else { None }
    }
}

/// What is retired now, for a process that works under another's lock.
pub(crate) fn retired_now(storage: &Storage) -> Result<Arc<Retired>> {
    match storage.config()?.has(Feature::Leases) {
        true => Ok(Survey::take(storage)?.retired(storage, None)?.into()),
        false => Ok(Arc::default()),
    }
}

/// Whether the store was made on a local disk, and is reached as one.
pub(crate) fn is_on_own_disk(storage: &Storage) -> Result<bool> {
    let is_local = storage.root().is_some_and(|root| !files::is_on_network(root));
    Ok(is_local && storage.config()?.lock == LockKind::Flock)
}

/// `None` if the store's locks are objects.
fn flock(storage: &Storage, subject: &str, mode: Mode, purpose: &str) -> Result<Option<FileLock>> {
    let (LockKind::Flock, Some(root)) = (storage.config()?.lock, storage.root()) else {
        return Ok(None);
    };
    let lock = |name: &str| {
        FileLock::acquire(&storage.workers, &root.join(FOLDER).join(name), mode, purpose)
    };
    // A process holds the gate while it waits for the lock, so a stream of commits cannot starve
    // `gc`.
    let _gate = lock(&format!("{subject}-gate"))?;
    lock(subject).map(Some)
}
