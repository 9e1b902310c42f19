//! The names of a model's objects.

use crate::{Id, Revision, names};

pub(crate) const MODELS: &str = "models";

/// A revision's place in its model's order. Listing gives it without reading the revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    /// Nanoseconds since 1970.
    pub time: u64,
    pub id: Id,
}

impl From<&Revision> for Slot {
    fn from(revision: &Revision) -> Self {
        Self { time: revision.time().as_nanosecond() as u64, id: revision.id() }
    }
}

pub(crate) enum Key {
    Revision(Slot),
    Tag(String),
    Forgotten(Id),
    Hint(Id),
}

pub(crate) fn model(model: &str) -> String {
    format!("{MODELS}/{}", names::escape(model))
}

pub(crate) fn revision(name: &str, slot: Slot) -> String {
    format!("{}/revisions/{:020}-{}", model(name), slot.time, slot.id)
}

pub(crate) fn tag(name: &str, tag: &str) -> String {
    format!("{}/tags/{}", model(name), names::escape(tag))
}

pub(crate) fn forgotten(name: &str, id: Id) -> String {
    format!("{}/forgotten/{id}", model(name))
}

pub(crate) fn hint(name: &str, id: Id) -> String {
    format!("{}/hints/{id}", model(name))
}

/// `None` for a key that the functions above do not make.
pub(crate) fn parse(name: &str, key: &str) -> Option<Key> {
    let mut parts = key.rsplit('/');
    let (last, folder) = (parts.next()?, parts.next()?);
    let (parsed, spelled) = match folder {
        "revisions" => {
            let (time, id) = last.split_once('-')?;
            let slot = Slot { time: time.parse().ok()?, id: id.parse().ok()? };
            (Key::Revision(slot), revision(name, slot))
        }
        "tags" => names::unescape(last).map(|it| (Key::Tag(it.clone()), tag(name, &it)))?,
        "forgotten" => last.parse().ok().map(|id| (Key::Forgotten(id), forgotten(name, id)))?,
        "hints" => last.parse().ok().map(|id| (Key::Hint(id), hint(name, id)))?,
        _ => return None,
    };
    (spelled == key).then_some(parsed)
}
