//! Writes files under names that no loader reads, and picks up where an earlier run stopped.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use super::output::Output;
use super::{BlockWriter, LocalChunks, NewFile};
use crate::compare::missing_chunks;
use crate::error::{IoContext, unless_damaged};
use crate::files::if_found;
use crate::format::revision::folders_of;
use crate::parallel::{Workers, fan_out, flatten};
use crate::read::Reader;
use crate::read::layouts::{FileLayout, PlacedChunk};
use crate::{Error, FileEntry, Id, Result};

pub(crate) struct Staging {
    pub folder: PathBuf,
}

#[derive(Default)]
pub(crate) struct Staged {
    pub written_bytes: u64,
    /// The bytes that were not written, as their blocks are shared with a local file.
    pub shared_bytes: u64,
    /// The files that could not be staged, where that is allowed.
    pub damaged: Vec<String>,
}

impl Staging {
    /// Creates the folder. A file or link of the same name is removed, so that no link can redirect
    /// the writes.
    pub(super) fn create(folder: PathBuf) -> Result<Self> {
        if fs::symlink_metadata(&folder).is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(&folder).at("remove", &folder)?;
        }
        fs::create_dir_all(&folder).at("create", &folder)?;
        Ok(Self { folder })
    }

    /// The name is a hash of the file's content id and path, so a later run can find and resume it.
    pub(super) fn path_of(&self, file: NewFile) -> PathBuf {
        let name = Id::of(format!("{} {}", file.content, file.path).as_bytes());
        self.folder.join(format!("{name}.part"))
    }

    /// Writes the verified bytes of stored `files`, except for the chunks that an earlier run has
    /// already written. The store is read only for what the `local` chunks cannot provide.
    pub fn fill<'a>(
        &self,
        writer: &BlockWriter,
        reader: &'a Reader,
        files: &'a [&'a FileEntry],
        local: &LocalChunks,
        skip_damaged: bool,
    ) -> Result<Staged> {
        let workers = &reader.storage().workers;
        let (mut staged, mut unmapped, mut shared_bytes) = (Staged::default(), Vec::new(), 0);
        let places = reader.layouts_of(files.iter().copied()).map(|(entry, map)| {
            let places =
                map.and_then(FileLayout::into_chunks).map_err(|error| error.reaching(&entry.path));
            let Some(places) = (if skip_damaged { unless_damaged(places)? } else { Some(places?) })
            else {
                unmapped.push(entry.path.clone());
                return Ok(Vec::new());
            };
            let output = self.output(entry.into());
            let places = match fs::metadata(&output.path).is_ok_and(|it| it.len() > 0) {
                true => missing_chunks(workers, &output.path, places)?,
                false => {
                    let (cloned, mut rest) = local.clone_into(&output.path, places);
                    if !cloned.is_empty() {
                        // The original may have changed since it was hashed, so the clone is hashed too.
                        let len = total_len(&cloned);
                        let wrong = missing_chunks(workers, &output.path, cloned)?;
                        shared_bytes += len - total_len(&wrong);
                        rest.extend(wrong);
                    }
                    rest
                }
            };
            Ok(places
                .into_iter()
                .map(|place| (place.chunk, (entry, place.offset, output.clone())))
                .collect())
        });
        let write = |(entry, offset, output): (&'a FileEntry, u64, Arc<Output>),
                     bytes: Result<Vec<u8>>| {
            match bytes {
                Ok(bytes) => writer.write(&output, offset, &bytes).map(|()| Ok(bytes.len() as u64)),
                Err(Error::Damaged { .. }) if skip_damaged => Ok(Err(entry)),
                Err(error) => Err(error.reaching(&entry.path)),
            }
        };
        let count = |written: Result<u64, &FileEntry>| {
            match written {
                Ok(bytes) => {
                    staged.written_bytes += bytes;
                    workers.observer().advance(bytes);
                }
                Err(entry) => staged.damaged.push(entry.path.clone()),
            }
            Ok(())
        };
        match local.is_empty() {
            true => reader.read_each(flatten(places), write, count)?,
            false => reader.read_each_from(local, flatten(places), write, count)?,
        }
        staged.shared_bytes = shared_bytes;
        staged.damaged.extend(unmapped);
        staged.damaged.sort();
        staged.damaged.dedup();
        Ok(staged)
    }

    /// Removes staged data that does not belong to these files, and fails if they will not fit on
    /// the disk.
    pub(super) fn make_room(&self, files: &[NewFile]) -> Result<()> {
        let useful: HashSet<PathBuf> = files.iter().map(|file| self.path_of(*file)).collect();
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

    /// The staged file, which is opened at its first write.
    pub fn output(&self, file: NewFile) -> Arc<Output> {
        Arc::new(Output::new(self.path_of(file), file.size))
    }

    /// Gives each file its size and mode, and makes it durable.
    pub(super) fn seal(&self, workers: &Workers, files: &[NewFile]) -> Result<()> {
        let seal = |&new: &NewFile| {
            workers.go_on()?;
            let output = self.output(new);
            let (file, path) = (output.open()?, &output.path);
            file.set_len(new.size).at("write", path)?;
            set_executable(file, path, new.executable)?;
            file.sync_all().at("sync", path)
        };
        fan_out(workers.threads().max(2), files, seal).map(drop)
    }

    pub(super) fn remove(&self) -> Result<()> {
        if_found(fs::remove_dir_all(&self.folder)).at("remove", &self.folder).map(drop)
    }

    /// Fails if two of `paths` differ only in case and the filesystem does not tell them apart.
    pub fn check_case<'a>(&self, paths: impl Iterator<Item = &'a str>) -> Result<()> {
        let paths: BTreeSet<&str> = paths.flat_map(|it| folders_of(it).chain([it])).collect();
        let mut folded = BTreeSet::new();
        let Some(clash) = paths.into_iter().find(|path| !folded.insert(path.to_lowercase())) else {
            return Ok(());
        };
        let probe = self.folder.join("Case");
        File::create(&probe).at("write", &probe)?;
        let ignores_case = self.folder.join("cASE").exists();
        fs::remove_file(&probe).at("remove", &probe)?;
        let reason =
            "it differs from another only in case, which this filesystem ignores; exclude one";
        if ignores_case { Err(Error::invalid("path", clash, reason)) } else { Ok(()) }
    }
}

pub(super) fn total_len(chunks: &[PlacedChunk]) -> u64 {
    chunks.iter().map(|placed| u64::from(placed.chunk.len)).sum()
}

/// Gives execute permission to everyone who has read permission, or removes it for all.
pub(crate) fn set_executable(file: &File, path: &Path, executable: bool) -> Result<()> {
    let mode = file.metadata().at("read", path)?.mode() & 0o7777;
    let wanted = if executable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
    if wanted == mode || (mode & 0o100 != 0) == executable {
        return Ok(());
    }
    match rustix::fs::fchmod(file, rustix::fs::Mode::from_raw_mode(wanted as _)) {
        // A filesystem over a bucket has no modes, and the bytes matter more.
        Err(Errno::NOSYS | Errno::NOTSUP) => Ok(()),
        outcome => outcome.at("set the mode of", path),
    }
}
