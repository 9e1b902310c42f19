//! Deletes what has been retired, once the writers that may have seen it are done.
//!
//! Those writers may have created or restored revisions that need a retired pack. So for each
//! revision that the plan did not cover, the records that it needs are copied out first.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::proof::decode_each;
use super::revisions::{self, Revisions};
use super::scope::might_need;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::history::History;
use crate::history::keys::Slot;
use crate::id::PackId;
use crate::lock::{Lock, Retirement};
use crate::parallel::batches;
use crate::read::Reader;
use crate::write::{PackWriter, copying, hints};
use crate::{Error, Id, Result, Revision, signing};

/// When this many rounds are retired and not yet deleted, `gc` waits for the writers before it uses
/// more space.
const MOST_PENDING: usize = 64;

pub(super) struct Deleter<'a> {
    catalog: Arc<Catalog>,
    lock: &'a Lock,
    deadline: Option<Instant>,
    /// Revisions come before packs, so that a crash leaves no revision without its packs.
    pending: VecDeque<Retirement>,
    /// The revisions that the plan keeps whole, by model.
    covered: Option<HashMap<String, HashSet<Id>>>,
    leftovers: HashSet<Id>,
    /// Whether the hints of deleted revisions may go. They must stay until the suspects are saved,
    /// since nothing else would tell the next `gc` where the garbage is.
    drops_hints: bool,
    listing_time: Duration,
    pub tally: Tally,
}

#[derive(Default)]
pub(super) struct Tally {
    pub removed_revisions: usize,
    pub removed_packs: usize,
    pub removed_bytes: u64,
    pub written_bytes: u64,
    pub damaged: Vec<String>,
}

impl<'a> Deleter<'a> {
    pub fn new(catalog: &Arc<Catalog>, lock: &'a Lock, deadline: Option<Instant>) -> Self {
        let (pending, covered, leftovers, drops_hints, listing_time, tally) = Default::default();
        Self {
            catalog: catalog.clone(),
            lock,
            deadline,
            pending,
            covered,
            leftovers,
            drops_hints,
            listing_time,
            tally,
        }
    }

    /// Takes over what an earlier `gc` has retired, and says whether there was anything.
    pub fn inherit(&mut self) -> Result<bool> {
        self.pending.extend(self.lock.inherit()?);
        // A `gc` that had room to write a notice had saved its suspects before that.
        self.drops_hints = true;
        Ok(!self.pending.is_empty())
    }

    /// Retires the forgotten `revisions`. The plan covers the others.
    pub fn begin(&mut self, revisions: &Revisions, drops_hints: bool) -> Result<()> {
        self.drops_hints = drops_hints;
        let covered = self.covered.insert(HashMap::new());
        for (model, slot) in revisions.kept() {
            covered.entry(revisions.histories[model].model.clone()).or_default().insert(slot.id);
        }
        self.leftovers = revisions.leftovers();
        let forgotten: Vec<Id> = revisions.forgotten().map(|it| it.1.id).collect();
        if forgotten.is_empty() && self.leftovers.is_empty() {
            return revisions.delete(self.lock, &HashSet::new(), &self.leftovers, false).map(drop);
        }
        self.pending.push_back(self.lock.retire(Vec::new(), forgotten)?);
        self.delete_due(Some(Instant::now()))
    }

