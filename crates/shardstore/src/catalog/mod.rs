//! Answers which records a store has, and where they lie.
//!
//! The index may remember packs that have gone, so each answer is held against a listing of the
//! store. Records that are noted as damaged do not count either (invariant 7).

mod damage;
mod index;
pub(crate) mod packs;
pub(crate) mod plan;
pub(crate) mod rocks;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tempfile::TempDir;

use self::damage::Damage;
use self::index::{Coverage, Index};
use self::packs::Packs;
pub(crate) use self::plan::Plan;
use crate::format::config::LockKind;
use crate::format::pack::Entry;
use crate::id::PackId;
use crate::storage::Storage;
use crate::{Error, Id, Result, files};

/// Once two listings agree that a record is missing, the store is not listed again for this long.
/// The limit lets a reader that stays open notice when a later commit has healed the record.
const CONFIRMED_FOR: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 5 });

pub(crate) struct Catalog {
    storage: Storage,
    pub damage: Damage,
    view: RwLock<Arc<View>>,
    /// Held while the view is replaced, so that threads which miss together list once.
    renewing: Mutex<()>,
    last_resort: OnceLock<Option<TempDir>>,
}

/// The store's packs at one moment.
#[derive(Default)]
pub(crate) struct View {
    pub packs: Packs,
    /// Absent while there are no packs.
    index: Option<Index>,
    is_whole_store: bool,
    /// When a second listing gave the same packs. A record that is missing then is really missing,
    /// and not just on its way from one pack to another in a `gc`.
    confirmed: Mutex<Option<Instant>>,
}

impl Catalog {
    pub fn open(storage: &Storage) -> Result<Arc<Self>> {
        Self::open_with(storage, || Ok(None), false)
    }

    /// Opens with an index that is built anew from the packs' directories.
    pub fn rebuilt(storage: &Storage) -> Result<Arc<Self>> {
        Self::open_with(storage, || Ok(None), true)
    }

    /// Opens on just the packs that `hints` gives, until something turns out to be missing.
    pub fn hinted(
        storage: &Storage,
        hints: impl FnOnce() -> Result<Option<Packs>>,
    ) -> Result<Arc<Self>> {
        Self::open_with(storage, hints, false)
    }

