//! Adds records to a store, and then the revision that needs them (invariant 2).

pub(crate) mod chain_policy;
pub(crate) mod hints;
mod pack_writer;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

pub(crate) use self::pack_writer::PackWriter;
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::format::config::Feature;
use crate::format::record::{Kind, Record};
use crate::format::tensor_map::TensorMap;
use crate::history::keys;
use crate::lock::{Lock, Mode};
use crate::read::Reader;
use crate::storage::Storage;
use crate::{Error, Id, Notice, Result, Revision};

/// So many ids are remembered before they are handed over to the index.
const MAX_CLAIMED: usize = 1 << 19;

/// The store, locked for adding. Workers share it; records go through one [`PackWriter`], which
/// must be dropped first, so that no upload outlives the lock.
pub(crate) struct Writer {
    pub catalog: Arc<Catalog>,
    pub reader: Reader,
    /// Ids whose records are on their way and not yet in the index.
    claimed: Mutex<HashSet<Id>>,
    /// `None` for a rank, for which the coordinator holds the lock.
    lock: Option<Lock>,
    has_suggested_upgrade: AtomicBool,
}

impl Writer {
    pub fn begin(storage: &Storage, operation: &str) -> Result<Self> {
        storage.create_if_absent()?;
        Self::under(storage, Some(Lock::on_store(storage, Mode::Shared, operation)?))
    }

    /// For adding records while another process holds the lock. Taking it too could wait for a `gc`
    /// that waits for that process.
    pub fn beside_lock_holder(storage: &Storage) -> Result<Self> {
        storage.reload_config().and_then(|_| Self::under(storage, None))
    }

    fn under(storage: &Storage, lock: Option<Lock>) -> Result<Self> {
        let has_suggested_upgrade = false.into();
        let catalog = Catalog::open(storage)?;
        Ok(Self {
            reader: Reader::over(&catalog),
            catalog,
            claimed: Mutex::default(),
            lock,
            has_suggested_upgrade,
        })
    }

    pub fn storage(&self) -> &Storage {
        self.reader.storage()
    }

    /// Whether the store has `feature`. Ask only when it would save room, as the user is told so if not.
    pub fn may_use(&self, feature: Feature) -> Result<bool> {
        let storage = self.storage();
        let has_it = storage.config()?.has(feature);
        if !has_it && !self.has_suggested_upgrade.swap(true, Ordering::Relaxed) {
            storage.observer().notice(&Notice::UpgradeWouldHelp(storage.location().into()));
        }
        Ok(has_it)
    }

    /// Whether `id` is known or on its way.
    pub fn has(&self, id: Id) -> Result<bool> {
        if self.claimed.lock().contains(&id) {
            return Ok(true);
        }
        self.catalog.knows(id)
    }

    /// Whether the caller is the first to bring `id`, and so must see its record into a pack.
    pub fn claim(&self, id: Id) -> bool {
        self.claimed.lock().insert(id)
    }

    /// Stores a chunk list or a segment table unless it is there, and gives its id.
    pub fn add_metadata(&self, packs: &mut PackWriter, kind: Kind, bytes: &[u8]) -> Result<Id> {
        let id = Id::of(bytes);
        if !self.has(id)? && self.claim(id) {
            packs.push(Record::of_metadata(kind, bytes)?)?;
        }
        Ok(id)
    }

    /// Makes every claimed record durable and known. No worker may be running.
    pub fn flush(&self, packs: &mut PackWriter) -> Result<()> {
        if !self.claimed.lock().is_empty() {
            packs.flush()?;
            self.catalog.include(packs.take_closed())?;
            *self.claimed.lock() = HashSet::new();
        }
        Ok(())
    }

    /// Flushes if enough has been claimed, which keeps memory bounded. Says whether it did.
    pub fn flush_if_due(&self, packs: &mut PackWriter) -> Result<bool> {
        let is_due = self.claimed.lock().len() >= MAX_CLAIMED;
        if is_due { self.flush(packs).map(|()| true) } else { Ok(false) }
    }

    /// Runs `add` again for as long as it meets damage, since what passed as known earlier in a run
    /// may lean on what proved damaged later in it.
    pub fn until_no_new_damage<T>(
        &self,
        packs: &mut PackWriter,
        mut add: impl FnMut(&mut PackWriter) -> Result<T>,
    ) -> Result<T> {
        let damage = &self.catalog.damage;
        loop {
            let found_before = damage.found_count();
            let outcome = add(packs)?;
            if damage.found_count() == found_before {
                return Ok(outcome);
            }
            self.flush(packs)?;
        }
    }

    /// Stores the bytes of a tensor map, before the revision that names it, and gives its id.
    pub fn add_map(&self, object: Bytes) -> Result<Id> {
        let id = Id::of(&object);
        self.storage().backend().put(&TensorMap::key(id), object, IfPresent::Replace).map(|_| id)
    }

    /// The store's lock, which a rank does not hold.
    pub fn lock(&self) -> Result<&Lock> {
        self.lock.as_ref().ok_or(Error::LockLost)
    }

    /// Makes a revision visible. Its records must have been flushed.
    pub fn publish(&self, revision: &Revision) -> Result<()> {
        let lock = self.lock()?;
        hints::write(&self.catalog, revision)?;
        self.storage().workers.go_on()?;
        lock.check()?;
        let (backend, key) =
            (self.storage().backend(), keys::revision(revision.model(), revision.into()));
        backend.put(&key, revision.object.clone(), IfPresent::Replace)?;
        // A `gc` that came in through a removed lock could have taken the records by now.
        lock.check()
    }
}
