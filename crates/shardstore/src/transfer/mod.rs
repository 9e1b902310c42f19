//! Copies revisions from one store to another. `push` and `pull` are both this.

mod blob_hash;
mod records;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::error::unless_damaged;
use crate::format::tensor_map::TensorMap;
use crate::history::tags::{self, Arrival, Tag};
use crate::history::{Recent, keys, model_of};
use crate::read::hints;
use crate::signing::ModelSignatures;
use crate::storage::Storage;
use crate::write::{PackWriter, Writer};
use crate::{Error, Id, Result, Revision, names};

/// What to copy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CopyOptions {
    /// Copy every revision of the model, and not just the one that is named.
    pub all: bool,
}

/// What was copied.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CopyReport {
    /// The model's name.
    pub model: String,
    /// How many revisions the destination gained.
    pub revisions: usize,
    /// Their ids, oldest first.
    pub copied: Vec<Id>,
    /// How many revisions the destination already had, either as they are or with more files.
    pub present: usize,
    /// The size of the packs and revisions that were written to the destination.
    pub transferred_bytes: u64,
    /// How many signatures the destination gained.
    pub signatures: usize,
    /// The tags that were created in the destination.
    pub tags: Vec<String>,
    /// The tags that were moved in the destination, because it had missed their later moves.
    pub moved_tags: Vec<String>,
    /// The tags that were left alone, because the destination has later moves of them.
    pub tags_ahead: Vec<String>,
    /// The tags that were left alone, because they were moved differently in the two stores.
    pub tag_conflicts: Vec<TagConflict>,
}

/// A tag whose histories in two stores have forked.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TagConflict {
    /// The tag's name.
    pub tag: String,
    /// What it pins in the store that was copied from.
    pub source: Id,
    /// What it pins in the destination.
    pub destination: Id,
}

pub(crate) fn copy_to(
    storage: &Storage,
    destination: &Storage,
    selector: &str,
    options: &CopyOptions,
) -> Result<CopyReport> {
    let model = model_of(selector);
    let (pins, history, slot) = select_with_tags(storage, selector)?;
    if history.is_forgotten(slot.id) {
        return Err(Error::Forgotten { model: model.into(), revision: slot.id });
    }
    let slots = if options.all { history.whole()?.live() } else { vec![slot] };
    let signatures = ModelSignatures::list(storage, model)?;
    let source = match options.all {
        true => Catalog::open(storage)?,
        false => hints::catalog(storage, &history.read(slot)?)?,
    };
    let writer = Writer::begin(destination, "a push or pull")?;
    let mut packs = PackWriter::new(destination);
    let recent = Recent::load(destination, model)?;
    let present = recent.since(slots.first().unwrap_or(&slot).time)?;
    let mut report = CopyReport { model: model.into(), ..CopyReport::default() };
    for slot in slots {
        let revision = history.read(slot)?;
        let mut kin = present.live();
        kin.retain(|other| other.time == slot.time && *other != slot);
        let kin = present.readable(&kin)?;
        // A thinned revision is skipped if the destination has the full one. But if it is tagged or
        // was named by id, it must be found there under that id.
        let is_pinned = pins.iter().any(|tag| tag.target() == Some(slot.id))
            || (!options.all && selector.to_lowercase().contains(&slot.id.short()[..8]));
        if !is_pinned && has_fuller(&writer, &kin, &revision)? {
            report.present += 1;
            continue;
        }
        writer.lock()?.refuse_retired(model, slot.id)?;
        // Copy even if the destination has the revision, since this repairs any damage to it.
        writer.until_no_new_damage(&mut packs, |packs| {
            records::copy(&source, &writer, packs, &revision)
                .map_err(|it| it.reaching(revision.reference()))
        })?;
        writer.flush(&mut packs)?;
        let own_slot = keys::Slot::from(&revision);
        let is_there =
            present.slots.contains(&own_slot) && unless_damaged(present.read(own_slot))?.is_some();
        if is_there {
            writer.confirm(&revision)?;
        } else {
            // Without its tensor map the revision is whole, but its headers must be read again.
            let map = revision.manifest.reading.as_ref().and_then(|it| it.map);
            if let Some(object) = map
                .map(|id| storage.backend().read(&TensorMap::key(id), None))
                .transpose()?
                .flatten()
            {
                report.transferred_bytes += object.len() as u64;
                writer.add_map(object)?;
            }
            writer.publish(&revision)?;
            report.transferred_bytes += revision.object.len() as u64;
        }
        report.signatures += signatures.copy(slot.id, destination)?;
        if present.marked.contains(&slot.id) {
            destination.backend().delete(&keys::forgotten(model, slot.id))?;
            writer.lock()?.check()?;
        }
        // Forget the thinned forms of this revision. That loses nothing, and a tagged one stays
        // anyway.
        for lighter in kin.iter().filter(|other| revision.was_thinned_to(other)) {
            let mark = keys::forgotten(model, lighter.id());
            destination.backend().put(&mark, "", IfPresent::Replace)?;
        }
        match is_there && !present.is_forgotten(slot.id) {
            true => report.present += 1,
            false => report.copied.push(slot.id),
        }
        for tag in pins.iter().filter(|tag| tag.target() == Some(slot.id)) {
            report.add_tag(&tag.name, slot.id, tags::copy(tag, slot, destination, writer.lock()?)?);
        }
    }
    // `recent` was listed before the copy. List again only if many revisions were added.
    let is_outdated = report.copied.len() >= 16;
    if is_outdated { Recent::load(destination, model)? } else { recent }.keep_listings_short();
    report.revisions = report.copied.len();
    report.transferred_bytes += packs.written_bytes();
    Ok(report)
}

