//! Keeps `gc` and `repair` apart from whatever adds to a store (invariant 6).

mod file;
mod objects;

use std::fmt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::file::FileLock;
use self::objects::ObjectLock;
use crate::format::config::LockKind;
use crate::{Error, Notice, Result, Store};

const FOLDER: &str = "locks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

/// Who took a lock. It prints as a phrase.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LockHolder {
    /// The operation, such as `commit`.
    pub operation: String,
    /// The machine's name.
    pub host: String,
    /// The process on that machine.
    pub pid: u32,
    /// When it asked for the lock, by its own clock.
    pub since: Timestamp,
}

impl LockHolder {
    fn this_process(operation: &str) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into();
        Self { operation: operation.into(), host, pid: std::process::id(), since: Timestamp::now() }
    }

    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a holder is plain data")
    }
}

impl fmt::Display for LockHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, host, pid, since } = self;
        write!(f, "{operation} (process {pid} on {host}, since {since:.0})")
    }
}

/// Released on drop.
pub(crate) enum Lock {
    File(FileLock),
    Object(ObjectLock),
}

impl Lock {
    pub fn on_store(store: &Store, mode: Mode, operation: &str) -> Result<Self> {
        Self::acquire(store, "store", mode, operation)
    }

    /// Makes "read a tag, then change it" one step.
    pub fn on_tags(store: &Store) -> Result<Self> {
        Self::acquire(store, "tags", Mode::Exclusive, "tag")
    }

    fn acquire(store: &Store, subject: &str, mode: Mode, operation: &str) -> Result<Self> {
        let root = match (store.config()?.lock, store.root()) {
            (LockKind::Flock, Some(root)) => root,
            _ => return ObjectLock::acquire(store, subject, mode, operation).map(Self::Object),
        };
        // Whoever waits for the lock holds the gate, so a stream of commits cannot starve `gc`.
        let folder = root.join(FOLDER);
        let _gate =
            FileLock::acquire(store, &folder.join(format!("{subject}-gate")), mode, operation)?;
        FileLock::acquire(store, &folder.join(subject), mode, operation).map(Self::File)
    }

    /// Fails if someone has removed the lock. Comes before any step that relies on it.
    pub fn check(&self) -> Result<()> {
        let is_held = match self {
            Self::File(lock) => lock.is_held(),
            Self::Object(lock) => lock.is_held()?,
        };
        if is_held { Ok(()) } else { Err(Error::LockLost) }
    }
}

/// Paces the tries for a lock, and says what is waited for once the wait can be noticed.
struct Wait<'a> {
    store: &'a Store,
    began: Instant,
    is_announced: bool,
}

impl<'a> Wait<'a> {
    fn new(store: &'a Store) -> Self {
        Self { store, began: Instant::now(), is_announced: false }
    }

    fn pause(&mut self, longest: Duration, holder: impl FnOnce() -> String) -> Result<()> {
        let waited = self.began.elapsed();
        if !self.is_announced && waited > Duration::from_millis(250) {
            self.is_announced = true;
            self.store.observer.notice(&Notice::Waiting(holder()));
        }
        let pause = (waited / 4).clamp(longest / 32, longest);
        std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.store.go_on()
    }
}
