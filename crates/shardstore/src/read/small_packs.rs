//! Caches small packs whole for one reader. A revision's tables and lists often lie in such a pack,
//! and would otherwise cost three round trips in a row: the directory, the segment tables and the
//! chunk lists.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::Result;
use crate::backend::{Backend, Costs, IfPresent, Object};
use crate::catalog::packs::Packs;

const MAX_LEN: u64 = 128 << 10;
const MAX_COUNT: usize = 64;

pub(super) struct SmallPacks {
    backend: Arc<dyn Backend>,
    /// By key, each fetched when it is first read.
    kept: OnceLock<HashMap<String, Mutex<Option<Bytes>>>>,
}

impl SmallPacks {
    pub fn over(backend: Arc<dyn Backend>) -> Self {
        Self { backend, kept: OnceLock::new() }
    }

    pub fn choose_from(&self, packs: &Packs) {
        let small = packs.iter().filter(|(_, size)| **size <= MAX_LEN).take(MAX_COUNT);
        self.kept.get_or_init(|| small.map(|(pack, _)| (pack.key(), Mutex::default())).collect());
    }
}

impl Backend for SmallPacks {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        // A hint may be wrong about a size.
        let within = range.clone().filter(|range| range.end <= MAX_LEN);
        let Some((kept, range)) = self.kept.get().and_then(|kept| kept.get(key)).zip(within) else {
            return self.backend.read(key, range);
        };
        let mut kept = kept.lock();
        if kept.is_none() {
            *kept = self.backend.read(key, Some(0..MAX_LEN))?;
        }
        Ok(kept.as_ref().map(|bytes| {
            let end = bytes.len().min(range.end as usize);
            bytes.slice(end.min(range.start as usize)..end)
        }))
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.backend.list(folder)
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        self.backend.children(folder)
    }

    fn names_after(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        self.backend.names_after(folder, after, limit)
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        self.backend.write(key, parts, if_present)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.backend.delete(key)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        self.backend.make_durable(key)
    }

    fn keeps_deleted(&self) -> bool {
        self.backend.keeps_deleted()
    }

    fn costs(&self) -> &'static Costs {
        self.backend.costs()
    }
}
