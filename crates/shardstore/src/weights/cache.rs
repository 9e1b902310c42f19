//! Caches a revision's [`Reading`] on this machine, if it was slow to compute.

use super::reading::Reading;
use crate::format::tensor_map::TensorMap;
use crate::format::wire::{Cursor, Put};
use crate::storage::Storage;
use crate::{Revision, machine_cache};

/// Change this name whenever the format readers improve, since cached readings are then out of
/// date.
const CACHE_FOLDER: &str = "readings-1";

impl Reading {
    /// If this fails, the files are only read again.
    pub(super) fn remember(&self, storage: &Storage, revision: &Revision) {
        let mut bytes = Vec::new();
        bytes.put_text(&serde_json::to_string(self).expect("a reading is plain data"));
        bytes.extend(self.map.to_bytes());
        machine_cache::keep(storage, CACHE_FOLDER, &revision.id().to_string(), bytes);
    }

    pub(super) fn remembered(storage: &Storage, revision: &Revision) -> Option<Self> {
        let kept = machine_cache::kept(storage, CACHE_FOLDER, &revision.id().to_string())?;
        let mut bytes = Cursor(&kept);
        let reading = serde_json::from_str(&bytes.text()?).ok()?;
        Some(Self { map: TensorMap::parse(bytes.0)?, ..reading })
    }
}
