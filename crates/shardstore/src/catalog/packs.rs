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
    let contents = |condition, entries| Ok(Contents { pack, size, condition, entries });
    let read = |range| store.backend().read(&pack.key(), Some(range));
    // Long enough for nearly every table, so that one request does.
    let mut tail_len = (size / 512).clamp(48 << 10, 1 << 20);
    loop {
        let Some(tail) = read(size.saturating_sub(tail_len)..size)? else {
            return contents(Condition::Gone, Vec::new());
        };
        match pack::parse_table(pack, size, &tail) {
            Table::Whole(entries) => return contents(Condition::Whole, entries),
            Table::Unknown => return contents(Condition::Unknown, Vec::new()),
            Table::Longer(len) if len > tail_len => tail_len = len,
            Table::Longer(_) | Table::Damaged => break,
        }
    }
    match read(0..size.min(MAX_SCANNED_LEN))? {
        Some(bytes) => contents(Condition::Scanned, pack::scan(pack, &bytes)),
        None => contents(Condition::Gone, Vec::new()),
    }
}
