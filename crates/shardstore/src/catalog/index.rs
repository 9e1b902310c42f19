//! The RocksDB index, a cache of the packs' directories (invariant 1): its keys, and lookups.

use std::path::{Path, PathBuf};

use rocksdb::DB;

use super::rocks::{self, failure};
use crate::format::pack::Entry;
use crate::format::wire::{Cursor, Put};
use crate::id::PackId;
use crate::{Id, Result};

/// Maps an id to its records. If the layout of a value ever changes, so must its prefix.
pub(super) const RECORDS: u8 = b'r';
/// Maps a blob to its chunk lists, and a file's content id to its segment tables.
pub(super) const LAYOUTS: u8 = b'l';
/// Maps the start of an id or a subject to the [`Stem`]s of the packs that may have it.
pub(super) const POINTERS: u8 = b't';
/// Maps a pack to its size. It is written last, so it shows that all the pack's records are
/// indexed.
pub(super) const PACKS: u8 = b'p';
/// Follows a pack's size if its directory was damaged or not understood. The directory is tried
/// again later, since it may have been restored.
pub(super) const WITHOUT_DIRECTORY: u8 = 1;
pub(super) const STATE: &[u8] = b"state";

/// The start of a pack's id, which few other packs share.
pub(super) type Stem = [u8; 4];

pub(super) fn stem(pack: PackId) -> Stem {
    std::array::from_fn(|at| pack.0[at])
}

pub(super) struct Index {
    pub db: DB,
    pub path: PathBuf,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct State {
    /// The last journal entry whose changes are all in the index.
    pub position: Option<u64>,
    pub packs: u64,
    /// How many deleted packs still have entries in the index.
    pub stale_packs: u64,
}

impl State {
    pub fn to_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let numbers = [self.packs, self.stale_packs].into_iter().chain(self.position);
        numbers.for_each(|number| bytes.put_number(number));
        bytes
    }
}

/// What the index says of a pack.
#[derive(Clone, Copy)]
pub(super) struct Indexed {
    pub size: u64,
    pub has_directory: bool,
}

impl Index {
    pub fn primary(path: &Path) -> Result<Self> {
        let db = DB::open(&rocks::options(), path).map_err(|cause| failure(path, cause))?;
        Ok(Self { db, path: path.to_owned() })
    }

    pub fn secondary(path: &Path) -> Result<Self> {
        let db = DB::open_as_secondary(&rocks::options(), path, path);
        Ok(Self { db: db.map_err(|cause| failure(path, cause))?, path: path.to_owned() })
    }

    pub fn entries(&self, id: Id) -> Result<Vec<Entry>> {
        self.values(&key(RECORDS, &id.0), |bytes| Entry::read_after_id(id, bytes))
    }

    pub fn layouts(&self, subject: Id) -> Result<Vec<Id>> {
        self.values(&key(LAYOUTS, &subject.0), |bytes| bytes.id())
    }

    pub fn pointers(&self, id: Id) -> Result<Vec<Stem>> {
        self.values(&pointer_key(id), |bytes| bytes.array())
    }

    pub fn state(&self) -> Result<State> {
        Ok(match self.values(STATE, |bytes| bytes.number())?[..] {
            [packs, stale_packs, ref rest @ ..] => {
                State { position: rest.first().copied(), packs, stale_packs }
            }
            _ => State::default(),
        })
    }

    pub fn pack(&self, pack: PackId) -> Result<Option<Indexed>> {
        let value = self.checked(self.db.get_pinned(key(PACKS, &pack.0)))?;
        value.map(|value| self.parse_pack(&value)).transpose()
    }

    /// The packs whose ids begin with `start`, in order.
    pub fn packs(&self, start: &[u8]) -> impl Iterator<Item = Result<(PackId, Indexed)>> + use<'_> {
        self.items(key(PACKS, start)).map(|item| {
            let (key, value) = item?;
            let pack = key[1..].try_into().map_err(|_| self.garbled())?;
            Ok((PackId(pack), self.parse_pack(&value)?))
        })
    }

    /// The keys that begin with `start`, and their values.
    pub fn items(&self, start: Vec<u8>) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> {
        (self.db.prefix_iterator(&start).map(|item| self.checked(item)))
            .take_while(move |item| item.as_ref().map_or(true, |(key, _)| key.starts_with(&start)))
            .map(|item| item.map(|(key, value)| (key.into(), value.into())))
    }

    fn parse_pack(&self, value: &[u8]) -> Result<Indexed> {
        let (size, flag) = value.split_first_chunk().ok_or_else(|| self.garbled())?;
        Ok(Indexed { size: u64::from_le_bytes(*size), has_directory: flag.is_empty() })
    }

    fn values<T>(&self, key: &[u8], read: impl Fn(&mut Cursor) -> Option<T>) -> Result<Vec<T>> {
        let Some(value) = self.checked(self.db.get_pinned(key))? else { return Ok(Vec::new()) };
        Cursor(&value).rest(read).ok_or_else(|| self.garbled())
    }

    pub fn garbled(&self) -> crate::Error {
        failure(&self.path, "a value does not parse")
    }

    pub fn checked<T>(&self, outcome: Result<T, rocksdb::Error>) -> Result<T> {
        outcome.map_err(|cause| failure(&self.path, cause))
    }
}

pub(super) fn key(prefix: u8, name: &[u8]) -> Vec<u8> {
    [&[prefix], name].concat()
}

/// Two ids that begin alike only cause a needless look at a directory.
pub(super) fn pointer_key(id: Id) -> Vec<u8> {
    key(POINTERS, &id.0[..6])
}
