//! Brings the index up to date.
//!
//! RocksDB allows only one writer, the primary. So a process is the primary only briefly, under an
//! exclusive lock. It reads as a secondary, which needs a shared lock only while it opens.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use rocksdb::WaitForCompactOptions;

use super::directories::Directories;
use super::index::{self, Index, Indexed, State, Stem, key, stem};
use super::insert::{gets_pointers, insert};
use super::journal::{Changes, GONE};
use super::packs::{self, Condition, Contents, Packs};
use super::rocks::{self, failure};
use crate::files::if_found;
use crate::format::pack::Entry;
use crate::format::wire::Cursor;
use crate::id::PackId;
use crate::lock::{FileLock, Mode};
use crate::parallel::batches;
use crate::storage::Storage;
use crate::{Error, Result};

/// About this many records are inserted at a time.
const RECORDS_AT_ONCE: u64 = 1 << 16;

/// What the index is to hold.
#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub storage: &'a Storage,
    pub directories: &'a Directories,
    pub packs: &'a Changes,
    pub coverage: Coverage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    /// The packs are a full listing of the store. The journal continues from this entry.
    All(Option<u64>),
    /// The packs are the journal's changes up to this entry.
    UpTo(u64),
    Some,
}

#[derive(Default)]
struct Work {
    lacking: Vec<(PackId, u64)>,
    gone: Vec<PackId>,
    state: State,
}

/// The index in `home` as it is.
pub(super) fn open(storage: &Storage, home: &Path) -> Result<Index> {
    let path = home.join("index");
    if !path.exists() {
        return Err(failure(&path, "it is not there"));
    }
    let _opening = lock(storage, home, Mode::Shared)?;
    Index::secondary(&path)
}

fn lock(storage: &Storage, home: &Path, mode: Mode) -> Result<FileLock> {
    match FileLock::acquire(&storage.workers, &home.join("index.lock"), mode, "an index update") {
        Err(error @ Error::Io { .. }) => Err(failure(home, error)),
        outcome => outcome,
    }
}

