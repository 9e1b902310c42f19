//! Replaces a revision by one that has its weights and none of its training state.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use shardstore_folder::is_training_state;

use crate::backend::IfPresent;
use crate::commit::{MadeSource, record_reading};
use crate::export::{ExportOptions, Made, Plan, Rewrite};
use crate::gather::{Pieces, read_range};
use crate::history::History;
use crate::history::keys::{self, Slot};
use crate::read::StoredFiles;
use crate::snapshot::snapshot;
use crate::source::{Joined, MadeFile};
use crate::storage::Storage;
use crate::weights::weights_id;
use crate::write::Writer;
use crate::{CommitOptions, Draft, Error, Result, Revision, Snapshot, Tensor, WeightSet};

/// The files and the sets of training state that would go. Fails if the weights could not be kept.
pub(super) fn training_state_of(storage: &Storage, revision: &Revision) -> Result<Vec<String>> {
    let snapshot = snapshot(storage, revision)?;
    let mut sets = snapshot.handles()?;
    sets.retain(|tensor| tensor.training_state());
    sets.dedup_by(|a, b| a.set() == b.set());
    if sets.is_empty() && !revision.files().iter().any(|file| is_training_state(&file.path)) {
        return Ok(Vec::new());
    }
    let Plan { mut left_out, sets: rewritten, .. } = plan(&snapshot)?;
    let is_mixed = |name: &&str| {
        rewritten.iter().any(|set| name.rsplit_once('#').is_some_and(|it| it.0 == set.from))
    };
    left_out.extend(sets.iter().map(|it| it.set()).filter(is_mixed).map(str::to_owned));
    Ok(left_out)
}

fn plan(snapshot: &Snapshot) -> Result<Plan<'_>> {
    Plan::new(snapshot, &ExportOptions::default(), Rewrite::Mixed).map_err(|error| match error {
        Error::Invalid { value, reason, .. } => {
            let cause = reason.split("; a checkout").next().unwrap_or_default();
            let reason = format!("{value}: {cause}; tag it, so that it stays as it is");
            Error::invalid(
                "dropping the training state of",
                snapshot.revision().reference(),
                reason,
            )
        }
        other => other,
    })
}

/// Publishes the lighter revision, and forgets the one at `slot`.
pub(super) fn keep_weights_only(storage: &Storage, model: &str, slot: Slot) -> Result<Revision> {
    let standalone = History::load(storage, model)?.read(slot)?.manifest.standalone;
    let options = CommitOptions { standalone, ..Default::default() };
    let mut draft = Draft::begin(storage, model, &options, 0, |it| Writer::begin(it, "forget"))?;
    // Before the lock was held, another `forget` and a `gc` may have taken the revision.
    let history = History::load(storage, model)?;
    let original = Snapshot::over(draft.writer.reader.clone(), &history.read(slot)?);
    // The original is about to go, so the nearest base that stays is the revision before it.
    let earlier = history.live().into_iter().rfind(|other| other.time < slot.time && !standalone);
    draft.use_base(history.readable(earlier.as_slice())?.pop())?;

    let plan = plan(&original)?;
    let made: Vec<_> = plan.made.iter().map(|made| (made, joined(&original.files, made))).collect();
    let sources =
        made.iter().map(|(made, bytes)| MadeSource { path: &made.path, size: made.size(), bytes });
    storage.observer().begin("rewriting weights", plan.made.iter().map(Made::size).sum());
    draft.add_made(&Vec::from_iter(sources), Vec::new())?;
    for file in &plan.copied {
        if !draft.reuse_file(&file.path, file, file.source_digest.clone())? {
            return Err(Error::damaged(&file.path, "no whole copy of it is left"));
        }
    }
    let (files, check) = draft.assess()?;
    let reading = record_reading(&draft.writer, &check, &files)?;
    let lighter = original.revision().edited(|object| {
        let sets = check.weight_sets.iter().map(WeightSet::from).map(|set| {
            entry_for(&set, original.revision().weight_sets(), object.get("weight_sets"))
        });
        let sets: Value = sets.collect();
        let files: Value = files
            .iter()
            .map(|file| entry_for(file, original.revision().files(), object.get("files")))
            .collect();
        object.extend([
            ("files".into(), files),
            ("weight_sets".into(), sets),
            ("findings".into(), json!(check.findings)),
            ("reading".into(), json!(reading)),
            ("replaces".into(), json!(slot.id)),
        ]);
        object.entry("origin").or_insert(json!(slot.id));
    })?;
    ensure_same_weights(&plan, &Snapshot::over(draft.writer.reader.clone(), &lighter))?;

    // An earlier run that died after publishing may have left a replacement with other chunks. That
    // one is forgotten too.
    let mut kin = history.live();
    kin.retain(|other| other.time == slot.time && other.id != lighter.id());
    let kin = history.readable(&kin)?;
    let is_left_over = |it: &&Revision| {
        it.replaces() == Some(slot.id)
            && it.files().iter().map(|it| it.content).eq(files.iter().map(|it| it.content))
    };
    draft.writer.publish(&lighter)?;
    storage.backend().delete(&keys::forgotten(model, lighter.id()))?;
    // If the lease has lapsed, `gc` may have deleted the replacement while it still had a mark.
    draft.writer.lock()?.check()?;
    for id in kin.iter().filter(is_left_over).map(Revision::id).chain([slot.id]) {
        storage.backend().put(&keys::forgotten(model, id), "", IfPresent::Replace)?;
    }
    Ok(lighter)
}

/// The JSON of `new`. An entry that stays keeps whatever a later version has added to it.
fn entry_for<T: PartialEq + Serialize>(new: &T, old: &[T], old_json: Option<&Value>) -> Value {
    let kept = old.iter().position(|it| it == new).and_then(|at| old_json?.get(at));
    kept.cloned().unwrap_or_else(|| json!(new))
}

/// The new files were assembled from pieces, so their tensors are checked against the old hashes.
fn ensure_same_weights(plan: &Plan, lighter: &Snapshot) -> Result<()> {
    let tensors = if plan.sets.is_empty() { Vec::new() } else { lighter.tensors()? };
    let sets: Vec<&[Tensor]> = tensors.chunk_by(|a, b| a.set == b.set).collect();
    let is_there = |id| sets.iter().any(|set| !set[0].training_state && weights_id(set) == id);
    match plan.sets.iter().find(|set| !is_there(set.weights_id)) {
        Some(set) => Err(Error::SelfCheck { id: set.weights_id }),
        None => Ok(()),
    }
}

enum Part<'a> {
    Head(&'a [u8]),
    Tensor(&'a StoredFiles, Arc<Pieces>),
}

impl MadeFile for Part<'_> {
    fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        match self {
            Self::Head(head) => head.read(bytes),
            Self::Tensor(files, pieces) => read_range(*files, pieces, bytes),
        }
    }
}

fn joined<'a>(files: &'a StoredFiles, made: &'a Made) -> Joined<Part<'a>> {
    let tensors = made.tensors.iter().map(|it| (it.bytes, Part::Tensor(files, it.as_pieces())));
    Joined::new([(made.head.len() as u64, Part::Head(&made.head))].into_iter().chain(tensors))
}
