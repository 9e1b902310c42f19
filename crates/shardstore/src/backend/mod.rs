//! Where a store's objects live. Backends know keys and bytes, and nothing of packs.

mod bucket;
#[cfg(test)]
mod conformance;
pub(crate) mod disk;
mod local;

use std::ops::Range;

use bytes::Bytes;

pub(crate) use self::bucket::Bucket;
pub(crate) use self::local::Local;
use crate::Result;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Object {
    pub key: String,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfPresent {
    Keep,
    Replace,
}

pub(crate) trait Backend: Send + Sync {
    /// The object, or as much of `range` as it has. `None` if there is no such object.
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>>;

    /// Every object below `folder`, in any order.
    fn list(&self, folder: &str) -> Result<Vec<Object>>;

    /// The names directly in `folder`, which is `""` for the top.
    fn children(&self, folder: &str) -> Result<Vec<String>>;

    /// Stores the joined `parts`, whole or not at all, and durably. `false` if it kept another.
    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool>;

    /// Removes the object durably, if it is there.
    fn delete(&self, key: &str) -> Result<()>;

    /// Makes durable what can be seen at `key`. Another process may have died between making a
    /// change visible and making it durable, so this comes before relying on its work.
    fn settle(&self, key: &str) -> Result<()>;

    /// Whether a request takes so long that reads should be few, large and early.
    fn is_remote(&self) -> bool;
}

impl dyn Backend {
    pub fn put(&self, key: &str, bytes: impl Into<Bytes>, if_present: IfPresent) -> Result<bool> {
        self.write(key, &[bytes.into()], if_present)
    }

    /// How many requests are worth having under way at once.
    pub fn width(&self) -> usize {
        if self.is_remote() { 32 } else { 2 }
    }
}
