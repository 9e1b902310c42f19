//! How a long operation reports to its caller, and how the caller stops it.

use std::fmt;

use crate::Id;
use crate::shell::shell_word;

/// Receives progress and notices, from any thread. Every method has a default that does nothing.
pub trait Observer: Send + Sync {
    /// A new stage begins. `total` is its size in bytes, or zero if that is not known.
    fn begin(&self, _stage: &str, _total: u64) {}

    /// `bytes` more of the current stage are done.
    fn advance(&self, _bytes: u64) {}

    /// Something happened that a person would want to know now.
    fn notice(&self, _notice: &Notice) {}

    /// Called often. Returning `true` ends the operation with
    /// [`Error::Cancelled`](crate::Error::Cancelled), and leaves the store intact.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// An event that is neither a result nor an error. It prints as a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Notice {
    /// The first write made a store at this location.
    CreatedStore(String),
    /// The operation waits for the holder of a lock, described here.
    Waiting(String),
    /// This object of the store turned out to be damaged.
    FoundDamage(String),
    /// This object of the store is damaged, and its parity was used to read it.
    Healed(String),
    /// A file that is in the way of a checkout is stored, but in another model.
    #[non_exhaustive]
    OfAnotherModel {
        /// The file, relative to the folder.
        path: String,
        /// The revision that holds it, as a selector.
        holder: String,
    },
    /// This operation would have used less space if the store at this location were upgraded.
    UpgradeWouldHelp(String),
    /// Someone else moved a tag at the same moment, and this forced move has replaced theirs.
    #[non_exhaustive]
    TagMovedMeanwhile {
        /// The tag, as a selector.
        tag: String,
        /// The revision that they moved it to, or `None` if they removed it.
        pinned: Option<Id>,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreatedStore(location) => write!(f, "created a store at {location}"),
            Self::Waiting(holder) => write!(f, "waiting for {holder}"),
            Self::OfAnotherModel { path, holder } => {
                write!(f, "the folder has another model's files: its {path} is stored in {holder}")
            }
            Self::UpgradeWouldHelp(location) => write!(
                f,
                "this would take less space in an upgraded store; \
                 see `shardstore upgrade --dry-run --store {}`",
                shell_word(location)
            ),
            Self::Healed(object) => {
                write!(f, "{object} is damaged, and was read through its parity")
            }
            Self::TagMovedMeanwhile { tag, pinned } => write!(
                f,
                "someone else moved {tag} to {} at the same moment, and this move has replaced theirs",
                pinned.map_or("nothing".into(), |id| id.short())
            ),
            Self::FoundDamage(object) => write!(f, "found damage in {object}"),
        }
    }
}

pub(crate) struct Unobserved;

impl Observer for Unobserved {}
