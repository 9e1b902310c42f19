//! The names of a model's objects.

use crate::id::unique_name;
use crate::{Id, Revision, names};

pub(crate) const MODELS: &str = "models";
const SPARE: &str = ".spare.";

/// A revision's place in its model's order. Listing gives it without reading the revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot {
    /// Nanoseconds since 1970.
    pub time: u64,
    pub id: Id,
}

impl Slot {
    /// The last part of the revision's key. Names sort as slots do.
    pub fn name(self) -> String {
        format!("{:020}-{}", self.time, self.id)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.split_once(SPARE).map_or(name, |(name, _)| name);
        let (time, id) = name.split_once('-')?;
        let slot = Self { time: time.parse().ok()?, id: Id::from_hex(id)? };
        (slot.name() == name).then_some(slot)
    }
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

pub(crate) fn revisions(name: &str) -> String {
    format!("{}/revisions", model(name))
}

pub(crate) fn revision(name: &str, slot: Slot) -> String {
    format!("{}/{}", revisions(name), slot.name())
}

/// A new key for a second copy of a revision, which no request that is under way can delete.
pub(crate) fn spare(name: &str, slot: Slot) -> String {
    format!("{}{SPARE}{}", revision(name, slot), unique_name())
}

pub(crate) fn is_spare(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.contains(SPARE))
}

pub(crate) fn tags(name: &str) -> String {
    format!("{}/tags", model(name))
}

pub(crate) fn tag(name: &str, tag: &str) -> String {
    format!("{}/{}", tags(name), names::escape(tag))
}

pub(crate) fn marks(name: &str) -> String {
    format!("{}/forgotten", model(name))
}

pub(crate) fn forgotten(name: &str, id: Id) -> String {
    format!("{}/{id}", marks(name))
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
            let slot = Slot::from_name(last)?;
            (Key::Revision(slot), format!("{}/{last}", revisions(name)))
        }
        "tags" => names::unescape(last).map(|it| (Key::Tag(it.clone()), tag(name, &it)))?,
        "forgotten" => last.parse().ok().map(|id| (Key::Forgotten(id), forgotten(name, id)))?,
        "hints" => last.parse().ok().map(|id| (Key::Hint(id), hint(name, id)))?,
        _ => return None,
    };
    (spelled == key).then_some(parsed)
}
