//! The part of `repair` that puts objects and their parity back as they were written.

use super::coverage::{Pair, each_pair};
use super::vanished::vanished;
use crate::Result;
use crate::backend::IfPresent;
use crate::error::unless_damaged;
use crate::history::{History, keys};
use crate::lock::Lock;
use crate::parity;
use crate::storage::Storage;

/// Writes an empty object in place of each revision that has vanished. It then counts as a damaged
/// revision, which can be restored from parity, pulled again or forgotten.
pub(super) fn hold_places_of_vanished(storage: &Storage, lock: &Lock) -> Result<()> {
    for (model, slot) in vanished(storage, &History::of_all_models(storage)?)? {
        lock.put_fenced(&keys::revision(&model, slot), Default::default(), IfPresent::Keep)?;
    }
    Ok(())
}

/// Reads every revision object, forgotten or not, so that the healer meets the damaged ones.
pub(super) fn read_revisions(storage: &Storage, histories: &[History]) -> Result<()> {
    let has_parity = storage.config()?.parity.is_some();
    for history in histories.iter().filter(|_| has_parity) {
        history.slots.chunks(256).try_for_each(|slots| history.readable(slots).map(drop))?;
    }
    Ok(())
}

/// Writes each object that the healer has mended, and gives their keys. Without the lock it only
/// names them.
pub(super) fn rewrite_healed(storage: &Storage, lock: Option<&Lock>) -> Result<Vec<String>> {
    let mut rewritten = Vec::new();
    for key in storage.healer.healed() {
        if let Some(lock) = lock {
            let Some(object) = storage.healer.mended(&key, storage.observer())? else { continue };
            match key.starts_with(keys::MODELS) {
                true => lock.put_fenced(&key, object, IfPresent::Replace)?,
                false => lock
                    .check()
                    .and_then(|()| storage.backend().put(&key, object, IfPresent::Replace))?,
            };
        }
        rewritten.push(key);
    }
    Ok(rewritten)
}

/// Makes the parity that is damaged or missing, and deletes that of objects that are gone. Gives
/// the keys of what was damaged, and how many were missing. Without the lock it only counts.
pub(super) fn renew_parity(storage: &Storage, lock: Option<&Lock>) -> Result<(Vec<String>, u64)> {
    let (mut damaged, mut missing) = (Vec::new(), 0);
    let Some(share) = storage.config()?.parity else { return Ok((damaged, missing)) };
    let renew = |pair: &Pair| match (pair.size, lock) {
        (None, None) => Ok(false),
        (None, Some(_)) => storage.backend().delete(&parity::key_of(&pair.key)).map(|()| false),
        _ if pair.parity_size.is_some() && !pair.has_damaged_parity(storage)? => Ok(false),
        (_, None) => Ok(true),
        (_, Some(_)) => Ok(unless_damaged(pair.protect(storage, share))?.flatten().is_some()),
    };
    each_pair(storage, |pairs| {
        lock.map(Lock::check).transpose()?;
        storage.workers.pipeline(
            pairs.iter().map(Ok),
            |pair| Ok(renew(pair)?.then_some(pair)),
            |renewed| {
                match renewed {
                    Some(pair) if pair.parity_size.is_some() => {
                        damaged.push(parity::key_of(&pair.key));
                    }
                    Some(_) => missing += 1,
                    None => {}
                }
                Ok(())
            },
        )
    })?;
    Ok((damaged, missing))
}
