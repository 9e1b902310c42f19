//! A model's revisions and tags.

pub(crate) mod bookmark;
pub(crate) mod keys;
pub(crate) mod order;
mod recent;
mod selector;
pub(crate) mod tags;
pub(crate) mod traces;

use std::collections::HashSet;
use std::ops::Range;

use bytes::Bytes;

use self::keys::{Key, Slot};
pub(crate) use self::recent::Recent;
#[cfg(test)]
pub(crate) use self::selector::select;
pub(crate) use self::selector::{model_of, resolve};
pub use self::tags::{TagMove, TagOptions, TagReport};
pub(crate) use self::tags::{tag, tag_log, tags, undo_tag, untag};
use crate::parallel::both;
use crate::storage::Storage;
use crate::{Error, Id, Notice, Result, Revision, names};

/// One listing of all of a model's objects. [`Recent`] is cheaper, where the newest will do.
pub(crate) struct History {
    pub storage: Storage,
    pub model: String,
    /// Every revision, forgotten or not, oldest first.
    pub slots: Vec<Slot>,
    /// The keys of second copies, which a revision gets if a late request may delete the first.
    pub spares: Vec<(Slot, String)>,
    /// The revisions that are marked as forgotten, even those that a tag still keeps.
    pub marked: HashSet<Id>,
    forgotten: HashSet<Id>,
    /// The tags that the model has or had.
    pub tag_names: Vec<String>,
    pub hinted: Vec<Id>,
    /// Keys that this version would not have written.
    pub foreign: Vec<String>,
    /// The size of all these objects.
    pub stored_bytes: u64,
}

impl History {
    /// Empty for a model that does not exist.
    pub fn load(storage: &Storage, model: &str) -> Result<Self> {
        names::check_model(model)?;
        let list = || storage.backend().list(&keys::model(model));
        let (_, (tag_names, objects)) =
            both(|| storage.config(), || both(|| tags::names_with_moves(storage, model), list))?;
        let mut history = Self { tag_names, ..Self::empty(storage, model) };
        for object in objects {
            history.stored_bytes += object.size;
            match keys::parse(&history.model, &object.key) {
                Some(Key::Revision(slot)) => {
                    history.slots.push(slot);
                    history
                        .spares
                        .extend(keys::is_spare(&object.key).then_some((slot, object.key)));
                }
                Some(Key::Tag(name)) => history.tag_names.push(name),
                Some(Key::Forgotten(id)) => _ = history.marked.insert(id),
                Some(Key::Hint(id)) => history.hinted.push(id),
                None if is_litter(&object.key) => {}
                None => history.foreign.push(object.key),
            }
        }
        history.slots.sort();
        history.slots.dedup();
        history.tag_names.sort();
        history.tag_names.dedup();
        if !history.marked.is_empty() {
            history.overrule_marks(history.tags()?);
        }
        Ok(history)
    }

    fn empty(storage: &Storage, model: &str) -> Self {
        let (slots, spares, marked, forgotten, tag_names, hinted, foreign) = Default::default();
        let (storage, model, stored_bytes) = (storage.clone(), model.to_owned(), 0);
        Self {
            storage,
            model,
            slots,
            spares,
            marked,
            forgotten,
            tag_names,
            hinted,
            foreign,
            stored_bytes,
        }
    }

    /// A tag that raced with `forget` wins.
    fn overrule_marks(&mut self, tags: Vec<(String, Option<Id>)>) {
        self.forgotten = &self.marked - &tags.into_iter().filter_map(|(_, id)| id).collect();
    }

    /// Fails for a model that does not exist.
    pub fn of_known(storage: &Storage, model: &str) -> Result<Self> {
        let history = Self::load(storage, model)?;
        if history.slots.is_empty() && history.tags()?.is_empty() {
            let models = model_names(storage)?;
            let others = models.iter().map(String::as_str).filter(|other| *other != model);
            return Err(Error::UnknownModel {
                name: model.into(),
                near: names::nearest(model, others),
            });
        }
        Ok(history)
    }

