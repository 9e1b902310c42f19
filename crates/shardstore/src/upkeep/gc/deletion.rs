//! Deletes what has been retired, once the writers that may have seen it are done.
//!
//! Those writers may have made or brought back revisions that need it after all. So each revision
//! that the plan does not cover is first made whole without the retired packs.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::revisions::{self, Revisions};
use super::scope::{Certainty, MightNeed};
use super::proof::decode_each;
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

/// With so many rounds retired and not deleted, `gc` waits for the writers before it takes more room.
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
        let (pending, covered, leftovers, tally) = Default::default();
        Self { catalog: catalog.clone(), lock, deadline, pending, covered, leftovers, tally }
    }

    /// Takes over what an earlier `gc` has retired, and says whether there was anything.
    pub fn inherit(&mut self) -> Result<bool> {
        self.pending.extend(self.lock.inherit()?);
        Ok(!self.pending.is_empty())
    }

    /// Retires the forgotten `revisions`. The plan covers the others.
    pub fn begin(&mut self, revisions: &Revisions) -> Result<()> {
        let covered = self.covered.insert(HashMap::new());
        for (model, slot) in revisions.kept() {
            covered.entry(revisions.histories[model].model.clone()).or_default().insert(slot.id);
        }
        self.leftovers = revisions.leftovers();
        let forgotten: Vec<Id> = revisions.forgotten().map(|it| it.1.id).collect();
        if forgotten.is_empty() && self.leftovers.is_empty() {
            return revisions.delete(self.lock, &HashSet::new(), &self.leftovers).map(drop);
        }
        self.pending.push_back(self.lock.retire(Vec::new(), forgotten)?);
        self.delete_due(Some(Instant::now()))
    }

    /// Retires packs that the plan has made needless, and deletes what is due.
    pub fn retire(&mut self, packs: Vec<PackId>) -> Result<()> {
        self.catalog.avoid(packs.iter().copied());
        self.pending.push_back(self.lock.retire(packs, Vec::new())?);
        let must_wait = self.pending.len() >= MOST_PENDING;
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
        while let Some(first) = self.pending.front_mut()
            && self.lock.outwait(first, wait_until)?
            && let Some(due) = self.pending.pop_front()
        {
            self.delete(due)?;
        }
        Ok(())
    }

    fn delete(&mut self, due: Retirement) -> Result<()> {
        let (catalog, mut spared) = (self.catalog.clone(), HashSet::new());
        let is_foreseen = self.covered.is_some() && !self.lock.admits_writers();
        if due.retired.packs.is_empty() || !is_foreseen {
            let revisions = Revisions::load(catalog.storage())?;
            let leftovers = std::mem::take(&mut self.leftovers);
            let deleted = revisions.delete(self.lock, &due.retired.revisions, &leftovers)?;
            self.tally.removed_revisions += deleted.len();
            if due.retired.packs.is_empty() || !deleted.is_empty() {
                // No writer copies these revisions in again while they are retired.
                signing::drop_orphans(catalog.storage())?;
            }
            // Even one that is forgotten may yet be brought back.
            let mut others = Vec::from_iter(revisions.all().filter(|(model, slot)| {
                let covered =
                    self.covered.as_ref().and_then(|it| it.get(&revisions.histories[*model].model));
                !deleted.contains(&(*model, slot.id))
                    && !covered.is_some_and(|it| it.contains(&slot.id))
            }));
            others.retain(|_| !due.retired.packs.is_empty());
            for some in others.chunks(256) {
                let hint_of = |(model, slot): &(usize, Slot)| {
                    hints::read(catalog.storage(), &revisions.histories[*model].model, slot.id)
                };
                for (&(model, slot), hint) in
                    some.iter().zip(catalog.storage().request_each(some, hint_of)?)
                {
                    spared.extend(self.secure(&revisions.histories[model], slot, hint)?);
                }
            }
        }
        let packs = Vec::from_iter(due.retired.packs.difference(&spared).copied());
        if !packs.is_empty() {
            let sizes: Vec<u64> = packs.iter().filter_map(|pack| catalog.size_of(*pack)).collect();
            self.lock.delete_packs(&packs)?;
            self.tally.removed_packs += sizes.len();
            self.tally.removed_bytes += sizes.iter().sum::<u64>();
            catalog.exclude(&packs)?;
        }
        self.lock.conclude(due, &spared)
    }

    /// Makes a revision whole without the retired packs. If it is damaged, gives those to spare.
    fn secure(
        &mut self,
        history: &History,
        slot: Slot,
        hint: Option<Packs>,
    ) -> Result<HashSet<PackId>> {
        let catalog = self.catalog.clone();
        if let Some(mut hint) = hint {
            let is_new = |pack: PackId| catalog.size_of(pack).is_none();
            // Without a plan the store has just been listed, so a pack that is not in view has gone.
            let is_sound = |pack: &PackId| {
                !catalog.is_retired(*pack) && (self.covered.is_some() || !is_new(*pack))
            };
            if hint.keys().all(is_sound) {
                return Ok(HashSet::new());
            }
            hint.retain(|pack, _| is_new(*pack) && is_sound(pack));
            if !hint.is_empty() {
                catalog.include(hint)?;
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
        let needs = MightNeed::of(&catalog, history, slot)?;
        if needs.certainty == Certainty::None { Err(damage) } else { Ok(needs.packs) }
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
        revisions::unless_full(hints::write(&storage, revision, &needs.packs))
    }
}
