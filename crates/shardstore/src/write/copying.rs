//! Moves records into new packs as they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::PackWriter;
use crate::catalog::Catalog;
use crate::format::pack::Entry;
use crate::format::record::Record;
use crate::read::fetch::{Stored, fetch_each};
use crate::read::name_of;
use crate::{Error, Id, Result};

/// Copies out of retired packs the records that `ids` need.
pub(crate) fn rescue(catalog: &Arc<Catalog>, packs: &mut PackWriter, ids: &[Id]) -> Result<()> {
    let mut records = BTreeMap::new();
    for &id in ids {
        let plan = catalog.plan_among(id, |it| Ok(!catalog.damage.is_noted(it.place())))?;
        let plan =
            plan.ok_or_else(|| Error::damaged(name_of(id), "no whole copy of it is left"))?;
        for entry in plan.into_iter().filter(|it| catalog.is_retired(it.pack)) {
            if !catalog.knows(entry.header.id)? {
                records.insert(entry.place(), entry);
            }
        }
    }
    copy_records(catalog, packs, records.into_values())
}

/// Writes these records again as they are. Fails on one that is not intact.
pub(crate) fn copy_records(
    catalog: &Arc<Catalog>,
    packs: &mut PackWriter,
    records: impl IntoIterator<Item = Entry>,
) -> Result<()> {
    let copy = |_, stored: Vec<Stored>| {
        let (stored, entry) = (&stored[0], &stored[0].entry);
        let name = name_of(entry.header.id);
        let gone = || Error::damaged(entry.pack.key(), format!("it has gone, with {name}"));
        let is_intact = entry.header.is_intact(entry.pack, &stored.bytes()?.ok_or_else(gone)?);
        let Some(payload) = stored.payload()?.filter(|_| is_intact) else {
            catalog.damage.note(entry.place());
            return Err(Error::damaged(entry.pack.key(), format!("{name} fails its checksum")));
        };
        catalog.storage().observer().advance(entry.header.stored_len());
        Ok(Record::new(entry.header.clone(), payload))
    };
    fetch_each(
        catalog.storage(),
        records.into_iter().map(Ok),
        |entry| entry.header.stored_len(),
        |entry| Ok(vec![entry.clone()]),
        copy,
        |record| packs.push(record),
    )
}
