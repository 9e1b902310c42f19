//! Compares the store's packs and revision objects with their parity.

use std::collections::{BTreeMap, BTreeSet};

use crate::backend::IfPresent;
use crate::format::parity::{self as coding, MAX_OBJECT_LEN, Parity};
use crate::format::wire::{seal, unseal};
use crate::history::keys::MODELS;
use crate::parity::{self, Subject, is_unreadable};
use crate::storage::Storage;
use crate::{Error, Result};

/// Holds a sealed copy of the config's `parity`, because the config's checksum does not cover that
/// field.
const SHARE_KEY: &str = "parity/share";

/// An object and its parity, of which at least one is there.
pub(super) struct Pair {
    pub key: String,
    pub subject: Subject,
    pub size: Option<u64>,
    pub parity_size: Option<u64>,
}

impl Pair {
    /// Whether the object is there without the parity that `share` asks for.
    pub fn lacks(&self, share: f64) -> bool {
        let wanted = |size| coding::stored_len(size, self.subject.share(share));
        self.size.is_some_and(|size| self.parity_size != Some(wanted(size)))
    }

    /// Reads the parity, if both are there, and says whether it fails its checksums.
    pub fn has_damaged_parity(&self, storage: &Storage) -> Result<bool> {
        if self.size.and(self.parity_size).is_none() {
            return Ok(false);
        }
        let is_whole =
            |stored: &[u8]| Parity::parse(&self.key, stored).is_some_and(|it| it.is_whole());
        match storage.backend().read(&parity::key_of(&self.key), Some(0..2 * MAX_OBJECT_LEN as u64))
        {
            Err(error) if is_unreadable(&error) => Ok(true),
            stored => Ok(stored?.is_some_and(|stored| !is_whole(&stored))),
        }
    }

    /// Writes the object's parity again, and returns its size. `None` if the object has gone. Fails
    /// for a damaged object, since new parity would preserve the damage.
    pub fn protect(&self, storage: &Storage, share: f64) -> Result<Option<u64>> {
        let (key, backend) = (self.key.as_str(), storage.backend());
        let read = backend.read(key, Some(0..MAX_OBJECT_LEN as u64));
        let read = read.map(|it| it.map(|bytes| self.subject.is_whole(&bytes).then_some(bytes)));
        let Some(object) = storage.or_mended(key, read, Option::is_some, Some)? else {
            return Ok(None);
        };
        let object = object.ok_or_else(|| Error::damaged(key, "it fails its checksums"))?;
        let size = coding::stored_len(object.len() as u64, self.subject.share(share));
        self.subject.protect(&**backend, key, &[object], share).map(|()| Some(size))
    }
}

/// Calls `visit` with every pair, a few folders at a time, so that memory does not grow with the
/// store.
pub(super) fn each_pair(
    storage: &Storage,
    mut visit: impl FnMut(Vec<Pair>) -> Result<()>,
) -> Result<()> {
    let mut folders = BTreeSet::new();
    for (top, below) in [("packs", ""), (MODELS, "/revisions")] {
        for listed in [top.to_owned(), parity::key_of(top)] {
            let names = storage.backend().children(&listed)?.into_iter();
            let names = names.filter(|it| !it.starts_with('.') && (top == MODELS || it.len() == 2));
            folders.extend(names.map(|name| format!("{top}/{name}{below}")));
        }
    }
    for folders in Vec::from_iter(folders).chunks(16) {
        let pairs = storage.request_each(folders, |folder| pairs_in(storage, folder))?;
        visit(pairs.into_iter().flatten().collect())?;
    }
    Ok(())
}

fn pairs_in(storage: &Storage, folder: &str) -> Result<Vec<Pair>> {
    let mut sizes = BTreeMap::<String, (Option<u64>, Option<u64>)>::new();
    // Parity is written first, so in this order a new object is never seen without it.
    for object in storage.backend().list(folder)? {
        sizes.entry(object.key).or_default().0 = Some(object.size);
    }
    for parity in storage.backend().list(&parity::key_of(folder))? {
        let key = parity.key[parity::FOLDER.len() + 1..].to_owned();
        sizes.entry(key).or_default().1 = Some(parity.size);
    }
    let pair = |(key, (size, parity_size)): (String, _)| {
        Some(Pair { subject: Subject::at(&key)?, key, size, parity_size })
    };
    Ok(sizes.into_iter().filter_map(pair).collect())
}

/// Sets the store's share of parity. The caller holds the store's lock exclusively.
pub(super) fn set_share(storage: &Storage, share: Option<f64>) -> Result<()> {
    // A process that dies here must not leave a copy that contradicts the config.
    storage.backend().delete(SHARE_KEY)?;
    let mut config = storage.config()?;
    config.parity = share;
    storage.replace_config(config)?;
    keep_copy_of_share(storage)
}

pub(super) fn keep_copy_of_share(storage: &Storage) -> Result<()> {
    let Some(share) = storage.config()?.parity else { return Ok(()) };
    let copy = seal(SHARE_KEY, share.to_le_bytes().into());
    storage.backend().put(SHARE_KEY, copy, IfPresent::Replace).map(drop)
}

/// The share that was last set, if the config has lost or changed it.
pub(super) fn lost_share(storage: &Storage) -> Result<Option<f64>> {
    let read_copy = || -> Result<Option<f64>> {
        let sealed = storage.backend().read(SHARE_KEY, None)?.unwrap_or_default();
        let copy = unseal(SHARE_KEY, &sealed).and_then(|bytes| bytes.try_into().ok());
        Ok(copy.map(f64::from_le_bytes).filter(|share| coding::SHARES.contains(share)))
    };
    let (Some(copy), config) = (read_copy()?, storage.reload_config()?) else { return Ok(None) };
    // Reading the copy again tells damage apart from a `protect` that ran in between.
    Ok((config.parity != Some(copy) && read_copy()? == Some(copy)).then_some(copy))
}