    fn open_with(
        storage: &Storage,
        hints: impl FnOnce() -> Result<Option<Packs>>,
        rebuild: bool,
    ) -> Result<Arc<Self>> {
        storage.config()?;
        let (view, renewing, last_resort) = Default::default();
        let catalog = Self {
            storage: storage.clone(),
            damage: Damage::new(storage),
            view,
            renewing,
            last_resort,
        };
        std::thread::scope(|scope| {
            let notes = scope.spawn(|| catalog.damage.load());
            match hints()? {
                Some(packs) => catalog.adopt(packs, Coverage::Some, rebuild)?,
                None => catalog.adopt(packs::list(storage)?, Coverage::All, rebuild)?,
            }
            notes.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        Ok(Arc::new(catalog))
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    /// Takes in the packs that have come or gone since.
    pub fn refresh(&self) -> Result<()> {
        let _renewing = self.renewing.lock();
        self.adopt(packs::list(&self.storage)?, Coverage::All, false)
    }

    /// Like [`Self::refresh`], but takes nothing on the index's word.
    pub fn rebuild(&self) -> Result<()> {
        let _renewing = self.renewing.lock();
        self.adopt(packs::list(&self.storage)?, Coverage::All, true)
    }

    /// Takes in packs that this operation wrote, without listing the store again.
    pub fn include(&self, written: Packs) -> Result<()> {
        let _renewing = self.renewing.lock();
        let mut packs = self.view().packs.clone();
        packs.extend(written);
        self.adopt(packs, Coverage::Some, false)
    }

    /// Looks again after `seen` let a reader down, and says whether another try is worth it.
    pub fn look_again(&self, seen: &Arc<View>, pack_has_gone: bool) -> Result<bool> {
        let _renewing = self.renewing.lock();
        if !Arc::ptr_eq(seen, &self.view()) {
            return Ok(true);
        }
        if seen.confirmed.lock().is_some_and(|at| at.elapsed() < CONFIRMED_FOR) && !pack_has_gone {
            return Ok(false);
        }
        let packs = packs::list(&self.storage)?;
        let is_unchanged = seen.is_whole_store && packs == seen.packs;
        *seen.confirmed.lock() = is_unchanged.then(Instant::now);
        if !is_unchanged {
            self.adopt(packs, Coverage::All, false)?;
        }
        Ok(!is_unchanged)
    }

    /// Every record of `id` in a listed pack, damaged or not.
    pub fn entries(&self, id: Id) -> Result<Vec<Entry>> {
        self.ask(|index, packs| {
            let mut entries = index.entries(id)?;
            entries.retain(|entry| packs.contains_key(&entry.pack));
            Ok(entries)
        })
    }

    /// The chunk lists of a blob, or the segment tables of a file's content. They may be gone.
    pub fn layouts(&self, subject: Id) -> Result<Vec<Id>> {
        self.ask(|index, _| index.layouts(subject))
    }

    /// The cheapest whole plan to `id` that has no known damage.
    pub fn plan(&self, id: Id) -> Result<Option<Plan>> {
        self.plan_among(id, |entry| Ok(!self.damage.is_noted(entry.place())))
    }

    /// The records to try first for `id`. Empty if there is no whole plan.
    pub fn route(&self, id: Id) -> Result<Plan> {
        Ok(self.plan(id)?.unwrap_or_default())
    }

    pub fn plan_among(
        &self,
        id: Id,
        allow: impl Fn(&Entry) -> Result<bool>,
    ) -> Result<Option<Plan>> {
        plan::cheapest(id, |id| self.entries(id), allow)
    }

    pub fn knows(&self, id: Id) -> Result<bool> {
        Ok(self.plan(id)?.is_some())
    }

    /// The size of a listed pack.
    pub fn size_of(&self, pack: PackId) -> Option<u64> {
        self.view().packs.get(&pack).copied()
    }

    fn ask<T: Default>(&self, question: impl Fn(&Index, &Packs) -> Result<T>) -> Result<T> {
        let answer = |view: &View| match &view.index {
            Some(index) => question(index, &view.packs),
            None => Ok(T::default()),
        };
        let seen = self.view();
        answer(&seen).or_else(|_| {
            let _renewing = self.renewing.lock();
            if Arc::ptr_eq(&seen, &self.view()) {
                self.adopt(packs::list(&self.storage)?, Coverage::All, true)?;
            }
            answer(&self.view())
        })
    }

    fn adopt(&self, packs: Packs, coverage: Coverage, rebuild: bool) -> Result<()> {
        let index = match packs.is_empty() && !rebuild {
            true => None,
            false => Some(self.index_of(&packs, coverage, rebuild)?),
        };
        let is_whole_store = coverage == Coverage::All;
        *self.view.write() =
            Arc::new(View { packs, index, is_whole_store, confirmed: Mutex::default() });
        Ok(())
    }

    /// Uses the first home that can take the index, so a read-only or full disk stops no reader.
    fn index_of(&self, packs: &Packs, coverage: Coverage, rebuild: bool) -> Result<Index> {
        let temporary = std::iter::once_with(|| {
            let home = self.last_resort.get_or_init(|| TempDir::with_prefix("shardstore-").ok());
            home.as_ref().map(|home| home.path().to_owned())
        });
        for home in index_homes(&self.storage)?.into_iter().chain(temporary.flatten()) {
            match Index::reconciled(&self.storage, &home, packs, coverage, rebuild) {
                Err(Error::Index { .. }) => {}
                outcome => return outcome,
            }
        }
        Index::in_memory(&self.storage, packs)
    }
}

/// The folders in which this machine may keep the store's `index`, best first.
pub(crate) fn index_homes(storage: &Storage) -> Result<Vec<PathBuf>> {
    let config = storage.config()?;
    let is_own =
        |root: &&std::path::Path| config.lock == LockKind::Flock && !files::is_on_network(root);
    // A copy of a store has its id, so the location is part of the name.
    let name = Id::of(format!("{} {}", config.id, storage.location()).as_bytes()).to_string();
    let cached = storage.settings().cache_dir.as_ref().map(|cache| cache.join(&name[..32]));
    Ok(storage.root().filter(is_own).map(PathBuf::from).into_iter().chain(cached).collect())
}
