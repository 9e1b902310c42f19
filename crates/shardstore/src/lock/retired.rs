//! The notices by which `gc` says what it is about to delete.

use std::collections::HashSet;

use super::FOLDER;
use crate::backend::IfPresent;
use crate::format::wire::{Cursor, Put, seal, unseal};
use crate::id::{PackId, unique_name};
use crate::storage::Storage;
use crate::{Error, Id, Result};

/// Packs and revisions that are waiting to be deleted. A retired pack is never used again, so a
/// request to delete it is harmless however late it arrives.
#[derive(Clone, Default)]
pub(crate) struct Retired {
    pub packs: HashSet<PackId>,
    pub revisions: HashSet<Id>,
    /// The notices that name them.
    pub(super) notices: Vec<Notice>,
}

/// A notice is written only once, so a late request cannot change what it says.
#[derive(Clone, Default)]
pub(super) struct Notice {
    pub key: String,
    pub packs: Vec<PackId>,
    revisions: Vec<Id>,
}

impl Notice {
    pub fn new(packs: Vec<PackId>, revisions: Vec<Id>) -> Self {
        Self { key: format!("{FOLDER}/retired.{}", unique_name()), packs, revisions }
    }

    fn parse(key: &str, sealed: &[u8]) -> Option<Self> {
        let mut body = Cursor(unseal(key, sealed)?);
        let packs = body.counted(u32::MAX, |it| it.array().map(PackId))?;
        Some(Self { key: key.into(), packs, revisions: body.rest(Cursor::id)? })
    }

    pub fn write(&self, storage: &Storage) -> Result<()> {
        let mut body = Vec::new();
        body.put_number(self.packs.len() as u64);
        body.extend(self.packs.iter().flat_map(|pack| pack.0));
        body.extend(self.revisions.iter().flat_map(|id| id.0));
        storage.backend().put(&self.key, seal(&self.key, body), IfPresent::Replace).map(drop)
    }

    /// Where a `gc` that stops early lists the leases for which the next one must still wait.
    pub fn awaited_key(&self) -> String {
        self.key.replace("/retired.", "/awaited.")
    }

    pub fn awaited(&self, storage: &Storage) -> Result<Option<Vec<String>>> {
        let key = self.awaited_key();
        let body = storage.backend().read(&key, None)?;
        Ok(body.and_then(|body| Cursor(unseal(&key, &body)?).rest(Cursor::text)))
    }
}

pub(super) fn is_key(key: &str) -> bool {
    key.strip_prefix(FOLDER).is_some_and(|name| name.starts_with("/retired."))
}

impl Retired {
    pub(super) fn read(storage: &Storage, keys: &[String], is_gc_at_work: bool) -> Result<Self> {
        let bodies = storage.request_each(keys, |key| storage.backend().read(key, None))?;
        let mut retired = Self::default();
        // A notice that has gone can be skipped: it is deleted only after everything that it names.
        for (key, body) in keys.iter().zip(bodies).filter_map(|(key, body)| Some((key, body?))) {
            let notice = Notice::parse(key, &body);
            if notice.is_none() && is_gc_at_work {
                return Err(Error::damaged(key, "run this again when gc has finished"));
            }
            retired.add(notice.unwrap_or(Notice { key: key.clone(), ..Notice::default() }));
        }
        Ok(retired)
    }

    pub(super) fn add(&mut self, notice: Notice) {
        self.packs.extend(&notice.packs);
        self.revisions.extend(&notice.revisions);
        self.notices.push(notice);
    }
}
