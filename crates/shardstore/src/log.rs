//! The lists of models and of a model's revisions.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;

use crate::history::{History, Recent, tags};
use crate::read::{Reader, StoredFiles};
use crate::storage::Storage;
use crate::weights::Reading;
use crate::{Globs, Id, Result, Revision, weights};

/// A model in [`Store::models`](crate::Store::models).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelSummary {
    /// Its name.
    pub model: String,
    /// How many revisions it has, not counting forgotten ones.
    pub revisions: usize,
    /// The id of the latest.
    pub latest: Id,
    /// When the latest revision was committed.
    pub time: Timestamp,
    /// The size of the latest revision's files.
    pub bytes: u64,
    /// The model's tags.
    pub tags: Vec<String>,
    /// The metadata of the latest revision.
    #[serde(skip)]
    pub meta: BTreeMap<String, String>,
}

/// Which revisions [`Store::log`](crate::Store::log) lists.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LogOptions {
    /// If not empty, list only the revisions that added, changed or removed a matching tensor.
    pub tensors: Globs,
    /// Also list forgotten revisions that `gc` has not deleted yet.
    pub forgotten: bool,
    /// List at most this many revisions, the newest first.
    pub limit: Option<usize>,
    /// Skip this many of the newest revisions.
    pub skip: usize,
}

/// A revision in [`Store::log`](crate::Store::log).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its id.
    pub revision: Id,
    /// When it was committed.
    pub time: Timestamp,
    /// The time that the committing machine's clock showed. See [`Revision::committed`].
    pub committed: Timestamp,
    /// Who committed it.
    pub author: String,
    /// Its message, which may be empty.
    pub message: String,
    /// The tags that pin it.
    pub tags: Vec<String>,
    /// Its metadata.
    pub meta: BTreeMap<String, String>,
    /// The size of its files.
    pub bytes: u64,
    /// The revision that it was made from by dropping files.
    pub replaces: Option<Id>,
    /// Whether it is forgotten, and waiting for `gc`.
    pub forgotten: bool,
    /// With [`LogOptions::tensors`], how many matching tensors it added, changed or removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_tensors: Option<usize>,
}

impl LogEntry {
    pub(crate) fn new(revision: &Revision, tags: &[(String, Option<Id>)]) -> Self {
        let pinning = tags.iter().filter(|(_, id)| *id == Some(revision.id()));
        Self {
            revision: revision.id(),
            time: revision.time(),
            committed: revision.committed(),
            author: revision.author().into(),
            message: revision.message().into(),
            tags: pinning.map(|(name, _)| name.clone()).collect(),
            meta: revision.meta().clone(),
            bytes: revision.bytes(),
            replaces: revision.replaces(),
            forgotten: false,
            changed_tensors: None,
        }
    }
}

pub(crate) fn models(storage: &Storage) -> Result<Vec<ModelSummary>> {
    let summaries = storage.request_each(&History::of_all_models(storage)?, |history| {
        let tags = history.tags()?.into_iter().map(|(name, _)| name).collect();
        Ok(history.newest(|_| true)?.map(|latest| ModelSummary {
            model: history.model.clone(),
            revisions: history.live().len(),
            latest: latest.id(),
            time: latest.time(),
            bytes: latest.bytes(),
            tags,
            meta: latest.meta().clone(),
        }))
    })?;
    Ok(summaries.into_iter().flatten().collect())
}

pub(crate) fn log(storage: &Storage, model: &str, options: &LogOptions) -> Result<Vec<LogEntry>> {
    let (recent, limit) = (Recent::of_known(storage, model)?, options.limit.unwrap_or(usize::MAX));
    let history = if options.tensors.is_empty() {
        recent.with_live(limit.saturating_add(options.skip))?
    } else {
        recent.whole()?
    };
    let mut slots = if options.forgotten { history.slots.clone() } else { history.live() };
    let mut watch = None;
    if options.tensors.is_empty() {
        slots.truncate(slots.len().saturating_sub(options.skip));
        slots.drain(..slots.len().saturating_sub(limit));
    } else {
        watch = Some(TensorWatch {
            reader: Reader::open(storage)?,
            names: &options.tensors,
            seen: HashMap::new(),
        });
    }
    let (tags, mut entries) = (tags::pins(storage, model)?, Vec::new());
    for slots in slots.chunks(256) {
        for revision in history.readable(slots)? {
            let changed_tensors = watch.as_mut().map(|it| it.changes_in(&revision)).transpose()?;
            if changed_tensors != Some(0) {
                let forgotten = history.is_forgotten(revision.id());
                entries.push(LogEntry {
                    forgotten,
                    changed_tensors,
                    ..LogEntry::new(&revision, &tags)
                });
            }
        }
    }
    if watch.is_some() {
        entries.truncate(entries.len().saturating_sub(options.skip));
    }
    entries.reverse();
    entries.truncate(limit);
    Ok(entries)
}

pub(crate) fn revisions(storage: &Storage, model: &str) -> Result<Vec<Revision>> {
    let history = History::of_known(storage, model)?;
    history.readable(&history.live())
}

pub(crate) fn revision_ids(storage: &Storage, model: &str) -> Result<Vec<(Id, Timestamp)>> {
    let time =
        |nanoseconds: u64| Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default();
    let slots = History::load(storage, model)?.live();
    Ok(slots.into_iter().map(|slot| (slot.id, time(slot.time))).collect())
}

/// Follows some tensors from one revision to the next.
struct TensorWatch<'a> {
    reader: Reader,
    names: &'a Globs,
    /// By set and name, the weights id of each tensor alone.
    seen: HashMap<(String, String), Id>,
}

impl TensorWatch<'_> {
    fn changes_in(&mut self, revision: &Revision) -> Result<usize> {
        self.reader.storage().workers.go_on()?;
        let files = StoredFiles::new(self.reader.clone(), revision.clone());
        let mut reading = Reading::of_revision(&self.reader, revision)?;
        let now =
            reading.tensors(&files, &|name| self.names.matches(name))?.into_iter().map(|tensor| {
                let id = weights::weights_id(std::slice::from_ref(&tensor));
                ((tensor.set, tensor.name), id)
            });
        let mut before = std::mem::replace(&mut self.seen, now.collect());
        let changed =
            self.seen.iter().filter(|(key, id)| before.remove(*key) != Some(**id)).count();
        Ok(changed + before.len())
    }
}
