//! Lists the revisions, files and tensors that known damage affects. No chunk is decoded.

use std::sync::Arc;

use std::collections::HashMap;

use super::report::{Damaged, VerifyReport};
use crate::catalog::Catalog;
use crate::error::unless_damaged;
use crate::history::History;
use crate::read::Reader;
use crate::read::layouts::FileLayout;
use crate::{Error, FileEntry, Id, Result};

/// Looks up every id of every live revision in the index, and reports those without a complete
/// plan.
pub(super) fn assess_revisions(
    catalog: &Arc<Catalog>,
    histories: &[History],
) -> Result<VerifyReport> {
    let (storage, reader) = (catalog.storage(), Reader::over(catalog));
    let mut report = VerifyReport::default();
    let mut by_table: HashMap<Id, Vec<Option<String>>> = HashMap::new();
    let is_lost = |id| -> Result<bool> {
        loop {
            let seen = catalog.view();
            if catalog.knows(id)? {
                return Ok(false);
            }
            if !catalog.look_again(&seen, false)? {
                return Ok(true);
            }
        }
    };
    for history in histories {
        for name in &history.tag_names {
            if unless_damaged(history.tagged(name))?.is_none() {
                report.damaged_objects.push(format!("the tag {}@{name}", history.model));
            }
        }
        for slot in history.live() {
            report.revisions += 1;
            let revision = match history.read(slot) {
                Err(Error::UnknownRevision { .. }) => continue,
                outcome => unless_damaged(outcome)?,
            };
            let Some(revision) = revision else {
                let model = history.model.clone();
                report.damaged.push(Damaged { model, revision: slot.id, path: None, tensor: None });
                continue;
            };
            let unseen: Vec<&FileEntry> =
                revision.files().iter().filter(|it| !by_table.contains_key(&it.table)).collect();
            storage.workers.pipeline(
                reader.layouts_of(unseen).map(Ok),
                |(file, map)| Ok((file.table, lost_tensors(unless_damaged(map)?, is_lost)?)),
                |(table, lost)| {
                    by_table.insert(table, lost);
                    Ok(())
                },
            )?;
            // A revision that was forgotten and deleted meanwhile does not count as damaged.
            let is_damaged = revision.files().iter().any(|file| !by_table[&file.table].is_empty());
            if is_damaged && !matches!(history.read(slot), Err(Error::UnknownRevision { .. })) {
                revision
                    .files()
                    .iter()
                    .for_each(|file| report.add(&revision, file, &by_table[&file.table]));
            }
            if by_table.len() > 1 << 18 {
                by_table.clear();
            }
        }
    }
    Ok(report)
}

/// The names of a file's tensors that have a lost part. One `None` stands for any loss outside the
/// tensors.
pub(super) fn lost_tensors(
    map: Option<FileLayout>,
    is_lost: impl Fn(Id) -> Result<bool>,
) -> Result<Vec<Option<String>>> {
    let Some(map) = map else { return Ok(vec![None]) };
    let mut lost = Vec::from_iter(is_lost(map.table)?.then_some(None));
    for (segment, list) in map.parts {
        let list = unless_damaged(list)?;
        let mut is_reached = list.is_none();
        for id in list
            .iter()
            .flat_map(|it| it.id.into_iter().chain(it.chunks.iter().map(|chunk| chunk.id)))
        {
            is_reached = is_reached || is_lost(id)?;
        }
        lost.extend(is_reached.then(|| segment.tensor.map(|tensor| tensor.name)));
    }
    lost.sort();
    lost.dedup();
    Ok(lost)
}
