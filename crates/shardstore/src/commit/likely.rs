//! Chooses the few revisions among whose tensors a source is sought. It reads no tensor for that.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use shardstore_derive::{Tensors, block_size};

use crate::error::unless_damaged;
use crate::history::{Recent, model_names};
use crate::read::{Reader, StoredFiles};
use crate::storage::Storage;
use crate::weights::Reading;
use crate::weights::candidates::Candidates;
use crate::{Result, Revision, RevisionRef, Tensor};

/// A model's first revisions may be merges of each other. Later ones are taken for training steps.
pub(crate) const REVISIONS_BEFORE_STEPS: usize = 3;

/// How many revisions are taken for each reason.
const LATEST_OF_THE_MODEL: usize = 6;
const FITTING_IN_SIZE: usize = 10;
const LATEST_OF_THE_STORE: usize = 4;
const LATEST_ADAPTERS: usize = 6;
const MOST_TENSORS: usize = 1 << 17;

/// How far weights are from the form in which they were trained. Sources sort before their copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Form {
    pub is_quantised: bool,
    /// Whether the file's format is one that models are converted to.
    is_exported: bool,
    /// `F32`, then `BF16`, then `F16`.
    narrowness: usize,
}

impl Form {
    /// Of the file at `path`, from its tensors' dtypes and sizes. `None` if it holds no weights.
    pub fn of<'a>(path: &str, tensors: impl Iterator<Item = (&'a str, u64)>) -> Option<Self> {
        let (mut floats, mut quantised) = ([0; 3], 0);
        for (dtype, bytes) in tensors {
            match narrowness(dtype) {
                Some(narrowness) => floats[narrowness] += bytes,
                None if matches!(dtype, "I64" | "BOOL") => {}
                None => quantised += bytes,
            }
        }
        let total = floats.iter().sum::<u64>() + quantised;
        let path = path.to_ascii_lowercase();
        // Embeddings often keep their precision, and may be most of a small model.
        let is_quantised = quantised > total / 8;
        (total > 0).then(|| Self {
            is_quantised,
            is_exported: path.ends_with(".gguf") || path.contains(".onnx"),
            narrowness: (0..3).max_by_key(|&at| floats[at]).filter(|_| !is_quantised).unwrap_or(0),
        })
    }

    pub fn is_exported(self) -> bool {
        self.is_exported
    }

    pub fn is_as_trained(self) -> bool {
        !self.is_quantised && !self.is_exported
    }

    pub fn of_set(tensors: &[Tensor]) -> Option<Self> {
        let first = tensors.first().filter(|first| !first.training_state)?;
        Self::of(&first.file, tensors.iter().map(|it| (it.dtype.as_str(), it.bytes)))
    }
}

/// Whether models are trained in `dtype`.
pub(crate) fn is_wide_float(dtype: &str) -> bool {
    narrowness(dtype).is_some()
}

/// The number of elements of a tensor of `bytes`.
pub(crate) fn elements(dtype: &str, shape: &[u64], bytes: u64) -> u64 {
    match block_size(dtype) {
        Some(block) => bytes / block.bytes as u64 * block.elements as u64,
        None => shape.iter().fold(1, |count, &extent| count.saturating_mul(extent)),
    }
}

fn narrowness(dtype: &str) -> Option<usize> {
    ["F32", "BF16", "F16"].iter().position(|it| *it == dtype).or((dtype == "F64").then_some(0))
}

/// The first and the latest revision of each model, if they have weights.
pub(crate) fn ends(storage: &Storage) -> Result<Vec<Revision>> {
    let ends = storage.request_each(&model_names(storage)?, |model| {
        first_and_latest(&Recent::load(storage, model)?, 1)
    })?;
    Ok(ends.into_iter().flatten().collect())
}

/// The revisions of a model from which its next may have been made, oldest first.
pub(crate) fn of_model(history: &Recent) -> Result<Vec<Revision>> {
    first_and_latest(history, LATEST_OF_THE_MODEL)
}

