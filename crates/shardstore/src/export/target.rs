//! The folder of an export, which gets its files only once they are all whole (invariant 11).

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use shardstore_folder::{CHECKOUT_MARKER, STAGING_DIR, is_shard_index, is_weight_file};

use crate::backend::IfPresent;
use crate::backend::disk::{Disk, RealDisk};
use crate::error::IoContext;
use crate::files::{if_found, resolved};
use crate::{Error, Result, Store};

const MARKER_TEXT: &str =
    "A shardstore export into this folder did not finish. Empty it and run the export again.\n";

/// Dropping it removes whatever was staged and not published.
pub(super) struct Target {
    folder: PathBuf,
    /// Beside a new folder. An empty one may be a mount point or someone's working folder, so it is
    /// not replaced, and holds the staging folder itself.
    staging: PathBuf,
    is_new: bool,
    _lock: File,
}

impl Target {
    /// Fails unless `folder` is absent or empty, and its disk has room for `needed` bytes.
    pub fn prepare(store: &Store, folder: &Path, needed: u64) -> Result<Self> {
        let folder = resolved(folder)?;
        if let Some(root) = store.root().filter(|root| folder.starts_with(root)) {
            return Err(Error::Nested { store: root.to_owned(), folder });
        }
        let refuse = |reason| Err(Error::invalid("folder", folder.display(), reason));
        let (staging, is_new) = match if_found(fs::symlink_metadata(&folder)).at("use", &folder)? {
            Some(found) if found.is_dir() => (folder.join(STAGING_DIR), false),
            Some(_) => return refuse("something that is no folder is there"),
            None => {
                let mut name = OsString::from(".");
                name.extend([folder.file_name().unwrap_or_default(), STAGING_DIR.as_ref()]);
                (folder.with_file_name(name), true)
            }
        };
        ensure_empty(&folder)?;
        fs::create_dir_all(&staging).at("create", &staging)?;
        if staging.is_symlink() {
            return Err(Error::InTheWay { folder, paths: vec![staging.display().to_string()] });
        }
        // A checkout locks the same folder. Where the filesystem has no locks, none is taken.
        let locked = if is_new { &staging } else { &folder };
        let lock = File::open(locked).at("open", locked)?;
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return refuse("another export or checkout is writing there");
        }
        let target = Self { folder, staging, is_new, _lock: lock };
        // A run that was killed leaves this behind.
        if_found(fs::remove_dir_all(target.staged())).at("remove", &target.staged())?;
        target.ensure_room(needed)?;
        Ok(target)
    }

    /// The folder to make and fill.
    pub fn staged(&self) -> PathBuf {
        self.staging.join("export")
    }

    fn ensure_room(&self, needed: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.staging).at("measure", &self.staging)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // Some filesystems give no sizes at all.
        match needed > free && disk.f_blocks > 0 {
            true => Err(Error::NoSpace { path: self.folder.clone(), needed, free }),
            false => Ok(()),
        }
    }

    pub fn publish(self) -> Result<()> {
        // Staging may have taken hours, in which someone may have saved their work here.
        ensure_empty(&self.folder)?;
        if !self.is_new {
            return self.move_in();
        }
        // This fails rather than replace a folder that holds anything.
        fs::rename(self.staged(), &self.folder).at("create", &self.folder)?;
        self.folder.parent().map_or(Ok(()), sync)
    }

    /// A loader starts from the shard index or the weights, so those come last.
    fn move_in(&self) -> Result<()> {
        let (staged, marker) = (self.staged(), self.folder.join(CHECKOUT_MARKER));
        RealDisk.create_file(&marker, &[MARKER_TEXT.into()]).at("write", &marker)?;
        let mut names = names_in(&staged)?;
        let rank = |name: &String| (is_shard_index(name), is_weight_file(name));
        names.sort_by_key(rank);
        for names in names.chunk_by(|a, b| rank(a) == rank(b)) {
            sync(&self.folder)?;
            for name in names {
                let (from, to) = (staged.join(name), self.folder.join(name));
                match from.is_dir() {
                    true => fs::rename(&from, &to),
                    false => RealDisk.rename(&from, &to, IfPresent::Keep),
                }
                .at("write", &to)?;
            }
        }
        sync(&self.folder)?;
        fs::remove_file(&marker).at("remove", &marker)?;
        sync(&self.folder)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.staging);
    }
}

fn ensure_empty(folder: &Path) -> Result<()> {
    let mut paths = names_in(folder)?;
    paths.retain(|name| ![STAGING_DIR, "lost+found"].contains(&name.as_str()));
    paths.sort();
    if paths.is_empty() { Ok(()) } else { Err(Error::InTheWay { folder: folder.into(), paths }) }
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = if_found(fs::read_dir(folder)).at("list", folder)?.into_iter().flatten();
    entries
        .map(|entry| Ok(entry.at("list", folder)?.file_name().to_string_lossy().into()))
        .collect()
}

fn sync(folder: &Path) -> Result<()> {
    RealDisk.sync_folder(folder).at("sync", folder)
}
