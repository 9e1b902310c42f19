//! The one error type of the library.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shardstore_folder::{Finding, FolderError, FolderErrorKind, Severity};

use crate::Id;

/// The result of a library call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and with which object.
///
/// Messages include untrusted text, such as paths and tensor names, unescaped. Escape it for the
/// terminal or page that shows the message.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant describes it and its fields")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("{0}")]
    Folder(Arc<FolderError>),
    #[error("{what} `{value}` is not {}: {reason}", valid_or_possible(what))]
    Invalid { what: &'static str, value: String, reason: String },

    #[error("there is no store at {location}")]
    NoStore { location: String },
    #[error("{location} is neither empty nor a store")]
    NotAStore { location: String },
    #[error("the store at {location} needs {needs}, which this version does not have")]
    NewerFormat { location: String, needs: String },
    #[error("the bucket of {location} does not exist")]
    NoBucket { location: String },
    #[error("{location} refused the credentials: {detail}")]
    AccessDenied { location: String, detail: String },
    #[error("cannot reach {location}: {detail}")]
    Bucket { location: String, detail: String },
    #[error("the server of {location} does not support conditional writes, which a store needs")]
    NoConditionalWrites { location: String },
    #[error("the index at {} cannot be used: {detail}", path.display())]
    Index { path: PathBuf, detail: String },
    #[error("this command's lock on the store expired or was removed while it ran")]
    LockLost,

    #[error("there is no model `{name}`")]
    UnknownModel { name: String, near: Vec<String> },
    #[error("there is no revision `{selector}`")]
    UnknownRevision { selector: String, near: Vec<String> },
    #[error("`{selector}` matches {} revisions", near.len())]
    AmbiguousRevision { selector: String, near: Vec<String> },
    #[error("{model}@{} has been forgotten", revision.short())]
    Forgotten { model: String, revision: Id },
    #[error("gc has begun to delete {model}@{}", revision.short())]
    BeingCollected { model: String, revision: Id },
    #[error("the revision has no file `{path}`")]
    UnknownFile { path: String, near: Vec<String> },
    #[error("the revision has no tensor `{name}`")]
    UnknownTensor { name: String, near: Vec<String> },
    #[error("{model}@{tag} already pins {}", pinned.short())]
    TagExists { model: String, tag: String, pinned: Id },
    #[error("{model}@{tag} pins {}, not the expected {}",
        pinned.map_or("nothing".into(), |id| id.short()), expected.short())]
    TagMoved { model: String, tag: String, pinned: Option<Id>, expected: Id },
    #[error("{model}@{} is pinned by the tag `{tag}`", revision.short())]
    Tagged { model: String, revision: Id, tag: String },

    #[error("the model is not whole: {}", first_error(findings))]
    BrokenModel { findings: Vec<Finding> },
    #[error("{} holds no files to commit", path.display())]
    NothingToCommit { path: PathBuf },
    #[error("{} changed while it was being read", path.display())]
    SourceChanged { path: PathBuf },
    #[error("the store {} and the folder {} lie one inside the other", store.display(), folder.display())]
    Nested { store: PathBuf, folder: PathBuf },
    #[error("{} holds files that are in the way: {}", folder.display(), first_few(paths))]
    InTheWay { folder: PathBuf, paths: Vec<String> },
    #[error("{} needs {needed} bytes and has {free} free", path.display())]
    NoSpace { path: PathBuf, needed: u64, free: u64 },

    #[error("{revision} has no signature with the key {key:.16}{}", other_keys(others))]
    #[non_exhaustive]
    NotSigned { revision: String, key: String, others: Vec<String> },
    #[error("{subject} is not what the key {key:.16} signed: {reason}")]
    #[non_exhaustive]
    BadSignature { subject: String, key: String, reason: String },

    #[error("{object} is damaged: {detail}")]
    Damaged { object: String, detail: String },
    #[error("the store holds {object}, which this version does not know")]
    UnknownObject { object: String },
    #[error("a piece of data (chunk {}) did not read back correctly after it was compressed", id.short())]
    SelfCheck { id: Id },
    #[error("the update failed halfway, and the tensors are now a mix of revisions: {cause}")]
    PartlyUpdated { cause: Box<Error> },
    #[error("interrupted")]
    Cancelled,
}

