//! Tags, which pin a revision by name and move only when told to.

use serde::Serialize;

use super::History;
use super::keys::{self, Slot};
use crate::backend::IfPresent;
use crate::error::unless_damaged;
use crate::lock::{Lock, Mode};
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision, names};

/// When a tag that pins another revision may move.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TagOptions {
    /// Move it from wherever it is.
    pub force: bool,
    /// Move it only from this revision.
    pub expect: Option<Id>,
}

/// A tag, and where it was and is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TagReport {
    /// The model's name.
    pub model: String,
    /// The tag's name.
    pub tag: String,
    /// What it pins now; nothing once it is removed.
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
    let (model, id) = (revision.model(), revision.id());
    let lock = Lock::on_store(storage, Mode::Shared, "tag")?;
    let history = History::load(storage, model)?;
    let Some(slot) = history.find(id) else {
        return Err(Error::UnknownRevision { selector: history.name_of(id), near: Vec::new() });
    };
    storage.backend().make_durable(&keys::revision(model, slot))?;
    lock.check()?;
    let previous = match options.force || options.expect.is_some() {
        true => move_tag(storage, model, name, id, options.expect)?,
        false => (!create(storage, model, name, id)?).then_some(id),
    };
    Ok(TagReport { model: model.into(), tag: name.into(), revision: Some(id), previous })
}

pub(crate) fn untag(storage: &Storage, model: &str, name: &str) -> Result<TagReport> {
    let history = History::of_known(storage, model)?;
    if !history.tag_names.iter().any(|tag| tag == name) {
        let near = names::nearest(name, history.tag_names.iter().map(String::as_str));
        return Err(Error::UnknownRevision { selector: format!("{model}@{name}"), near });
    }
    let _lock = Lock::on_tags(storage)?;
    let previous = unless_damaged(read(storage, model, name))?.flatten();
    storage.backend().delete(&keys::tag(model, name))?;
    Ok(TagReport { model: model.into(), tag: name.into(), revision: None, previous })
}

pub(crate) fn tags(storage: &Storage, model: &str) -> Result<Vec<(String, Id)>> {
    let tags = History::of_known(storage, model)?.tags()?;
    Ok(tags.into_iter().filter_map(|(name, id)| Some((name, id?))).collect())
}

impl History {
    /// Each tag with what it pins, which is `None` if the tag is damaged.
    pub fn tags(&self) -> Result<Vec<(String, Option<Id>)>> {
        let tags = self.storage.request_each(&self.tag_names, |name| {
            Ok(match unless_damaged(read(&self.storage, &self.model, name))? {
                Some(None) => None,
                pinned => Some((name.clone(), pinned.flatten())),
            })
        })?;
        Ok(tags.into_iter().flatten().collect())
    }

    /// The revision that a tag pins. `None` if there is no such tag.
    pub fn tagged(&self, name: &str) -> Result<Option<Slot>> {
        let Some(id) = read(&self.storage, &self.model, name)? else { return Ok(None) };
        // The tag may have moved to a revision that is newer than this listing.
        let slot = match self.find(id) {
            None => Self::load(&self.storage, &self.model)?.find(id),
            found => found,
        };
        let missing = format!("it pins {}, which is not in the store", id.short());
        slot.map(Some).ok_or_else(|| damaged(&self.model, name, missing))
    }
}

pub(crate) fn read(storage: &Storage, model: &str, name: &str) -> Result<Option<Id>> {
    let Some(bytes) = storage.backend().read(&keys::tag(model, name), None)? else {
        return Ok(None);
    };
    let id = String::from_utf8_lossy(&bytes).trim_end().parse().ok();
    let id = id.filter(|id| bytes == body(*id));
    id.map(Some).ok_or_else(|| damaged(model, name, "it holds no id".into()))
}

/// Makes the tag, and says whether it is new. Fails if it pins another revision. The caller holds
/// the store's lock and has made the revision durable.
pub(crate) fn create(storage: &Storage, model: &str, name: &str, id: Id) -> Result<bool> {
    loop {
        if storage.backend().put(&keys::tag(model, name), body(id), IfPresent::Keep)? {
            return Ok(true);
        }
        match read(storage, model, name)? {
            Some(pinned) if pinned == id => return Ok(false),
            Some(pinned) => {
                return Err(Error::TagExists { model: model.into(), tag: name.into(), pinned });
            }
            None => storage.workers.go_on()?,
        }
    }
}

fn move_tag(
    storage: &Storage,
    model: &str,
    name: &str,
    id: Id,
    expect: Option<Id>,
) -> Result<Option<Id>> {
    let lock = Lock::on_tags(storage)?;
    let pinned = unless_damaged(read(storage, model, name))?.flatten();
    if let Some(expected) = expect.filter(|&expected| pinned != Some(expected)) {
        return Err(Error::TagMoved { model: model.into(), tag: name.into(), pinned, expected });
    }
    lock.check()?;
    storage.backend().put(&keys::tag(model, name), body(id), IfPresent::Replace)?;
    Ok(pinned)
}

fn body(id: Id) -> String {
    format!("{id}\n")
}

fn damaged(model: &str, name: &str, detail: String) -> Error {
    Error::damaged(format!("the tag {model}@{name}"), detail)
}
