//! The store's packs at one moment, and how they are found: by a listing, or through the journal.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;

use super::directories::Directories;
use super::index::{Index, Stem};
use super::journal::{self, Changes, GONE};
use super::packs::Packs;
use super::update::{self, Coverage, Update};
use crate::format::config::Feature;
use crate::id::PackId;
use crate::lock::{is_on_own_disk, machine_name};
use crate::storage::Storage;
use crate::{Error, Id, Result};

#[derive(Default)]
pub(crate) struct View {
    /// The packs that a listing or a hint gave, and those that were written since.
    pub packs: Packs,
    pub(super) reach: Reach,
    /// Absent while there are no packs.
    pub(super) index: Option<Index>,
    /// When a second listing last gave the same packs. That shows that a missing record is really
    /// lost, and not just being moved to another pack by `gc`.
    pub(super) confirmed: Mutex<Option<Instant>>,
    by_stem: RwLock<HashMap<Stem, SizedPacks>>,
}

type SizedPacks = Arc<[(PackId, u64)]>;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reach {
    /// The view has only some of the store's packs.
    #[default]
    Hinted,
    Listed,
    /// The view also includes every pack in the index, which has followed the journal.
    Indexed,
}

impl View {
    /// The packs in view whose ids begin with `stem`, and their sizes.
    pub(super) fn packs_of(&self, stem: Stem) -> Result<SizedPacks> {
        if let Some(packs) = self.by_stem.read().get(&stem) {
            return Ok(packs.clone());
        }
        let bound = |rest| PackId(std::array::from_fn(|at| stem.get(at).copied().unwrap_or(rest)));
        let named = self.packs.range(bound(0)..=bound(u8::MAX));
        let mut packs: Packs = named.map(|(pack, size)| (*pack, *size)).collect();
        if let Some(index) = self.index.as_ref().filter(|_| self.reach == Reach::Indexed) {
            for item in index.packs(&stem) {
                packs.extend([item.map(|(pack, indexed)| (pack, indexed.size))?]);
            }
        }
        Ok(self.by_stem.write().entry(stem).or_insert(packs.into_iter().collect()).clone())
    }

    pub(super) fn size_of(&self, pack: PackId) -> Result<Option<u64>> {
        if self.reach != Reach::Indexed {
            return Ok(self.packs.get(&pack).copied());
        }
        Ok(self.packs_of(super::index::stem(pack))?.iter().find(|it| it.0 == pack).map(|it| it.1))
    }

    /// The journal's entry up to which the index is complete.
    pub(super) fn position(&self) -> Option<u64> {
        self.index.as_ref()?.state().ok()?.position
    }
}

/// Makes the views of one catalog.
pub(super) struct Viewer {
    storage: Storage,
    pub directories: Directories,
    last_resort: OnceLock<Option<TempDir>>,
}

impl Viewer {
    pub fn new(storage: &Storage) -> Self {
        let (directories, last_resort) = Default::default();
        Self { storage: storage.clone(), directories, last_resort }
    }

    /// Whether a store with so many packs keeps a journal.
    pub fn is_large(&self, packs: usize) -> Result<bool> {
        Ok(packs > self.storage.packs_worth_listing && self.storage.config()?.has(Feature::Leases))
    }

    pub fn listed(&self, packs: Packs, rebuild: bool) -> Result<View> {
        if rebuild {
            self.directories.clear();
        }
        let position = match self.is_large(packs.len())? {
            true => journal::position_after_listing(&self.storage)?,
            false => None,
        };
        let index = (rebuild || !packs.is_empty())
            .then(|| self.index_with(&packs, Coverage::All(position), rebuild));
        Ok(View { packs, reach: Reach::Listed, index: index.transpose()?, ..View::default() })
    }

    /// A view from the index and the journal. `None` if the index does not follow the journal, or
    /// has lost its place in it. The `own` packs are included even if the journal lacks them.
    pub fn through_journal(&self, own: &Packs) -> Result<Option<View>> {
        let mut homes = index_homes(&self.storage)?.into_iter();
        let index = homes.find_map(|home| update::open(&self.storage, &home).ok());
        let view = View { reach: Reach::Indexed, index, ..View::default() };
        let Some(position) = view.position() else { return Ok(None) };
        let Some((last, mut changes)) = journal::since(&self.storage, position)? else {
            return Ok(None);
        };
        if last == position && own.is_empty() {
            return Ok(Some(view));
        }
        own.iter().for_each(|(pack, size)| _ = changes.entry(*pack).or_insert(*size));
        let index = Some(self.index_with(&changes, Coverage::UpTo(last), false)?);
        changes.retain(|pack, size| own.contains_key(pack) && *size != GONE);
        let view = View { packs: changes, reach: Reach::Indexed, index, ..View::default() };
        Ok(view.position().is_some().then_some(view))
    }

    /// `earlier`, with packs added or removed. `None` if `earlier` relied on an index that has
    /// since been lost.
    pub fn changed(&self, earlier: &View, changes: Changes) -> Result<Option<View>> {
        let mut packs = earlier.packs.clone();
        packs.extend(&changes);
        // Another process may have dropped packs from the index. Checking each would be slow, so
        // only their count is compared.
        let is_enough = |index: &Index| {
            index.state().is_ok_and(|it| it.packs + changes.len() as u64 >= packs.len() as u64)
        };
        let quick = (earlier.reach == Reach::Listed && self.is_large(packs.len())?).then(|| {
            self.index_with(&changes, Coverage::Some, false).map(|it| Some(it).filter(is_enough))
        });
        let index = match quick.transpose()?.flatten() {
            Some(index) => Some(Ok(index)),
            None => (!packs.is_empty()).then(|| self.index_with(&packs, Coverage::Some, false)),
        };
        packs.retain(|_, size| *size != GONE);
        let view =
            View { packs, reach: earlier.reach, index: index.transpose()?, ..View::default() };
        Ok((view.reach != Reach::Indexed || view.position().is_some()).then_some(view))
    }

    /// Uses the first folder that can hold the index, so that a read-only or full disk stops no
    /// reader.
    fn index_with(&self, packs: &Changes, coverage: Coverage, rebuild: bool) -> Result<Index> {
        let (storage, directories) = (&self.storage, &self.directories);
        let update = Update { storage, directories, packs, coverage };
        let temporary = std::iter::once_with(|| {
            let home = self.last_resort.get_or_init(|| TempDir::with_prefix("shardstore-").ok());
            home.as_ref().map(|home| home.path().to_owned())
        });
        for home in index_homes(storage)?.into_iter().chain(temporary.flatten()) {
            match update.apply_in(&home, rebuild) {
                Err(Error::Index { .. }) => {}
                outcome => return outcome,
            }
        }
        update.apply_in_memory()
    }
}

/// The folders in which this machine may keep the store's `index`, best first.
pub(crate) fn index_homes(storage: &Storage) -> Result<Vec<PathBuf>> {
    // The id alone is not enough: a copy of a store has the same id, and several machines may share
    // the home folder that holds the cache.
    let owner = format!("{} {} {}", storage.config()?.id, storage.location(), machine_name());
    let name = Id::of(owner.as_bytes()).to_string();
    let cached = storage.settings().cache_dir.as_ref().map(|cache| cache.join(&name[..32]));
    let is_own = is_on_own_disk(storage)?;
    Ok(storage.root().filter(|_| is_own).map(PathBuf::from).into_iter().chain(cached).collect())
}
