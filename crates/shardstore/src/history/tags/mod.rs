//! Tags, which pin a revision by name, move only when told to, and remember their moves.

mod change;
mod lineage;
mod log;
mod moves;
mod state;

use serde::Serialize;

use self::change::{Change, Condition};
pub(crate) use self::lineage::{Arrival, copy};
pub use self::log::TagMove;
pub(crate) use self::log::tag_log;
use self::moves::{Keys, Move, Undo};
use self::state::Head;
pub(crate) use self::state::Tag;
use super::keys::{self, Slot};
use super::{History, Recent, both};
use crate::lock::{Lock, Mode};
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision, names};

/// When a tag may be moved that already pins another revision.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TagOptions {
    /// Move it from wherever it is.
    pub force: bool,
    /// Move it only if it now pins this revision.
    pub expect: Option<Id>,
}

/// A tag, and what it pinned before and after a change.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TagReport {
    /// The model's name.
    pub model: String,
    /// The tag's name.
    pub tag: String,
    /// What it pins now, or `None` if it was removed.
    pub revision: Option<Id>,
    /// What it pinned before.
    pub previous: Option<Id>,
}

pub(crate) fn tag(
    storage: &Storage,
    revision: &Revision,
    name: &str,
    options: &TagOptions,
) -> Result<TagReport> {
    names::check_tag(name)?;
    let condition = match options.expect {
        Some(expected) => Condition::At(expected),
        None if options.force => Condition::Any,
        None => Condition::Free,
    };
    run(storage, revision.model(), name, &Change::new(Some(revision.into()), condition))
}

/// Makes the tag, and fails if it pins another revision. `lock` is the store's.
pub(crate) fn create(
    storage: &Storage,
    lock: &Lock,
    revision: &Revision,
    name: &str,
) -> Result<()> {
    let change = Change::new(Some(revision.into()), Condition::Free);
    change.apply(storage, lock, revision.model(), name).map(drop)
}

pub(crate) fn untag(storage: &Storage, model: &str, name: &str) -> Result<TagReport> {
    let tag = known(storage, model, name)?;
    if tag.target().is_none() && !tag.is_damaged && !matches!(tag.head, Head::Damaged) {
        return Err(unknown(storage, model, name)?);
    }
    run(storage, model, name, &Change::new(None, Condition::Any))
}

/// Reverses the last move that is no undo itself and has not been undone, so each call goes further back.
pub(crate) fn undo_tag(
    storage: &Storage,
    model: &str,
    name: &str,
    expect: Option<Id>,
) -> Result<TagReport> {
    let tag = known(storage, model, name)?;
    let pinned = tag.pin()?.map(|pin| pin.id);
    let refuse = |reason| Error::invalid("undoing the move of", format!("{model}@{name}"), reason);
    let number = tag.last.as_ref().map_or(0, Move::next_to_undo);
    let reversed = tag.move_at(number)?;
    if number > 0 && reversed.is_none() {
        return Err(tag.damaged(format!("its move {number} cannot be read")));
    }
    let Some(id) = reversed.and_then(|reversed| reversed.from) else {
        return Err(refuse("its history has no earlier revision to go back to".into()));
    };
    let Some(slot) = Recent::load(storage, model)?.find(id)? else {
        return Err(refuse(format!("it was at {}, which is no longer in the store", id.short())));
    };
    let next = tag.move_at(number - 1)?.map_or(0, |before| before.next_to_undo());
    let condition = Condition::Unmoved(tag.number(), expect.or(pinned));
    let undo = Some(Undo { of: number, next });
    run(storage, model, name, &Change { undo, ..Change::new(Some(slot), condition) })
}

fn run(storage: &Storage, model: &str, name: &str, change: &Change) -> Result<TagReport> {
    let lock = Lock::on_store(storage, Mode::Shared, "tag")?;
    let previous = change.apply(storage, &lock, model, name)?;
    let revision = change.to.map(|slot| slot.id);
    Ok(TagReport { model: model.into(), tag: name.into(), revision, previous })
}

/// What a tag pins now. It takes two small requests, however often the tag has moved.
pub(crate) fn read(storage: &Storage, model: &str, name: &str) -> Result<Option<Id>> {
    names::check_model(model).and_then(|()| names::check_tag(name))?;
    Ok(Tag::look_up(storage, model, name)?.map(|pin| pin.id))
}

