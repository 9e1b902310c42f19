//! Keeps `gc` and `repair` apart from whatever adds to a store (invariant 6).

mod file;
mod holder;
mod objects;
mod unlock;
mod wait;

pub(crate) use self::file::FileLock;
pub use self::holder::{HolderState, LockHolder};
pub use self::objects::HeldLock;
use self::objects::ObjectLock;
pub(crate) use self::unlock::unlock;
pub use self::unlock::{UnlockOptions, UnlockReport};
use crate::format::config::LockKind;
use crate::storage::Storage;
use crate::{Error, Result};

const FOLDER: &str = "locks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

/// Released on drop.
pub(crate) enum Lock {
    File(FileLock),
    Object(ObjectLock),
}

impl Lock {
    pub fn on_store(storage: &Storage, mode: Mode, operation: &str) -> Result<Self> {
        let lock = Self::acquire(storage, "store", mode, operation)?;
        // A later version may have upgraded the store while this one waited or sat idle.
        storage.reload_config().map(|_| lock)
    }

    /// Makes "read a tag, then change it" one step.
    pub fn on_tags(storage: &Storage) -> Result<Self> {
        Self::acquire(storage, "tags", Mode::Exclusive, "tag")
    }

    fn acquire(storage: &Storage, subject: &str, mode: Mode, operation: &str) -> Result<Self> {
        let root = match (storage.config()?.lock, storage.root()) {
            (LockKind::Flock, Some(root)) => root,
            _ => return ObjectLock::acquire(storage, subject, mode, operation).map(Self::Object),
        };
        // Whoever waits for the lock holds the gate, so a stream of commits cannot starve `gc`.
        let folder = root.join(FOLDER);
        let _gate = FileLock::acquire(
            &storage.workers,
            &folder.join(format!("{subject}-gate")),
            mode,
            operation,
        )?;
        FileLock::acquire(&storage.workers, &folder.join(subject), mode, operation).map(Self::File)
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
