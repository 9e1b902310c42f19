//! What `gc` will do, worked out in full before anything is changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::family::{self, Member, Recoding, Verdict};
use super::revisions::Revisions;
use super::routes::Routes;
use super::scope::Scope;
use super::{mark, sources};
use crate::catalog::Catalog;
use crate::catalog::ledger::{Ledger, place_key};
use crate::catalog::packs::{self, Condition, Contents, Packs};
use crate::format::pack::{self, Entry};
use crate::format::record::{BaseRef, Kind};
use crate::format::wire::{Cursor, Put};
use crate::id::PackId;
use crate::parallel::batches;
use crate::write::chain_policy::is_worth_a_shortcut;
use crate::{Error, Id, Result};

const KEPT_PLACES: &[u8] = b"k";
const KEPT_IDS: &[u8] = b"i";
const SURVIVORS: &[u8] = b"s";
const RECODINGS: &[u8] = b"c";
/// A pack is rewritten when at least one part in this many is garbage.
const LEAST_WASTE: u64 = 16;

/// A pack to delete.
pub(super) struct Retirement {
    pub pack: PackId,
    /// How many recodings must be stored first.
    pub after: u64,
    /// The size of the records to copy out of it.
    pub kept_bytes: u64,
}

pub(super) struct Plan {
    pub ledger: Ledger,
    /// The packs that existed when the plan was made.
    pub packs: Packs,
    held: HashSet<PackId>,
    pub recodings: u64,
    recoded_bytes: u64,
    /// In the order in which they will be retired.
    pub retirements: Vec<Retirement>,
}

impl Plan {
    /// Sets aside the revisions of `scope` that prove damaged.
    pub fn new(
        catalog: &Arc<Catalog>,
        revisions: &Revisions,
        scope: &mut Scope,
        thorough: bool,
    ) -> Result<Self> {
        let (storage, packs) = (catalog.storage(), catalog.view().packs.clone());
        let mut ledger = loop {
            let routes = Routes::fastest(catalog, &scope.held);
            let (ledger, damaged) = mark::mark(&routes, revisions, scope)?;
            if damaged.is_empty() {
                break ledger;
            }
            for (revision, damage) in damaged {
                scope.set_aside(catalog, &revisions.histories[revision.0], revision, damage)?;
            }
        };
        let mut routes = Routes::fastest(catalog, &scope.held);
        let best =
            routes.best(mark::with_several_records(&ledger), &|id| mark::wanted(&ledger, id))?;
        // If the preferred records would put some chunk beyond a reader's limits, the first choice
        // stands.
        if let Some(best) = best
            && let (marked, damaged) = mark::mark(&best, revisions, scope)?
            && damaged.is_empty()
        {
            (routes, ledger) = (best, marked);
        }
        sources::choose_recipes(&routes, &ledger, thorough)?;

        let (mut recodings, mut recoded_bytes, mut needed_until) = (0u64, 0, HashMap::new());
        let mut kept_lens: HashMap<PackId, u64> = HashMap::new();
        let mut keep = |entry: &Entry| {
            let key = [KEPT_PLACES, &place_key(entry.place())];
            if ledger.get(&key)?.is_none() {
                *kept_lens.entry(entry.pack).or_insert(pack::EMPTY_LEN) +=
                    pack::room_for(&entry.header);
            }
            ledger.put(&key, &[])
        };
        let judge = |family: Vec<Id>| {
            let member = |id| {
                let (wanted, plan) = (mark::wanted(&ledger, id)?, routes.route(id)?);
                let changed =
                    || Error::damaged(crate::read::name_of(id), "it was lost during the gc");
                let wanted = wanted.filter(|_| !plan.is_empty()).ok_or_else(changed)?;
                Member::new(wanted, plan, |recipe| sources::is_kept(&ledger, recipe))
            };
            Ok(family::judge(family.into_iter().map(member).collect::<Result<_>>()?, thorough))
        };
        // Keep a chunk's shortcut too: a follower that has the previous step needs only this small
        // delta.
        let shortcut = |id: Id, kept_len: u64| -> Result<Option<Entry>> {
            for entry in catalog.entries(id)?.into_iter().filter(|_| !thorough) {
                if let Some(base) = entry.header.base.filter(|base| base.distance == 1)
                    && is_worth_a_shortcut(
                        entry.header.payload_len,
                        kept_len as u32,
                        entry.header.len,
                    )
                    && catalog.is_reliable(&entry)
                    && mark::wanted(&ledger, base.id)?.and(mark::wanted(&ledger, id)?).is_some()
                {
                    return Ok(Some(entry));
                }
            }
            Ok(None)
        };
        storage.workers.pipeline(
            batches(mark::families(&ledger), 256, |family| family.len() as u64),
            |families| families.into_iter().map(judge).collect::<Result<Vec<Verdict>>>(),
            |verdicts| {
                for verdict in verdicts {
                    for recoding in verdict.recodings {
                        ledger.put(&[RECODINGS, &recodings.to_be_bytes()], &encode(&recoding))?;
                        recodings += 1;
                        recoded_bytes += recoding.estimated_len;
                        shortcut(recoding.id, recoding.estimated_len)?
                            .iter()
                            .try_for_each(&mut keep)?;
                    }
                    for kept in verdict.kept {
                        let id = kept.header.id;
                        keep(&kept)?;
                        ledger.put(&[KEPT_IDS, &id.0], &[])?;
                        if catalog.entries(id)?.len() > 1 {
                            ledger.put(&[SURVIVORS, &id.0], &id.0)?;
                            shortcut(id, kept.header.payload_len.into())?
                                .iter()
                                .try_for_each(&mut keep)?;
                        }
                    }
                    needed_until
                        .extend(verdict.dropped.iter().map(|entry| (entry.pack, recodings)));
                }
                Ok(())
            },
        )?;

        // If a pack consists entirely of kept records, its directory need not be read.
        let may_go = |(pack, size): &(PackId, u64)| {
            !scope.held.contains(pack)
                && (scope.to_merge.contains(pack) || kept_lens.get(pack) != Some(size))
        };
        let listed = Vec::from_iter(packs.iter().map(|(pack, size)| (*pack, *size)).filter(may_go));
        let (held, retirements) = (scope.held.clone(), Vec::new());
        let mut plan = Self { ledger, packs, held, recodings, recoded_bytes, retirements };
        for contents in packs::read_directories(storage, &listed) {
            let contents = contents?;
            let is_small = scope.to_merge.contains(&contents.pack);
            if let Some(kept_bytes) = plan.worth_retiring(catalog, &contents, is_small, thorough)? {
                let after = needed_until.get(&contents.pack).copied().unwrap_or(0);
                plan.retirements.push(Retirement { pack: contents.pack, after, kept_bytes });
            }
        }
        // Packs that free space without needing any go first.
        plan.retirements.sort_by_key(|it| (it.after, it.kept_bytes));
        Ok(plan)
    }