impl Update<'_> {
    /// Opens the index in `home`, up to date. Fails with [`Error::Index`] if `home` cannot hold one.
    pub fn apply_in(self, home: &Path, rebuild: bool) -> Result<Index> {
        let (path, mut read_ahead) = (home.join("index"), Vec::new());
        if !rebuild
            && let Ok(index) = open(self.storage, home)
            && let Ok(work) = self.work_for(&index)
        {
            if work.lacking.is_empty() && work.gone.is_empty() && work.state == index.state()? {
                return Ok(index);
            }
            // Read some directories before taking the lock, since other processes of this machine
            // must wait while it is held.
            let first = &work.lacking[..work.lacking.len().min(32)];
            read_ahead = packs::read_directories(self.storage, first).collect::<Result<_>>()?;
        }
        let _updating = lock(self.storage, home, Mode::Exclusive)?;
        let update = |from_nothing: bool, read_ahead| {
            if from_nothing {
                let removed =
                    if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
                if_found(removed).map_err(|cause| failure(&path, cause))?;
            }
            self.apply_to(&Index::primary(&path)?, read_ahead)?;
            Index::secondary(&path)
        };
        match update(rebuild, read_ahead) {
            Err(Error::Index { .. }) => update(true, Vec::new()),
            outcome => outcome,
        }
    }

    pub fn apply_in_memory(self) -> Result<Index> {
        let index = Index { db: rocks::in_memory()?, path: rocks::IN_MEMORY.into() };
        self.apply_to(&index, Vec::new()).map(|()| index)
    }

    /// What the index lacks or has too much. Fails if it must be rebuilt.
    fn work_for(self, index: &Index) -> Result<Work> {
        let mut work = Work { state: index.state()?, ..Work::default() };
        let mut compare = |pack, indexed: Option<Indexed>, size| {
            match (indexed, size) {
                (None, GONE) => {}
                (None, _) => work.lacking.push((pack, size)),
                (Some(_), GONE) => work.gone.push(pack),
                (Some(it), _) if it.size == size && it.has_directory => {}
                (Some(it), _)
                    if it.size == size
                        && !packs::has_whole_directory(self.storage, pack, size)? => {}
                _ => return Err(failure(&index.path, "a pack has changed")),
            }
            Ok(())
        };
        if let Coverage::All(_) = self.coverage {
            let mut unseen: Packs = self.packs.clone();
            for item in index.packs(&[]) {
                let (pack, indexed) = item?;
                compare(pack, Some(indexed), unseen.remove(&pack).unwrap_or(GONE))?;
            }
            unseen.into_iter().try_for_each(|(pack, size)| compare(pack, None, size))?;
        } else {
            self.packs
                .iter()
                .try_for_each(|(&pack, &size)| compare(pack, index.pack(pack)?, size))?;
        }
        let State { position, packs, stale_packs } = work.state;
        let (added, gone) = (work.lacking.len() as u64, work.gone.len() as u64);
        let (position, packs) = match self.coverage {
            // An index that had every listed pack need not go back in the journal.
            Coverage::All(Some(after)) if added + gone == 0 => {
                (position.max(Some(after)), self.packs.len() as u64)
            }
            Coverage::All(position) => (position, self.packs.len() as u64),
            Coverage::UpTo(last) => {
                (position.map(|it| it.max(last)), (packs + added).saturating_sub(gone))
            }
            Coverage::Some => (position, (packs + added).saturating_sub(gone)),
        };
        Ok(Work { state: State { position, packs, stale_packs: stale_packs + gone }, ..work })
    }

    fn apply_to(self, index: &Index, mut read_ahead: Vec<Contents>) -> Result<()> {
        let (Work { mut lacking, gone, mut state }, storage) =
            (self.work_for(index)?, self.storage);
        // A process may have died between naming a pack and syncing its folder.
        let mut folders = HashSet::new();
        for (pack, _) in lacking.iter().filter(|(pack, _)| folders.insert(pack.0[0])) {
            storage.backend().make_durable(&pack.key())?;
        }
        read_ahead.retain(|it| lacking.contains(&(it.pack, it.size)));
        lacking.retain(|(pack, _)| !read_ahead.iter().any(|it| it.pack == *pack));
        let read = read_ahead.into_iter().map(Ok).chain(packs::read_directories(storage, &lacking));
        for some in batches(read, RECORDS_AT_ONCE, |pack| 1 + pack.entries.len() as u64) {
            self.insert(index, some?)?;
        }
        gone.iter().try_for_each(|pack| put(index, &key(index::PACKS, &pack.0), &[]))?;
        if state.stale_packs * 4 > state.packs {
            purge(index)?;
            state.stale_packs = 0;
        }
        put(index, index::STATE, &state.to_bytes())?;
        index.checked(index.db.flush())?;
        // If the primary closed at once, compaction would never get to run.
        index.checked(index.db.wait_for_compact(&WaitForCompactOptions::default()))
    }

    fn insert(self, index: &Index, mut packs: Vec<Contents>) -> Result<()> {
        let damaged = packs.iter().filter(|it| it.condition == Condition::Scanned);
        self.directories.damaged.lock().extend(damaged.map(|it| it.pack));
        packs.retain(|it| it.condition != Condition::Gone);
        insert(self.storage, index, &packs)?;
        for contents in packs {
            if gets_pointers(self.storage, &contents)? {
                self.directories.offer(self.storage, contents.pack, contents.entries)?;
            }
        }
        Ok(())
    }
}

/// Drops the records of packs that have gone. It reads nothing from the store.
fn purge(index: &Index) -> Result<()> {
    let packs: HashSet<PackId> = index.packs(&[]).map(|it| Ok(it?.0)).collect::<Result<_>>()?;
    let stems: HashSet<Stem> = packs.iter().copied().map(stem).collect();
    // Layouts come last, since a layout is kept only if its record is still there.
    for prefix in [index::RECORDS, index::POINTERS, index::LAYOUTS] {
        for item in index.items(vec![prefix]) {
            let ((key, value), mut kept) = (item?, Vec::new());
            let mut rest = Cursor(&value);
            while !rest.0.is_empty() {
                let before = rest.0;
                let stays = match prefix {
                    index::RECORDS => Entry::read_after_id(crate::Id([0; 32]), &mut rest)
                        .map(|entry| Ok(packs.contains(&entry.pack))),
                    index::POINTERS => rest.array().map(|stem| Ok(stems.contains(&stem))),
                    _ => rest.id().map(|id| index.entries(id).map(|left| !left.is_empty())),
                };
                if stays.ok_or_else(|| index.garbled())?? {
                    kept.extend(&before[..before.len() - rest.0.len()]);
                }
            }
            if kept.len() < value.len() {
                put(index, &key, &kept)?;
            }
        }
    }
    index.db.compact_range::<&[u8], &[u8]>(None, None);
    Ok(())
}

/// An empty value deletes the key.
fn put(index: &Index, key: &[u8], value: &[u8]) -> Result<()> {
    index.checked(match value {
        [] => index.db.delete_opt(key, &rocks::unlogged()),
        _ => index.db.put_opt(key, value, &rocks::unlogged()),
    })
}
