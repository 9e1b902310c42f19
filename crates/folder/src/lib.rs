//! Lists a model folder, finds its weight sets, and checks that it is whole. Needs no store.
//!
//! [`check`] does it all. Its steps serve a commit too: [`scan`] lists the files, [`inspect`] reads
//! one file's header, and [`assess`] judges the headers together without touching a disk.
//! [`survey`] runs the last two and adds what only the disk can tell.
//!
//! ```
//! use shardstore_folder::{CheckOptions, check};
//!
//! let folder = tempfile::tempdir()?;
//! std::fs::write(folder.path().join("model.safetensors"), "")?;
//!
//! let report = check(folder.path(), &CheckOptions::default(), &|_, _| true)?;
//! assert!(!report.ok);
//! assert_eq!(report.findings[0].code, "empty-file");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assess;
mod check;
mod disk;
mod error;
mod findings;
mod inspect;
mod names;
mod report;
mod scan;
mod seams;
mod settings;
mod shadow;
mod tree;
mod unread;

pub use assess::assess;
pub use check::{CheckOptions, check, survey};
pub use error::{FolderError, FolderErrorKind};
pub use findings::Finding;
pub use inspect::{Inspection, inspect, inspect_reader};
pub use names::{
    CHECKOUT_MARKER, STAGING_DIR, is_any_weight_file, is_shard_index, is_training_state,
    is_weight_file,
};
pub use report::{CheckReport, Unread, WeightSet};
pub use scan::{Listing, SourceFile, Stamp, scan};
pub use shadow::would_shadow;
pub use shardstore_formats::Severity;
