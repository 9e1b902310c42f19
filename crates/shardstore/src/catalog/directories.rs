//! Reads and caches the directories of packs that have only pointers in the index.
//!
//! A full index entry takes a good share of a small record's size, and a run of sparse steps adds
//! millions of small records. So the index only points to their pack, and the pack's directory is
//! read once by each operation that needs it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::ledger::Ledger;
use super::packs::{self, Condition};
use crate::format::pack::Entry;
use crate::format::wire::Cursor;
use crate::id::PackId;
use crate::storage::Storage;
use crate::{Id, Result};

/// Further entries go to working notes on disk (invariant 12).
const MOST_IN_MEMORY: usize = if cfg!(test) { 64 } else { 1 << 18 };

#[derive(Default)]
pub(super) struct Directories {
    /// Each slot has its own lock, so that a directory is read once even if several threads want
    /// it.
    by_pack: Mutex<HashMap<PackId, Arc<Mutex<Option<Directory>>>>>,
    /// Directories that an earlier operation read, and that this one has not used yet.
    inherited: Mutex<HashMap<PackId, Directory>>,
    in_memory: AtomicUsize,
    overflow: Mutex<Option<Arc<Ledger>>>,
    /// Packs whose directories proved damaged. The catalog takes them from here to note the damage.
    pub damaged: Mutex<Vec<PackId>>,
}

/// Directories to pass on to the next operation. Packs never change, so they stay valid.
#[derive(Default)]
pub(crate) struct UsedDirectories(HashMap<PackId, Directory>);

enum Directory {
    /// The entries, and their positions sorted by their ids and subjects.
    InMemory(Vec<Entry>, Vec<(Id, usize)>),
    OnDisk(Arc<Ledger>),
}

/// The ids by which a record is looked up.
pub(super) fn names_of(entry: &Entry) -> impl Iterator<Item = Id> + use<> {
    entry.header.kind.subject().into_iter().chain([entry.header.id])
}

impl Directories {
    /// The records of `pack` whose id or subject is `id`. `None` if the pack has gone.
    pub fn find(
        &self,
        storage: &Storage,
        (pack, size): (PackId, u64),
        id: Id,
    ) -> Result<Option<Vec<Entry>>> {
        let slot = self.by_pack.lock().entry(pack).or_default().clone();
        let mut slot = slot.lock();
        if slot.is_none() {
            *slot = self.inherited.lock().remove(&pack);
        }
        let directory = match &mut *slot {
            Some(directory) => directory,
            none => match packs::read_directory(storage, pack, size)? {
                contents if contents.condition == Condition::Gone => return Ok(None),
                contents => {
                    if contents.condition == Condition::Scanned {
                        self.damaged.lock().push(pack);
                    }
                    none.insert(self.keep(storage, contents.entries)?)
                }
            },
        };
        match directory {
            Directory::InMemory(entries, names) => {
                let from_first = names[names.partition_point(|it| it.0 < id)..].iter();
                let found = from_first.take_while(|it| it.0 == id);
                Ok(Some(found.map(|it| entries[it.1].clone()).collect()))
            }
            Directory::OnDisk(ledger) => {
                let value = ledger.get(&[&pack.0, &id.0])?.unwrap_or_default();
                let entries = Cursor(&value).rest(|bytes| Entry::read_after_id(bytes.id()?, bytes));
                entries.map(Some).ok_or_else(|| ledger.garbled())
            }
        }
    }

    /// Keeps a directory that has just been read for the index, if memory has room for it.
    pub fn offer(&self, storage: &Storage, pack: PackId, entries: Vec<Entry>) -> Result<()> {
        if self.has_room_for(&entries) {
            let directory = self.keep(storage, entries)?;
            self.by_pack.lock().insert(pack, Arc::new(Mutex::new(Some(directory))));
        }
        Ok(())
    }

    /// Takes out the in-memory directories that this operation has used.
    pub fn take_used(&self) -> UsedDirectories {
        let slots = std::mem::take(&mut *self.by_pack.lock()).into_iter();
        let used = slots.filter_map(|(pack, slot)| Some((pack, slot.lock().take()?)));
        UsedDirectories(used.filter(|it| matches!(it.1, Directory::InMemory(..))).collect())
    }

    pub fn inherit(&self, UsedDirectories(used): UsedDirectories) {
        for directory in used.values() {
            if let Directory::InMemory(entries, _) = directory {
                self.in_memory.fetch_add(entries.len(), Ordering::Relaxed);
            }
        }
        *self.inherited.lock() = used;
    }

    /// Makes the next lookup read the pack again.
    pub fn clear(&self) {
        self.inherited.lock().clear();
        self.by_pack.lock().clear();
        self.in_memory.store(0, Ordering::Relaxed);
        *self.overflow.lock() = None;
    }

    fn has_room_for(&self, entries: &[Entry]) -> bool {
        self.in_memory.load(Ordering::Relaxed) + entries.len() <= MOST_IN_MEMORY
    }

    fn keep(&self, storage: &Storage, entries: Vec<Entry>) -> Result<Directory> {
        let named =
            entries.iter().zip(0..).flat_map(|(it, at)| names_of(it).map(move |id| (id, at)));
        let mut names: Vec<(Id, usize)> = named.collect();
        names.sort();
        if self.has_room_for(&entries) {
            self.in_memory.fetch_add(entries.len(), Ordering::Relaxed);
            return Ok(Directory::InMemory(entries, names));
        }
        let ledger = match &mut *self.overflow.lock() {
            Some(ledger) => ledger.clone(),
            none => none.insert(Arc::new(Ledger::new(storage)?)).clone(),
        };
        for same in names.chunk_by(|a, b| a.0 == b.0) {
            let (mut value, (id, first)) = (Vec::new(), same[0]);
            for entry in same.iter().map(|it| &entries[it.1]) {
                value.extend(entry.header.id.0);
                entry.write_after_id(&mut value);
            }
            ledger.put(&[&entries[first].pack.0, &id.0], &value)?;
        }
        Ok(Directory::OnDisk(ledger))
    }
}
