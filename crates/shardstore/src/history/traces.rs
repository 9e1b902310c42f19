//! What is remembered of a forgotten revision, so that its files are recognised even after `gc`.
//!
//! A trace holds only hashes. It lies outside `models/`, where every release can ignore it.

use super::History;
use crate::backend::IfPresent;
use crate::format::wire::{Cursor, Put, seal, unseal};
use crate::storage::Storage;
use crate::{Id, Result, Revision, names};

const FOLDER: &str = "traces";

pub(crate) struct Trace {
    pub revision: Id,
    /// The revision's place in its model's order, which a thinned one keeps.
    pub time: u64,
    /// For each file, a hash of its path and size, and one of its path and content. Sorted.
    files: Vec<([u8; 8], [u8; 16])>,
}

impl Trace {
    pub fn of(revision: &Revision) -> Self {
        let files = revision.files().iter().map(|it| hashes(&it.path, it.size, it.content));
        let mut files: Vec<_> = files.collect();
        files.sort();
        Self { revision: revision.id(), time: revision.time().as_nanosecond() as u64, files }
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Whether it is worth hashing a file, to ask [`Self::had`].
    pub fn may_have_had(&self, path: &str, size: u64) -> bool {
        let (outline, _) = hashes(path, size, Id([0; 32]));
        self.files.binary_search_by_key(&outline, |file| file.0).is_ok()
    }

    pub fn had(&self, path: &str, size: u64, content: Id) -> bool {
        self.files.binary_search(&hashes(path, size, content)).is_ok()
    }

    fn parse(key: &str, sealed: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(unseal(key, sealed)?);
        let (revision, time) = (Id::from_hex(key.rsplit('/').next()?)?, bytes.number()?);
        Some(Self { revision, time, files: bytes.rest(|it| it.array().zip(it.array()))? })
    }
}

/// Remembers `revision`. This comes before its object is deleted.
pub(crate) fn leave(storage: &Storage, revision: &Revision) -> Result<()> {
    let (trace, mut bytes) = (Trace::of(revision), Vec::new());
    bytes.put_number(trace.time);
    for (outline, content) in &trace.files {
        bytes.extend(outline.iter().chain(content));
    }
    let step = revision.meta().get("step").map(String::as_str);
    let key = format!("{}/{}", step_folder(revision.model(), step), revision.id());
    storage.backend().put(&key, seal(&key, bytes), IfPresent::Replace).map(drop)
}

/// The model's forgotten revisions, collected or not.
pub(crate) fn of_model(history: &History) -> Result<Vec<Trace>> {
    find(history, &model_folder(&history.model), |_| true)
}

/// Those of the model's forgotten revisions whose `step` metadata was this.
pub(crate) fn of_step(history: &History, step: Option<&str>) -> Result<Vec<Trace>> {
    let has_step = |it: &Revision| it.meta().get("step").map(String::as_str) == step;
    find(history, &step_folder(&history.model, step), has_step)
}

fn find(history: &History, folder: &str, wanted: impl Fn(&Revision) -> bool) -> Result<Vec<Trace>> {
    // A `gc` leaves the trace before it deletes the revision, so looking in this order misses none.
    let mut marked = history.slots.clone();
    marked.retain(|slot| history.is_forgotten(slot.id));
    let marked = history.readable(&marked)?;
    let backend = history.storage.backend();
    let left = history.storage.request_each(&backend.list(folder)?, |object| {
        Ok(backend.read(&object.key, None)?.and_then(|bytes| Trace::parse(&object.key, &bytes)))
    })?;
    // A pull can bring back a revision that has left a trace.
    let is_gone =
        |trace: &Trace| history.find(trace.revision).is_none_or(|it| history.is_forgotten(it.id));
    let left = left.into_iter().flatten().filter(is_gone);
    Ok(marked.iter().filter(|it| wanted(it)).map(Trace::of).chain(left).collect())
}

fn model_folder(model: &str) -> String {
    format!("{FOLDER}/{}", names::escape(model))
}

fn step_folder(model: &str, step: Option<&str>) -> String {
    format!("{}/{}", model_folder(model), Id::of(step.unwrap_or_default().as_bytes()).short())
}

fn hashes(path: &str, size: u64, content: Id) -> ([u8; 8], [u8; 16]) {
    let (mut hasher, mut hashes) = (blake3::Hasher::new(), ([0; 8], [0; 16]));
    hasher.update(&size.to_le_bytes()).update(path.as_bytes()).finalize_xof().fill(&mut hashes.0);
    hasher.update(&content.0).finalize_xof().fill(&mut hashes.1);
    hashes
}
