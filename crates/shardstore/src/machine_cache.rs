//! Caches small results on this machine that were slow to compute. A lost one is computed again.

use std::fs;
use std::io::Write;

use crate::format::wire::{seal, unseal};
use crate::storage::Storage;

pub(crate) fn keep(storage: &Storage, folder: &str, name: &str, bytes: Vec<u8>) {
    let _ = storage.settings().cache_dir.as_ref().and_then(|cache| {
        let folder = cache.join(folder);
        fs::create_dir_all(&folder).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(&folder).ok()?;
        file.write_all(&seal(name, bytes)).ok()?;
        file.persist(folder.join(name)).ok()
    });
}

pub(crate) fn kept(storage: &Storage, folder: &str, name: &str) -> Option<Vec<u8>> {
    let sealed = fs::read(storage.settings().cache_dir.as_ref()?.join(folder).join(name)).ok()?;
    unseal(name, &sealed).map(<[u8]>::to_vec)
}
