//! Why a folder could not be read.

use std::path::{Path, PathBuf};
use std::{error, fmt, io};

/// A file or folder that could not be read. It displays as the path, the cause and the next step.
#[derive(Debug)]
#[non_exhaustive]
pub struct FolderError {
    /// Where on disk.
    pub path: PathBuf,
    /// The cause.
    pub kind: FolderErrorKind,
    /// What the operating system said, if it refused.
    pub io: Option<io::Error>,
}

/// The cause of a [`FolderError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FolderErrorKind {
    /// There is nothing at the path.
    Missing,
    /// Permission was denied.
    Unreadable,
    /// A symbolic link has no target.
    BrokenLink,
    /// A symbolic link leads to itself or to a folder that holds it.
    LinkLoop,
    /// A FIFO, socket or device.
    SpecialFile,
    /// A name is not UTF-8.
    NameNotUtf8,
    /// A file shrank while it was read.
    Changed,
    /// Any other refusal by the operating system.
    Io,
    /// The progress callback asked to stop.
    Cancelled,
}

impl FolderErrorKind {
    /// A stable name, as used for the code of a finding.
    pub fn code(self) -> &'static str {
        match self {
            Self::Missing => "not-found",
            Self::Unreadable => "unreadable",
            Self::BrokenLink => "broken-link",
            Self::LinkLoop => "link-loop",
            Self::SpecialFile => "special-file",
            Self::NameNotUtf8 => "name-not-utf8",
            Self::Changed => "changed",
            Self::Io => "io",
            Self::Cancelled => "cancelled",
        }
    }
}

impl FolderError {
    pub(crate) fn new(path: &Path, kind: FolderErrorKind) -> Self {
        Self { path: path.to_owned(), kind, io: None }
    }

    /// Explains an error that was met while opening or reading `path`.
    pub fn from_io(path: &Path, error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory if path.is_symlink() => {
                FolderErrorKind::BrokenLink
            }
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => FolderErrorKind::Missing,
            io::ErrorKind::PermissionDenied => FolderErrorKind::Unreadable,
            io::ErrorKind::UnexpectedEof => FolderErrorKind::Changed,
            _ if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => {
                FolderErrorKind::LinkLoop
            }
            _ => FolderErrorKind::Io,
        };
        Self { path: path.to_owned(), kind, io: Some(error) }
    }

    /// The cause and the next step, without the path.
    pub(crate) fn explanation(&self) -> String {
        match self.kind {
            FolderErrorKind::Missing => "no such file or folder; check the path",
            FolderErrorKind::Unreadable => "permission denied; make it readable, or leave it out",
            FolderErrorKind::BrokenLink => {
                "this link's target is missing; restore or download it, or remove the link"
            }
            FolderErrorKind::LinkLoop => "this link is part of a loop; remove it, or leave it out",
            FolderErrorKind::SpecialFile => {
                "this is a FIFO, socket or device, not a regular file; remove it, or leave it out"
            }
            FolderErrorKind::NameNotUtf8 => "the name is not valid UTF-8; rename it",
            FolderErrorKind::Changed => {
                "the file changed while it was read; wait until it is written, then try again"
            }
            FolderErrorKind::Cancelled => "the check was cancelled",
            FolderErrorKind::Io => {
                let cause = self.io.as_ref().map_or("I/O error".to_owned(), ToString::to_string);
                return format!("reading failed: {cause}; check the disk or mount, then try again");
            }
        }
        .to_owned()
    }
}

impl fmt::Display for FolderError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // The debug form escapes control codes and bytes that are not UTF-8.
        write!(f, "{:?}: {}", self.path, self.explanation())
    }
}

impl error::Error for FolderError {}
