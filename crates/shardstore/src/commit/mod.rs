//! Makes revisions: from a folder, from a series of folders, or file by file.

mod base;
mod chunk;
mod closest;
mod draft;
mod each;
mod folder;
mod ingest;
pub(crate) mod spans;
mod window;

use std::collections::BTreeMap;

use serde::Serialize;
use shardstore_folder::{Finding, SourceFile};
use shardstore_formats::Layout;

pub use self::draft::Draft;
use crate::{Globs, Id, RevisionRef};

/// What to record with a revision, and what to let pass.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CommitOptions {
    /// Says what the revision is.
    pub message: String,
    /// Tags to pin it with. One that pins another revision fails the commit.
    pub tags: Vec<String>,
    /// Keys and values to find it by, as in `model@step=500`.
    pub meta: BTreeMap<String, String>,
    /// A selector for the revision to code changes against. By default that is the model's latest
    /// or, for a new model, the closest in the store.
    pub base: Option<String>,
    /// Files and folders to leave out.
    pub exclude: Globs,
    /// Store the files even if the check finds errors.
    pub allow_broken: bool,
}

/// What a commit stored, and what that cost.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CommitReport {
    /// The model's name.
    pub model: String,
    /// The revision that holds the files.
    pub revision: Id,
    /// Whether that revision is new.
    pub created: bool,
    /// The number of files.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// How much the store grew, its index aside.
    pub stored_bytes: u64,
    /// The part of `bytes` that was coded alone.
    pub new_bytes: u64,
    /// The part that was coded as a change to a base.
    pub delta_bytes: u64,
    /// The part that the store already had.
    pub reused_bytes: u64,
    /// Tensors of which something was stored.
    pub new_tensors: u64,
    /// Tensors that the store already had.
    pub reused_tensors: u64,
    /// The revision that changes were coded against.
    pub base: Option<RevisionRef>,
    /// The tags that were asked for, which now pin the revision.
    pub tags: Vec<String>,
    /// Paths that were not stored.
    pub left_out: Vec<String>,
    /// What the check found.
    pub findings: Vec<Finding>,
}

/// A local file, and where its tensors lie.
struct Source<'a> {
    file: &'a SourceFile,
    layout: &'a Layout,
}

#[derive(Default)]
struct Tally {
    new_bytes: u64,
    delta_bytes: u64,
    new_tensors: u64,
    reused_tensors: u64,
}
