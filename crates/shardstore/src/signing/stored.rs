//! The bundles that a store keeps beside its revisions.
//!
//! They lie outside `models/`, because an earlier version's `gc` stops at any unknown object there.
//! Each is named by its hash, so damage can be found without the key, and no bundle can overwrite
//! another.

use std::collections::HashSet;

use bytes::Bytes;

use super::bundle::MAX_BUNDLE_LEN;
use crate::backend::IfPresent;
use crate::history::History;
use crate::storage::Storage;
use crate::{Id, Notice, Result, Revision, names};

const FOLDER: &str = "signatures";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StoredBundle {
    model: String,
    revision: Id,
    /// The fingerprint of the key that it is said to be made with.
    pub signer: String,
    hash: Id,
}

impl StoredBundle {
    /// Those of one revision, sorted by signer.
    pub fn of(storage: &Storage, revision: &Revision) -> Result<Vec<Self>> {
        let mut bundles = list(storage, &folder_of(revision.model()))?;
        bundles.retain(|bundle| bundle.revision == revision.id());
        Ok(bundles)
    }

    pub fn add(
        storage: &Storage,
        revision: &Revision,
        signer: &str,
        bundle: Bytes,
    ) -> Result<bool> {
        let (model, revision) = (revision.model().to_owned(), revision.id());
        Self { model, revision, signer: signer.into(), hash: Id::of(&bundle) }.put(storage, bundle)
    }

    /// `None` if it has gone, or is damaged, which the observer is told.
    pub fn read(&self, storage: &Storage) -> Result<Option<Bytes>> {
        let bytes = self.read_unchecked(storage)?;
        if bytes.as_ref().is_some_and(|bytes| Id::of(bytes) != self.hash) {
            storage.observer().notice(&Notice::FoundDamage(self.key()));
            return Ok(None);
        }
        Ok(bytes)
    }

    fn read_unchecked(&self, storage: &Storage) -> Result<Option<Bytes>> {
        storage.backend().read(&self.key(), Some(0..MAX_BUNDLE_LEN))
    }

    /// Says whether the store lacked a whole copy.
    fn put(&self, storage: &Storage, bundle: Bytes) -> Result<bool> {
        if self.read_unchecked(storage)?.as_ref() == Some(&bundle) {
            return storage.backend().make_durable(&self.key()).map(|()| false);
        }
        storage.backend().put(&self.key(), bundle, IfPresent::Replace)
    }

    fn key(&self) -> String {
        format!("{}/{}-{}-{}", folder_of(&self.model), self.revision, self.signer, self.hash)
    }

    fn from_key(key: &str) -> Option<Self> {
        let (model, name) = key.strip_prefix(FOLDER)?.strip_prefix('/')?.split_once('/')?;
        let [revision, signer, hash] = *Vec::from_iter(name.split('-')) else { return None };
        let parsed = Self {
            model: names::unescape(model).filter(|it| names::check_model(it).is_ok())?,
            revision: Id::from_hex(revision)?,
            signer: Id::from_hex(signer)?.to_string(),
            hash: Id::from_hex(hash)?,
        };
        (parsed.key() == key).then_some(parsed)
    }
}

/// One listing of a model's bundles, from which `push` and `pull` copy.
pub(crate) struct ModelSignatures<'a> {
    storage: &'a Storage,
    bundles: Vec<StoredBundle>,
}

impl<'a> ModelSignatures<'a> {
    pub fn list(storage: &'a Storage, model: &str) -> Result<Self> {
        Ok(Self { storage, bundles: list(storage, &folder_of(model))? })
    }

    /// Gives `destination` those of `revision`, and says how many it lacked.
    pub fn copy(&self, revision: Id, destination: &Storage) -> Result<usize> {
        let mut gained = 0;
        for bundle in self.bundles.iter().filter(|bundle| bundle.revision == revision) {
            if let Some(bytes) = bundle.read(self.storage)? {
                gained += usize::from(bundle.put(destination, bytes)?);
            }
        }
        Ok(gained)
    }
}

/// Deletes the signatures whose revision is gone. `gc` calls this after it has deleted revisions,
/// so that `forget --undo` after a crash never brings one back unsigned.
pub(crate) fn drop_orphans(storage: &Storage) -> Result<()> {
    // Bundles are listed before revisions. A bundle is written after its revision, so none then
    // looks orphaned by mistake.
    let bundles = list(storage, FOLDER)?;
    for of_model in bundles.chunk_by(|a, b| a.model == b.model) {
        let history = History::load(storage, &of_model[0].model)?;
        let present: HashSet<Id> = history.slots.iter().map(|slot| slot.id).collect();
        let orphans = Vec::from_iter(of_model.iter().filter(|it| !present.contains(&it.revision)));
        storage.request_each(&orphans, |orphan| storage.backend().delete(&orphan.key()))?;
    }
    Ok(())
}

/// The keys of the bundles that do not match their hash.
pub(crate) fn damaged_bundles(storage: &Storage) -> Result<Vec<String>> {
    let keys = storage.request_each(&list(storage, FOLDER)?, |bundle| {
        let bytes = bundle.read_unchecked(storage)?;
        Ok(bytes.filter(|bytes| Id::of(bytes) != bundle.hash).map(|_| bundle.key()))
    })?;
    Ok(keys.into_iter().flatten().collect())
}

fn folder_of(model: &str) -> String {
    format!("{FOLDER}/{}", names::escape(model))
}

fn list(storage: &Storage, folder: &str) -> Result<Vec<StoredBundle>> {
    let objects = storage.backend().list(folder)?;
    let mut bundles =
        Vec::from_iter(objects.iter().filter_map(|it| StoredBundle::from_key(&it.key)));
    bundles.sort();
    Ok(bundles)
}
