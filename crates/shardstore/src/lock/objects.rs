//! Locks as objects, for buckets and network filesystems. Each contender writes its own and then
//! lists, so of any two at least one sees the other.

use std::time::Duration;

use super::{FOLDER, LockHolder, Mode, Wait};
use crate::backend::IfPresent;
use crate::id::unique_name;
use crate::{Result, Store};

pub(crate) struct ObjectLock {
    store: Store,
    key: String,
}

impl ObjectLock {
    pub fn acquire(store: &Store, subject: &str, mode: Mode, operation: &str) -> Result<Self> {
        let (any, exclusive) =
            (format!("{FOLDER}/{subject}."), format!("{FOLDER}/{subject}.exclusive."));
        let (own, rival) = match mode {
            Mode::Shared => (format!("{any}shared."), &exclusive),
            Mode::Exclusive => (exclusive.clone(), &any),
        };
        let lock = Self { store: store.clone(), key: own + &unique_name() };
        let (backend, holder) = (store.backend(), LockHolder::this_process(operation));
        let (mut wait, mut is_written, mut gives_way) = (Wait::new(store), false, false);
        loop {
            if !is_written && !gives_way {
                backend.put(&lock.key, holder.to_bytes(), IfPresent::Replace)?;
            }
            let keys: Vec<String> = backend.list(FOLDER)?.into_iter().map(|it| it.key).collect();
            is_written = keys.contains(&lock.key);
            let rivals = || keys.iter().filter(|key| key.starts_with(rival) && **key != lock.key);
            let first_rival = rivals().min();
            if is_written && first_rival.is_none() {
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
            wait.pause(Duration::from_millis(500), || {
                let holder = first_rival.and_then(|key| read_holder(store, key).ok().flatten());
                let holder = holder.map_or("a lock".into(), |holder| holder.to_string());
                format!("{holder}; if that has ended, `shardstore unlock` clears its lock")
            })?;
        }
    }

    pub fn is_held(&self) -> Result<bool> {
        Ok(self.store.backend().read(&self.key, None)?.is_some())
    }
}

impl Drop for ObjectLock {
    fn drop(&mut self) {
        // What cannot be deleted now is named to whoever waits for it.
        let _ = self.store.backend().delete(&self.key);
    }
}

fn read_holder(store: &Store, key: &str) -> Result<Option<LockHolder>> {
    Ok(store.backend().read(key, None)?.map(|bytes| {
        serde_json::from_slice(&bytes).unwrap_or_else(|_| {
            let (operation, host) = ("an unknown operation".into(), "an unknown host".into());
            LockHolder { operation, host, pid: 0, since: Default::default() }
        })
    }))
}

impl Store {
    /// Removes the lock objects that killed processes left in a bucket or on a network filesystem,
    /// and says whose they were. An operation that is still running fails at its next step.
    pub fn unlock(&self, dry_run: bool) -> Result<Vec<LockHolder>> {
        self.config()?;
        let mut holders = Vec::new();
        // The files of `flock` must stay.
        let is_lock = |key: &str| key.contains(".shared.") || key.contains(".exclusive.");
        for object in self.backend().list(FOLDER)?.iter().filter(|it| is_lock(&it.key)) {
            holders.extend(read_holder(self, &object.key)?);
            if !dry_run {
                self.backend().delete(&object.key)?;
            }
        }
        Ok(holders)
    }
}
