//! Writes the tensors of a revision in a new shard layout.
//!
//! [`Store::export`](crate::Store::export) gives safetensors files with standard names, whatever the format and the
//! sharding were. Each tensor keeps its name, dtype, shape and bytes, and so each weight set keeps
//! its weights id.

mod plan;
mod signatures;
mod standard_names;
mod write;

use std::path::Path;

use serde::Serialize;

pub(crate) use self::plan::{Made, Plan, Rewrite};
use crate::shards::DEFAULT_SHARD_SIZE;
use crate::snapshot::snapshot;
use crate::storage::Storage;
use crate::{Error, Globs, Id, Result, Revision, Severity};

/// Which tensors to export, and how to shard them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The largest size of a shard, including its header. The default is 5 GB. A larger tensor gets
    /// a shard to itself. An adapter always stays in one file, because PEFT cannot read shards.
    pub max_shard_size: u64,
    /// Take only the tensors that match. Empty means all.
    pub tensors: Globs,
    /// Export the revision even if its check found errors. That is refused by default, because the
    /// new shard index would make the model look complete.
    pub allow_broken: bool,
}

impl Default for ExportOptions {
    fn default() -> Self {
        Self { max_shard_size: DEFAULT_SHARD_SIZE, tensors: Globs::default(), allow_broken: false }
    }
}

/// What an export wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExportReport {
    /// The model's name.
    pub model: String,
    /// The revision that was exported.
    pub revision: Id,
    /// The number of files written.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// The weight sets written.
    pub weight_sets: Vec<ExportedSet>,
    /// The revision's files that were neither copied nor replaced, such as its training state.
    pub left_out: Vec<String>,
}

/// One weight set of an export.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExportedSet {
    /// Its name in the new folder.
    pub name: String,
    /// Its name in the revision.
    pub from: String,
    /// The paths of its shards.
    pub files: Vec<String>,
    /// The path of its shard index, if it has several shards.
    pub shard_index: Option<String>,
    /// The number of tensors.
    pub tensors: usize,
    /// Their size.
    pub bytes: u64,
    /// The set's weights id. It is the same as in the revision, unless some tensors were left out,
    /// or tied ones were written twice.
    pub weights_id: Id,
}

pub(crate) fn export(
    storage: &Storage,
    revision: &Revision,
    folder: impl AsRef<Path>,
    options: &ExportOptions,
) -> Result<ExportReport> {
    let snapshot = snapshot(storage, revision)?;
    let findings = snapshot.with_reading(|reading| Ok(reading.findings.clone()))?;
    if !options.allow_broken && findings.iter().any(|it| it.severity == Severity::Error) {
        return Err(Error::BrokenModel { findings });
    }
    let mut plan = Plan::new(&snapshot, options, Rewrite::All)?;
    signatures::drop_unfitting(&snapshot, &mut plan)?;
    write::files(&snapshot, &plan, folder.as_ref())?;
    Ok(ExportReport {
        model: revision.model().to_owned(),
        revision: revision.id(),
        files: plan.paths().count(),
        bytes: plan.bytes(),
        weight_sets: plan.sets,
        left_out: plan.left_out,
    })
}
