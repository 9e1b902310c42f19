//! The list of packs, and what each says that it holds.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::Result;
use crate::format::pack::{self, Directory, Entry};
use crate::id::PackId;
use crate::storage::Storage;

pub(crate) const FOLDER: &str = "packs";
/// Larger than any pack that is written. It keeps a huge stray object from exhausting memory.
const MAX_SCANNED_LEN: u64 = 5 << 28;

/// Packs and their sizes.
pub(crate) type Packs = BTreeMap<PackId, u64>;

pub(crate) fn list(storage: &Storage) -> Result<Packs> {
    Ok(list_with_times(storage)?.into_iter().map(|(pack, size, _)| (pack, size)).collect())
}

/// Each pack with its size, and when it was written by the store's clock.
pub(crate) fn list_with_times(storage: &Storage) -> Result<Vec<(PackId, u64, SystemTime)>> {
    let objects = storage.backend().list(FOLDER)?.into_iter();
    Ok(objects.filter_map(|it| Some((PackId::from_key(&it.key)?, it.size, it.modified))).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Whole,
    /// The directory is damaged, and the entries are those that a scan found intact.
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

/// Reads the packs' directories, a few at a time.
pub(crate) fn read_directories<'a>(
    storage: &'a Storage,
    packs: &'a [(PackId, u64)],
) -> impl Iterator<Item = Result<Contents>> + 'a {
    let read =
        |packs| storage.request_each(packs, |&(pack, size)| read_directory(storage, pack, size));
    crate::parallel::flatten(packs.chunks(32).map(read))
}

pub(crate) fn read_directory(storage: &Storage, pack: PackId, size: u64) -> Result<Contents> {
    let (condition, entries) = match read_tail(storage, pack, size)? {
        None => (Condition::Gone, Vec::new()),
        Some(Directory::Whole(entries)) => (Condition::Whole, entries),
        Some(Directory::Unknown) => (Condition::Unknown, Vec::new()),
        Some(_) => match storage.backend().read(&pack.key(), Some(0..size.min(MAX_SCANNED_LEN)))? {
            Some(bytes) => (Condition::Scanned, pack::scan(pack, &bytes)),
            None => (Condition::Gone, Vec::new()),
        },
    };
    Ok(Contents { pack, size, condition, entries })
}

pub(super) fn has_whole_directory(storage: &Storage, pack: PackId, size: u64) -> Result<bool> {
    Ok(matches!(read_tail(storage, pack, size)?, Some(Directory::Whole(_))))
}

/// `None` if the pack has gone.
fn read_tail(storage: &Storage, pack: PackId, size: u64) -> Result<Option<Directory>> {
    storage.or_mended(
        &pack.key(),
        read_stored_tail(storage, pack, size),
        |directory| matches!(directory, Directory::Whole(_) | Directory::Unknown),
        |whole| pack::parse_directory(pack, whole.len() as u64, &whole),
    )
}

fn read_stored_tail(storage: &Storage, pack: PackId, size: u64) -> Result<Option<Directory>> {
    // Long enough for nearly every directory, so that one request is enough.
    let mut tail_len = (size / 512).clamp(48 << 10, 1 << 20);
    loop {
        let tail =
            storage.backend().read(&pack.key(), Some(size.saturating_sub(tail_len)..size))?;
        match tail.map(|tail| pack::parse_directory(pack, size, &tail)) {
            Some(Directory::Longer(len)) if len > tail_len => tail_len = len,
            directory => return Ok(directory),
        }
    }
}
