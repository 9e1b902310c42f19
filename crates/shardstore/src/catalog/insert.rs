//! Adds the records of packs to the index. The keys are divided among threads, so that no two
//! update the same one.

use rocksdb::WriteBatch;

use super::directories::names_of;
use super::index::{self, Index, key, pointer_key, stem};
use super::packs::{Condition, Contents};
use super::rocks;
use crate::format::config::Feature;
use crate::format::pack::Entry;
use crate::parallel::{LOOKUPS_PER_JOB, fan_out};
use crate::storage::Storage;
use crate::{Id, Result};

/// A pack gets pointers in place of full entries if it has many records, and they are small.
const LEAST_RECORDS_FOR_POINTERS: usize = 16;
const SMALL_RECORD_LEN: u64 = 32 << 10;

/// What a record adds to the value of one key.
#[derive(Clone, Copy)]
struct Addition<'a> {
    prefix: u8,
    id: Id,
    entry: &'a Entry,
}

pub(super) fn gets_pointers(storage: &Storage, pack: &Contents) -> Result<bool> {
    // In a store without leases an earlier version may share the index, and it cannot read
    // pointers.
    Ok(storage.config()?.has(Feature::Leases)
        && pack.condition == Condition::Whole
        && pack.entries.len() >= LEAST_RECORDS_FOR_POINTERS
        && pack.size / (pack.entries.len() as u64) < SMALL_RECORD_LEN)
}

pub(super) fn insert(storage: &Storage, index: &Index, packs: &[Contents]) -> Result<()> {
    let records: usize = packs.iter().map(|pack| pack.entries.len()).sum();
    let jobs = (records / LOOKUPS_PER_JOB as usize).clamp(1, 256);
    let mut shares = vec![Vec::new(); jobs];
    let mut add = |prefix, id: Id, entry| {
        shares[usize::from(id.0[0]) * jobs / 256].push(Addition { prefix, id, entry });
    };
    for pack in packs {
        let gets_pointers = gets_pointers(storage, pack)?;
        for entry in &pack.entries {
            if gets_pointers {
                names_of(entry).for_each(|id| add(index::POINTERS, id, entry));
            } else {
                add(index::RECORDS, entry.header.id, entry);
                entry
                    .header
                    .kind
                    .subject()
                    .into_iter()
                    .for_each(|it| add(index::LAYOUTS, it, entry));
            }
        }
    }
    fan_out(storage.workers.threads(), &shares, |share| apply(index, share))?;
    let mut batch = WriteBatch::default();
    for Contents { pack, size, condition, .. } in packs {
        let mut value = size.to_le_bytes().to_vec();
        value.extend((*condition != Condition::Whole).then_some(index::WITHOUT_DIRECTORY));
        batch.put(key(index::PACKS, &pack.0), value);
    }
    index.checked(index.db.write_opt(batch, &rocks::unlogged()))
}

fn apply(index: &Index, additions: &[Addition]) -> Result<()> {
    let mut keyed = Vec::from_iter(additions.iter().map(|it| match it.prefix {
        index::POINTERS => (pointer_key(it.id), it),
        prefix => (key(prefix, &it.id.0), it),
    }));
    keyed.sort_by(|a, b| a.0.cmp(&b.0));
    let mut batch = WriteBatch::default();
    for same in keyed.chunk_by(|a, b| a.0 == b.0) {
        let (key, Addition { prefix, id, .. }) = &same[0];
        let entries = same.iter().map(|(_, addition)| addition.entry);
        let mut value = Vec::new();
        match *prefix {
            index::POINTERS => {
                let stems = merged(index.pointers(*id)?, entries.map(|it| stem(it.pack)), |it| *it);
                value.extend(stems.as_flattened());
            }
            index::LAYOUTS => {
                let layouts = merged(index.layouts(*id)?, entries.map(|it| it.header.id), |it| *it);
                value.extend(layouts.iter().flat_map(|layout| layout.0));
            }
            _ => {
                let records = merged(index.entries(*id)?, entries.cloned(), Entry::place);
                records.iter().for_each(|entry| entry.write_after_id(&mut value));
            }
        }
        batch.put(key, value);
    }
    index.checked(index.db.write_opt(batch, &rocks::unlogged()))
}

/// `items` and then `added`, each of which replaces an earlier one of the same name.
fn merged<T, N: PartialEq>(
    mut items: Vec<T>,
    added: impl Iterator<Item = T>,
    name: impl Fn(&T) -> N,
) -> Vec<T> {
    for item in added {
        items.retain(|earlier| name(earlier) != name(&item));
        items.push(item);
    }
    items
}
