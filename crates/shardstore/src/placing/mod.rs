//! Puts files into a user's folder, for `checkout` and `export` alike.
//!
//! Files are first written and synced in a staging folder. They get their final names only when all
//! are complete, and in an order that never leaves a mix of revisions that a loader would accept
//! (invariant 11).

mod blocks;
mod local_chunks;
mod output;
mod staging;
mod switch;
mod target;

use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use shardstore_folder::Stamp;

pub(crate) use self::blocks::BlockWriter;
pub(crate) use self::local_chunks::LocalChunks;
pub(crate) use self::staging::{Staging, set_executable};
pub(crate) use self::switch::Switch;
pub(crate) use self::target::{Target, WhenBusy};
use crate::{FileEntry, Id};

/// A file that is to appear in the folder.
#[derive(Clone, Copy)]
pub(crate) struct NewFile<'a> {
    pub path: &'a str,
    pub size: u64,
    pub executable: bool,
    /// Identifies the file's bytes, so that a later run can resume what an earlier one staged.
    pub content: Id,
}

impl<'a> From<&'a FileEntry> for NewFile<'a> {
    fn from(file: &'a FileEntry) -> Self {
        Self {
            path: &file.path,
            size: file.size,
            executable: file.executable,
            content: file.content,
        }
    }
}

/// A file or link in the folder, with its metadata from when it was examined.
pub(crate) struct Found {
    pub path: String,
    pub location: PathBuf,
    pub metadata: Metadata,
}

impl Found {
    pub fn is_unchanged(&self) -> bool {
        fs::symlink_metadata(&self.location)
            .is_ok_and(|now| Stamp::of(&now) == Stamp::of(&self.metadata))
    }

    pub fn is_executable(&self) -> bool {
        self.metadata.permissions().mode() & 0o100 != 0
    }
}