impl Error {
    /// A stable name for the kind of error, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Io { cause, .. } => match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "no_space",
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    "permission_denied"
                }
                _ => "io",
            },
            Self::Folder(_) => "bad_source",
            Self::Invalid { .. } => "invalid_argument",
            Self::NoStore { .. } => "no_store",
            Self::NotAStore { .. } => "not_a_store",
            Self::NewerFormat { .. } => "newer_format",
            Self::NoBucket { .. } => "no_bucket",
            Self::AccessDenied { .. } => "access_denied",
            Self::Bucket { .. } => "bucket",
            Self::NoConditionalWrites { .. } => "no_conditional_writes",
            Self::Index { .. } => "index",
            Self::LockLost => "lock_lost",
            Self::UnknownModel { .. } => "unknown_model",
            Self::UnknownRevision { .. } => "unknown_revision",
            Self::AmbiguousRevision { .. } => "ambiguous_revision",
            Self::Forgotten { .. } => "forgotten",
            Self::BeingCollected { .. } => "being_collected",
            Self::UnknownFile { .. } => "unknown_file",
            Self::UnknownTensor { .. } => "unknown_tensor",
            Self::TagExists { .. } => "tag_exists",
            Self::TagMoved { .. } => "tag_moved",
            Self::Tagged { .. } => "tagged",
            Self::BrokenModel { .. } => "broken_model",
            Self::NothingToCommit { .. } => "nothing_to_commit",
            Self::SourceChanged { .. } => "source_changed",
            Self::Nested { .. } => "nested_store",
            Self::InTheWay { .. } => "in_the_way",
            Self::NoSpace { .. } => "no_space",
            Self::NotSigned { .. } => "not_signed",
            Self::BadSignature { .. } => "bad_signature",
            Self::Damaged { .. } => "damaged",
            Self::UnknownObject { .. } => "unknown_object",
            Self::SelfCheck { .. } => "self_check",
            Self::PartlyUpdated { .. } => "partly_updated",
            Self::Cancelled => "interrupted",
        }
    }

    /// Whether the fault lies in the data, and not in the request or the machine.
    pub fn is_data_problem(&self) -> bool {
        matches!(self, Self::BrokenModel { .. } | Self::Damaged { .. })
            || matches!(self, Self::NotSigned { .. } | Self::BadSignature { .. })
    }

    /// Names close to one that was not found.
    pub fn suggestions(&self) -> &[String] {
        match self {
            Self::UnknownModel { near, .. }
            | Self::UnknownRevision { near, .. }
            | Self::AmbiguousRevision { near, .. }
            | Self::UnknownFile { near, .. }
            | Self::UnknownTensor { near, .. } => near,
            _ => &[],
        }
    }

    /// A failed file operation, as in "cannot `action` `path`".
    pub fn io(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, path: path.into(), cause: Arc::new(cause) }
    }

    pub(crate) fn is_lack_of_room(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if [StorageFull, QuotaExceeded, FileTooLarge].contains(&cause.kind()))
    }

    pub(crate) fn invalid(what: &'static str, value: impl ToString, reason: impl ToString) -> Self {
        Self::Invalid { what, value: value.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn damaged(object: impl ToString, detail: impl ToString) -> Self {
        Self::Damaged { object: object.to_string(), detail: detail.to_string() }
    }

    /// For a damage error, names what the user asked for, such as a file. The damaged record moves
    /// into the detail.
    pub(crate) fn reaching(self, wanted: impl ToString) -> Self {
        match self {
            Self::Damaged { object, detail } => {
                Self::damaged(wanted, format!("{object}: {detail}"))
            }
            other => other,
        }
    }
}

impl std::str::FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_hex(text).ok_or_else(|| Error::invalid("id", text, "it needs 64 hex digits"))
    }
}

impl From<FolderError> for Error {
    fn from(error: FolderError) -> Self {
        match error.kind {
            FolderErrorKind::Cancelled => Self::Cancelled,
            _ => Self::Folder(Arc::new(error)),
        }
    }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait IoContext<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::io(action, path, cause.into()))
    }
}

/// Turns damage into `None`, for callers that can go on without the damaged thing.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::Damaged { .. }) => Ok(None),
        Err(other) => Err(other),
    }
}

/// The word for "is not ...": an action, as in "the export of `x`", is not *possible*, and a value
/// is not *valid*.
fn valid_or_possible(what: &str) -> &'static str {
    if what.ends_with(" of") { "possible" } else { "valid" }
}

fn first_error(findings: &[Finding]) -> String {
    let mut errors = findings.iter().filter(|finding| finding.severity == Severity::Error);
    let first = errors.next().map_or(String::new(), |it| format!("{}: {}", it.path, it.message));
    match errors.count() {
        0 => first,
        more => format!("{first} (and {more} more)"),
    }
}

fn other_keys(keys: &[String]) -> String {
    match keys {
        [] => String::new(),
        _ => {
            let short: Vec<_> = keys.iter().map(|key| format!("{key:.16}")).collect();
            format!(", only with {}", first_few(&short))
        }
    }
}

fn first_few(paths: &[String]) -> String {
    const SHOWN: usize = 8;
    match paths.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => paths.join(", "),
    }
}
