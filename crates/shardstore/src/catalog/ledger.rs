//! Working notes for operations such as `verify` and `gc`. They grow with the store, so they are
//! kept in a temporary database on disk.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use rocksdb::{DB, WriteOptions};
use tempfile::TempDir;

use super::rocks;
use crate::Result;
use crate::format::pack::Place;
use crate::storage::Storage;

const PREFIX: &str = "shardstore-notes-";

pub(crate) struct Ledger {
    /// Declared before `folder`, so that the database closes before its folder is removed.
    db: DB,
    unlogged: WriteOptions,
    /// The folder, and the lock that shows it to be in use. `None` if the notes are in memory.
    folder: Option<(TempDir, File)>,
}

impl Ledger {
    pub fn new(storage: &Storage) -> Result<Self> {
        // The temporary folder is often in memory, so the cache folder comes first.
        let mut homes =
            storage.settings().cache_dir.clone().into_iter().chain([std::env::temp_dir()]);
        match homes.find_map(|home| Self::on_disk(&home)) {
            Some(ledger) => Ok(ledger),
            None => Ok(Self { db: rocks::in_memory()?, unlogged: rocks::unlogged(), folder: None }),
        }
    }

    fn on_disk(home: &Path) -> Option<Self> {
        fs::create_dir_all(home).ok()?;
        remove_abandoned(home);
        let folder = TempDir::with_prefix_in(PREFIX, home).ok()?;
        let in_use = File::open(folder.path()).ok()?;
        // If locking fails here, it also fails in `remove_abandoned`, which then leaves the folder
        // alone.
        let _ = in_use.try_lock();
        let db = DB::open(&rocks::options(), folder.path()).ok()?;
        Some(Self { db, unlogged: rocks::unlogged(), folder: Some((folder, in_use)) })
    }

    pub fn put(&self, key: &[&[u8]], value: &[u8]) -> Result<()> {
        self.checked(self.db.put_opt(key.concat(), value, &self.unlogged))
    }

    pub fn get(&self, key: &[&[u8]]) -> Result<Option<Vec<u8>>> {
        self.checked(self.db.get(key.concat()))
    }

    /// The values whose keys begin with `prefix`, in the order of their keys.
    pub fn values(&self, prefix: &[&[u8]]) -> impl Iterator<Item = Result<Vec<u8>>> + use<'_> {
        let prefix = prefix.concat();
        (self.db.prefix_iterator(&prefix).map(|item| self.checked(item)))
            .take_while(move |item| item.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix)))
            .map(|item| Ok(item?.1.into()))
    }

    /// The error for a value that this process wrote and cannot parse.
    pub fn garbled(&self) -> crate::Error {
        rocks::failure(self.path(), "a working note does not parse")
    }

    fn checked<T>(&self, outcome: Result<T, rocksdb::Error>) -> Result<T> {
        outcome.map_err(|cause| rocks::failure(self.path(), cause))
    }

    fn path(&self) -> &Path {
        self.folder.as_ref().map_or(rocks::IN_MEMORY.as_ref(), |(folder, _)| folder.path())
    }
}

/// Removes the notes of killed processes. New ones are spared, as they may not be locked yet.
fn remove_abandoned(home: &Path) {
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && let Ok(changed) = entry.metadata().and_then(|found| found.modified())
            && changed.elapsed().is_ok_and(|age| age > Duration::from_secs(24 * 3600))
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A record's place as a key that sorts by pack and offset.
pub(crate) fn place_key((pack, offset): Place) -> Vec<u8> {
    [&pack.0[..], &offset.to_be_bytes()].concat()
}
