//! The revisions that `gc` keeps and those that it deletes.

use std::collections::HashSet;
use std::time::SystemTime;

use crate::error::unless_damaged;
use crate::format::tensor_map::TensorMap;
use crate::history::keys::{self, Slot};
use crate::history::{History, bookmark, is_litter, traces};
use crate::lock::{self, Lock};
use crate::storage::Storage;
use crate::upkeep::vanished::vanished;
use crate::{Error, Id, Result, Revision, names};

/// One listing of every model.
pub(super) struct Revisions {
    pub histories: Vec<History>,
    pub damaged_tags: Vec<String>,
    /// The models that have a damaged tag. Such a tag might pin any of their revisions.
    doubtful: HashSet<usize>,
}

impl Revisions {
    /// Fails if there is anything among the models that this version cannot account for.
    pub fn load(storage: &Storage) -> Result<Self> {
        // A model may appear meanwhile, so the folders are listed first.
        let parts = storage.backend().children(keys::MODELS)?.into_iter();
        let mut histories = History::of_all_models(storage)?;
        // A revision whose object has vanished counts as a damaged one, since `repair` may mend it.
        for (model, slot) in vanished(storage, &histories)? {
            if !histories.iter().any(|it| it.model == model) {
                histories.push(History::load(storage, &model)?);
            }
            for history in histories.iter_mut().filter(|it| it.model == model) {
                history.slots.insert(history.slots.partition_point(|it| *it < slot), slot);
                history.slots.dedup();
            }
        }
        let is_model = |part: &str| {
            let name = names::unescape(part).filter(|name| names::check_model(name).is_ok());
            name.is_some_and(|name| names::escape(&name) == part)
        };
        let strangers = parts
            .filter(|part| !is_litter(part) && !is_model(part))
            .map(|part| format!("{}/{part}", keys::MODELS));
        let mut unknown = strangers.chain(histories.iter().flat_map(|it| it.foreign.clone()));
        if let Some(object) = unknown.next() {
            return Err(Error::UnknownObject { object });
        }
        let (mut damaged_tags, mut doubtful) = (Vec::new(), HashSet::new());
        for (model, history) in histories.iter().enumerate() {
            for name in &history.tag_names {
                if unless_damaged(history.tagged(name))?.is_none() {
                    damaged_tags.push(format!("the tag {}@{name}", history.model));
                    doubtful.insert(model);
                }
            }
        }
        Ok(Self { histories, damaged_tags, doubtful })
    }

    /// Each revision, with its model's position among the histories.
    pub fn all(&self) -> impl Iterator<Item = (usize, Slot)> {
        let histories = self.histories.iter().enumerate();
        histories.flat_map(|(model, history)| history.slots.iter().map(move |slot| (model, *slot)))
    }

    pub fn is_forgotten(&self, (model, slot): (usize, Slot)) -> bool {
        self.histories[model].is_forgotten(slot.id) && !self.doubtful.contains(&model)
    }

    pub fn kept(&self) -> impl Iterator<Item = (usize, Slot)> {
        self.all().filter(|it| !self.is_forgotten(*it))
    }

    pub fn forgotten(&self) -> impl Iterator<Item = (usize, Slot)> {
        self.all().filter(|it| self.is_forgotten(*it))
    }

    /// The ids that have a mark or a hint, but no revision object.
    pub fn leftovers(&self) -> HashSet<Id> {
        let of_model = |history: &History| {
            let present: HashSet<Id> = history.slots.iter().map(|slot| slot.id).collect();
            let named = history.marked.iter().chain(&history.hinted).copied();
            named.filter(|id| !present.contains(id)).collect::<Vec<_>>()
        };
        self.histories.iter().flat_map(of_model).collect()
    }