pub(crate) fn tags(storage: &Storage, model: &str) -> Result<Vec<(String, Id)>> {
    let tags = pins(storage, model)?;
    if tags.is_empty() {
        Recent::of_known(storage, model)?;
    }
    Ok(tags.into_iter().filter_map(|(name, id)| Some((name, id?))).collect())
}

/// Each tag with what it pins, which is `None` if the tag is damaged.
pub(crate) fn pins(storage: &Storage, model: &str) -> Result<Vec<(String, Option<Id>)>> {
    Ok(pins_of(all(storage, model)?))
}

/// The tags that the model has or had, sorted by name.
pub(crate) fn all(storage: &Storage, model: &str) -> Result<Vec<Tag>> {
    names::check_model(model)?;
    storage.config()?;
    let (own, moved) =
        both(|| names_in(storage, &keys::tags(model)), || names_with_moves(storage, model))?;
    let mut names = [own, moved].concat();
    names.sort();
    names.dedup();
    load_each(storage, model, &names)
}

/// The names of the tags that have moves. These count too, since a tag's own object may be late or
/// lost.
pub(super) fn names_with_moves(storage: &Storage, model: &str) -> Result<Vec<String>> {
    names_in(storage, &Keys::of_model(model))
}

fn names_in(storage: &Storage, folder: &str) -> Result<Vec<String>> {
    Ok(storage.backend().children(folder)?.iter().filter_map(|it| names::unescape(it)).collect())
}

fn load_each(storage: &Storage, model: &str, names: &[String]) -> Result<Vec<Tag>> {
    storage.request_each(names, |name| Tag::load(storage, model, name))
}

fn pins_of(mut tags: Vec<Tag>) -> Vec<(String, Option<Id>)> {
    tags.retain(|tag| tag.is_damaged || tag.target().is_some());
    tags.into_iter().map(|tag| (tag.name.clone(), tag.target())).collect()
}

/// Fails unless the model has or had the tag.
fn known(storage: &Storage, model: &str, name: &str) -> Result<Tag> {
    names::check_model(model)?;
    storage.config()?;
    let tag = names::check_tag(name).is_ok().then(|| Tag::load(storage, model, name));
    match tag.transpose()?.filter(|tag| tag.is_damaged || tag.number() > 0) {
        Some(tag) => Ok(tag),
        None => Err(unknown(storage, model, name)?),
    }
}

fn unknown(storage: &Storage, model: &str, name: &str) -> Result<Error> {
    let others = tags(storage, model)?;
    let near = names::nearest(name, others.iter().map(|(other, _)| other.as_str()));
    Ok(Error::UnknownRevision { selector: format!("{model}@{name}"), near })
}

impl History {
    /// Each tag with what it pins, which is `None` if the tag is damaged.
    pub fn tags(&self) -> Result<Vec<(String, Option<Id>)>> {
        Ok(pins_of(load_each(&self.storage, &self.model, &self.tag_names)?))
    }

    /// The revision that a tag pins. `None` if there is no such tag. This is for upkeep, so it also
    /// fails for damage that a reader can get around.
    pub fn tagged(&self, name: &str) -> Result<Option<Slot>> {
        self.find_pinned(name, || {
            let tag = Tag::load(&self.storage, &self.model, name)?;
            match tag.head {
                Head::Damaged => Err(tag.damaged("it holds no id")),
                _ => Ok(tag.pin()?.map(|pin| pin.id)),
            }
        })
    }

    /// The revision of the id that `read` gives for the tag.
    pub(super) fn find_pinned(
        &self,
        name: &str,
        read: impl Fn() -> Result<Option<Id>>,
    ) -> Result<Option<Slot>> {
        let mut missing = None;
        while let Some(id) = read()? {
            if missing == Some(id) {
                let detail = format!("it pins {}, which is not in the store", id.short());
                return Err(state::damaged(&self.model, name, detail));
            }
            // The revision may be newer than this listing.
            let slot = match self.find(id) {
                None => Self::load(&self.storage, &self.model)?.find(id),
                found => found,
            };
            if slot.is_some() {
                return Ok(slot);
            }
            // Read the tag again: it may have moved on since, and a `gc` may have deleted the
            // revision.
            missing = Some(id);
        }
        Ok(None)
    }
}