    pub fn of_all_models(storage: &Storage) -> Result<Vec<Self>> {
        storage.request_each(&model_names(storage)?, |model| Self::load(storage, model))
    }

    pub fn is_forgotten(&self, id: Id) -> bool {
        self.forgotten.contains(&id)
    }

    /// The revisions that are not forgotten, oldest first.
    pub fn live(&self) -> Vec<Slot> {
        self.slots.iter().copied().filter(|slot| !self.is_forgotten(slot.id)).collect()
    }

    pub fn find(&self, id: Id) -> Option<Slot> {
        self.slots.iter().copied().find(|slot| slot.id == id)
    }

    pub fn read(&self, slot: Slot) -> Result<Revision> {
        let key = keys::revision(&self.model, slot);
        let read = read_object(&self.storage, &self.model, slot, None);
        let Some(object) =
            self.storage.or_mended(&key, read, |it| Id::of(it) == slot.id, |it| it)?
        else {
            return Err(Error::UnknownRevision {
                selector: self.name_of(slot.id),
                near: Vec::new(),
            });
        };
        let damaged =
            |detail| Error::damaged(format!("the revision {}", self.name_of(slot.id)), detail);
        if Id::of(&object) != slot.id {
            return Err(damaged("it does not match its id".into()));
        }
        Revision::parse(&self.model, object).map_err(damaged)
    }

    /// Those of `slots` that can be read. The observer hears of damaged ones.
    pub fn readable(&self, slots: &[Slot]) -> Result<Vec<Revision>> {
        let revisions = self.storage.request_each(slots, |&slot| match self.read(slot) {
            Err(Error::UnknownRevision { .. }) => Ok(None),
            Err(Error::Damaged { object, .. }) => {
                self.storage.observer().notice(&Notice::FoundDamage(object));
                Ok(None)
            }
            outcome => outcome.map(Some),
        })?;
        Ok(revisions.into_iter().flatten().collect())
    }

    /// The newest live revision that can be read and for which `wanted` holds.
    pub fn newest(&self, wanted: impl Fn(&Revision) -> bool) -> Result<Option<Revision>> {
        let (mut slots, mut count) = (self.live(), 1);
        while !slots.is_empty() {
            let batch = slots.split_off(slots.len().saturating_sub(count));
            if let Some(found) = self.readable(&batch)?.into_iter().rfind(&wanted) {
                return Ok(Some(found));
            }
            count = 64;
        }
        Ok(None)
    }

    pub fn name_of(&self, id: Id) -> String {
        format!("{}@{}", self.model, id.short())
    }
}

/// The bytes of a revision's object, or else of a spare one.
pub(crate) fn read_object(
    storage: &Storage,
    model: &str,
    slot: Slot,
    range: Option<Range<u64>>,
) -> Result<Option<Bytes>> {
    let (backend, folder) = (storage.backend(), keys::revisions(model));
    if let Some(object) = backend.read(&keys::revision(model, slot), range.clone())? {
        return Ok(Some(object));
    }
    let next = backend.names_after(&folder, &slot.name(), 16)?;
    let spares = next.iter().filter(|name| Slot::from_name(name) == Some(slot));
    let mut objects = spares.map(|name| backend.read(&format!("{folder}/{name}"), range.clone()));
    objects.find_map(Result::transpose).transpose()
}

pub(crate) fn model_names(storage: &Storage) -> Result<Vec<String>> {
    storage.config()?;
    let parts = storage.backend().children(keys::MODELS)?;
    let mut models: Vec<String> = parts.iter().filter_map(|part| names::unescape(part)).collect();
    models.retain(|model| names::check_model(model).is_ok());
    models.sort();
    models.dedup();
    Ok(models)
}

/// Whether `key` is a hidden file, such as file managers and NFS leave about.
pub(crate) fn is_litter(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.starts_with('.'))
}
