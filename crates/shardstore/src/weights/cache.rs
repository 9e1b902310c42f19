//! Keeps readings that took work in this machine's cache.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use super::reading::Reading;
use crate::Revision;
use crate::format::tensor_map::TensorMap;
use crate::format::wire::{Cursor, Put, seal, unseal};
use crate::storage::Storage;

/// Changes whenever the readers learn something, which makes remembered readings out of date.
const CACHE_FOLDER: &str = "readings-1";

impl Reading {
    /// If this fails, the files are only read again.
    pub(super) fn remember(&self, storage: &Storage, revision: &Revision) {
        let mut bytes = Vec::new();
        bytes.put_text(&serde_json::to_string(self).expect("a reading is plain data"));
        bytes.extend(self.map.to_bytes());
        let _ = cache_path(storage, revision).and_then(|path| {
            fs::create_dir_all(path.parent()?).ok()?;
            let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
            file.write_all(&seal(&revision.id().to_string(), bytes)).ok()?;
            file.persist(&path).ok()
        });
    }

    pub(super) fn remembered(storage: &Storage, revision: &Revision) -> Option<Self> {
        let sealed = fs::read(cache_path(storage, revision)?).ok()?;
        let mut bytes = Cursor(unseal(&revision.id().to_string(), &sealed)?);
        let reading = serde_json::from_str(&bytes.text()?).ok()?;
        Some(Self { map: TensorMap::parse(bytes.0)?, ..reading })
    }
}

fn cache_path(storage: &Storage, revision: &Revision) -> Option<PathBuf> {
    Some(storage.settings().cache_dir.as_ref()?.join(CACHE_FOLDER).join(revision.id().to_string()))
}
