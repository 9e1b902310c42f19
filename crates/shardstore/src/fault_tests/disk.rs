//! A disk that fails on cue, and remembers what a power cut would take.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use crate::backend::disk::{Disk, RealDisk};
use crate::backend::{Backend, Costs, IfPresent, Local, Object};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    CreateFile,
    /// Makes, moves or removes a folder's entry.
    Change,
    Sync,
    /// A sync of a folder in which nothing has changed.
    IdleSync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This call fails.
    IoError,
    /// This call writes half of its bytes, and fails.
    ShortWrite,
    /// From this call on, nothing new can be made.
    FullDisk,
    /// From this call on, nothing happens.
    Death,
}

/// What a power cut takes of all that was not synced.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Everything,
    FileData,
    /// The changes to a random half of the folders' entries.
    SomeEntries(u64),
}

#[derive(Default)]
pub struct FaultyDisk(Mutex<State>);

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    cue: Option<(usize, Fault)>,
    /// For each entry that has changed since its folder was synced, the file that it was before.
    entries: BTreeMap<PathBuf, Option<Vec<u8>>>,
    unsynced_files: BTreeSet<PathBuf>,
    read_bytes: u64,
}

impl FaultyDisk {
    /// Counts calls anew, and fails the one with this number. What is not synced stays so.
    pub fn cue(&self, cue: Option<(usize, Fault)>) {
        let mut state = self.0.lock();
        (state.calls, state.cue, state.read_bytes) = (Vec::new(), cue, 0);
    }

    pub fn calls(&self) -> Vec<Call> {
        self.0.lock().calls.clone()
    }

    pub fn read_bytes(&self) -> u64 {
        self.0.lock().read_bytes
    }

    pub fn cut_power(&self, loss: Loss) {
        let State { entries, unsynced_files, .. } = std::mem::take(&mut *self.0.lock());
        if !matches!(loss, Loss::SomeEntries(_)) {
            unsynced_files.iter().for_each(|path| fs::write(path, "").unwrap());
        }
        let mut rng =
            fastrand::Rng::with_seed(if let Loss::SomeEntries(it) = loss { it } else { 0 });
        // Innermost first, so that a folder that is lost takes its content along.
        for (path, before) in entries.into_iter().rev() {
            match (loss, before) {
                (Loss::FileData, _) => {}
                (Loss::SomeEntries(_), _) if rng.bool() => {}
                (_, Some(bytes)) => fs::write(path, bytes).unwrap(),
                (_, None) if path.is_dir() => fs::remove_dir_all(path).unwrap(),
                (_, None) => _ = fs::remove_file(path),
            }
        }
    }

    /// Lets the call pass or fails it. Calls that pass are made under the lock, one at a time.
    fn admit(&self, call: Call, takes_room: bool) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        let number = state.calls.len();
        state.calls.push(call);
        match state.cue {
            Some((at, Fault::IoError)) if number == at => Err(io::Error::other("an I/O error")),
            Some((at, Fault::Death)) if number >= at => Err(io::Error::other("the process died")),
            Some((at, Fault::FullDisk)) if number >= at && takes_room => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(state),
        }
    }
}

impl State {
    fn changing(&mut self, path: &Path) {
        self.entries.entry(path.to_owned()).or_insert_with(|| fs::read(path).ok());
    }
}

impl Disk for FaultyDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.admit(Call::Change, true)?;
        RealDisk.create_folder(path).map(|()| state.changing(path))
    }

    fn create_file(&self, path: &Path, parts: &[Bytes]) -> io::Result<File> {
        let mut state = self.admit(Call::CreateFile, true)?;
        state.changing(path);
        state.unsynced_files.insert(path.to_owned());
        if state.cue.is_some_and(|(at, it)| it == Fault::ShortWrite && state.calls.len() > at) {
            state.cue = None;
            let bytes = parts.concat();
            fs::write(path, &bytes[..bytes.len() / 2])?;
            return Err(ErrorKind::WriteZero.into());
        }
        RealDisk.create_file(path, parts)
    }

    fn sync_file(&self, path: &Path, _: &File) -> io::Result<()> {
        self.admit(Call::Sync, false).map(|mut state| _ = state.unsynced_files.remove(path))
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let is_inside = |entry: &PathBuf| entry.parent() == Some(path);
        let is_idle = !self.0.lock().entries.keys().any(is_inside);
        let mut state = self.admit(if is_idle { Call::IdleSync } else { Call::Sync }, false)?;
        state.entries.retain(|entry, _| !is_inside(entry));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path, if_present: IfPresent) -> io::Result<()> {
        let mut state = self.admit(Call::Change, true)?;
        state.changing(to);
        RealDisk.rename(from, to, if_present)?;
        if state.unsynced_files.remove(from) {
            state.unsynced_files.insert(to.to_owned());
        }
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut state = self.admit(Call::Change, false)?;
        state.changing(path);
        state.unsynced_files.remove(path);
        RealDisk.remove_file(path)
    }
}

/// A local backend whose reads can fail too.
pub struct FaultyBackend {
    local: Local,
    disk: Arc<FaultyDisk>,
}

impl FaultyBackend {
    pub fn new(root: PathBuf, disk: Arc<FaultyDisk>) -> Self {
        Self { local: Local::new(root, disk.clone()), disk }
    }

    fn reading(&self, key: &str) -> Result<&Local> {
        let admitted = self.disk.admit(Call::Read, false);
        admitted.map(|_| &self.local).map_err(|cause| Error::io("read", key, cause))
    }
}

impl Backend for FaultyBackend {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let bytes = self.reading(key)?.read(key, range)?;
        self.disk.0.lock().read_bytes += bytes.as_ref().map_or(0, Bytes::len) as u64;
        Ok(bytes)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.reading(folder)?.list(folder)
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        self.reading(folder)?.children(folder)
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        self.local.write(key, parts, if_present)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.local.delete(key)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        self.local.make_durable(key)
    }

    fn costs(&self) -> &'static Costs {
        self.local.costs()
    }
}