    /// Retires packs that the plan has made needless, and deletes what is due.
    pub fn retire(&mut self, packs: Vec<PackId>) -> Result<()> {
        self.catalog.avoid(packs.iter().copied());
        self.pending.push_back(self.lock.retire(packs, Vec::new())?);
        let must_wait = self.pending.len() >= MOST_PENDING;
        // Each deletion lists all revisions. The longer that takes, the more rounds are deleted
        // together: one more for each second.
        if !must_wait && self.pending.len() as u64 <= self.listing_time.as_secs() {
            return Ok(());
        }
        self.delete_due(if must_wait { self.deadline } else { Some(Instant::now()) })
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Deletes all that is retired. `false` if the time ran out while writers were still at work.
    pub fn finish(&mut self) -> Result<bool> {
        self.delete_due(self.deadline)?;
        let is_done = self.pending.is_empty();
        self.pending.drain(..).try_for_each(|it| self.lock.put_off(it)).map(|()| is_done)
    }

    /// Makes what was written durable and known, here and on other machines.
    pub fn flush(&mut self, packs: &mut PackWriter) -> Result<()> {
        packs.flush()?;
        let written = packs.take_closed();
        if written.is_empty() {
            return Ok(());
        }
        self.tally.written_bytes += written.values().sum::<u64>();
        self.catalog.announce(&written)?;
        self.catalog.include(written)
    }

    fn delete_due(&mut self, wait_until: Option<Instant>) -> Result<()> {
        loop {
            let mut due = Vec::new();
            // What is due goes at once, without waiting for the rest.
            while let Some(first) = self.pending.front_mut()
                && self.lock.outwait(
                    first,
                    if due.is_empty() { wait_until } else { Some(Instant::now()) },
                )?
            {
                due.extend(self.pending.pop_front());
            }
            if due.is_empty() {
                return Ok(());
            }
            self.delete(due)?;
        }
    }

    fn delete(&mut self, due: Vec<Retirement>) -> Result<()> {
        let catalog = self.catalog.clone();
        let mut packs = Vec::from_iter(due.iter().flat_map(|it| &it.retired.packs).copied());
        let retired = HashSet::from_iter(due.iter().flat_map(|it| &it.retired.revisions).copied());
        let leftovers = std::mem::take(&mut self.leftovers);
        let has_revisions = self.covered.is_none() || retired.len() + leftovers.len() > 0;
        let mut spared = HashSet::new();
        if has_revisions || self.lock.admits_writers() {
            let began = Instant::now();
            let (revisions, mut deleted) = (Revisions::load(catalog.storage())?, HashSet::new());
            self.listing_time = began.elapsed();
            if has_revisions {
                deleted = revisions.delete(self.lock, &retired, &leftovers, self.drops_hints)?;
                self.tally.removed_revisions += deleted.len();
                // No writer copies these revisions in again while they are retired.
                signing::drop_orphans(catalog.storage())?;
            }
            if !packs.is_empty() {
                spared = self.secure_all(&revisions, &deleted)?;
            }
        }
        packs.retain(|pack| !spared.contains(pack));
        if !packs.is_empty() {
            let sizes: Vec<u64> = packs.iter().filter_map(|pack| catalog.size_of(*pack)).collect();
            self.lock.delete_packs(&packs)?;
            self.tally.removed_packs += sizes.len();
            self.tally.removed_bytes += sizes.iter().sum::<u64>();
            catalog.exclude(&packs)?;
        }
        due.into_iter().try_for_each(|it| self.lock.conclude(it, &spared))
    }

    /// Secures each revision that the plan does not cover. That includes forgotten ones, which may
    /// yet be restored.
    fn secure_all(
        &mut self,
        revisions: &Revisions,
        deleted: &HashSet<(usize, Id)>,
    ) -> Result<HashSet<PackId>> {
        let (storage, mut spared) = (self.catalog.storage().clone(), HashSet::new());
        let name = |model: usize| &revisions.histories[model].model;
        let is_settled = |&(model, slot): &(usize, Slot)| {
            let covered = self.covered.as_ref().and_then(|it| it.get(name(model)));
            deleted.contains(&(model, slot.id)) || covered.is_some_and(|it| it.contains(&slot.id))
        };
        for some in Vec::from_iter(revisions.all().filter(|it| !is_settled(it))).chunks(256) {
            let hints =
                storage.request_each(some, |it| hints::read(&storage, name(it.0), it.1.id))?;
            for (&(model, slot), hint) in some.iter().zip(hints) {
                spared.extend(self.secure(&revisions.histories[model], slot, hint)?);
            }
        }
        Ok(spared)
    }

    /// Makes sure that a revision no longer needs the retired packs. If it is damaged, returns the
    /// packs that must be spared.
    fn secure(
        &mut self,
        history: &History,
        slot: Slot,
        hint: Option<Packs>,
    ) -> Result<HashSet<PackId>> {
        let catalog = self.catalog.clone();
        if let Some(hint) = hint {
            // A pack that is not in view may be new, or an earlier `gc` may have deleted it.
            let is_all_there = catalog.include_if_there(&hint)?;
            if is_all_there && hints::holds(&catalog, &catalog.damage.packs(), &hint) {
                return Ok(HashSet::new());
            }
        }
        let damage = loop {
            let seen = catalog.view();
            match revisions::read(history, slot).and_then(|revision| self.rescue(&revision)) {
                Ok(()) => return Ok(HashSet::new()),
                Err(Error::Damaged { .. }) if catalog.look_again(&seen, false)? => {}
                Err(damage @ Error::Damaged { .. }) => break damage,
                Err(error) => return Err(error),
            }
        };
        self.tally.damaged.push(history.name_of(slot.id));
        might_need(&catalog, history, slot)?.ok_or(damage)
    }

    fn rescue(&mut self, revision: &Revision) -> Result<()> {
        let (catalog, storage) = (&self.catalog.clone(), self.catalog.storage().clone());
        let mut needs = hints::needs_of(catalog, revision)?;
        if !needs.unmet.is_empty() {
            let mut packs = PackWriter::new(&storage);
            copying::rescue(catalog, &mut packs, &needs.unmet)?;
            self.flush(&mut packs)?;
            needs = hints::needs_of(catalog, revision)?;
        }
        if !needs.unmet.is_empty() {
            return Err(Error::damaged(revision.reference(), "its records changed during the gc"));
        }
        let loses_a_record = |id: Id| -> Result<bool> {
            let mut records = Vec::new();
            for link in catalog.route(id)? {
                records.extend(catalog.entries(link.header.id)?);
            }
            Ok(records.iter().any(|record| catalog.is_retired(record.pack)))
        };
        let reader = Reader::over(catalog);
        let at_risk = hints::ids_of(&reader, revision).filter_map(|it| {
            it.and_then(|(id, _)| Ok(loses_a_record(id)?.then_some(id))).transpose()
        });
        for ids in batches(at_risk, 1 << 16, |_| 1) {
            decode_each(catalog, ids?, |id| catalog.route(*id))?;
        }
        revisions::unless_full(hints::write(
            &storage,
            revision.model(),
            revision.id(),
            &needs.packs,
        ))
    }
}
