//! The parts of the Hub's protocol that the client and the server share.

use serde::{Deserialize, Serialize};

pub(crate) const ERROR_CODE: &str = "x-error-code";
pub(crate) const ERROR_MESSAGE: &str = "x-error-message";
pub(crate) const REPO_COMMIT: &str = "x-repo-commit";

/// A file or folder in the answer to `tree`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TreeEntry {
    #[serde(rename = "type")]
    pub kind: String,
    pub path: String,
    #[serde(default)]
    pub oid: String,
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs: Option<LargeFile>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LargeFile {
    /// Its SHA-256.
    pub oid: String,
    pub size: u64,
    #[serde(default)]
    pub pointer_size: u64,
}

/// Whether `path` names something below a repo's top, and does so in one way only.
pub(crate) fn is_plain_path(path: &str) -> bool {
    !path.contains('\0') && !path.split('/').any(|part| matches!(part, "" | "." | ".."))
}

/// Whether `name` looks like `name` or `org/name`.
pub(crate) fn is_repo_name(name: &str) -> bool {
    is_plain_path(name)
        && name.matches('/').count() <= 1
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+/".contains(c))
}
