//! Carries a plan out in rounds: write, read back, and only then retire.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::deletion::Deleter;
use super::family::Recoding;
use super::plan::{Plan, Retirement};
use super::proof::decode_each;
use super::{GcReport, mark};
use crate::catalog::{Catalog, packs};
use crate::format::pack::Entry;
use crate::format::record::{BaseChunk, BaseRef, Record};
use crate::id::PackId;
use crate::parallel::{ITEM_WEIGHT, batches};
use crate::read::Reader;
use crate::read::fetch::fetch_each;
use crate::write::{PackWriter, copying};
use crate::{Error, Id, Result};

/// About how much is written before something is deleted: the spare room that `gc` needs.
const ROUND_LEN: u64 = if cfg!(test) { 64 << 10 } else { 512 << 20 };

struct Sweep<'a, 'b> {
    catalog: &'a Arc<Catalog>,
    plan: &'a Plan,
    deleter: &'a mut Deleter<'b>,
    packs: PackWriter,
    /// The packs in which damage had been found before the sweep.
    known_damage: usize,
}

/// Returns `false` if the time ran out. It always does at least one round, so that every run makes
/// progress.
pub(super) fn run(
    catalog: &Arc<Catalog>,
    plan: &Plan,
    deleter: &mut Deleter,
    report: &mut GcReport,
) -> Result<bool> {
    let storage = catalog.storage();
    storage.observer().begin("rewriting", plan.estimated_writes());
    let (packs, known_damage) = (PackWriter::of_full_packs(storage), catalog.damage.news().len());
    let mut sweep = Sweep { catalog, plan, deleter, packs, known_damage };
    // Where an id has several records, the plan keeps one. The others become useless once their
    // bases are deleted, even if their own packs stay, so the chosen one must be shown to decode.
    if !plan.retirements.is_empty() {
        batches(plan.survivors(), 1 << 16, |_| 1)
            .try_for_each(|ids| sweep.prove(ids?, &HashSet::new()))?;
    }
    let mut rounds = batches(plan.recodings(), ROUND_LEN, |it| it.estimated_len + ITEM_WEIGHT);
    let (mut waiting, mut recoded, mut left) = (&plan.retirements[..], 0, plan.retirements.len());
    loop {
        let due;
        (due, waiting) = waiting.split_at(waiting.partition_point(|it| it.after <= recoded));
        let (empty, useful) = due.split_at(due.iter().take_while(|it| it.kept_bytes == 0).count());
        let weigh = |it: &&Retirement| it.kept_bytes + ITEM_WEIGHT;
        for part in [empty, useful] {
            for round in batches(part.iter().map(Ok), ROUND_LEN, weigh) {
                let round = round?;
                sweep.retire(&round)?;
                left -= round.len();
                if left > 0 && sweep.deleter.is_out_of_time() {
                    return Ok(false);
                }
            }
        }
        let Some(round) = rounds.next().transpose()? else { return Ok(true) };
        recoded += round.len() as u64;
        report.recoded_chunks += round.len() as u64;
        sweep.recode(round)?;
        if recoded < plan.recodings && sweep.deleter.is_out_of_time() {
            return Ok(false);
        }
    }
}

impl Sweep<'_, '_> {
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
        let (mut kept, mut needed, mut perhaps_needed) = (Vec::new(), Vec::new(), Vec::new());
        for contents in packs::read_directories(storage, &listed) {
            let contents = contents?;
            if contents.condition != packs::Condition::Whole {
                return Err(Error::damaged(contents.pack.key(), "it changed during the gc"));
            }
            for entry in contents.entries {
                kept.extend(plan.keeps(&entry)?.then(|| entry.clone()));
                let id = entry.header.id;
                if plan.needs(id)? {
                    needed.push(id);
                } else if catalog.entries(id)?.iter().any(|other| plan.is_held(other.pack)) {
                    perhaps_needed.push(id);
                }
            }
        }
        copying::copy_records(catalog, &mut self.packs, kept)?;
        let doomed: HashSet<PackId> = round.iter().map(|it| it.pack).collect();
        self.prove(needed, &doomed)?;
        // A revision outside the scope may need these ids. Its own record of one may be damaged
        // without anyone knowing, so decode it before the other copy goes.
        let is_held = |it: &Entry| Ok(plan.is_held(it.pack) && catalog.is_reliable(it));
        let routes = perhaps_needed.iter().map(|&id| Ok((id, catalog.plan_among(id, is_held)?)));
        let routes: HashMap<Id, Option<Vec<Entry>>> = routes.collect::<Result<_>>()?;
        perhaps_needed.retain(|id| routes[id].is_some());
        decode_each(catalog, perhaps_needed, |id| Ok(routes[id].clone().unwrap_or_default()))?;
        self.deleter.retire(Vec::from_iter(doomed))
    }

    /// Makes what was written durable, and decodes `ids` from records that will stay (invariant 9).
    ///
    /// Some chunks will only be coded again in a later round, so their final records do not exist
    /// yet. Those are decoded from any records that this round does not delete.
    fn prove(&mut self, ids: Vec<Id>, doomed: &HashSet<PackId>) -> Result<()> {
        self.deleter.flush(&mut self.packs)?;
        let (plan, catalog) = (self.plan, self.catalog);
        let outlasts = |it: &Entry| !doomed.contains(&it.pack) && catalog.is_reliable(it);
        let stays = |it: &Entry| {
            Ok(outlasts(it) && (!plan.packs.contains_key(&it.pack) || plan.keeps(it)?))
        };
        let route = |&id: &Id| match catalog.plan_among(id, stays)? {
            Some(chain) => Ok(chain),
            None => Ok(catalog.plan_among(id, |it| Ok(outlasts(it)))?.unwrap_or_default()),
        };
        decode_each(catalog, ids, route)?;
        match catalog.damage.news().len() > self.known_damage {
            true => Err(Error::damaged(
                catalog.storage().location(),
                "gc met a bad record; run it again",
            )),
            false => Ok(()),
        }
    }
}
