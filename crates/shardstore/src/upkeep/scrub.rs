//! Checks every byte of some packs, and decodes each of their records once.
//!
//! Deltas and their bases form trees. Each tree is walked depth first, keeping the decoded
//! ancestors, so a base is decoded only once however many deltas use it.

use std::sync::Arc;

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::catalog::ledger::{Ledger, place_key};
use crate::catalog::packs::{self, Condition, Contents, Packs};
use crate::catalog::{Catalog, DIRECTORY};
use crate::format::pack::{Entry, Place};
use crate::format::wire::Cursor;
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, batches};
use crate::read::Reader;
use crate::read::fetch::{Stored, fetch_route};
use crate::{Error, Result};

const ROOTS: &[u8] = b"r";
const CHILDREN: &[u8] = b"c";

#[derive(Default)]
pub(super) struct Scrubbed {
    pub bytes: u64,
    /// Records and directories that were noted as damaged and are whole.
    pub cleared: HashSet<Place>,
    /// Whether a pack went away, so that its records may now lie in a new one.
    pub has_moved: bool,
}

/// Checks the `chosen` packs, and the directories of the `others`. Notes the damage that it finds in
/// the catalog, and adds to `found`.
pub(super) fn scrub(
    catalog: &Arc<Catalog>,
    chosen: &Packs,
    others: &Packs,
    found: &mut Scrubbed,
) -> Result<()> {
    let storage = catalog.storage();
    storage.observer().begin("verifying", chosen.values().sum());
    found.bytes += chosen.values().sum::<u64>();
    let (mut ledger, is_all_there) = lay_out_trees(catalog, chosen, others, found)?;
    if !is_all_there {
        // The index may have records that no directory lists any more. They would seem intact, and
        // the walk would never reach the deltas that depend on them.
        catalog.rebuild()?;
        (ledger, _) = lay_out_trees(catalog, chosen, others, found)?;
    }
    let walk = Walk { catalog, ledger: &ledger, found: Mutex::new(found) };
    let job_len = storage.costs().read_len.max(JOB_WEIGHT);
    let roots =
        batches(walk.entries(&[ROOTS]), job_len, |root| root.header.stored_len() + ITEM_WEIGHT);
    storage.workers.pipeline(roots, |roots| walk.trees(roots), Ok)
}

/// Lays out the forest of the `chosen` packs' records, and says whether every directory was whole.
fn lay_out_trees(
    catalog: &Arc<Catalog>,
    chosen: &Packs,
    others: &Packs,
    found: &mut Scrubbed,
) -> Result<(Ledger, bool)> {
    let (storage, damage) = (catalog.storage(), &catalog.damage);
    let (ledger, mut is_all_there) = (Ledger::new(storage)?, true);
    let listed = Vec::from_iter(chosen.iter().chain(others).map(|(pack, size)| (*pack, *size)));
    for contents in packs::read_directories(storage, &listed) {
        let Contents { pack, condition, entries, .. } = contents?;
        is_all_there &= condition == Condition::Whole;
        match condition {
            Condition::Whole => {
                found
                    .cleared
                    .extend(damage.is_noted((pack, DIRECTORY)).then_some((pack, DIRECTORY)));
            }
            Condition::Scanned => damage.note((pack, DIRECTORY)),
            Condition::Unknown => return Err(Error::UnknownObject { object: pack.key() }),
            Condition::Gone => found.has_moved = true,
        }
        for entry in entries.iter().filter(|_| chosen.contains_key(&pack)) {
            // The cheapest chains never loop, so every record can be reached from some root.
            let parent = entry.header.base.map(|base| catalog.route(base.id)).transpose()?;
            let parent =
                parent.and_then(|mut chain| chain.pop()).filter(|it| chosen.contains_key(&it.pack));
            let (place, mut value) = (place_key(entry.place()), entry.header.id.0.to_vec());
            entry.write_after_id(&mut value);
            match parent {
                Some(parent) => {
                    ledger.put(&[CHILDREN, &place_key(parent.place()), &place], &value)?
                }
                None => ledger.put(&[ROOTS, &place], &value)?,
            }
        }
    }
    Ok((ledger, is_all_there))
}

struct Walk<'a> {
    catalog: &'a Arc<Catalog>,
    ledger: &'a Ledger,
    found: Mutex<&'a mut Scrubbed>,
}

impl<'a> Walk<'a> {
    fn entries(&self, prefix: &[&[u8]]) -> impl Iterator<Item = Result<Entry>> + use<'a> {
        let ledger = self.ledger;
        ledger.values(prefix).map(|value| {
            let value = value?;
            let mut bytes = Cursor(&value);
            bytes
                .id()
                .and_then(|id| Entry::read_after_id(id, &mut bytes))
                .ok_or_else(|| ledger.garbled())
        })
    }

    fn trees(&self, roots: Vec<Entry>) -> Result<()> {
        let storage = self.catalog.storage();
        let mut pending: Vec<(Entry, usize)> =
            roots.into_iter().rev().map(|root| (root, 0)).collect();
        let depth_first = std::iter::from_fn(|| {
            let (entry, depth) = pending.pop()?;
            let children: Result<Vec<Entry>> =
                self.entries(&[CHILDREN, &place_key(entry.place())]).collect();
            Some(children.map(|children| {
                pending.extend(children.into_iter().map(|child| (child, depth + 1)));
                (entry, depth)
            }))
        });
        let mut ancestors: Vec<Option<Vec<u8>>> = Vec::new();
        for group in
            batches(depth_first, 32 << 20, |(entry, _)| entry.header.stored_len() + ITEM_WEIGHT)
        {
            let (entries, depths): (Vec<Entry>, Vec<usize>) = group?.into_iter().unzip();
            for (stored, depth) in fetch_route(storage, entries).into_iter().zip(depths) {
                storage.workers.go_on()?;
                ancestors.truncate(depth);
                ancestors.push(self.check(&stored, ancestors.last().cloned().flatten())?);
                storage.observer().advance(stored.entry.header.stored_len());
            }
        }
        Ok(())
    }

    /// The record's decoded bytes, if it and its base are whole.
    fn check(&self, stored: &Stored, parent: Option<Vec<u8>>) -> Result<Option<Vec<u8>>> {
        let (entry, damage) = (&stored.entry, &self.catalog.damage);
        let Some(record) = stored.bytes()? else {
            self.found.lock().has_moved = true;
            return Ok(None);
        };
        let mut bytes = match parent.filter(|_| entry.header.base.is_some()) {
            Some(parent) => Some(vec![parent]),
            None => Reader::over(self.catalog).needs_of(&entry.header)?,
        };
        // Without its base or sources, a record can only be checked against its checksum.
        let is_whole = entry.header.is_intact(entry.pack, &record)
            && bytes.as_mut().is_none_or(|bytes| {
                entry
                    .header
                    .payload(&record)
                    .is_some_and(|it| entry.header.decodes_right(it, bytes))
            });
        if !is_whole {
            damage.note(entry.place());
            return Ok(None);
        }
        if bytes.is_some() && damage.is_noted(entry.place()) {
            self.found.lock().cleared.insert(entry.place());
        }
        Ok(bytes.and_then(|mut stack| stack.pop()))
    }
}
