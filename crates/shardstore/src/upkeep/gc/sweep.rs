//! Carries a plan out in rounds: write, read back, and only then delete.

use std::collections::HashSet;

use super::family::Recoding;
use super::mark;
use super::plan::{Plan, Retirement};
use crate::catalog::packs;
use crate::format::pack::Entry;
use crate::format::record::{BaseChunk, BaseRef, Record};
use crate::id::PackId;
use crate::lock::Lock;
use crate::parallel::{ITEM_WEIGHT, batches};
use crate::read::fetch::{Stored, fetch_each};
use crate::read::{Reader, decode_chain, decode_steps, name_of};
use crate::write::PackWriter;
use crate::{Error, Id, Result};

/// About how much is written before something is deleted: the spare room that `gc` needs.
const ROUND_LEN: u64 = if cfg!(test) { 64 << 10 } else { 512 << 20 };

struct Sweep<'a> {
    reader: &'a Reader,
    plan: &'a Plan,
    lock: &'a Lock,
    packs: PackWriter,
}

/// Returns the size of the packs that it wrote.
pub(super) fn run(reader: &Reader, plan: &Plan, lock: &Lock) -> Result<u64> {
    let store = reader.store();
    store.observer.begin("rewriting", plan.estimated_writes());
    let mut sweep = Sweep { reader, plan, lock, packs: PackWriter::new(store) };
    // The copy that loses may stay in its pack and still be lost, when its base goes.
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
        let (reader, ledger) = (self.reader, &self.plan.ledger);
        let element =
            |id| Ok::<_, Error>(mark::wanted(ledger, id)?.ok_or_else(|| ledger.garbled())?.element);
        fetch_each(
            reader.store(),
            round.iter().map(Ok),
            |recoding| recoding.estimated_len,
            |recoding| reader.route(recoding.id),
            |recoding, stored| {
                let load = |link: BaseRef| {
                    Ok::<_, Error>(BaseChunk {
                        link,
                        element: element(link.id)?,
                        bytes: reader.record(link.id)?,
                    })
                };
                let (bytes, base) =
                    (reader.finish(recoding.id, &stored)?, recoding.base.map(load).transpose()?);
                reader.store().observer.advance(recoding.estimated_len);
                Record::of_chunk(recoding.id, &bytes, element(recoding.id)?, base)
            },
            |record| self.packs.push(record),
        )?;
        self.prove(round.iter().map(|recoding| recoding.id).collect(), &HashSet::new())
    }

    fn retire(&mut self, round: &[&Retirement]) -> Result<()> {
        let (reader, plan, store) = (self.reader, self.plan, self.reader.store());
        let listed: Vec<(PackId, u64)> =
            round.iter().map(|it| (it.pack, plan.packs[&it.pack])).collect();
        let (mut kept, mut needed) = (Vec::new(), Vec::new());
        for contents in packs::read_tables(store, &listed) {
            let contents = contents?;
            if contents.condition != packs::Condition::Whole {
                return Err(Error::damaged(contents.pack.key(), "it changed during the gc"));
            }
            for entry in contents.entries {
                kept.extend(plan.keeps(&entry)?.then_some(entry));
                needed.extend(plan.needs(entry.header.id)?.then_some(entry.header.id));
            }
        }
        fetch_each(
            store,
            kept.into_iter().map(Ok),
            |entry| entry.header.stored_len(),
            |entry| Ok(vec![*entry]),
            |_, stored| copy(reader, &stored[0]),
            |record| self.packs.push(record),
        )?;
        let doomed: HashSet<PackId> = round.iter().map(|it| it.pack).collect();
        self.prove(needed, &doomed)?;
        self.lock.check()?;
        store.request_each(&listed, |(pack, _)| store.backend().delete(&pack.key()))?;
        reader.catalog.refresh()
    }

    /// Makes what was written durable, and decodes `ids` from records that will stay (invariant 9).
    ///
    /// A chunk whose own recoding or whose base's is still to come has no such chain yet. It is
    /// decoded from whatever outlasts this round.
    fn prove(&mut self, ids: Vec<Id>, doomed: &HashSet<PackId>) -> Result<()> {
        self.packs.flush()?;
        let (reader, plan, catalog) = (self.reader, self.plan, &self.reader.catalog);
        catalog.refresh()?;
        let outlasts =
            |it: &Entry| !doomed.contains(&it.pack) && !catalog.damage.is_noted(it.place());
        let stays = |it: &Entry| {
            Ok(outlasts(it) && (!plan.packs.contains_key(&it.pack) || plan.keeps(it)?))
        };
        let route = |&id: &Id| match catalog.chain_among(id, stays)? {
            Some(chain) => Ok(chain),
            None => Ok(catalog.chain_among(id, |it| Ok(outlasts(it)))?.unwrap_or_default()),
        };
        let decode = |id, stored: Vec<Stored>| {
            if decode_chain(id, &stored)?.is_some() {
                return Ok(());
            }
            // This notes the damage, so that the next plan chooses another survivor.
            if let Err(bad) = decode_steps(&stored, Vec::new())? {
                catalog.damage.note(bad.entry.place());
            }
            Err(Error::damaged(name_of(id), "the copy to keep does not decode; run gc again"))
        };
        fetch_each(reader.store(), ids.into_iter().map(Ok), |_| 256 << 10, route, decode, Ok)?;
        match catalog.damage.news().is_empty() {
            false => {
                Err(Error::damaged(reader.store().location(), "gc met a bad record; run it again"))
            }
            true => Ok(()),
        }
    }
}

fn copy(reader: &Reader, stored: &Stored) -> Result<Record> {
    let entry = stored.entry;
    let is_intact = stored.bytes()?.is_some_and(|bytes| entry.header.is_intact(entry.pack, &bytes));
    let Some(payload) = stored.payload()?.filter(|_| is_intact) else {
        reader.catalog.damage.note(entry.place());
        return Err(Error::damaged(
            entry.pack.key(),
            format!("{} fails its checksum", name_of(entry.header.id)),
        ));
    };
    reader.store().observer.advance(entry.header.stored_len());
    Ok(Record::new(entry.header, payload))
}
