//! Saves what is good in damaged packs, and rebuilds the index.

use serde::Serialize;

use super::reach::assess_revisions;
use super::scrub::{Scrubbed, scrub};
use super::verify::Damaged;
use crate::backend::IfPresent;
use crate::catalog::Catalog;
use crate::catalog::packs::{self, Packs};
use crate::error::unless_damaged;
use crate::format::record::Record;
use crate::history::History;
use crate::id::PackId;
use crate::lock::{Lock, Mode};
use crate::read::fetch::{Stored, fetch_each, fetch_route};
use crate::read::{Reader, decode_steps, name_of};
use crate::write::PackWriter;
use crate::{Error, Id, Result, Store};

/// What a repair did, and what it could not mend.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RepairReport {
    /// Whether every revision and tag is whole now.
    pub ok: bool,
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// Whether the store's `config` was written anew.
    pub rewrote_config: bool,
    /// The damaged packs, each replaced by its good records.
    pub replaced_packs: Vec<String>,
    /// The records that were saved from them.
    pub saved_records: u64,
    /// The records in their tables that were not.
    pub lost_records: u64,
    /// What stays damaged until a good copy of its file is committed.
    pub damaged: Vec<Damaged>,
    /// Tags that pin nothing.
    pub damaged_objects: Vec<String>,
}

impl Store {
    /// Rebuilds the index, decodes every record, and replaces each damaged pack by one with its
    /// good records, even where the pack's table is gone.
    pub fn repair(&self, dry_run: bool) -> Result<RepairReport> {
        let mut report = RepairReport { dry_run, ..RepairReport::default() };
        if unless_damaged(self.config())?.is_none() {
            report.rewrote_config = true;
            if dry_run {
                return Ok(report);
            }
            self.write_config(IfPresent::Replace)?;
        }
        let lock =
            (!dry_run).then(|| Lock::on_store(self, Mode::Exclusive, "repair")).transpose()?;
        let histories = History::of_all_models(self)?;
        let reader = Reader {
            catalog: if dry_run { Catalog::open(self)? } else { Catalog::rebuilt(self)? },
        };
        let (listed, damage) = (reader.catalog.view().packs.clone(), &reader.catalog.damage);
        scrub(&reader, &listed, &Packs::new(), &mut Scrubbed::default())?;
        let bad: Vec<PackId> =
            listed.keys().copied().filter(|it| damage.was_found_in(*it)).collect();

        self.observer.begin("repairing", bad.iter().map(|pack| listed[pack]).sum());
        for &pack in &bad {
            let mut packs = PackWriter::new(self);
            let saved = salvage(&reader, (pack, listed[&pack]), &mut report, |record| {
                if dry_run { Ok(()) } else { packs.push(record) }
            })?;
            packs.flush()?;
            if let Some(lock) = &lock {
                reader.catalog.refresh()?;
                saved.into_iter().try_for_each(|id| prove_without(&reader, id, pack))?;
                lock.check()?;
                self.backend().delete(&pack.key())?;
                reader.catalog.refresh()?;
            }
            report.replaced_packs.push(pack.key());
            self.observer.advance(listed[&pack]);
        }
        if !dry_run {
            damage.rewrite(|(pack, _)| {
                !listed.contains_key(&pack) && reader.catalog.size_of(pack).is_some()
            })?;
        }
        let left = assess_revisions(&reader, &histories)?.concluded();
        (report.ok, report.damaged, report.damaged_objects) =
            (left.ok, left.damaged, left.damaged_objects);
        Ok(report)
    }
}

/// Gives `keep` the good records of a pack, and returns the ids of those that decoded.
fn salvage(
    reader: &Reader,
    (pack, size): (PackId, u64),
    report: &mut RepairReport,
    mut keep: impl FnMut(Record) -> Result<()>,
) -> Result<Vec<Id>> {
    let entries = packs::read_table(reader.store(), pack, size)?.entries;
    let mut decoded = Vec::new();
    fetch_each(
        reader.store(),
        entries.into_iter().map(Ok),
        |entry| entry.header.len.into(),
        |entry| Ok(vec![*entry]),
        |_, stored| judge(reader, &stored[0]),
        |verdict| {
            let Some((record, has_decoded)) = verdict else {
                report.lost_records += 1;
                return Ok(());
            };
            report.saved_records += 1;
            decoded.extend(has_decoded.then_some(record.header.id));
            keep(record)
        },
    )?;
    Ok(decoded)
}

/// The record, if it is worth keeping, and whether it was decoded.
fn judge(reader: &Reader, stored: &Stored) -> Result<Option<(Record, bool)>> {
    let (header, pack) = (stored.entry.header, stored.entry.pack);
    let record = stored
        .bytes()?
        .ok_or_else(|| Error::damaged(pack.key(), "it went away during the repair"))?;
    let Some(payload) = stored.payload()? else { return Ok(None) };
    let base =
        header.base.map_or(Ok(Some(Vec::new())), |base| unless_damaged(reader.record(base.id)))?;
    let has_decoded = base.is_some();
    let is_good = match base {
        // A payload that decodes is good even where its frame is not.
        Some(mut bytes) => header.decodes_right(&payload, &mut bytes),
        // A delta whose base is lost comes back to life with that base.
        None => header.is_intact(pack, &record),
    };
    Ok(is_good.then(|| (Record::new(header, payload), has_decoded)))
}

/// Reads `id` back from records outside `pack`, before that is deleted (invariant 9).
fn prove_without(reader: &Reader, id: Id, pack: PackId) -> Result<()> {
    let (catalog, mut failed) = (&reader.catalog, Vec::new());
    // The chain may need a record of a later damaged pack, whose frame alone is bad.
    while let Some(chain) =
        catalog.chain_among(id, |it| Ok(it.pack != pack && !failed.contains(&it.place())))?
    {
        match decode_steps(&fetch_route(reader.store(), chain), Vec::new())? {
            Ok(_) => return Ok(()),
            Err(bad) => failed.push(bad.entry.place()),
        }
    }
    Err(Error::damaged(name_of(id), "its new copy does not read back"))
}