    /// The bytes to copy out of the pack, if it is to go.
    fn worth_retiring(
        &self,
        catalog: &Arc<Catalog>,
        contents: &Contents,
        is_small: bool,
        thorough: bool,
    ) -> Result<Option<u64>> {
        let key = contents.pack.key();
        match contents.condition {
            Condition::Whole => {}
            // A pack with a damaged directory may hide records, so it is left for `repair`.
            Condition::Gone | Condition::Scanned => return Ok(None),
            Condition::Unknown => return Err(Error::UnknownObject { object: key }),
        }
        let (mut kept_bytes, mut waste, mut must_go) = (0, 0, is_small);
        for entry in &contents.entries {
            if self.keeps(entry)? {
                kept_bytes += entry.header.stored_len();
            } else {
                waste += entry.header.stored_len();
                // A pack with an unwanted list or table must go, because a list whose chunks are
                // gone would look like damage to a later commit.
                must_go |= thorough
                    || entry.header.kind != Kind::Chunk
                    || catalog.damage.is_noted(entry.place());
            }
        }
        Ok((must_go || waste * LEAST_WASTE >= kept_bytes + waste).then_some(kept_bytes))
    }

    pub fn estimated_writes(&self) -> u64 {
        self.recoded_bytes + self.retirements.iter().map(|it| it.kept_bytes).sum::<u64>()
    }

    /// Whether this particular record is to survive, in its pack or as a copy.
    pub fn keeps(&self, entry: &Entry) -> Result<bool> {
        Ok(self.is_held(entry.pack)
            || self.ledger.get(&[KEPT_PLACES, &place_key(entry.place())])?.is_some())
    }

    pub fn is_held(&self, pack: PackId) -> bool {
        self.held.contains(&pack)
    }

    /// Whether `id` must still decode afterwards.
    pub fn needs(&self, id: Id) -> Result<bool> {
        Ok(self.ledger.get(&[KEPT_IDS, &id.0])?.is_some()
            || mark::wanted(&self.ledger, id)?.is_some())
    }

    /// The ids of which one record was chosen among several.
    pub fn survivors(&self) -> impl Iterator<Item = Result<Id>> {
        let parse = |value: Vec<u8>| Cursor(&value).id().ok_or_else(|| self.ledger.garbled());
        self.ledger.values(&[SURVIVORS]).map(move |value| parse(value?))
    }

    /// The chunks to code again, and their new bases.
    pub fn recodings(&self) -> impl Iterator<Item = Result<Recoding>> {
        let parse = |value: Vec<u8>| {
            let mut bytes = Cursor(&value);
            let (id, estimated_len) = (bytes.id()?, bytes.number()?);
            let base =
                bytes.id().zip(bytes.small_number()).map(|(id, distance)| BaseRef { id, distance });
            Some(Recoding { id, base, estimated_len })
        };
        self.ledger
            .values(&[RECODINGS])
            .map(move |value| parse(value?).ok_or_else(|| self.ledger.garbled()))
    }
}

fn encode(recoding: &Recoding) -> Vec<u8> {
    let mut value = recoding.id.0.to_vec();
    value.put_number(recoding.estimated_len);
    if let Some(base) = recoding.base {
        value.extend(base.id.0);
        value.put_number(base.distance.into());
    }
    value
}
