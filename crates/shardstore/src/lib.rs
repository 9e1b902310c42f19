//! A content-addressed, deduplicating store for model checkpoints.
//!
//! A [`Store`] holds models, and each model is a series of [`Revision`]s. [`Store::commit`] makes a
//! revision from a folder, [`Store::resolve`] finds one by name, and [`Store::checkout`] writes its
//! exact files to a folder. A [`Snapshot`] reads single files and tensors without a checkout.
//!
//! Calls block, use all cores, and never touch the terminal or the environment. An [`Observer`]
//! receives their progress and can cancel them. The reports that they return serialise to the JSON
//! that the `shardstore` command prints.
//!
//! These terms recur:
//!
//! - A *selector* is a text that names a revision, such as `org/tiny@v1`; see [`Store::resolve`].
//! - A tag *pins* the revision that it points at, so that it cannot be forgotten.
//! - A *forgotten* revision is marked for deletion, and stays until [`Store::gc`] runs.
//! - A *weight set* is a group of files that a loader reads together, such as a model's shards.
//! - Files are cut into *chunks*. A chunk is stored as a *record*, which often holds only its
//!   difference from another chunk, its *base*. Records are kept in files called *packs*.
//!
//! ```
//! use shardstore::{CheckoutOptions, CommitOptions, Settings, Store};
//!
//! let scratch = tempfile::tempdir()?;
//! let (model, copy) = (scratch.path().join("model"), scratch.path().join("copy"));
//! std::fs::create_dir(&model)?;
//! std::fs::write(model.join("config.json"), "{}")?;
//!
//! let store = Store::open(scratch.path().join("store"), &Settings::default())?;
//! let mut options = CommitOptions::default();
//! options.tags.push("v1".into());
//! store.commit(&model, "org/tiny", &options)?;
//!
//! let revision = store.resolve("org/tiny@v1")?;
//! store.checkout(&revision, &copy, &CheckoutOptions::default())?;
//! assert_eq!(std::fs::read(copy.join("config.json"))?, b"{}");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod author;
mod backend;
mod catalog;
mod check;
mod checkout;
mod commit;
mod compare;
mod describe;
pub mod diff;
mod error;
pub mod export;
#[cfg(test)]
mod fault_tests;
mod file_chunks;
mod file_hashes;
mod files;
mod follow;
mod footprint;
mod format;
mod gather;
mod globs;
mod hashing;
mod history;
mod id;
mod lock;
mod log;
mod machine_cache;
mod names;
mod observer;
mod parallel;
mod parity;
mod placing;
mod publisher;
mod read;
mod retention;
mod settings;
mod shards;
mod shell;
mod signing;
mod snapshot;
mod source;
mod spans;
mod storage;
mod store;
mod tensor_names;
mod transfer;
#[doc(hidden)]
pub mod units;
mod upkeep;
mod weights;
mod write;

pub use shardstore_folder::{
    CheckOptions, CheckReport, Finding, FolderError, FolderErrorKind, Severity, Unread,
    WeightSet as CheckedSet,
};

pub use self::check::check;
pub use self::checkout::{CheckoutOptions, CheckoutReport};
pub use self::commit::{CommitOptions, CommitReport, Draft, DraftPart, FilePart, TensorData};
pub use self::describe::{DescribeOptions, Description, FileDescription, SetDescription, Stats};
pub use self::error::{Error, Result};
pub use self::file_chunks::FileChunk;
pub use self::file_hashes::HubHashes;
pub use self::follow::{FollowOptions, Follower, LiveTensor, UpdateReport, WaitOptions};
pub use self::footprint::Footprint;
pub use self::format::revision::{FileEntry, Revision, RevisionRef, WeightSet};
pub use self::globs::Globs;
pub use self::history::{TagMove, TagOptions, TagReport};
pub use self::id::Id;
pub use self::lock::{HeldLock, HolderState, LockHolder, UnlockOptions, UnlockReport};
pub use self::log::{LogEntry, LogOptions, ModelSummary};
pub use self::observer::{Notice, Observer};
pub use self::publisher::Publisher;
pub use self::retention::{ForgetOptions, ForgetReport, Forgotten, Retention, Spacing};
pub use self::settings::Settings;
#[doc(hidden)]
pub use self::shell::shell_word;
pub use self::signing::{PublicKey, SignReport, Signature, SignatureCheck, SigningKey};
pub use self::snapshot::{BoxRead, Snapshot, TensorHandle};
pub use self::store::Store;
pub use self::tensor_names::natural_key;
pub use self::transfer::{CopyOptions, CopyReport, TagConflict};
pub use self::upkeep::{
    AddedFeature, Damaged, Depth, GcOptions, GcReport, NotStored, ProtectOptions, ProtectReport,
    RepairReport, UpgradeReport, VerifyReport,
};
pub use self::weights::Tensor;
