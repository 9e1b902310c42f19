//! Copies revisions from one store to another. `push` and `pull` are both this.

mod records;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::error::unless_damaged;
use crate::history::{History, keys, tags};
use crate::read::Reader;
use crate::write::{Intake, PackWriter};
use crate::{Error, Id, Result, Store};

/// What to copy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CopyOptions {
    /// Every revision of the model, and not just the one that is named.
    pub all: bool,
}

/// What was copied.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CopyReport {
    /// The model's name.
    pub model: String,
    /// How many revisions the other store gained.
    pub revisions: usize,
    /// Their ids, oldest first.
    pub copied: Vec<Id>,
    /// How many it already had.
    pub present: usize,
    /// The size of the packs and revisions that were written to it.
    pub transferred_bytes: u64,
    /// The tags that it gained.
    pub tags: Vec<String>,
    /// Tags that pin another revision there, and were left as they are.
    pub tag_conflicts: Vec<TagConflict>,
}

/// A tag on which two stores disagree.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TagConflict {
    /// The tag's name.
    pub tag: String,
    /// What it pins in the store that was copied from.
    pub source: Id,
    /// What it pins in the other.
    pub destination: Id,
}

impl Store {
    /// Copies the revision that `selector` names, with its tags, to `destination`.
    ///
    /// Only the records that are missing there move, still encoded, and each is decoded and hashed
    /// before it is stored. Revision ids stay the same. After an interruption, only the rest moves.
    pub fn copy_to(
        &self,
        destination: &Store,
        selector: &str,
        options: &CopyOptions,
    ) -> Result<CopyReport> {
        let (history, slot) = self.select(selector)?;
        let model = &history.model;
        if history.is_forgotten(slot.id) {
            return Err(Error::Forgotten { model: model.clone(), revision: slot.id });
        }
        let slots = if options.all { history.live() } else { vec![slot] };
        let pins = history.tags()?;
        let source = match options.all {
            true => Reader::open(self)?,
            false => Reader::for_revision(self, &history.read(slot)?)?,
        };
        let intake = Intake::begin(destination, "a push or pull")?;
        let mut packs = PackWriter::new(destination);
        let present = History::load(destination, model)?;
        let mut report = CopyReport { model: model.clone(), ..CopyReport::default() };
        for slot in slots {
            let revision = history.read(slot)?;
            // Even a revision that is there may have damage that this heals.
            intake.until_no_new_damage(&mut packs, |packs| {
                records::copy(&source, &intake, packs, &revision)
                    .map_err(|it| it.reaching(revision.reference()))
            })?;
            intake.settle(&mut packs)?;
            let own_slot = keys::Slot::from(&revision);
            let is_there = present.slots.contains(&own_slot)
                && unless_damaged(present.read(own_slot))?.is_some();
            if is_there {
                destination.backend().settle(&keys::revision(model, own_slot))?;
            } else {
                intake.publish(&revision)?;
                report.transferred_bytes += revision.object.len() as u64;
            }
            if present.marked.contains(&slot.id) {
                destination.backend().delete(&keys::forgotten(model, slot.id))?;
            }
            match is_there && !present.is_forgotten(slot.id) {
                true => report.present += 1,
                false => report.copied.push(slot.id),
            }
            for (tag, _) in pins.iter().filter(|(_, pinned)| *pinned == Some(slot.id)) {
                match tags::create(destination, model, tag, slot.id) {
                    Ok(is_new) => report.tags.extend(is_new.then(|| tag.clone())),
                    Err(Error::TagExists { tag, pinned, .. }) => {
                        report.tag_conflicts.push(TagConflict {
                            tag,
                            source: slot.id,
                            destination: pinned,
                        });
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        report.revisions = report.copied.len();
        report.transferred_bytes += packs.written_bytes();
        Ok(report)
    }
}
