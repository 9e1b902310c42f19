//! What can be wrong with one file.

use std::io;

use serde::{Deserialize, Serialize};

/// How much a problem matters. The worst sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The model will not load, or will load wrong weights.
    Error,
    /// Suspicious, though the model may well work.
    Warning,
    /// Explains something that looks odd and is not.
    Note,
}

/// Something wrong or unusual in a file's own structure.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Defect {
    /// How much it matters.
    pub severity: Severity,
    /// A stable name for the kind of defect, such as `truncated`.
    pub code: &'static str,
    /// The tensor concerned, if it is about one.
    pub tensor: Option<String>,
    /// The cause and what to do. It names the tensor but not the file.
    pub message: String,
}

impl Defect {
    pub(crate) fn new(severity: Severity, code: &'static str, message: impl Into<String>) -> Self {
        Self { severity, code, tensor: None, message: message.into() }
    }

    pub(crate) fn about(mut self, tensor: &str) -> Self {
        self.tensor = Some(tensor.to_owned());
        self
    }

    /// Whether the file may hold weights that its spans do not describe.
    pub(crate) fn hides_bytes(&self) -> bool {
        !matches!(self.code, "unknown-dtype" | "wrong-extension")
    }

    /// An error that only a good copy of the file cures.
    pub(crate) fn damage(code: &'static str, cause: &str) -> Self {
        Self::new(Severity::Error, code, format!("{cause}; download or save the file again"))
    }

    /// An error in how the files of one save fit together.
    pub(crate) fn bad_save(code: &'static str, cause: &str) -> Self {
        Self::new(
            Severity::Error,
            code,
            format!("{cause}; copy the whole save again, or save again"),
        )
    }

    pub(crate) fn malformed(cause: &str) -> Self {
        Self::damage("malformed", cause)
    }

    pub(crate) fn truncated(needed: u64, len: u64) -> Self {
        let short = needed - len;
        let unit = if short == 1 { "byte" } else { "bytes" };
        let cause = format!("the file is {short} {unit} short: it has {len} of {needed}");
        Self::damage("truncated", &cause)
    }

    /// A warning about `bytes` that lie at `place`, if there are any.
    pub(crate) fn unclaimed(code: &'static str, bytes: u64, place: &str) -> Option<Self> {
        let subject = if bytes == 1 { "byte belongs" } else { "bytes belong" };
        let message = format!(
            "{place}, {bytes} {subject} to no tensor, which strict loaders refuse; save the file again"
        );
        (bytes > 0).then(|| Self::new(Severity::Warning, code, message))
    }

    /// The file may be perfectly good, but its tensors cannot be told apart.
    pub(crate) fn not_understood(cause: &str) -> Self {
        let message = format!("{cause}, so the file is handled as plain bytes, not as tensors");
        Self::new(Severity::Note, "opaque", message)
    }

    /// The tensors that were found are right, but there may be weights besides them.
    pub(crate) fn partly_understood(cause: &str) -> Self {
        let message = format!("{cause}, so that part is handled as plain bytes, not as tensors");
        Self::new(Severity::Note, "opaque", message)
    }
}

/// Why a parser stopped.
#[derive(Debug)]
pub(crate) enum Stop {
    Io(io::Error),
    Content(Defect),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Defect> for Stop {
    fn from(defect: Defect) -> Self {
        Self::Content(defect)
    }
}

/// Untrusted text for use in a message: quoted, with control codes escaped, and shortened if long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
