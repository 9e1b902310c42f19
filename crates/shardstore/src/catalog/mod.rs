//! Answers which records a store has, and where they lie.
//!
//! The index may remember packs that have been deleted, so each answer is checked against a
//! [`View`] of the store. Records that are noted as damaged, or lie in a retired pack, do not count
//! (invariant 7).

mod damage;
mod directories;
mod index;
mod insert;
pub(crate) mod journal;
pub(crate) mod ledger;
pub(crate) mod packs;
pub(crate) mod plan;
pub(crate) mod rocks;
mod update;
mod view;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

pub(crate) use self::damage::DIRECTORY;
use self::damage::Damage;
pub(crate) use self::directories::UsedDirectories;
use self::index::Index;
use self::journal::{Changes, GONE};
use self::packs::Packs;
pub(crate) use self::plan::Plan;
use self::view::{Reach, Viewer};
pub(crate) use self::view::{View, index_homes};
use crate::format::pack::Entry;
use crate::id::PackId;
use crate::parallel::both;
use crate::storage::Storage;
use crate::{Error, Id, Result};

/// Once two listings agree that a record is missing, the store is not listed again for this long.
/// The limit lets a reader that stays open notice when a later commit has healed the record.
const CONFIRMED_FOR: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 5 });

pub(crate) struct Catalog {
    storage: Storage,
    pub damage: Damage,
    viewer: Viewer,
    view: RwLock<Arc<View>>,
    /// Held while the view is replaced, so that several threads that miss a record list the store
    /// only once.
    renewing: Mutex<()>,
    /// The packs that may still be read, but must not be relied on.
    retired: RwLock<HashSet<PackId>>,
    /// For a writer: the packs in the plans that it was given, and whether each has been confirmed
    /// to exist.
    reliance: OnceLock<Mutex<HashMap<PackId, bool>>>,
}

impl Catalog {
    /// Opens the catalog by listing every pack.
    pub fn open(storage: &Storage) -> Result<Arc<Self>> {
        Self::open_with(storage, |it| it.viewer.listed(packs::list(storage)?, false))
    }

    /// Opens the catalog from a listing that the caller has made.
    pub fn of_listing(storage: &Storage, packs: Packs) -> Result<Arc<Self>> {
        Self::open_with(storage, |it| it.viewer.listed(packs, false))
    }

    /// Opens with an index that is built anew from the packs' directories.
    pub fn rebuilt(storage: &Storage) -> Result<Arc<Self>> {
        Self::open_with(storage, |it| it.viewer.listed(packs::list(storage)?, true))
    }

    /// Opens without listing a large store, if this machine's index has followed its journal.
    pub fn current(storage: &Storage) -> Result<Arc<Self>> {
        Self::open_with(storage, Self::current_view)
    }

    /// Opens the catalog with only the packs that `hints` returns. It looks further if a record
    /// turns out to be missing.
    pub fn hinted(
        storage: &Storage,
        hints: impl FnOnce() -> Result<Option<Packs>>,
    ) -> Result<Arc<Self>> {
        Self::open_with(storage, |it| match hints()? {
            Some(packs) => it.changed_view(packs),
            None => it.current_view(),
        })
    }

