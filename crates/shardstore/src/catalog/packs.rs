//! The list of packs, and what each says that it holds.

use std::collections::BTreeMap;

use crate::format::pack::{self, Entry, Table};
use crate::id::PackId;
use crate::{Result, Store};

pub(crate) const FOLDER: &str = "packs";
/// More than any pack that is written, so that a stray giant cannot exhaust memory.
const MAX_SCANNED_LEN: u64 = 5 << 28;

/// Packs and their sizes.
pub(crate) type Packs = BTreeMap<PackId, u64>;

pub(crate) fn list(store: &Store) -> Result<Packs> {
    let objects = store.backend().list(FOLDER)?;
    Ok(objects.iter().filter_map(|it| Some((PackId::from_key(&it.key)?, it.size))).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Whole,
    /// The table is damaged, and the entries are those that a scan found intact.
    Scanned,
    /// A later version wrote it.
    Unknown,
    Gone,
}

pub(crate) struct Contents {
    pub pack: PackId,
    pub size: u64,
    pub condition: Condition,
    pub entries: Vec<Entry>,
}

/// Reads the packs' tables, a few at a time.
pub(crate) fn read_tables<'a>(
    store: &'a Store,
    packs: &'a [(PackId, u64)],
) -> impl Iterator<Item = Result<Contents>> + 'a {
    let read = |packs| store.request_each(packs, |&(pack, size)| read_table(store, pack, size));
    crate::parallel::flatten(packs.chunks(32).map(read))
}

pub(crate) fn read_table(store: &Store, pack: PackId, size: u64) -> Result<Contents> {
    let (condition, entries) = match read_tail(store, pack, size)? {
        None => (Condition::Gone, Vec::new()),
        Some(Table::Whole(entries)) => (Condition::Whole, entries),
        Some(Table::Unknown) => (Condition::Unknown, Vec::new()),
        Some(_) => match store.backend().read(&pack.key(), Some(0..size.min(MAX_SCANNED_LEN)))? {
            Some(bytes) => (Condition::Scanned, pack::scan(pack, &bytes)),
            None => (Condition::Gone, Vec::new()),
        },
    };
    Ok(Contents { pack, size, condition, entries })
}

pub(super) fn has_whole_table(store: &Store, pack: PackId, size: u64) -> Result<bool> {
    Ok(matches!(read_tail(store, pack, size)?, Some(Table::Whole(_))))
}

/// `None` if the pack has gone.
fn read_tail(store: &Store, pack: PackId, size: u64) -> Result<Option<Table>> {
    // Long enough for nearly every table, so that one request does.
    let mut tail_len = (size / 512).clamp(48 << 10, 1 << 20);
    loop {
        let tail = store.backend().read(&pack.key(), Some(size.saturating_sub(tail_len)..size))?;
        match tail.map(|tail| pack::parse_table(pack, size, &tail)) {
            Some(Table::Longer(len)) if len > tail_len => tail_len = len,
            table => return Ok(table),
        }
    }
}
