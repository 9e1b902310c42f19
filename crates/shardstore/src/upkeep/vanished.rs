//! Finds the revisions whose objects have gone although nobody deleted them.

use std::collections::HashSet;

use crate::Result;
use crate::backend::IfPresent;
use crate::format::config::Feature;
use crate::history::keys::{self, Key, Slot};
use crate::history::{History, traces};
use crate::names;
use crate::parity::{SIGNS, key_of, sign_of, signed_by};
use crate::storage::Storage;

/// The vanished revisions, each with its model. `histories` covers all models, and may be slightly
/// out of date.
pub(crate) fn vanished(storage: &Storage, histories: &[History]) -> Result<Vec<(String, Slot)>> {
    let (backend, listed) = (storage.backend(), keys_of(histories, |it| it.slots.clone()));
    let mut gone = Vec::new();
    for sign in backend.list(SIGNS)? {
        let Some(key) = signed_by(&sign.key).filter(|key| !listed.contains(key)) else { continue };
        let model = key.split('/').nth(1).and_then(names::unescape);
        let Some(model) = model.filter(|model| names::check_model(model).is_ok()) else { continue };
        let Some(Key::Revision(slot)) = keys::parse(&model, &key) else { continue };
        // A sign is written after its revision and deleted before it, so reading in this order
        // gives no false alarm.
        if backend.read(&key, Some(0..0))?.is_none() && backend.read(&sign.key, None)?.is_some() {
            gone.push((model, slot));
        }
    }
    gone.sort();
    let mut vanished = Vec::new();
    for of_model in gone.chunk_by(|a, b| a.0 == b.0) {
        let history = History::load(storage, &of_model[0].0)?;
        let traced: HashSet<_> =
            traces::of_model(&history)?.iter().map(|trace| trace.revision).collect();
        for (model, slot) in of_model.iter().filter(|(_, slot)| !history.is_forgotten(slot.id)) {
            // A trace normally means that `gc` deleted the revision, and the sign was written by a
            // late request. But if the revision has a hint or parity, a pull restored it since, and
            // it has really vanished.
            let parity = key_of(&keys::revision(model, *slot));
            if !traced.contains(&slot.id)
                || history.hinted.contains(&slot.id)
                || backend.read(&parity, Some(0..0))?.is_some()
            {
                vanished.push((model.clone(), *slot));
            }
        }
    }
    Ok(vanished)
}

/// Gives a sign to each live revision that has none, such as those from before an upgrade.
pub(super) fn sign_all(storage: &Storage) -> Result<()> {
    if !storage.config()?.has(Feature::Parity) {
        return Ok(());
    }
    let (backend, histories) = (storage.backend(), History::of_all_models(storage)?);
    let mut lacking: HashSet<String> =
        keys_of(&histories, History::live).iter().filter_map(|key| sign_of(key)).collect();
    backend.list(SIGNS)?.iter().for_each(|sign| _ = lacking.remove(&sign.key));
    let sign = |key: &String| backend.put(key, "", IfPresent::Replace);
    storage.request_each(&Vec::from_iter(lacking), sign).map(drop)
}

fn keys_of(histories: &[History], slots: impl Fn(&History) -> Vec<Slot>) -> HashSet<String> {
    let keys = histories.iter().flat_map(|history| {
        slots(history).into_iter().map(|slot| keys::revision(&history.model, slot))
    });
    keys.collect()
}
