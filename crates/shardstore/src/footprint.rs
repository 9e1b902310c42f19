//! How much room a model takes in the store.

use std::collections::HashSet;

use serde::Serialize;

use crate::commit::own_records;
use crate::history::History;
use crate::read::Reader;
use crate::storage::Storage;
use crate::{Error, Result};

/// Counting stops after the revision that reaches this many lookups, to limit time and memory.
const MOST_LOOKUPS: usize = 500_000;
const MOST_REVISIONS: usize = 2_000;

/// The space that a model's newest revisions take.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Footprint {
    /// How many revisions were counted. That is all of them, unless the model is very large or has
    /// thousands.
    pub revisions: usize,
    /// The size of their files.
    pub bytes: u64,
    /// The stored size of those revisions, counting each record once. Other models may share the
    /// records. A base or source counts only if it belongs to one of these revisions.
    pub stored_bytes: u64,
}

pub(crate) fn footprint(storage: &Storage, model: &str) -> Result<Footprint> {
    let (history, reader) = (History::of_known(storage, model)?, Reader::open(storage)?);
    let (mut footprint, mut lookups) = (Footprint::default(), 0);
    let (mut tables, mut places) = (HashSet::new(), HashSet::new());
    for &slot in history.live().iter().rev().take(MOST_REVISIONS) {
        let revision = history.read(slot)?;
        let files = Vec::from_iter(revision.files().iter().filter(|it| tables.insert(it.table)));
        for (file, layout) in reader.layouts_of(files) {
            storage.workers.go_on()?;
            let layout = layout?;
            let lists = layout.parts.iter().filter_map(|(segment, _)| segment.blob.list);
            let mut ids = Vec::from_iter(lists.chain([layout.table]));
            ids.extend(layout.into_chunks()?.iter().map(|placed| placed.chunk.id));
            lookups += ids.len();
            for id in ids {
                let plan = reader.route(id)?;
                if plan.is_empty() {
                    return Err(Error::damaged(&file.path, "a record of it is lost"));
                }
                let new = own_records(&plan).iter().filter(|entry| places.insert(entry.place()));
                footprint.stored_bytes += new.map(|entry| entry.header.stored_len()).sum::<u64>();
            }
        }
        footprint.revisions += 1;
        footprint.bytes = footprint.bytes.saturating_add(revision.bytes());
        footprint.stored_bytes += revision.object.len() as u64;
        if lookups >= MOST_LOOKUPS {
            break;
        }
    }
    Ok(footprint)
}
