//! A store in a folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::disk::Disk;
use super::{Backend, Costs, IfPresent, Object};
use crate::Result;
use crate::error::IoContext;
use crate::files::{if_found, read_up_to};
use crate::id::unique_name;

pub(crate) struct Local {
    root: PathBuf,
    disk: Arc<dyn Disk>,
}

impl Local {
    /// Holds objects while they are written. `gc` clears what a killed process left there.
    pub const INCOMING: &str = ".incoming";

    /// `root` is absolute.
    pub fn new(root: PathBuf, disk: Arc<dyn Disk>) -> Self {
        Self { root, disk }
    }

    fn create_folders(&self, folder: &Path) -> io::Result<()> {
        let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
        self.create_folders(parent)?;
        match self.disk.create_folder(folder) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && folder.is_dir() => Ok(()),
            // Folders above the store are synced here, because `make_durable` stops at the store's
            // parent.
            Ok(()) if !folder.starts_with(&self.root) => self.disk.sync_folder(parent),
            outcome => outcome,
        }
    }

    fn place(&self, temp: &Path, path: &Path, parts: &[Bytes], mode: IfPresent) -> io::Result<()> {
        for folder in [temp, path].into_iter().filter_map(Path::parent) {
            self.create_folders(folder)?;
        }
        let file = self.disk.create_file(temp, parts)?;
        self.disk.sync_file(temp, &file)?;
        self.disk.rename(temp, path, mode)
    }

    fn entries(&self, folder: &str) -> Result<Vec<fs::DirEntry>> {
        let path = self.root.join(folder);
        let entries = unless_absent(&path, fs::read_dir(&path)).at("list", &path)?;
        entries.into_iter().flatten().collect::<io::Result<_>>().at("list", &path)
    }
}

impl Backend for Local {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let path = self.root.join(key);
        let read = || {
            let file = File::open(&path)?;
            let Range { start, end } = range.unwrap_or(0..u64::MAX);
            let len = end.min(file.metadata()?.len()).saturating_sub(start);
            read_up_to(&file, start, len).map(Bytes::from)
        };
        if_found(read()).at("read", &path)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        for entry in self.entries(folder)? {
            let key = format!("{folder}/{}", entry.file_name().to_string_lossy());
            let path = entry.path();
            // `entry.metadata()` is faster, but does not follow links.
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let found = if is_link { fs::metadata(&path) } else { entry.metadata() };
            match unless_absent(&path, found).at("read", &path)? {
                Some(found) if found.is_dir() => objects.extend(self.list(&key)?),
                Some(found) => {
                    let modified = found.modified().at("read", &path)?;
                    objects.push(Object { key, size: found.len(), modified });
                }
                None => {}
            }
        }
        Ok(objects)
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        let entries = self.entries(folder)?;
        Ok(entries.iter().map(|entry| entry.file_name().to_string_lossy().into()).collect())
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        let path = self.root.join(key);
        let temp = self.root.join(Self::INCOMING).join(unique_name());
        let placed = match self.place(&temp, &path, parts, if_present) {
            // A `gc` may have just cleared the incoming folder, since notes and locks are written
            // without its knowledge.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.place(&temp, &path, parts, if_present)
            }
            placed => placed,
        };
        if placed.is_err() {
            let _ = self.disk.remove_file(&temp);
        }
        let written = match placed {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_file() => false,
            outcome => outcome.map(|()| true).at("write", &path)?,
        };
        self.make_durable(key)?;
        Ok(written)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        if_found(self.disk.remove_file(&path)).at("delete", &path)?;
        // Syncing one folder is enough: if a power cut loses a folder above it, the object is gone
        // too.
        let folder = path.parent().unwrap_or(&self.root);
        if_found(self.disk.sync_folder(folder)).at("sync", folder).map(drop)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        let path = self.root.join(key);
        for folder in path.ancestors().skip(1).take(key.split('/').count() + 1) {
            match if_found(self.disk.sync_folder(folder)) {
                // We may lack permission to read the folder that contains the store.
                Err(error)
                    if error.kind() == ErrorKind::PermissionDenied
                        && !folder.starts_with(&self.root) => {}
                outcome => drop(outcome.at("sync", folder)?),
            }
        }
        Ok(())
    }

    fn costs(&self) -> &'static Costs {
        &Costs::DISK
    }
}

/// Like `if_found`, but a dangling link is an error. A disk that is not mounted must not look
/// empty, or `gc` would act on that.
fn unless_absent<T>(path: &Path, outcome: io::Result<T>) -> io::Result<Option<T>> {
    match if_found(outcome)? {
        None if path.is_symlink() => Err(io::Error::other("it is a link that leads nowhere")),
        found => Ok(found),
    }
}
