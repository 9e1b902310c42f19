//! A `flock` lock, which the system releases when its process ends.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Mode;
use super::holder::LockHolder;
use super::wait::Wait;
use crate::error::IoContext;
use crate::parallel::Workers;
use crate::{Error, Result};

pub(crate) struct FileLock {
    file: File,
    path: PathBuf,
}

impl FileLock {
    /// Locks the file at `path`, creating it if needed. It writes the holder's name into the file,
    /// for waiting processes to show.
    pub fn acquire(workers: &Workers, path: &Path, mode: Mode, operation: &str) -> Result<Self> {
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().read(true).write(true).create(true).truncate(false).open(path)
        };
        let lock = Self::wait_for(workers, open().at("lock", path)?, path, mode, || {
            let signature = fs::read(path).unwrap_or_default();
            match serde_json::from_slice::<LockHolder>(&signature) {
                Ok(holder) => format!("{}, last taken by {holder}", path.display()),
                Err(_) => format!("another process to release {}", path.display()),
            }
        })?;
        // A fixed length makes this overwrite all of the last holder's name. On a full disk the
        // write may fail, which does no harm.
        let mut signature = LockHolder::this_process(operation).to_bytes();
        signature.resize(192, b' ');
        let _ = lock.file.write_all_at(&signature, 0);
        Ok(lock)
    }

    /// Locks a folder against other checkouts. `None` where the filesystem has no such lock.
    pub fn on_folder(workers: &Workers, folder: File, path: &Path) -> Result<Option<Self>> {
        let holder = || format!("another process that writes to {}", path.display());
        match Self::wait_for(workers, folder, path, Mode::Exclusive, holder) {
            Err(Error::Io { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn wait_for(
        workers: &Workers,
        file: File,
        path: &Path,
        mode: Mode,
        holder: impl Fn() -> String,
    ) -> Result<Self> {
        let mut wait = Wait::new(workers);
        loop {
            match if mode == Mode::Shared { file.try_lock_shared() } else { file.try_lock() } {
                Ok(()) => return Ok(Self { file, path: path.to_owned() }),
                Err(TryLockError::WouldBlock) => wait.pause(Duration::from_millis(50), &holder)?,
                Err(TryLockError::Error(cause)) => return Err(Error::io("lock", path, cause)),
            }
        }
    }

    /// Whether the path still leads to the file that was locked.
    pub fn is_held(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let (locked, named) = (self.file.metadata(), fs::metadata(&self.path));
        locked.map(identity).is_ok_and(|locked| named.map(identity).is_ok_and(|it| it == locked))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // A forked child shares the descriptor, and would keep the lock past the close.
        let _ = self.file.unlock();
    }
}
