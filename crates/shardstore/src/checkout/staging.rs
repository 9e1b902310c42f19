//! Writes files under names that no loader reads, and picks up where an earlier run stopped.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;

use super::compare::missing_pieces;
use crate::error::{IoContext, unless_damaged};
use crate::files::if_found;
use crate::parallel::flatten;
use crate::read::Reader;
use crate::read::maps::{FileMap, Piece};
use crate::{Error, FileEntry, Id, Result};

pub(super) struct Staging {
    pub folder: PathBuf,
}

/// A staged file that is being filled.
struct Output<'a> {
    entry: &'a FileEntry,
    path: PathBuf,
    file: File,
}

#[derive(Default)]
pub(super) struct Staged {
    pub written_bytes: u64,
    /// The files that could not be staged, where that is allowed.
    pub damaged: Vec<String>,
}

impl Staging {
    /// Anything else of this name goes, as a link must not lead the writes elsewhere.
    pub fn create(folder: PathBuf) -> Result<Self> {
        if fs::symlink_metadata(&folder).is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(&folder).at("remove", &folder)?;
        }
        fs::create_dir_all(&folder).at("create", &folder)?;
        Ok(Self { folder })
    }

    /// The name says what belongs in the file, so a later run can go on with it.
    pub fn path_of(&self, file: &FileEntry) -> PathBuf {
        let name = Id::of(format!("{} {}", file.content, file.path).as_bytes());
        self.folder.join(format!("{name}.part"))
    }

    /// Makes whole, verified and durable copies of `files`.
    pub fn fill(
        &self,
        reader: &Reader,
        files: &[&FileEntry],
        skip_damaged: bool,
    ) -> Result<Staged> {
        self.make_room(files)?;
        let store = reader.store();
        let total = files.iter().map(|file| file.size).sum();
        store.observer.begin("checking out", total);

        let (mut staged, mut unmapped) = (Staged::default(), Vec::new());
        let pieces = reader.maps(files.iter().copied()).map(|(entry, map)| {
            let pieces =
                map.and_then(FileMap::into_pieces).map_err(|error| error.reaching(&entry.path));
            let Some(pieces) = (if skip_damaged { unless_damaged(pieces)? } else { Some(pieces?) })
            else {
                unmapped.push(entry.path.clone());
                return Ok(Vec::new());
            };
            let (output, is_resumed) = self.open(entry)?;
            let pieces =
                if is_resumed { missing_pieces(store, &output.path, pieces)? } else { pieces };
            // The bucket's reads are planned far ahead, so only the first write opens the file.
            let output = Arc::new(Lazy::new(self, output.entry));
            Ok(pieces.into_iter().map(|piece| (piece.chunk, (piece, output.clone()))).collect())
        });
        reader.read_each(
            flatten(pieces),
            |(piece, output), bytes| {
                let entry = output.entry;
                match bytes {
                    Ok(bytes) => {
                        output.get()?.write(piece, &bytes).map(|()| Ok(bytes.len() as u64))
                    }
                    Err(Error::Damaged { .. }) if skip_damaged => Ok(Err(entry)),
                    Err(error) => Err(error.reaching(&entry.path)),
                }
            },
            |written| {
                match written {
                    Ok(bytes) => {
                        staged.written_bytes += bytes;
                        store.observer.advance(bytes);
                    }
                    Err(entry) => staged.damaged.push(entry.path.clone()),
                }
                Ok(())
            },
        )?;
        staged.damaged.extend(unmapped);
        staged.damaged.sort();
        staged.damaged.dedup();
        store.request_each(files, |entry| self.open(entry)?.0.seal())?;
        Ok(staged)
    }

    /// Clears out what these files have no use for, and fails if they will not fit.
    fn make_room(&self, files: &[&FileEntry]) -> Result<()> {
        let useful: HashSet<PathBuf> = files.iter().map(|file| self.path_of(file)).collect();
        let mut needed: u64 = files.iter().map(|file| file.size).sum();
        for entry in fs::read_dir(&self.folder).at("list", &self.folder)? {
            let entry = entry.at("list", &self.folder)?;
            let (path, found) = (entry.path(), entry.metadata().at("read", &entry.path())?);
            if found.is_dir() {
                fs::remove_dir_all(&path).at("remove", &path)?;
            } else if found.is_file()
                && found.nlink() == 1
                && found.mode() & 0o200 != 0
                && useful.contains(&path)
            {
                needed = needed.saturating_sub(found.len().min(found.blocks() * 512));
            } else {
                fs::remove_file(&path).at("remove", &path)?;
            }
        }
        let disk = rustix::fs::statvfs(&self.folder).at("measure", &self.folder)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some filesystems give no sizes at all.
        if needed > free && disk.f_blocks > 0 {
            let path = self.folder.parent().unwrap_or(&self.folder).to_owned();
            return Err(Error::NoSpace { path, needed, free });
        }
        Ok(())
    }

    /// Also says whether the file has bytes already.
    fn open<'a>(&self, entry: &'a FileEntry) -> Result<(Output<'a>, bool)> {
        let path = self.path_of(entry);
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .truncate(false)
            .custom_flags(OFlags::NOFOLLOW.bits() as i32);
        let file = options.open(&path).at("write", &path)?;
        let has_bytes = file.metadata().at("read", &path)?.len() > 0;
        Ok((Output { entry, path, file }, has_bytes))
    }

    pub fn remove(&self) -> Result<()> {
        if_found(fs::remove_dir_all(&self.folder)).at("remove", &self.folder).map(drop)
    }
}

/// An [`Output`] that is open only from its first write to its last.
struct Lazy<'a> {
    staging: &'a Staging,
    entry: &'a FileEntry,
    output: std::sync::OnceLock<Result<Output<'a>>>,
}

impl<'a> Lazy<'a> {
    fn new(staging: &'a Staging, entry: &'a FileEntry) -> Self {
        Self { staging, entry, output: Default::default() }
    }

    fn get(&self) -> Result<&Output<'a>> {
        let open = || Ok(self.staging.open(self.entry)?.0);
        self.output.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

impl Output<'_> {
    fn write(&self, piece: Piece, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, piece.offset).at("write", &self.path)?;
        start_writeback(&self.file, piece);
        Ok(())
    }

    fn seal(&self) -> Result<()> {
        self.file.set_len(self.entry.size).at("write", &self.path)?;
        set_executable(&self.file, &self.path, self.entry.executable)?;
        self.file.sync_all().at("sync", &self.path)
    }
}

/// Gives the right to run to whoever may read, or takes it from all.
pub(super) fn set_executable(file: &File, path: &Path, executable: bool) -> Result<()> {
    let mode = file.metadata().at("read", path)?.mode() & 0o7777;
    let wanted = if executable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
    match wanted == mode || (mode & 0o100 != 0) == executable {
        true => Ok(()),
        false => rustix::fs::fchmod(file, rustix::fs::Mode::from_raw_mode(wanted as _))
            .at("set the mode of", path),
    }
}

/// Sets the disk to work behind the writers, so that the final sync has little left to wait for.
fn start_writeback(file: &File, piece: Piece) {
    const STRIDE: u64 = 8 << 20;
    let boundary = piece.range().end / STRIDE * STRIDE;
    #[cfg(target_os = "linux")]
    if boundary > piece.offset {
        // Of pages that are still dirty, this advice only starts the writing.
        let (start, len) = (boundary.saturating_sub(STRIDE), std::num::NonZero::new(STRIDE));
        let _ = rustix::fs::fadvise(file, start, len, rustix::fs::Advice::DontNeed);
    }
    let _ = (file, boundary);
}
