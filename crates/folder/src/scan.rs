//! Lists the files of a folder.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{FolderError, FolderErrorKind};
use crate::names::{self, STAGING_DIR};

/// A regular file that [`scan`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceFile {
    /// Relative to the folder, with `/` between the parts.
    pub path: String,
    /// Where to open it.
    pub location: PathBuf,
    /// In bytes.
    pub size: u64,
    /// Whether its owner may run it.
    pub executable: bool,
    /// Its state when it was listed.
    pub stamp: Stamp,
}

/// Metadata that changes when a file is replaced or written to. It leaves out ctime, which also
/// changes when a hard link is added or removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The file system.
    pub device: u64,
    /// The file within it.
    pub inode: u64,
    /// In bytes.
    pub size: u64,
    /// The last write, in nanoseconds since the Unix epoch.
    pub mtime_ns: i128,
}

impl Stamp {
    /// The stamp of the file that `metadata` describes.
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            mtime_ns: i128::from(metadata.mtime()) * 1_000_000_000
                + i128::from(metadata.mtime_nsec()),
        }
    }
}

/// The files of a folder, or one file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing {
    /// The path that was scanned: the folder, or the one file.
    pub root: PathBuf,
    /// Sorted by path.
    pub files: Vec<SourceFile>,
    /// `.git`, `.cache/huggingface`, a checkout's staging folder and whatever was excluded,
    /// sorted. A folder is named once, without its content.
    pub left_out: Vec<String>,
}

impl Listing {
    /// Whether one file was scanned, not a folder.
    pub fn is_lone_file(&self) -> bool {
        matches!(&self.files[..], [file] if file.location == self.root)
    }

    pub(crate) fn file(&self, path: &str) -> Option<&SourceFile> {
        let at = self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok()?;
        Some(&self.files[at])
    }

    pub(crate) fn leaves_out(&self, path: &str) -> bool {
        (names::ancestors(path).chain([path]))
            .any(|part| self.left_out.binary_search_by(|left| left.as_str().cmp(part)).is_ok())
    }
}

/// Lists a folder, or one file under its own name. Links to files and folders are followed.
///
/// Anything with a `.git` part, in any letter case, is left out. `exclude` is asked about folders
/// and files by relative path, before they are touched.
pub fn scan(path: &Path, exclude: &dyn Fn(&str) -> bool) -> Result<Listing, FolderError> {
    let (listing, problems) = scan_past_problems(path, exclude)?;
    problems.into_iter().next().map_or(Ok(listing), |(_, problem)| Err(problem))
}

/// Fails only if `path` itself is unusable. Other problems come back sorted by relative path.
pub(crate) fn scan_past_problems(
    path: &Path,
    exclude: &dyn Fn(&str) -> bool,
) -> Result<(Listing, Vec<(String, FolderError)>), FolderError> {
    let listing = Listing { root: path.to_owned(), files: Vec::new(), left_out: Vec::new() };
    let mut walk = Walk { exclude, listing, problems: Vec::new(), open_folders: Vec::new() };
    if path.is_file() {
        walk.entry(path, "");
        if let Some((_, problem)) = walk.problems.pop() {
            return Err(problem);
        }
    } else {
        walk.visit(path, "")?;
    }
    walk.listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    walk.listing.left_out.sort();
    walk.problems.sort_by(|a, b| a.0.cmp(&b.0));
    Ok((walk.listing, walk.problems))
}

struct Walk<'a> {
    exclude: &'a dyn Fn(&str) -> bool,
    listing: Listing,
    problems: Vec<(String, FolderError)>,
    /// Device and inode of the folders being walked: meeting one again is a loop.
    open_folders: Vec<(u64, u64)>,
}

impl Walk<'_> {
    fn entry(&mut self, location: &Path, folder: &str) {
        let name = location.file_name().unwrap_or_default();
        let path = names::join(folder, &name.to_string_lossy());
        if is_bookkeeping(&path) || (self.exclude)(&path) {
            self.listing.left_out.push(path);
        } else if name.to_str().is_none() {
            self.problems.push((path, FolderError::new(location, FolderErrorKind::NameNotUtf8)));
        } else if let Err(problem) = self.visit(location, &path) {
            self.problems.push((path, problem));
        }
    }

    fn visit(&mut self, location: &Path, path: &str) -> Result<(), FolderError> {
        let explain = |error| FolderError::from_io(location, error);
        let metadata = fs::metadata(location).map_err(explain)?;
        let identity = (metadata.dev(), metadata.ino());
        if metadata.is_file() {
            self.listing.files.push(SourceFile {
                path: path.to_owned(),
                location: location.to_owned(),
                size: metadata.len(),
                executable: metadata.mode() & 0o100 != 0,
                stamp: Stamp::of(&metadata),
            });
        } else if !metadata.is_dir() {
            return Err(FolderError::new(location, FolderErrorKind::SpecialFile));
        } else if self.open_folders.contains(&identity) {
            return Err(FolderError::new(location, FolderErrorKind::LinkLoop));
        } else {
            let entries: Vec<PathBuf> = fs::read_dir(location)
                .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
                .map_err(explain)?;
            self.open_folders.push(identity);
            for entry in entries {
                self.entry(&entry, path);
            }
            self.open_folders.pop();
        }
        Ok(())
    }
}

fn is_bookkeeping(path: &str) -> bool {
    let (folder, name) = names::split(path);
    name.eq_ignore_ascii_case(".git")
        || path == STAGING_DIR
        || (name == "huggingface" && names::split(folder).1 == ".cache")
}
