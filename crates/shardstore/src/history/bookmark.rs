//! Saves listing a long history in a bucket. A bookmark says where to start listing, and small
//! objects map the ids of older revisions to their keys.
//!
//! Both only save requests. The revisions are still listed, so a bookmark that is stale, late or
//! lost hides none.

use super::keys::Slot;
use crate::backend::IfPresent;
use crate::format::wire::{Cursor, Put, seal, unseal};
use crate::storage::Storage;
use crate::{Result, names};

/// Ids that agree in this many first digits share a folder. No selector has fewer digits.
const FOLDER_DIGITS: usize = 8;

/// Only buckets use bookmarks. A folder's listing is cheap, and cannot start in the middle.
pub(super) fn is_used(storage: &Storage) -> bool {
    storage.costs().gains_from_hints
}

/// A name that sorts just before those of the newer revisions.
pub(super) fn read(storage: &Storage, model: &str) -> Result<Option<String>> {
    let key = key(model);
    let sealed = storage.backend().read(&key, None)?;
    let time = sealed.and_then(|sealed| Cursor(unseal(&key, &sealed)?).number());
    Ok(time.map(|time| format!("{time:020}")))
}

/// Puts the bookmark at `time`, or removes it. The `passed` revisions now lie before it.
pub(super) fn place(
    storage: &Storage,
    model: &str,
    time: Option<u64>,
    passed: &[Slot],
) -> Result<()> {
    let (backend, key) = (storage.backend(), key(model));
    let Some(time) = time else { return backend.delete(&key) };
    storage
        .request_each(passed, |&slot| backend.put(&id_key(model, slot), "", IfPresent::Replace))?;
    let mut bytes = Vec::new();
    bytes.put_number(time);
    backend.put(&key, seal(&key, bytes), IfPresent::Replace).map(drop)
}

/// The revisions that the bookmark has passed, and whose ids begin with these eight or more digits.
pub(super) fn passed_with(storage: &Storage, model: &str, digits: &str) -> Result<Vec<Slot>> {
    let (backend, mut found) = (storage.backend(), Vec::new());
    for name in backend.children(&id_folder(model, digits))? {
        if let Some(slot) =
            Slot::from_name(&name).filter(|it| it.id.to_string().starts_with(digits))
            && super::read_object(storage, model, slot, Some(0..0))?.is_some()
        {
            found.push(slot);
        }
    }
    Ok(found)
}

/// Drops the note of a revision that has been deleted.
pub(crate) fn drop_id(storage: &Storage, model: &str, slot: Slot) -> Result<()> {
    if is_used(storage) { storage.backend().delete(&id_key(model, slot)) } else { Ok(()) }
}

fn key(model: &str) -> String {
    format!("bookmarks/{}", names::escape(model))
}

fn id_folder(model: &str, digits: &str) -> String {
    format!("ids/{}/{}", names::escape(model), &digits[..FOLDER_DIGITS])
}

fn id_key(model: &str, slot: Slot) -> String {
    format!("{}/{}", id_folder(model, &slot.id.short()), slot.name())
}
