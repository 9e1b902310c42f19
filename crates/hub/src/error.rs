//! What can go wrong between a store and a Hub.

use std::io;
use std::path::{Path, PathBuf};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Messages include a server's text unescaped, but never a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] shardstore::Error),

    #[error("{hub} has no repo `{repo}`, or it is private")]
    UnknownRepo { hub: String, repo: String },
    #[error("{repo} has no revision `{revision}`")]
    UnknownRevision { repo: String, revision: String },
    #[error("{repo} is gated: {detail}")]
    Gated { repo: String, detail: String },
    #[error("{hub} refused access to {what}: {detail}")]
    AccessDenied { hub: String, what: String, detail: String },
    #[error("cannot get {what} from {hub}: {detail}")]
    Unavailable { hub: String, what: String, detail: String },
    #[error("the Hub's answer for {what} cannot be used: {detail}")]
    BadAnswer { what: String, detail: String },
    #[error("{path} does not match the Hub's record of it: {detail}")]
    Mismatch { path: String, detail: String },
    #[error("{index} lists {first}{}, which the import would lack",
        if *more > 0 { format!(" and {more} more") } else { String::new() })]
    MissingShards { index: String, first: String, more: usize },
    #[error("no file of {repo} is left to import")]
    NothingToImport { repo: String },
    #[error("the Hub is switched off by HF_HUB_OFFLINE")]
    Offline,
    #[error("the cache at {} has no snapshot of {repo} at `{revision}`", cache.display())]
    NotCached { cache: PathBuf, repo: String, revision: String, cached: Vec<String> },
    #[error("the cache at {} has no snapshot of {}", cache.display(),
        repo.as_deref().unwrap_or("any model"))]
    EmptyCache { cache: PathBuf, repo: Option<String> },
    #[error("{} is in the way, and has different contents", path.display())]
    OtherFileCached { path: PathBuf },

    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("{address} would let other machines read the whole store without a token")]
    Exposed { address: String },
    #[error("uploads are allowed, but no token has the right to write")]
    NoWriter,
}

impl Error {
    /// A stable name for the kind of error, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Store(error) => error.code(),
            Self::UnknownRepo { .. } => "unknown_repo",
            Self::UnknownRevision { .. } => "unknown_revision",
            Self::Gated { .. } => "gated_repo",
            Self::AccessDenied { .. } => "access_denied",
            Self::Unavailable { .. } => "hub_unavailable",
            Self::BadAnswer { .. } => "bad_answer",
            Self::Mismatch { .. } => "hash_mismatch",
            Self::MissingShards { .. } => "broken_model",
            Self::NothingToImport { .. } => "nothing_to_commit",
            Self::Offline => "offline",
            Self::NotCached { .. } | Self::EmptyCache { .. } => "not_cached",
            Self::OtherFileCached { .. } => "in_the_way",
            Self::Listen { .. } => "listen",
            Self::Exposed { .. } => "exposed",
            Self::NoWriter => "no_writer",
        }
    }

    /// Whether the fault lies in the data, and not in the request or the machine.
    pub fn is_data_problem(&self) -> bool {
        match self {
            Self::Store(error) => error.is_data_problem(),
            other => matches!(other, Self::Mismatch { .. } | Self::MissingShards { .. }),
        }
    }

    /// Whether a Hub refused a request that might succeed with a token.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::UnknownRepo { .. } | Self::Gated { .. } | Self::AccessDenied { .. })
    }

    pub(crate) fn invalid(what: &'static str, value: impl ToString, reason: impl ToString) -> Self {
        let (value, reason) = (value.to_string(), reason.to_string());
        shardstore::Error::Invalid { what, value, reason }.into()
    }

    pub(crate) fn bad_answer(what: &str, detail: impl ToString) -> Self {
        Self::BadAnswer { what: what.into(), detail: detail.to_string() }
    }

    pub(crate) fn cancelled() -> Self {
        shardstore::Error::Cancelled.into()
    }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| shardstore::Error::io(action, path.as_ref(), cause).into())
    }
}
