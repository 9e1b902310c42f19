//! Keeps parity for packs and revision objects. It also keeps a *sign* for each revision: an empty
//! object that shows that the revision should exist.
//!
//! Both follow from writing and deleting through [`Layer`], so no operation has to know of them.

mod healer;
mod layer;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

pub(crate) use self::healer::{Healer, is_unreadable};
pub(crate) use self::layer::Layer;
use crate::backend::{Backend, IfPresent};
use crate::format::config::{Config, Feature};
use crate::format::pack::{Directory, parse_directory};
use crate::format::parity;
use crate::id::PackId;
use crate::{Id, Result};

/// An object's parity lies at the object's key within this folder.
pub(crate) const FOLDER: &str = "parity";
/// Has an empty object for each revision, so that it cannot vanish unnoticed.
pub(crate) const SIGNS: &str = "published";

/// The store's config, once it has been read.
pub(crate) type KnownConfig = Arc<Mutex<Option<Config>>>;

/// What an object is, if it is of a kind that has parity.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Pack(PackId),
    Revision(Id),
}

impl Subject {
    pub fn at(key: &str) -> Option<Self> {
        let revision = || Id::from_hex(split_revision(key)?.1.rsplit('-').next()?);
        PackId::from_key(key).map(Self::Pack).or_else(|| revision().map(Self::Revision))
    }

    /// Whether `bytes` pass every checksum that the object has of its own.
    pub fn is_whole(self, bytes: &[u8]) -> bool {
        let pack = match self {
            Self::Revision(id) => return Id::of(bytes) == id,
            Self::Pack(pack) => pack,
        };
        let Directory::Whole(entries) = parse_directory(pack, bytes.len() as u64, bytes) else {
            return false;
        };
        entries.iter().all(|entry| {
            let record = bytes.get(entry.range().start as usize..entry.range().end as usize);
            record.is_some_and(|record| entry.header.is_intact(pack, record))
        })
    }

    /// The share of parity that this object gets in a store with `share`. A revision object is
    /// small and everything else depends on it, so it gets enough to be rebuilt from nothing.
    pub fn share(self, share: f64) -> f64 {
        if matches!(self, Self::Revision(_)) { 1.0 } else { share }
    }

    /// Stores the parity of `parts`, which are the whole object at `key`.
    pub fn protect(
        self,
        backend: &dyn Backend,
        key: &str,
        parts: &[Bytes],
        share: f64,
    ) -> Result<()> {
        let parity = parity::encode(key, parts, self.share(share));
        backend.write(&key_of(key), &parity, IfPresent::Replace).map(drop)
    }
}

/// The key of the parity of the object at `key`.
pub(crate) fn key_of(key: &str) -> String {
    format!("{FOLDER}/{key}")
}

/// The key of the sign of the revision at `key`.
pub(crate) fn sign_of(key: &str) -> Option<String> {
    split_revision(key).map(|(model, name)| format!("{SIGNS}/{model}/{name}"))
}

/// The key of the revision whose sign is at `key`.
pub(crate) fn signed_by(key: &str) -> Option<String> {
    let (model, name) = key.strip_prefix(SIGNS)?.strip_prefix('/')?.split_once('/')?;
    Some(format!("models/{model}/revisions/{name}"))
}

fn split_revision(key: &str) -> Option<(&str, &str)> {
    let (model, rest) = key.strip_prefix("models/")?.split_once('/')?;
    Some((model, rest.strip_prefix("revisions/")?))
}

fn may_have_parity(config: &KnownConfig) -> bool {
    config.lock().as_ref().is_some_and(|config| config.has(Feature::Parity))
}

fn share_in(config: &KnownConfig) -> Option<f64> {
    config.lock().as_ref()?.parity
}
