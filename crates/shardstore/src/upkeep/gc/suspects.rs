//! The packs in which forgotten revisions may have left garbage.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::revisions::{self, Revisions, unless_full};
use crate::Result;
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::ledger::Ledger;
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::format::notes;
use crate::history::History;
use crate::history::keys::Slot;
use crate::id::PackId;
use crate::read::Reader;
use crate::storage::Storage;
use crate::write::hints;

/// Names them while a `gc` is under way, since their revisions are deleted first.
const KEY: &str = "suspects";

/// `None` stands for every pack.
pub(super) type Suspects = Option<HashSet<PackId>>;

/// What a `gc` that did not finish had yet to look into, if there was one.
pub(super) fn left_over(storage: &Storage) -> Result<Option<Suspects>> {
    let parse = |body: &[u8]| Some(notes::parse(KEY, body)?.into_iter().map(|it| it.0).collect());
    Ok(storage.backend().read(KEY, None)?.map(|body| parse(&body)))
}

pub(super) fn leave_word(storage: &Storage, suspects: &Suspects) -> Result<()> {
    if !storage.config()?.has(Feature::Leases) {
        return Ok(());
    }
    let body = suspects.as_ref().map(|it| notes::encode(KEY, it.iter().map(|pack| (*pack, 0))));
    unless_full(storage.backend().put(KEY, body.unwrap_or_default(), IfPresent::Replace).map(drop))
}

pub(super) fn clear(storage: &Storage) -> Result<()> {
    storage.backend().delete(KEY)
}

pub(super) fn of_forgotten(catalog: &Arc<Catalog>, revisions: &Revisions) -> Result<Suspects> {
    let (mut suspects, forgotten) = (HashSet::new(), Vec::from_iter(revisions.forgotten()));
    for of_model in forgotten.chunk_by(|a, b| a.0 == b.0) {
        let history = &revisions.histories[of_model[0].0];
        let slots: Vec<Slot> = of_model.iter().map(|it| it.1).collect();
        if unless_damaged(add_by_ids(catalog, history, &slots, &mut suspects))?.is_some() {
            continue;
        }
        for slot in slots {
            let Some(hint) = hints::read(catalog.storage(), &history.model, slot.id)? else {
                return Ok(None);
            };
            suspects.extend(hint.into_keys());
        }
    }
    Ok(Some(suspects))
}

/// Leaves out what the live revisions next to them still name, such as a tokenizer. Its pack would
/// bring every revision that shares it into scope.
fn add_by_ids(
    catalog: &Arc<Catalog>,
    history: &History,
    forgotten: &[Slot],
    suspects: &mut HashSet<PackId>,
) -> Result<()> {
    let (reader, live) = (Reader::over(catalog), history.live());
    let neighbours_of = |slot: &Slot| {
        let after = live.partition_point(|other| other < slot);
        live[after.saturating_sub(1)..live.len().min(after + 1)].iter().copied()
    };
    let settled = Ledger::new(catalog.storage())?;
    for slot in forgotten.iter().flat_map(neighbours_of).collect::<BTreeSet<Slot>>() {
        hints::ids_of(&reader, &revisions::read(history, slot)?)
            .try_for_each(|it| settled.put(&[&it?.0.0], &[]))?;
    }
    for &slot in forgotten {
        let revision = revisions::read(history, slot)?;
        for named in hints::ids_of(&reader, &revision) {
            let mut waiting = vec![named?.0];
            while let Some(id) = waiting.pop() {
                if settled.get(&[&id.0])?.is_none() {
                    settled.put(&[&id.0], &[])?;
                    for entry in catalog.entries(id)? {
                        suspects.insert(entry.pack);
                        waiting.extend(entry.header.needs());
                    }
                }
            }
        }
    }
    Ok(())
}
