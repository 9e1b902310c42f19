//! Why a store cannot be mounted.

use std::path::PathBuf;

/// What went wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] shardstore::Error),
    #[error("FUSE cannot be used here: {missing}")]
    NoFuse { missing: String, remedy: &'static str },
    #[error("{} is not an empty folder", folder.display())]
    NotEmpty { folder: PathBuf },
    #[error("{} is a mount whose process has died", folder.display())]
    Abandoned { folder: PathBuf },
    #[error("the cache must have at least 16 MiB")]
    CacheTooSmall,
}

impl Error {
    /// A stable name for the kind of error, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Store(error) => error.code(),
            Self::NoFuse { .. } => "no_fuse",
            Self::NotEmpty { .. } | Self::Abandoned { .. } => "in_the_way",
            Self::CacheTooSmall => "invalid_argument",
        }
    }
}
