//! The folder that gets the files, locked against other checkouts and exports.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use shardstore_folder::STAGING_DIR;

use super::staging::Staging;
use super::switch::Switch;
use super::{BlockWriter, NewFile};
use crate::error::IoContext;
use crate::files::{if_found, is_on_network};
use crate::lock::FileLock;
use crate::parallel::Workers;
use crate::storage::Storage;
use crate::{Error, Result};

/// A smaller checkout goes through the page cache, where the program that loads it next will find
/// it.
const LEAST_FOR_DIRECT_WRITES: u64 = if cfg!(test) { 1 } else { 128 << 20 };

/// What to do if another process is writing to the folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenBusy {
    Wait,
    Refuse,
}

pub(crate) struct Target {
    folder: PathBuf,
    /// The staging folder. It lies beside the target if that does not exist yet. An existing target
    /// may be a mount point or someone's working folder, so it is never replaced, and the staging
    /// folder lies inside it.
    staging: PathBuf,
    /// `None` where the filesystem has no locks.
    _lock: Option<FileLock>,
}

impl Target {
    /// `folder` is free of links.
    pub fn lock(workers: &Workers, folder: &Path, when_busy: WhenBusy) -> Result<Self> {
        let refuse = |reason| Err(Error::invalid("folder", folder.display(), reason));
        let mut name = OsString::from(".");
        name.extend([folder.file_name().unwrap_or_default(), STAGING_DIR.as_ref()]);
        let beside = folder.with_file_name(name);
        loop {
            let is_new = match if_found(fs::symlink_metadata(folder)).at("use", folder)? {
                Some(found) if found.is_dir() => false,
                Some(_) => return refuse("something that is no folder is there"),
                None => Staging::create(beside.clone()).map(|_| true)?,
            };
            let locked = if is_new { &beside } else { folder };
            let Some(file) = if_found(File::open(locked)).at("open", locked)? else { continue };
            if when_busy == WhenBusy::Refuse
                && matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
            {
                return refuse("another export or checkout is writing there");
            }
            let lock = FileLock::on_folder(workers, file, locked)?;
            if !lock.as_ref().is_none_or(FileLock::is_held) {
                continue;
            }
            if is_new && folder.exists() {
                // The process that this one waited for has made the folder.
                Staging::create(beside.clone())?.remove()?;
                continue;
            }
            let staging = if is_new { beside } else { folder.join(STAGING_DIR) };
            return Ok(Self { folder: folder.to_owned(), staging, _lock: lock });
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Where `file` lies between staging and the switch.
    pub fn staged(&self, file: NewFile) -> PathBuf {
        Staging { folder: self.staging.clone() }.path_of(file)
    }

    /// Whether the folder does not exist yet.
    pub fn is_new(&self) -> bool {
        !self.staging.starts_with(&self.folder)
    }

    /// Makes room for `files`, has `fill` write them, and makes them durable.
    ///
    /// After a failure, the staged data stays for the next run to resume.
    pub fn stage<T>(
        &self,
        storage: &Storage,
        files: &[NewFile],
        fill: impl FnOnce(&Staging, &BlockWriter) -> Result<T>,
    ) -> Result<T> {
        let (staging, workers) = (Staging::create(self.staging.clone())?, &storage.workers);
        let size: u64 = files.iter().map(|file| file.size).sum();
        let is_direct = size >= LEAST_FOR_DIRECT_WRITES
            && !storage.settings().cache_writes
            && !is_on_network(&self.staging);
        let write = |()| BlockWriter::run(workers.threads(), is_direct, |to| fill(&staging, to));
        let filled = staging.make_room(files).and_then(write);
        let sealed = filled.and_then(|filled| staging.seal(workers, files).map(|()| filled));
        sealed.inspect_err(|_| _ = fs::remove_dir(&self.staging))
    }

    /// Gives the staged files their names.
    pub fn switch(&self, switch: &Switch) -> Result<()> {
        let staging = Staging::create(self.staging.clone())?;
        match self.is_new() {
            true => switch.build_new(&staging, &self.folder)?,
            false => switch.in_place(&staging, &self.folder)?,
        }
        staging.remove()
    }

    /// Removes whatever this run or an earlier one has staged.
    pub fn clear_staging(&self) -> Result<()> {
        match self.staging.symlink_metadata() {
            Ok(_) => Staging::create(self.staging.clone())?.remove(),
            Err(_) => Ok(()),
        }
    }
}