    /// Deletes the `retired` revisions that are still forgotten. It also deletes their marks and
    /// hints, and those of the `leftovers`. Returns each deleted revision's id, with the position
    /// of its model.
    pub fn delete(
        &self,
        lock: &Lock,
        retired: &HashSet<Id>,
        leftovers: &HashSet<Id>,
        drops_hints: bool,
    ) -> Result<HashSet<(usize, Id)>> {
        let mut deleted = HashSet::new();
        for (model, history) in self.histories.iter().enumerate() {
            let (storage, name) = (&history.storage, &history.model);
            // Another process may have removed a revision or tag without syncing. A crash must not
            // bring it back after its records are gone.
            let any = Slot { time: 0, id: Id::of(&[]) };
            for key in [keys::revision(name, any), keys::tag(name, "any")] {
                storage.backend().make_durable(&key)?;
            }
            let mut slots = history.slots.clone();
            slots.retain(|slot| retired.contains(&slot.id) && self.is_forgotten((model, *slot)));
            for slots in slots.chunks(256) {
                let leave_trace = |it: &_| unless_full(traces::leave(storage, it));
                storage.request_each(&history.readable(slots)?, leave_trace)?;
                let spares = history.spares.iter().filter(|it| slots.contains(&it.0));
                let objects = slots.iter().map(|slot| keys::revision(name, *slot));
                lock.delete_revisions(objects.chain(spares.map(|it| it.1.clone())).collect())?;
                storage.request_each(slots, |slot| bookmark::drop_id(storage, name, *slot))?;
                deleted.extend(slots.iter().map(|slot| (model, slot.id)));
            }
            // A revision goes before its mark, or a crash would bring it back.
            let present: HashSet<Id> = history.slots.iter().map(|slot| slot.id).collect();
            let is_gone = |id: &Id| {
                deleted.contains(&(model, *id)) || (leftovers.contains(id) && !present.contains(id))
            };
            let is_overruled = |id: &Id| !history.is_forgotten(*id);
            let mut marks =
                Vec::from_iter(history.marked.iter().filter(|it| is_gone(it) || is_overruled(it)));
            if !marks.is_empty() {
                // A doubted revision keeps its mark, so that a late request can restore it only as
                // forgotten.
                let doubted = lock::doubted_revisions(storage)?;
                marks.retain(|id| !doubted.contains(id) || !is_gone(id));
            }
            let marks = marks.into_iter().map(|id| keys::forgotten(name, *id));
            let hints = history
                .hinted
                .iter()
                .filter(|it| drops_hints && is_gone(it))
                .map(|id| keys::hint(name, *id));
            let keys: Vec<String> = marks.chain(hints).collect();
            storage.request_each(&keys, |key| storage.backend().delete(key))?;
        }
        Ok(deleted)
    }
}

/// Reads a revision that `gc` has listed. Nothing else deletes one, so its absence is damage.
pub(super) fn read(history: &History, slot: Slot) -> Result<Revision> {
    history.read(slot).map_err(|error| match error {
        Error::UnknownRevision { selector, .. } => {
            Error::damaged(format!("the revision {selector}"), "it has vanished")
        }
        other => other,
    })
}

/// Deletes the tensor maps that no revision names, except for new ones that a running writer may be
/// about to use.
pub(super) fn drop_unused_maps(storage: &Storage, writers_began: Option<SystemTime>) -> Result<()> {
    let mut maps = storage.backend().list(TensorMap::FOLDER)?;
    maps.retain(|it| !is_litter(&it.key) && writers_began.is_none_or(|began| it.modified <= began));
    let mut unused: HashSet<String> = maps.into_iter().map(|object| object.key).collect();
    if unused.is_empty() {
        return Ok(());
    }
    for history in History::of_all_models(storage)? {
        for slots in history.slots.chunks(256) {
            let revisions = if unused.is_empty() { Vec::new() } else { history.readable(slots)? };
            let maps = revisions.iter().filter_map(|it| it.manifest.reading.as_ref()?.map);
            maps.for_each(|id| _ = unused.remove(&TensorMap::key(id)));
        }
    }
    storage.request_each(&Vec::from_iter(unused), |key| storage.backend().delete(key)).map(drop)
}

/// Ignores a full disk, for writes that only save later work. A full disk is just when `gc` is
/// needed.
pub(super) fn unless_full(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_lack_of_room() { Ok(()) } else { Err(error) })
}
