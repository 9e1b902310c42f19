//! A revision's hint: packs that hold a whole plan for each of its ids.
//!
//! Packs never change, so the revision is complete for as long as these packs are intact. A new
//! machine reads only their directories, and `gc` need not examine a revision whose packs it leaves
//! alone.

use std::collections::HashSet;
use std::sync::Arc;

use shardstore_codec::Element;

use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::format::config::Feature;
use crate::format::notes;
use crate::history::{History, keys};
use crate::id::PackId;
use crate::parallel::{LOOKUPS_PER_JOB, batches};
use crate::read::Reader;
pub(crate) use crate::read::hints::read;
use crate::storage::Storage;
use crate::{Id, Result, Revision};

/// Whether the store's revisions get hints.
pub(crate) fn are_kept(storage: &Storage) -> Result<bool> {
    Ok(storage.costs().gains_from_hints || storage.config()?.has(Feature::Leases))
}

/// Whether `hint` still shows that its revision is whole. `damaged` are the packs with noted damage.
pub(crate) fn holds(catalog: &Catalog, damaged: &HashSet<PackId>, hint: &Packs) -> bool {
    hint.iter().all(|(&pack, &size)| {
        catalog.size_of(pack) == Some(size) && !catalog.is_retired(pack) && !damaged.contains(&pack)
    })
}

/// Adds `copies` to each hint of the model that names `pack`, which is about to be deleted. `pack`
/// stays in the hint on purpose: the copies lack its damaged records, so the hint must not look
/// complete.
pub(crate) fn add_copies_of(history: &History, pack: PackId, copies: &Packs) -> Result<()> {
    let History { storage, model, hinted, .. } = history;
    let replace = |&revision: &Id| {
        let Some(mut hint) = read(storage, model, revision)? else { return Ok(()) };
        if !hint.contains_key(&pack) {
            return Ok(());
        }
        hint.extend(copies);
        write(storage, model, revision, &hint)
    };
    storage.request_each(hinted, replace).map(drop)
}

pub(crate) fn write(storage: &Storage, model: &str, revision: Id, packs: &Packs) -> Result<()> {
    let key = keys::hint(model, revision);
    let note = notes::encode(&key, packs.iter().map(|(pack, size)| (*pack, *size)));
    storage.backend().put(&key, note, IfPresent::Replace).map(drop)
}

/// The revision's tables, lists and chunks, with an error in place of what a lost one would name.
pub(crate) fn ids_of<'a>(
    reader: &'a Reader,
    revision: &'a Revision,
) -> impl Iterator<Item = Result<(Id, Element)>> + 'a {
    reader.layouts_of(revision.files()).flat_map(|(_, layout)| match layout {
        Ok(layout) => layout.into_ids(),
        Err(error) => vec![Err(error)],
    })
}

/// What a revision needs, as far as the catalog can be relied on for it.
#[derive(Default)]
pub(crate) struct Needs {
    pub packs: Packs,
    /// The ids that have no reliable plan.
    pub unmet: Vec<Id>,
}

pub(crate) fn needs_of(catalog: &Arc<Catalog>, revision: &Revision) -> Result<Needs> {
    let (reader, mut needs) = (Reader::over(catalog), Needs::default());
    let of_some = |ids: Vec<(Id, Element)>| {
        let mut needs = Needs::default();
        for (id, _) in ids {
            let Some(plan) = catalog.plan(id)? else {
                needs.unmet.push(id);
                continue;
            };
            // Include the id's other records too. They are shortcuts for readers that have the
            // previous revision.
            let others = catalog.entries(id)?.into_iter().filter(|it| catalog.is_reliable(it));
            for pack in plan.into_iter().chain(others).map(|record| record.pack) {
                needs.packs.entry(pack).or_insert_with(|| catalog.size_of(pack).unwrap_or(0));
            }
        }
        Ok(needs)
    };
    let jobs = batches(ids_of(&reader, revision), LOOKUPS_PER_JOB, |_| 1);
    catalog.storage().workers.pipeline(jobs, of_some, |some| {
        needs.packs.extend(some.packs);
        needs.unmet.extend(some.unmet);
        Ok(())
    })?;
    Ok(needs)
}
