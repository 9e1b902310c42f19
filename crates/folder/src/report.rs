//! The result of a check.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardstore_formats::{Defect, PiecedTensor, Severity};

use crate::findings::{Finding, Findings};
use crate::tree::Tree;
use crate::unread;

/// Files that are loaded together, and within which a tensor's name means one tensor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WeightSet {
    /// Unique in the folder and stable across re-sharding, such as `unet/diffusion_pytorch_model.fp16`.
    pub name: String,
    /// The files that are there, sorted. Where two hold the same name, loaders take the later.
    pub files: Vec<String>,
    /// The path of the shard index that lists them.
    pub shard_index: Option<String>,
    /// Whether this is an optimiser's or trainer's state, not a model.
    pub training_state: bool,
    /// Distinct tensor names, aliases not counted.
    pub tensors: usize,
    /// The bytes of those tensors.
    pub bytes: u64,
    /// Its tensors, unless they are simply the spans of its files. Pieces refer to `files`.
    #[doc(hidden)]
    #[serde(skip)]
    pub pieced: Option<Arc<Vec<PiecedTensor>>>,
    /// What a wrapper put before the name of every weight, such as `model.`, and was taken off.
    #[doc(hidden)]
    #[serde(skip)]
    pub prefix: String,
    /// Whether it is a checkpoint of which some ranks, pieces or bytes were not read.
    #[serde(skip)]
    pub(crate) is_partial: bool,
    /// What is wrong with that checkpoint, by path, until it has been reported.
    #[serde(skip)]
    pub(crate) defects: Vec<(String, Defect)>,
}

/// A file or folder that may hold weights, and that could not be read in full.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unread {
    /// Relative to the top. It may name a file that is missing.
    pub path: String,
    /// What could not be read, worded to fit inside a sentence.
    pub reason: String,
    /// Whether weights are missing, and not just in an unknown form. Equal files then do not prove
    /// equal weights.
    #[serde(default)]
    pub missing: bool,
    /// Whether this is only another form of a model that was read in full, such as a `tf_model.h5`
    /// beside `model.safetensors`. No weight set depends on it.
    #[serde(default)]
    pub alternative: bool,
}

impl Unread {
    /// For a file that is there and cannot be read.
    #[doc(hidden)]
    pub fn damaged(path: String, reason: &str) -> Self {
        Self { path, reason: reason.into(), missing: true, alternative: false }
    }
}

/// Whether a folder is a whole, consistent model, and if not, why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// Whether there are no errors. A strict check also requires no warnings and nothing unread.
    pub ok: bool,
    /// Files in all weight sets.
    pub shards: usize,
    /// Tensors in all weight sets.
    pub tensors: usize,
    /// Sorted by name.
    pub weight_sets: Vec<WeightSet>,
    /// Errors, then warnings, then notes.
    pub findings: Vec<Finding>,
    /// Whether the tensors' data was read, not just the headers.
    pub contents_read: bool,
    /// The files that may hold weights which were not read as tensors, sorted by path.
    pub unread: Vec<Unread>,
}

impl CheckReport {
    pub(crate) fn new(tree: &Tree, weight_sets: Vec<WeightSet>, findings: Findings) -> Self {
        let unread = unread::list(tree, &weight_sets, &findings);
        let findings = findings.into_sorted();
        Self {
            ok: findings.iter().all(|finding| finding.severity != Severity::Error),
            shards: weight_sets.iter().map(|set| set.files.len()).sum(),
            tensors: weight_sets.iter().map(|set| set.tensors).sum(),
            weight_sets,
            findings,
            contents_read: false,
            unread,
        }
    }
}