    fn open_with(storage: &Storage, look: impl FnOnce(&Self) -> Result<View>) -> Result<Arc<Self>> {
        storage.config()?;
        let (view, renewing, retired, reliance) = Default::default();
        let (damage, viewer) = (Damage::new(storage), Viewer::new(storage));
        let catalog =
            Self { storage: storage.clone(), damage, viewer, view, renewing, retired, reliance };
        let ((), view) = both(|| catalog.damage.load(), || look(&catalog))?;
        catalog.replace_view(view);
        Ok(Arc::new(catalog))
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    /// The packs' directories that were needed so far, for a later catalog to inherit.
    pub fn take_directories(&self) -> UsedDirectories {
        self.viewer.directories.take_used()
    }

    pub fn inherit_directories(&self, used: UsedDirectories) {
        self.viewer.directories.inherit(used);
    }

    /// Whether the store has no packs.
    pub fn is_empty(&self) -> bool {
        self.view().index.is_none()
    }

    /// Lists the store again.
    pub fn refresh(&self) -> Result<()> {
        self.renew(|| self.viewer.listed(packs::list(&self.storage)?, false))
    }

    /// Like [`Self::refresh`], but also rebuilds the index from the packs' directories.
    pub fn rebuild(&self) -> Result<()> {
        self.renew(|| self.viewer.listed(packs::list(&self.storage)?, true))
    }

    /// Adds these packs to the view, without listing the store again.
    pub fn include(&self, packs: Packs) -> Result<()> {
        self.renew(|| self.changed_view(packs))
    }

    /// Adds those of `packs` that exist in the store, and returns whether all of them do.
    pub fn include_if_there(&self, packs: &Packs) -> Result<bool> {
        let unseen = Vec::from_iter(packs.iter().filter(|it| self.size_of(*it.0).is_none()));
        let look =
            |it: &(&PackId, &u64)| Ok(self.is_there(*it.0, *it.1)?.then_some((*it.0, *it.1)));
        let found: Packs =
            self.storage.request_each(&unseen, look)?.into_iter().flatten().collect();
        let is_all_there = found.len() == unseen.len();
        if found.is_empty() { Ok(is_all_there) } else { self.include(found).map(|()| is_all_there) }
    }

    fn is_there(&self, pack: PackId, size: u64) -> Result<bool> {
        let last_byte = size.saturating_sub(1)..size.saturating_add(1);
        let end = self.storage.backend().read(&pack.key(), Some(last_byte))?;
        Ok(size > 0 && end.is_some_and(|end| end.len() == 1))
    }

    /// Removes packs that this operation has deleted from the view, and tells other machines.
    pub fn exclude(&self, deleted: &[PackId]) -> Result<()> {
        let changes: Changes = deleted.iter().map(|pack| (*pack, GONE)).collect();
        self.announce(&changes)?;
        self.renew(|| self.changed_view(changes))
    }

    /// Adds these packs to the journal, if the store is large enough to have one.
    pub fn announce(&self, packs: &Packs) -> Result<()> {
        let view = self.view();
        let is_large = view.reach == Reach::Indexed || self.viewer.is_large(view.packs.len())?;
        if is_large && !packs.is_empty() {
            journal::append(&self.storage, view.position(), packs)?;
        }
        Ok(())
    }

    /// Refreshes the view after a read through `seen` has failed. Returns whether another try might
    /// succeed.
    pub fn look_again(&self, seen: &Arc<View>, pack_has_gone: bool) -> Result<bool> {
        let _renewing = self.renewing.lock();
        if !Arc::ptr_eq(seen, &self.view()) {
            return Ok(true);
        }
        if seen.confirmed.lock().is_some_and(|at| at.elapsed() < CONFIRMED_FOR) && !pack_has_gone {
            return Ok(false);
        }
        if seen.reach != Reach::Listed
            && let Some(view) = self.viewer.through_journal(&seen.packs)?
            && (seen.reach == Reach::Hinted || view.position() != seen.position())
        {
            self.replace_view(view);
            return Ok(true);
        }
        let packs = packs::list(&self.storage)?;
        let is_unchanged = seen.reach == Reach::Listed && packs == seen.packs;
        *seen.confirmed.lock() = is_unchanged.then(Instant::now);
        if !is_unchanged {
            self.replace_view(self.viewer.listed(packs, false)?);
        }
        Ok(!is_unchanged)
    }

    /// Starts to record which packs are used by the plans that this catalog returns.
    pub fn watch_reliance(&self) {
        self.reliance.get_or_init(Mutex::default);
    }

    /// Checks that the packs recorded since [`Self::watch_reliance`] exist, which the index alone
    /// cannot tell. If one is missing, this lists the store again and returns `false`.
    pub fn confirm_reliance(&self) -> Result<bool> {
        let (view, mut unlisted) = (self.view(), Vec::new());
        for (pack, is_seen) in self.reliance.get_or_init(Mutex::default).lock().iter_mut() {
            let is_new = !std::mem::replace(is_seen, true);
            unlisted.extend((is_new && !view.packs.contains_key(pack)).then_some(*pack));
        }
        let has_its_size =
            |&pack: &PackId| view.size_of(pack)?.map_or(Ok(false), |it| self.is_there(pack, it));
        match self.storage.request_each(&unlisted, has_its_size) {
            Ok(answers) if !answers.contains(&false) => Ok(true),
            answers => {
                self.reliance.get_or_init(Mutex::default).lock().clear();
                answers.and_then(|_| self.refresh()).map(|()| false)
            }
        }
    }

    /// Treats these packs as retired, so that no reliable plan uses them from now on.
    pub fn avoid(&self, retired: impl IntoIterator<Item = PackId>) {
        self.retired.write().extend(retired);
    }

    pub fn is_retired(&self, pack: PackId) -> bool {
        self.retired.read().contains(&pack)
    }

    /// Every record of `id` in a listed pack, even a damaged or retired one.
    pub fn entries(&self, id: Id) -> Result<Vec<Entry>> {
        let mut entries = self.ask(|index, view| {
            let mut listed = Vec::new();
            for entry in index.entries(id)? {
                listed.extend(view.size_of(entry.pack)?.map(|_| entry));
            }
            Ok(listed)
        })?;
        for entry in self.pointed_to(id)?.into_iter().filter(|it| it.header.id == id) {
            entries.extend((!entries.contains(&entry)).then_some(entry));
        }
        Ok(entries)
    }

    /// The chunk lists of a blob, or the segment tables of a file's content. Their records may have
    /// been deleted.
    pub fn layouts(&self, subject: Id) -> Result<Vec<Id>> {
        let mut layouts = self.ask(|index, _| index.layouts(subject))?;
        for header in self.pointed_to(subject)?.into_iter().map(|it| it.header) {
            let is_new = header.kind.subject() == Some(subject) && !layouts.contains(&header.id);
            layouts.extend(is_new.then_some(header.id));
        }
        Ok(layouts)
    }

    /// The records with this id or subject in packs to which the index only points.
    fn pointed_to(&self, id: Id) -> Result<Vec<Entry>> {
        let packs: Vec<_> = self.ask(|index, view| {
            index.pointers(id)?.into_iter().map(|stem| view.packs_of(stem)).collect()
        })?;
        let mut entries = Vec::new();
        for &pack in packs.iter().flat_map(|packs| packs.iter()) {
            match self.viewer.directories.find(&self.storage, pack, id)? {
                Some(found) => entries.extend(found),
                None => *self.view().confirmed.lock() = None,
            }
            self.note_damaged_directories();
        }
        Ok(entries)
    }

    /// Whether a revision may depend on this record: it is neither damaged nor retired.
    pub fn is_reliable(&self, entry: &Entry) -> bool {
        !self.damage.is_noted(entry.place()) && !self.is_retired(entry.pack)
    }

    /// The cheapest whole plan to `id` that can be relied on.
    pub fn plan(&self, id: Id) -> Result<Option<Plan>> {
        let plan = self.plan_among(id, |entry| Ok(self.is_reliable(entry)))?;
        if let Some((reliance, plan)) = self.reliance.get().zip(plan.as_ref()) {
            let mut reliance = reliance.lock();
            plan.iter().for_each(|entry| _ = reliance.entry(entry.pack).or_insert(false));
        }
        Ok(plan)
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
        self.view().size_of(pack).ok().flatten()
    }

    fn ask<T: Default>(&self, question: impl Fn(&Index, &View) -> Result<T>) -> Result<T> {
        let answer = |view: &View| match &view.index {
            Some(index) => question(index, view),
            None => Ok(T::default()),
        };
        let seen = self.view();
        answer(&seen).or_else(|_: Error| {
            let _renewing = self.renewing.lock();
            if Arc::ptr_eq(&seen, &self.view()) {
                self.replace_view(self.viewer.listed(packs::list(&self.storage)?, true)?);
            }
            answer(&self.view())
        })
    }

    fn renew(&self, look: impl FnOnce() -> Result<View>) -> Result<()> {
        let _renewing = self.renewing.lock();
        look().map(|view| self.replace_view(view))
    }

    fn replace_view(&self, view: View) {
        *self.view.write() = Arc::new(view);
        self.note_damaged_directories();
    }

    /// A damaged directory hides records, so nothing would ever note those as damaged. Noting the
    /// directory keeps `gc` from trusting the hints that name the pack.
    fn note_damaged_directories(&self) {
        let packs = std::mem::take(&mut *self.viewer.directories.damaged.lock());
        packs.into_iter().for_each(|pack| self.damage.note((pack, DIRECTORY)));
    }

    fn current_view(&self) -> Result<View> {
        match self.viewer.through_journal(&Packs::new())? {
            Some(view) => Ok(view),
            None => self.viewer.listed(packs::list(&self.storage)?, false),
        }
    }

    fn changed_view(&self, changes: Changes) -> Result<View> {
        match self.viewer.changed(&self.view(), changes)? {
            Some(view) => Ok(view),
            None => self.viewer.listed(packs::list(&self.storage)?, false),
        }
    }
}
