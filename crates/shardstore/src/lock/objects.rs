//! Locks as objects, for buckets and network filesystems that have no leases. Each contender writes its own and then
//! lists, so of any two at least one sees the other.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::holder::{HolderState, LockHolder, Signature};
use super::wait::Wait;
use super::{FOLDER, Mode};
use crate::Result;
use crate::backend::IfPresent;
use crate::format::config::Feature;
use crate::id::unique_name;
use crate::shell::shell_word;
use crate::storage::Storage;

pub(crate) struct ObjectLock {
    storage: Storage,
    key: String,
}

impl ObjectLock {
    pub fn acquire(storage: &Storage, subject: &str, mode: Mode, operation: &str) -> Result<Self> {
        let (any, exclusive) =
            (format!("{FOLDER}/{subject}."), format!("{FOLDER}/{subject}.exclusive."));
        let (own, rival) = match mode {
            Mode::Shared => (format!("{any}shared."), &exclusive),
            Mode::Collecting | Mode::Exclusive => (exclusive.clone(), &any),
        };
        let lock = Self { storage: storage.clone(), key: own + &unique_name() };
        let (backend, holder) = (storage.backend(), Signature::of_this_process(operation));
        let (mut wait, mut is_written, mut gives_way) = (Wait::new(&storage.workers), false, false);
        loop {
            if !is_written && !gives_way {
                backend.put(&lock.key, holder.to_bytes(), IfPresent::Replace)?;
            }
            let keys: Vec<String> = backend.list(FOLDER)?.into_iter().map(|it| it.key).collect();
            is_written = keys.contains(&lock.key);
            let rivals = || keys.iter().filter(|key| key.starts_with(rival) && **key != lock.key);
            if is_written && rivals().next().is_none() {
                return Ok(lock);
            }
            // The first exclusive lock stays while it waits, which keeps newcomers out.
            gives_way = rivals().any(|key| {
                key.starts_with(&exclusive) && (mode == Mode::Shared || *key < lock.key)
            });
            if is_written && gives_way {
                backend.delete(&lock.key)?;
                is_written = false;
            }
            // The message names every other lock, because the one in the way may itself be waiting.
            let others = || keys.iter().filter(|key| key.starts_with(&any) && **key != lock.key);
            wait.pause(Duration::from_millis(500), || describe(storage, others()))?;
        }
    }

    pub fn is_held(&self) -> Result<bool> {
        Ok(self.storage.backend().read(&self.key, None)?.is_some())
    }
}

impl Drop for ObjectLock {
    fn drop(&mut self) {
        // If this fails, the next process that waits for the lock tells its user how to clear it.
        let _ = self.storage.backend().delete(&self.key);
    }
}

/// A lock, and what is known about its holder. It prints as a phrase.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HeldLock {
    /// Who took it.
    #[serde(flatten)]
    pub holder: LockHolder,
    /// Whether that process is still there.
    pub state: HolderState,
}

impl HeldLock {
    pub(super) fn read(storage: &Storage, key: &str) -> Result<Option<Self>> {
        let signature = storage.backend().read(key, None)?.map(|bytes| Signature::parse(&bytes));
        Ok(signature.map(|it| Self { state: it.state(), holder: it.holder }))
    }
}

impl fmt::Display for HeldLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            HolderState::Running => write!(f, "{}, which is running", self.holder),
            HolderState::Ended => write!(f, "{}, which has ended", self.holder),
            HolderState::Unknown => self.holder.fmt(f),
        }
    }
}

/// The holders of these locks, and what the user can do about them.
pub(super) fn describe<'a>(storage: &Storage, keys: impl Iterator<Item = &'a String>) -> String {
    let mut locks: Vec<HeldLock> =
        keys.take(32).filter_map(|key| HeldLock::read(storage, key).ok()?).collect();
    locks.sort_by_key(|it| {
        (it.state == HolderState::Running, it.state != HolderState::Ended, it.holder.since)
    });
    let unlock = format!("`shardstore unlock --store {}`", shell_word(storage.location()));
    let advice = match locks.first().map(|lock| (lock.state, &lock.holder.host)) {
        None => return "a lock".into(),
        Some((HolderState::Running, _)) => String::new(),
        Some(_) if storage.config().is_ok_and(|it| it.has(Feature::Leases)) => {
            "; if that has ended, its lease will lapse".into()
        }
        Some((HolderState::Ended, _)) => format!("; {unlock} clears its lock"),
        Some((HolderState::Unknown, host)) => {
            format!("; if that has ended, run {unlock} on {host}")
        }
    };
    let named: Vec<String> = locks.iter().take(4).map(HeldLock::to_string).collect();
    named.join(", and for ") + &advice
}