fn first_and_latest(history: &Recent, latest: usize) -> Result<Vec<Revision>> {
    let mut slots = history.with_live(latest + 1)?.live();
    if slots.len() > latest {
        slots.splice(..slots.len() - latest, history.first()?);
    }
    let mut revisions = history.readable(&slots)?;
    revisions.retain(|revision| !revision.weight_sets().is_empty());
    Ok(revisions)
}

/// Those of `revisions` that may hold the source of a model with one of these numbers of elements.
pub(crate) fn shortlist(revisions: &[Revision], elements: &[u64]) -> Vec<Revision> {
    let mut latest: Vec<&Revision> = revisions.iter().collect();
    latest.sort_by_key(|revision| Reverse(revision.time()));
    let misfit = |revision: &&Revision| {
        let sizes = revision.weight_sets().iter().filter(|set| !set.training_state).map(|set| {
            let files = set.files.iter().filter_map(|path| revision.find_file(path));
            files.map(|file| file.size).sum::<u64>() as f64
        });
        let wanted = || elements.iter().flat_map(|&count| [2.0, 4.0].map(|it| it * count as f64));
        let misfits = sizes.flat_map(|size| wanted().map(move |it| (size / it).ln().abs()));
        (misfits.fold(f64::MAX, f64::min) * 20.0) as u64
    };
    let mut fitting = latest.clone();
    fitting.sort_by_cached_key(misfit);
    let adapters = latest.iter().filter(|revision| {
        revision
            .weight_sets()
            .iter()
            .any(|set| ["adapter", "lora"].iter().any(|it| set.name.contains(it)))
    });
    let chosen = (fitting.iter().take(FITTING_IN_SIZE))
        .chain(latest.iter().take(LATEST_OF_THE_STORE))
        .chain(adapters.take(LATEST_ADAPTERS));
    chosen.map(|&revision| revision.clone()).collect()
}

/// The tensors of a stored revision, sorted by set. A damaged one has none.
pub(crate) fn outline(files: &StoredFiles) -> Result<Vec<Tensor>> {
    let reading = Reading::as_recorded(files.reader.storage(), &files.revision)?;
    Ok(unless_damaged(reading.outline(files))?.unwrap_or_default())
}

/// The weights of some revisions, as candidates.
pub(crate) struct Offer {
    pub candidates: Candidates,
    /// For each weight set, by its number.
    revisions: Vec<RevisionRef>,
}

impl Offer {
    /// Takes the tensors that are `wanted`. Of two sets that serve equally well, the earlier will be used.
    pub fn load(
        reader: &Reader,
        mut revisions: Vec<Revision>,
        mut wanted: impl FnMut(&Tensor, Form) -> bool,
    ) -> Result<Self> {
        let mut seen = HashSet::new();
        revisions.retain(|revision| seen.insert(revision.id()));
        let outlines = reader.storage().request_each(&revisions, |revision| {
            let files = Arc::new(StoredFiles::new(reader.clone(), revision.clone()));
            let mut tensors = outline(&files)?;
            tensors.truncate(MOST_TENSORS);
            Ok((files, tensors))
        })?;
        let mut sets = Vec::new();
        for (files, tensors) in &outlines {
            for set in tensors.chunk_by(|a, b| a.set == b.set) {
                let form = Form::of_set(set).filter(|form| !form.is_quantised);
                sets.extend(form.map(|form| (form, files, set)));
            }
        }
        // An exported copy may itself be derived, and would then be slow to read.
        sets.sort_by_key(|(form, ..)| form.is_exported.then_some(*form));
        let mut offer = Self { candidates: Candidates::new(reader), revisions: Vec::new() };
        for (form, files, set) in sets {
            if offer.candidates.list().len() + set.len() <= MOST_TENSORS {
                let floats = set.iter().filter(|it| is_wide_float(&it.dtype) && wanted(it, form));
                let numbers = offer.candidates.add(files, floats);
                offer.revisions.extend(numbers.map(|_| files.revision.reference()));
            }
        }
        Ok(offer)
    }

    pub fn revision_of(&self, candidate: usize) -> &RevisionRef {
        &self.revisions[self.candidates.list()[candidate].set as usize]
    }
}
