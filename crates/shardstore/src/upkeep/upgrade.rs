//! Gives a store that an earlier version made the features of this one.

use serde::Serialize;

use super::vanished::sign_all;
use crate::Result;
use crate::format::config::{self, Feature};
use crate::history::{History, keys};
use crate::lock::{Lock, Mode};
use crate::storage::Storage;

/// What an upgrade added, or would add.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UpgradeReport {
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// Empty if the store had every feature already.
    pub added: Vec<AddedFeature>,
}

/// A feature in an [`UpgradeReport`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AddedFeature {
    /// Its name in the store's config.
    pub name: &'static str,
    /// What the feature is good for, worded to fit inside a sentence.
    pub benefit: &'static str,
}

pub(crate) fn upgrade(storage: &Storage, dry_run: bool) -> Result<UpgradeReport> {
    let config = storage.reload_config()?;
    let lacking = Feature::ALL.into_iter().filter(|feature| !config.has(*feature));
    let added: Vec<_> =
        lacking.map(|it| AddedFeature { name: it.name(), benefit: it.benefit() }).collect();
    if !dry_run && !added.is_empty() {
        // The exclusive lock waits for any earlier version that is still running.
        let lock = Lock::on_store(storage, Mode::Exclusive, "upgrade")?;
        lock.check()?;
        if !config.has(Feature::Leases) {
            drop_hints(storage)?;
        }
        storage.add_all_features()?;
        sign_all(storage)?;
    } else if !dry_run {
        // An earlier upgrade may have died before its config was durable.
        storage.backend().make_durable(config::KEY)?;
        sign_all(storage)?;
    }
    Ok(UpgradeReport { dry_run, added })
}

/// Deletes all hints. With leases `gc` trusts them, but those that an earlier version wrote may
/// lack packs. The next `gc` writes new ones.
fn drop_hints(storage: &Storage) -> Result<()> {
    for History { model, hinted, .. } in History::of_all_models(storage)? {
        storage.request_each(&hinted, |&id| storage.backend().delete(&keys::hint(&model, id)))?;
    }
    Ok(())
}
