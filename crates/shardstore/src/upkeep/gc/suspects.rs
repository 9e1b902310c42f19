//! The packs in which forgotten revisions may have left garbage.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::revisions::{self, Revisions};
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::ledger::Ledger;
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::format::notes;
use crate::history::keys::Slot;
use crate::id::PackId;
use crate::read::Reader;
use crate::storage::Storage;
use crate::write::hints;
use crate::{Id, Result};

/// Lists the suspects while a `gc` is under way. The forgotten revisions are deleted first, so
/// after a crash nothing else would say where their garbage is.
const KEY: &str = "suspects";

/// `None` stands for every pack.
pub(super) type Suspects = Option<HashSet<PackId>>;

/// The suspects that an unfinished `gc` left, each with whether it meant to delete the pack. If it
/// did, hints may still name the pack although it has gone. `None` if the list cannot be read.
pub(super) fn left_over(storage: &Storage) -> Result<Option<HashMap<PackId, bool>>> {
    let Some(body) = storage.backend().read(KEY, None)? else { return Ok(Some(HashMap::new())) };
    Ok(notes::parse(KEY, &body)
        .map(|it| it.into_iter().map(|(pack, flag)| (pack, flag != 0)).collect()))
}

/// Saves the suspects for the next `gc`. Returns `false` if the disk is full.
pub(super) fn leave_word(
    catalog: &Catalog,
    suspects: &Suspects,
    retiring: impl Iterator<Item = PackId>,
) -> Result<bool> {
    let (storage, view) = (catalog.storage(), catalog.view());
    if !storage.config()?.has(Feature::Leases) {
        return Ok(true);
    }
    let every = view.packs.keys().filter(|_| suspects.is_none());
    let mut packs: HashMap<_, _> =
        suspects.iter().flatten().chain(every).map(|it| (*it, false)).collect();
    packs.extend(left_over(storage)?.into_iter().flatten().chain(retiring.map(|it| (it, true))));
    let body = notes::encode(KEY, packs.into_iter().map(|(pack, flag)| (pack, flag.into())));
    match storage.backend().put(KEY, body, IfPresent::Replace) {
        Err(error) if error.is_lack_of_room() => Ok(false),
        outcome => outcome,
    }
}

pub(super) fn clear(storage: &Storage) -> Result<()> {
    storage.backend().delete(KEY)
}

pub(super) fn of_forgotten(catalog: &Arc<Catalog>, revisions: &Revisions) -> Result<Suspects> {
    let (mut suspects, forgotten) = (HashSet::new(), Vec::from_iter(revisions.forgotten()));
    for of_model in forgotten.chunk_by(|a, b| a.0 == b.0) {
        let history = &revisions.histories[of_model[0].0];
        if unless_damaged(add_by_ids(catalog, revisions, of_model, &mut suspects))?.is_some() {
            continue;
        }
        for (_, slot) in of_model {
            let Some(hint) = hints::read(catalog.storage(), &history.model, slot.id)? else {
                return Ok(None);
            };
            suspects.extend(hint.into_keys());
        }
    }
    // A `gc` that could not save its suspects on a full disk kept the hints of the deleted
    // revisions instead.
    for history in &revisions.histories {
        let present: HashSet<Id> = history.slots.iter().map(|slot| slot.id).collect();
        for &id in history.hinted.iter().filter(|id| !present.contains(id)) {
            let hint = hints::read(catalog.storage(), &history.model, id)?;
            suspects.extend(hint.into_iter().flatten().map(|(pack, _)| pack));
        }
    }
    Ok(Some(suspects))
}

/// Adds the packs that hold the ids of `forgotten`. It skips the ids that neighbouring live
/// revisions still need, such as a tokenizer's, and their bases. Those are not garbage, and their
/// packs would bring many revisions into scope.
fn add_by_ids(
    catalog: &Arc<Catalog>,
    revisions: &Revisions,
    forgotten: &[(usize, Slot)],
    suspects: &mut HashSet<PackId>,
) -> Result<()> {
    const SETTLED: &[u8] = b"s";
    const SHARED_BASES: &[u8] = b"b";
    let (reader, notes) = (Reader::over(catalog), Ledger::new(catalog.storage())?);
    let read = |(model, slot): (usize, Slot)| revisions::read(&revisions.histories[model], slot);
    let (mut neighbours, live) = (BTreeSet::new(), revisions.histories[forgotten[0].0].live());
    for &(model, slot) in forgotten {
        let after = live.partition_point(|other| *other < slot);
        let beside = &live[after.saturating_sub(1)..live.len().min(after + 1)];
        neighbours.extend(beside.iter().map(|slot| (model, *slot)));
        let base = read((model, slot))?.base().and_then(|base| {
            let model = revisions.histories.iter().position(|it| it.model == base.model)?;
            Some((model, revisions.histories[model].find(base.revision)?))
        });
        neighbours.extend(base.filter(|base| !revisions.is_forgotten(*base)));
    }
    for neighbour in neighbours {
        for named in hints::ids_of(&reader, &read(neighbour)?) {
            let (id, _) = named?;
            notes.put(&[SETTLED, &id.0], &[])?;
            catalog
                .route(id)?
                .iter()
                .try_for_each(|it| notes.put(&[SHARED_BASES, &it.header.id.0], &[]))?;
        }
    }
    for &revision in forgotten {
        for named in hints::ids_of(&reader, &read(revision)?) {
            let mut waiting = vec![named?.0];
            while let Some(id) = waiting.pop() {
                if notes.get(&[SETTLED, &id.0])?.is_some() {
                    continue;
                }
                notes.put(&[SETTLED, &id.0], &[])?;
                for entry in catalog.entries(id)? {
                    suspects.insert(entry.pack);
                    for need in entry.header.needs() {
                        waiting
                            .extend(notes.get(&[SHARED_BASES, &need.0])?.is_none().then_some(need));
                    }
                }
            }
        }
    }
    Ok(())
}
