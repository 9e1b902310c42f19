//! Carries a plan out in rounds: write, read back, and only then delete.

use std::sync::Arc;

use std::collections::HashSet;

use super::family::Recoding;
use super::mark;
use super::plan::{Plan, Retirement};
use crate::catalog::Catalog;
use crate::catalog::packs;
use crate::format::pack::Entry;
use crate::format::record::{BaseChunk, BaseRef, Record};
use crate::id::PackId;
use crate::lock::Lock;
use crate::parallel::{ITEM_WEIGHT, batches};
use crate::read::fetch::{Stored, fetch_each};
use crate::read::{Reader, decode_plan, decode_steps, name_of};
use crate::write::PackWriter;
use crate::{Error, Id, Result};

/// About how much is written before something is deleted: the spare room that `gc` needs.
const ROUND_LEN: u64 = if cfg!(test) { 64 << 10 } else { 512 << 20 };

struct Sweep<'a> {
    catalog: &'a Arc<Catalog>,
    plan: &'a Plan,
    lock: &'a Lock,
    packs: PackWriter,
}

/// Returns the size of the packs that it wrote.
pub(super) fn run(catalog: &Arc<Catalog>, plan: &Plan, lock: &Lock) -> Result<u64> {
    let storage = catalog.storage();
    storage.observer().begin("rewriting", plan.estimated_writes());
    let mut sweep = Sweep { catalog, plan, lock, packs: PackWriter::new(storage) };
    // Where an id has several records, the plan keeps one. The others become useless once their
    // bases are deleted, even if their own packs stay, so the chosen one must be shown to decode.
    if !plan.retirements.is_empty() {
        batches(plan.survivors(), 1 << 16, |_| 1)
            .try_for_each(|ids| sweep.prove(ids?, &HashSet::new()))?;
    }
    let mut rounds = batches(plan.recodings(), ROUND_LEN, |it| it.estimated_len + ITEM_WEIGHT);
    let (mut waiting, mut recoded) = (&plan.retirements[..], 0);
    loop {
        let due;
        (due, waiting) = waiting.split_at(waiting.partition_point(|it| it.after <= recoded));
        let (empty, useful) = due.split_at(due.iter().take_while(|it| it.kept_bytes == 0).count());
        let weigh = |it: &&Retirement| it.kept_bytes + ITEM_WEIGHT;
        for part in [empty, useful] {
            batches(part.iter().map(Ok), ROUND_LEN, weigh)
                .try_for_each(|round| sweep.retire(&round?))?;
        }
        let Some(round) = rounds.next().transpose()? else {
            return Ok(sweep.packs.written_bytes());
        };
        recoded += round.len() as u64;
        sweep.recode(round)?;
    }
}