/// The model's tags, a listing that has their revisions, and the revision that `selector` names. A
/// tag may move at any time, so the one that is named must be copied as it was when it was resolved.
fn select_with_tags(storage: &Storage, selector: &str) -> Result<(Vec<Tag>, Recent, keys::Slot)> {
    const TRIES: usize = 8;
    let model = model_of(selector);
    let name = selector[model.len()..].strip_prefix('@').filter(|it| names::check_tag(it).is_ok());
    for _ in 0..TRIES {
        let (pins, history) = (tags::all(storage, model)?, Recent::of_known(storage, model)?);
        let pinned = pins.iter().find(|tag| Some(&*tag.name) == name).and_then(Tag::target);
        let found = pinned.map(|id| history.find(id)).transpose()?.flatten();
        // The tag may be new, or may have left a revision that is forgotten by now.
        let slot = match found.filter(|slot| !history.is_forgotten(slot.id)) {
            Some(slot) => slot,
            None => history.select(selector)?,
        };
        if name.is_none() || pinned == Some(slot.id) {
            return Ok((pins, history, slot));
        }
    }
    Err(Error::invalid("revision", selector, "the tag never held still; run this again"))
}

impl CopyReport {
    fn add_tag(&mut self, name: &str, source: Id, arrival: Arrival) {
        let tag = name.to_owned();
        match arrival {
            Arrival::Created => self.tags.push(tag),
            Arrival::Moved => self.moved_tags.push(tag),
            Arrival::Ahead => self.tags_ahead.push(tag),
            Arrival::Forked(destination) => {
                self.tag_conflicts.push(TagConflict { tag, source, destination });
            }
            Arrival::AlreadyThere => {}
        }
    }
}

/// Whether `kin` includes an intact revision that `revision` was thinned from.
fn has_fuller(writer: &Writer, kin: &[Revision], revision: &Revision) -> Result<bool> {
    let Some(fuller) = kin.iter().find(|other| other.was_thinned_to(revision)) else {
        return Ok(false);
    };
    fuller
        .files()
        .iter()
        .try_fold(true, |so_far, file| Ok(so_far && writer.reader.knows_file(file)?))
}
