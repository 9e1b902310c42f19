//! Where a store's objects live. Backends know keys and bytes, and nothing of packs.

mod bucket;
#[cfg(test)]
mod conformance;
pub(crate) mod disk;
mod local;

use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;

pub(crate) use self::bucket::Bucket;
pub(crate) use self::local::Local;
use crate::Result;

/// The empty object on which a bucket's conditional writes are tried. It lies where no version looks
/// for a store's objects, and stays there so that the next machine needs only one request.
pub(crate) const PROBE: &str = ".incoming/probe";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Object {
    pub key: String,
    pub size: u64,
    /// When it was written, by the store's own clock. Compare it only with other objects'.
    pub modified: SystemTime,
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

    /// The first `limit` names in `folder` that sort after `after`, in order. `folder` holds no
    /// folders. A backend that can start a listing in the middle must do so.
    fn names_after(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let mut names = self.children(folder)?;
        names.retain(|name| name.as_str() > after);
        if names.len() > limit {
            names.select_nth_unstable(limit);
            names.truncate(limit);
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Stores the joined `parts`, atomically and durably. Returns `false` if an existing object was
    /// kept.
    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool>;

    /// Removes the object durably, if it is there.
    fn delete(&self, key: &str) -> Result<()>;

    /// Makes the current state of `key` durable. Call this before relying on another process's
    /// write, since that process may have died before it synced.
    fn make_durable(&self, key: &str) -> Result<()>;

    /// Whether deleted objects still take space, as in a bucket with versioning. This makes no
    /// request. It is inferred from earlier answers, so it is most accurate after some writes and
    /// deletions.
    fn keeps_deleted(&self) -> bool {
        false
    }

    fn costs(&self) -> &'static Costs;
}

impl dyn Backend {
    pub fn put(&self, key: &str, bytes: impl Into<Bytes>, if_present: IfPresent) -> Result<bool> {
        self.write(key, &[bytes.into()], if_present)
    }
}

/// What requests to a backend cost, as the numbers by which its users plan them.
pub(crate) struct Costs {
    /// How many requests are worth having under way at once.
    pub requests_at_once: usize,
    /// The unwanted bytes that are cheaper to read than to skip with a second request.
    pub gap_worth_reading: u64,
    /// The length beyond which a longer read gains little.
    pub read_len: u64,
    /// How many decoded bytes to plan reads for ahead of need. Zero if a read is as good as instant.
    pub planning_horizon: u64,
    /// The least length of a pack that is worth a request.
    pub least_pack_len: u64,
    /// How many packs must be on their way to keep the backend busy.
    pub uploads_at_once: usize,
    /// Whether a hint, which names a revision's packs, saves more than it costs.
    pub gains_from_hints: bool,
}

impl Costs {
    pub const DISK: Self = Self {
        requests_at_once: 2,
        gap_worth_reading: 4 << 10,
        read_len: 256 << 10,
        planning_horizon: 0,
        least_pack_len: 8 << 20,
        uploads_at_once: 3,
        gains_from_hints: false,
    };

    pub const BUCKET: Self = Self {
        requests_at_once: 32,
        gap_worth_reading: 256 << 10,
        read_len: 8 << 20,
        planning_horizon: 320 << 20,
        least_pack_len: 16 << 20,
        uploads_at_once: 3,
        gains_from_hints: true,
    };
}
