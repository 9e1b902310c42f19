//! Working notes of `verify` and `gc`. They grow with the store, so they are kept on disk.

use rocksdb::{DB, WriteOptions};
use tempfile::TempDir;

use crate::catalog::rocks;
use crate::error::IoContext;
use crate::format::pack::Place;
use crate::{Result, Store};

pub(super) struct Ledger {
    /// Before `folder`, so that it closes before that is removed.
    db: DB,
    unlogged: WriteOptions,
    folder: TempDir,
}

impl Ledger {
    pub fn new(store: &Store) -> Result<Self> {
        // The temporary folder is often in memory, so the cache folder comes first.
        let cache =
            store.settings().cache_dir.as_ref().filter(|it| std::fs::create_dir_all(it).is_ok());
        let folder = match cache.and_then(|cache| TempDir::with_prefix_in("notes-", cache).ok()) {
            Some(folder) => folder,
            None => TempDir::with_prefix("shardstore-").at("write to", &std::env::temp_dir())?,
        };
        let db = DB::open(&rocks::options(), folder.path())
            .map_err(|it| rocks::failure(folder.path(), it))?;
        Ok(Self { db, unlogged: rocks::unlogged(), folder })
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

    /// For a value that was written by this process and does not parse.
    pub fn garbled(&self) -> crate::Error {
        rocks::failure(self.folder.path(), "a working note does not parse")
    }

    fn checked<T>(&self, outcome: Result<T, rocksdb::Error>) -> Result<T> {
        outcome.map_err(|cause| rocks::failure(self.folder.path(), cause))
    }
}

/// A record's place as a key that sorts by pack and offset.
pub(super) fn place_key((pack, offset): Place) -> Vec<u8> {
    [&pack.0[..], &offset.to_be_bytes()].concat()
}
