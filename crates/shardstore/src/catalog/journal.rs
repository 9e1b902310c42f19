//! The journal tells the machines that use a large store which packs were added or deleted, so that
//! they need not list all packs. It only saves time: a writer checks each pack that it relies on,
//! and a reader that cannot find a record lists the store.

use std::collections::BTreeMap;

use crate::Result;
use crate::backend::IfPresent;
use crate::format::notes;
use crate::id::PackId;
use crate::storage::Storage;

const FOLDER: &str = "journal";
/// This many entries are read again after a listing, since they may have been added during it.
const OVERLAP: u64 = 256;
/// `gc` keeps this many entries. A machine that is further behind lists the store.
const KEPT: u64 = 10_000;

/// Packs with their sizes, where [`GONE`] stands for a deleted one.
pub(super) type Changes = BTreeMap<PackId, u64>;
pub(super) const GONE: u64 = u64::MAX;

fn key(number: u64) -> String {
    format!("{FOLDER}/{number:020}")
}

fn numbers(storage: &Storage) -> Result<Vec<u64>> {
    let names = storage.backend().children(FOLDER)?;
    let mut numbers: Vec<u64> = names.iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort();
    Ok(numbers)
}

/// The entry from which to go on after a listing of the packs. `None` if there is no journal.
pub(super) fn position_after_listing(storage: &Storage) -> Result<Option<u64>> {
    let numbers = numbers(storage)?;
    let Some(&last) = numbers.last() else { return Ok(None) };
    let unbroken = numbers.iter().rev().zip((0..=last).rev()).take_while(|(a, b)| *a == b).count();
    Ok(Some(last - (unbroken as u64 - 1).min(OVERLAP)))
}

/// The last entry's number, and what the entries after `position` say. `None` if some are lost.
pub(super) fn since(storage: &Storage, position: u64) -> Result<Option<(u64, Changes)>> {
    let (mut changes, mut next, mut count) = (Changes::new(), position, 3);
    loop {
        let keys: Vec<String> = (next..next.saturating_add(count)).map(key).collect();
        let bodies = storage.request_each(&keys, |key| storage.backend().read(key, None))?;
        if keys.is_empty() {
            return Ok(None);
        }
        for (key, body) in keys.iter().zip(bodies) {
            let Some(body) = body else {
                return Ok((next > position).then(|| (next - 1, changes)));
            };
            if next > position {
                let Some(packs) = notes::parse(key, &body) else { return Ok(None) };
                changes.extend(packs);
            }
            next += 1;
        }
        count = (count * 2).min(32);
    }
}

/// Adds an entry, somewhere after `position`.
pub(super) fn append(storage: &Storage, position: Option<u64>, changes: &Changes) -> Result<()> {
    let last_listed = || Ok::<_, crate::Error>(numbers(storage)?.last().copied().unwrap_or(0));
    let mut last = position.map_or_else(last_listed, Ok)?;
    loop {
        let key = key(last.saturating_add(1));
        let body = notes::encode(&key, changes.iter().map(|(pack, size)| (*pack, *size)));
        if storage.backend().put(&key, body, IfPresent::Keep)? || last == u64::MAX {
            return Ok(());
        }
        storage.workers.go_on()?;
        last = since(storage, last + 1)?.map_or_else(last_listed, |(last, _)| Ok(last))?;
    }
}

/// Deletes the old entries.
pub(crate) fn trim(storage: &Storage) -> Result<()> {
    let mut numbers = numbers(storage)?;
    let last = numbers.last().copied().unwrap_or(0);
    numbers.retain(|number| last - number >= KEPT);
    storage.request_each(&numbers, |number| storage.backend().delete(&key(*number))).map(drop)
}
