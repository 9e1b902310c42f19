//! The RocksDB index, a cache of the packs' directories (invariant 1).
//!
//! RocksDB admits one writer, so a process is its primary only briefly, under an exclusive lock,
//! and reads as a secondary, which takes a shared lock only to open.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use rocksdb::{DB, WaitForCompactOptions};

use super::packs::{self, Condition, Contents, Packs};
use super::rocks::{self, failure};
use crate::files::if_found;
use crate::format::pack::Entry;
use crate::format::wire::Cursor;
use crate::id::PackId;
use crate::lock::{FileLock, Mode};
use crate::storage::Storage;
use crate::{Error, Id, Notice, Result};

/// Id to its records. The prefixes change if the values' layout ever does.
const RECORDS: u8 = b'r';
/// Blob to its chunk lists, and file content to its segment directories.
const LAYOUTS: u8 = b'l';
/// Pack to its size. It is written after the pack's records, so it vouches for them.
const PACKS: u8 = b'p';
/// Follows the size of a pack whose directory could not be used, and may be restored or understood yet.
const WITHOUT_DIRECTORY: u8 = 1;

/// Whether a list of packs is the store's whole list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    All,
    Some,
}

pub(super) struct Index {
    db: DB,
    path: PathBuf,
}

impl Index {
    /// Opens the index in `home` with `packs` in it. Fails with [`Error::Index`] if `home` cannot
    /// hold one.
    pub fn reconciled(
        storage: &Storage,
        home: &Path,
        packs: &Packs,
        coverage: Coverage,
        rebuild: bool,
    ) -> Result<Self> {
        let path = home.join("index");
        let lock = |mode| match FileLock::acquire(
            &storage.workers,
            &home.join("index.lock"),
            mode,
            "an index update",
        ) {
            Err(error @ Error::Io { .. }) => Err(failure(&path, error)),
            outcome => outcome,
        };
        if !rebuild && path.exists() {
            let _opening = lock(Mode::Shared)?;
            if let Ok(index) = Self::secondary(&path)
                && index.lacking(storage, packs, coverage).is_ok_and(|lacking| lacking.is_empty())
            {
                return Ok(index);
            }
        }
        let _updating = lock(Mode::Exclusive)?;
        let update = |from_nothing: bool| {
            if from_nothing {
                let removed =
                    if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
                if_found(removed).map_err(|cause| failure(&path, cause))?;
            }
            Self::primary(&path)?.take_in(storage, packs, coverage)?;
            Self::secondary(&path)
        };
        match update(rebuild) {
            Err(Error::Index { .. }) => update(true),
            outcome => outcome,
        }
    }

    pub fn in_memory(storage: &Storage, packs: &Packs) -> Result<Self> {
        let index = Self { db: rocks::in_memory()?, path: rocks::IN_MEMORY.into() };
        index.take_in(storage, packs, Coverage::Some).map(|()| index)
    }

    fn primary(path: &Path) -> Result<Self> {
        let db = DB::open(&rocks::options(), path).map_err(|cause| failure(path, cause))?;
        Ok(Self { db, path: path.to_owned() })
    }

    fn secondary(path: &Path) -> Result<Self> {
        let db = DB::open_as_secondary(&rocks::options(), path, path);
        Ok(Self { db: db.map_err(|cause| failure(path, cause))?, path: path.to_owned() })
    }

    pub fn entries(&self, id: Id) -> Result<Vec<Entry>> {
        self.values(RECORDS, id, |bytes| Entry::read_after_id(id, bytes))
    }

    pub fn layouts(&self, subject: Id) -> Result<Vec<Id>> {
        self.values(LAYOUTS, subject, |bytes| bytes.id())
    }

    fn values<T>(
        &self,
        prefix: u8,
        id: Id,
        read: impl Fn(&mut Cursor) -> Option<T>,
    ) -> Result<Vec<T>> {
        let Some(value) = self.checked(self.db.get_pinned(key(prefix, id)))? else {
            return Ok(Vec::new());
        };
        Cursor(&value).rest(read).ok_or_else(|| failure(&self.path, "a value does not parse"))
    }

    /// The `packs` that are not in the index. Fails if the index is better built anew.
    fn lacking(
        &self,
        storage: &Storage,
        packs: &Packs,
        coverage: Coverage,
    ) -> Result<Vec<(PackId, u64)>> {
        let (mut lacking, mut gone) = (packs.clone(), 0);
        for item in self.db.prefix_iterator([PACKS]) {
            let (key, size) = self.checked(item)?;
            let Some(Ok(pack)) = key.strip_prefix(&[PACKS]).map(<[u8; 16]>::try_from) else {
                break;
            };
            let pack = PackId(pack);
            let Some(listed) = lacking.remove(&pack) else {
                gone += 1;
                continue;
            };
            match size.strip_prefix(&listed.to_le_bytes()) {
                Some([]) => {}
                Some([WITHOUT_DIRECTORY])
                    if !packs::has_whole_directory(storage, pack, listed)? => {}
                _ => return Err(failure(&self.path, "a pack has changed")),
            }
        }
        if coverage == Coverage::All && gone > packs.len() + 64 {
            return Err(failure(&self.path, "most of it is out of date"));
        }
        Ok(lacking.into_iter().collect())
    }

    fn take_in(&self, storage: &Storage, packs: &Packs, coverage: Coverage) -> Result<()> {
        let lacking = self.lacking(storage, packs, coverage)?;
        // A process may have died between naming a pack and syncing its folder.
        let mut folders = HashSet::new();
        for (pack, _) in lacking.iter().filter(|(pack, _)| folders.insert(pack.0[0])) {
            storage.backend().make_durable(&pack.key())?;
        }
        for contents in packs::read_directories(storage, &lacking) {
            let contents = contents?;
            if contents.condition == Condition::Scanned {
                storage.observer().notice(&Notice::FoundDamage(contents.pack.key()));
            }
            if contents.condition != Condition::Gone {
                self.insert(&contents)?;
            }
        }
        self.checked(self.db.flush())?;
        // A primary that left at once would never compact.
        self.checked(self.db.wait_for_compact(&WaitForCompactOptions::default()))
    }

    fn insert(&self, contents: &Contents) -> Result<()> {
        let unlogged = rocks::unlogged();
        let put = |key: &[u8], value: &[u8]| self.checked(self.db.put_opt(key, value, &unlogged));
        let mut value = Vec::new();
        for entry in &contents.entries {
            let id = entry.header.id;
            let mut entries = self.entries(id)?;
            entries.retain(|other| other.place() != entry.place());
            value.clear();
            entries.iter().chain([entry]).for_each(|entry| entry.write_after_id(&mut value));
            put(&key(RECORDS, id), &value)?;

            if let Some(subject) = entry.header.kind.subject() {
                let others = self.layouts(subject)?.into_iter().filter(|other| *other != id);
                let layouts: Vec<u8> = others.chain([id]).flat_map(|id| id.0).collect();
                put(&key(LAYOUTS, subject), &layouts)?;
            }
        }
        let mut size = contents.size.to_le_bytes().to_vec();
        size.extend((contents.condition != Condition::Whole).then_some(WITHOUT_DIRECTORY));
        put(&[&[PACKS][..], &contents.pack.0].concat(), &size)
    }

    fn checked<T>(&self, outcome: Result<T, rocksdb::Error>) -> Result<T> {
        outcome.map_err(|cause| failure(&self.path, cause))
    }
}

fn key(prefix: u8, id: Id) -> [u8; 33] {
    let mut key = [prefix; 33];
    key[1..].copy_from_slice(&id.0);
    key
}
