//! Makes revisions: from a folder, from a series of folders, from memory, or file by file.

mod ahead;
mod base;
mod chunk;
mod closest;
mod derived;
mod draft;
mod each;
mod folder;
mod ingest;
mod kin;
pub(crate) mod likely;
mod memory;
mod moments;
mod part;
mod publish;
mod recipes;
mod remembering;
mod search;
mod set_aside;
mod source;
mod window;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shardstore_folder::{CheckReport, Finding};

pub(crate) use self::derived::Derived;
pub use self::draft::Draft;
pub(crate) use self::draft::{MadeSource, draft};
pub(crate) use self::each::commit_each;
pub(crate) use self::folder::commit;
pub use self::memory::TensorData;
pub(crate) use self::memory::{commit_tensors, draft_tensors};
pub(crate) use self::part::draft_part;
pub use self::part::{DraftPart, FilePart};
pub(crate) use self::publish::record_reading;
pub(crate) use self::recipes::{RecipeCoder, own_records};
pub(crate) use self::set_aside::SetAside;
pub(crate) use self::window::is_stored;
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
    /// Code nothing on other chunks, so that a checkout reads only these files' own records. Chunks
    /// that the store has as changes or predictions are stored again.
    pub standalone: bool,
    /// Put the revision just before the model's latest, which so stays the latest.
    pub before_latest: bool,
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
    /// Whether nothing was stored, since `revision` held these very files and has been forgotten.
    pub forgotten: bool,
    /// Whether nothing was stored, since these very files were, and were thinned to `revision`.
    pub thinned: bool,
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
    /// How much of `delta_bytes` was predicted from the tensors that it was made from.
    pub derived_bytes: u64,
    /// The part that the store already had.
    pub reused_bytes: u64,
    /// Tensors of which something was stored.
    pub new_tensors: u64,
    /// Tensors that the store already had.
    pub reused_tensors: u64,
    /// The revision that changes were coded against.
    pub base: Option<RevisionRef>,
    /// The other revisions that hold those tensors.
    pub derived_from: Vec<RevisionRef>,
    /// The tags that were asked for, which now pin the revision.
    pub tags: Vec<String>,
    /// Paths that were not stored.
    pub left_out: Vec<String>,
    /// What the check found.
    pub findings: Vec<Finding>,
}

impl CommitReport {
    /// With what is known before the revision is.
    fn of(tally: Tally, check: &CheckReport) -> Self {
        let Tally { new_bytes, delta_bytes, derived_bytes, new_tensors, reused_tensors } = tally;
        Self {
            model: String::new(),
            revision: Id([0; 32]),
            created: false,
            forgotten: false,
            thinned: false,
            files: 0,
            bytes: 0,
            stored_bytes: 0,
            new_bytes,
            delta_bytes,
            derived_bytes,
            reused_bytes: 0,
            new_tensors,
            reused_tensors,
            base: None,
            derived_from: Vec::new(),
            tags: Vec::new(),
            left_out: Vec::new(),
            findings: check.findings.clone(),
        }
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    new_bytes: u64,
    delta_bytes: u64,
    derived_bytes: u64,
    new_tensors: u64,
    reused_tensors: u64,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.new_bytes += other.new_bytes;
        self.delta_bytes += other.delta_bytes;
        self.derived_bytes += other.derived_bytes;
        self.new_tensors += other.new_tensors;
        self.reused_tensors += other.reused_tensors;
    }
}