impl Sweep<'_> {
    fn recode(&mut self, round: Vec<Recoding>) -> Result<()> {
        let (catalog, ledger) = (self.catalog, &self.plan.ledger);
        let element =
            |id| Ok::<_, Error>(mark::wanted(ledger, id)?.ok_or_else(|| ledger.garbled())?.element);
        fetch_each(
            catalog.storage(),
            round.iter().map(Ok),
            |recoding| recoding.estimated_len,
            |recoding| catalog.route(recoding.id),
            |recoding, stored| {
                let load = |link: BaseRef| {
                    Ok::<_, Error>(BaseChunk {
                        link,
                        element: element(link.id)?,
                        bytes: Reader::over(catalog).record(link.id)?,
                    })
                };
                let (bytes, base) = (
                    Reader::over(catalog).finish(recoding.id, &stored)?,
                    recoding.base.map(load).transpose()?,
                );
                catalog.storage().observer().advance(recoding.estimated_len);
                Record::of_chunk(recoding.id, &bytes, element(recoding.id)?, base)
            },
            |record| self.packs.push(record),
        )?;
        self.prove(round.iter().map(|recoding| recoding.id).collect(), &HashSet::new())
    }

    fn retire(&mut self, round: &[&Retirement]) -> Result<()> {
        let (catalog, plan, storage) = (self.catalog, self.plan, self.catalog.storage());
        let listed: Vec<(PackId, u64)> =
            round.iter().map(|it| (it.pack, plan.packs[&it.pack])).collect();
        let (mut kept, mut needed) = (Vec::new(), Vec::new());
        for contents in packs::read_directories(storage, &listed) {
            let contents = contents?;
            if contents.condition != packs::Condition::Whole {
                return Err(Error::damaged(contents.pack.key(), "it changed during the gc"));
            }
            for entry in contents.entries {
                kept.extend(plan.keeps(&entry)?.then(|| entry.clone()));
                needed.extend(plan.needs(entry.header.id)?.then_some(entry.header.id));
            }
        }
        fetch_each(
            storage,
            kept.into_iter().map(Ok),
            |entry| entry.header.stored_len(),
            |entry| Ok(vec![entry.clone()]),
            |_, stored| copy(catalog, &stored[0]),
            |record| self.packs.push(record),
        )?;
        let doomed: HashSet<PackId> = round.iter().map(|it| it.pack).collect();
        self.prove(needed, &doomed)?;
        self.lock.check()?;
        storage.request_each(&listed, |(pack, _)| storage.backend().delete(&pack.key()))?;
        // A commit that came in through a removed lock may have counted on these packs.
        self.lock.check()?;
        catalog.refresh()
    }

    /// Makes what was written durable, and decodes `ids` from records that will stay (invariant 9).
    ///
    /// Some chunks will only be coded again in a later round, so their final records do not exist
    /// yet. Those are decoded from any records that this round does not delete.
    fn prove(&mut self, ids: Vec<Id>, doomed: &HashSet<PackId>) -> Result<()> {
        self.packs.flush()?;
        let (plan, catalog) = (self.plan, self.catalog);
        catalog.refresh()?;
        let outlasts =
            |it: &Entry| !doomed.contains(&it.pack) && !catalog.damage.is_noted(it.place());
        let stays = |it: &Entry| {
            Ok(outlasts(it) && (!plan.packs.contains_key(&it.pack) || plan.keeps(it)?))
        };
        let route = |&id: &Id| match catalog.plan_among(id, stays)? {
            Some(chain) => Ok(chain),
            None => Ok(catalog.plan_among(id, |it| Ok(outlasts(it)))?.unwrap_or_default()),
        };
        let decode = |id, stored: Vec<Stored>| {
            if decode_plan(id, &stored, Vec::new())?.is_some() {
                return Ok(());
            }
            // This notes the damage, so that the next plan chooses another survivor.
            if let Err(bad) = decode_steps(&stored, Vec::new())? {
                catalog.damage.note(bad.entry.place());
            }
            Err(Error::damaged(name_of(id), "the copy to keep does not decode; run gc again"))
        };
        fetch_each(catalog.storage(), ids.into_iter().map(Ok), |_| 256 << 10, route, decode, Ok)?;
        match catalog.damage.news().is_empty() {
            false => Err(Error::damaged(
                catalog.storage().location(),
                "gc met a bad record; run it again",
            )),
            true => Ok(()),
        }
    }
}

fn copy(catalog: &Arc<Catalog>, stored: &Stored) -> Result<Record> {
    let entry = &stored.entry;
    let is_intact = stored.bytes()?.is_some_and(|bytes| entry.header.is_intact(entry.pack, &bytes));
    let Some(payload) = stored.payload()?.filter(|_| is_intact) else {
        catalog.damage.note(entry.place());
        return Err(Error::damaged(
            entry.pack.key(),
            format!("{} fails its checksum", name_of(entry.header.id)),
        ));
    };
    catalog.storage().observer().advance(entry.header.stored_len());
    Ok(Record::new(entry.header.clone(), payload))
}
