//! Rewrites what parity can mend, saves what is good in other damaged packs, and rebuilds the index.

use std::sync::Arc;

use serde::Serialize;

use super::coverage::{keep_copy_of_share, lost_share, set_share};
use super::reach::assess_revisions;
use super::report::Damaged;
use super::rewrite::{hold_places_of_vanished, read_revisions, renew_parity, rewrite_healed};
use super::scrub::{Scrubbed, scrub};
use super::vanished::{sign_all, vanished};
use crate::catalog::Catalog;
use crate::catalog::packs::{self, Packs};
use crate::error::unless_damaged;
use crate::format::record::Record;
use crate::history::History;
use crate::id::PackId;
use crate::lock::{Lock, Mode};
use crate::read::fetch::{Stored, fetch_each, fetch_route};
use crate::read::{Reader, decode_steps, name_of};
use crate::storage::Storage;
use crate::write::{PackWriter, hints};
use crate::{Error, Id, Result};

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
    /// The damaged objects that were restored from their parity, and the damaged parity that was
    /// computed again.
    pub rewritten_objects: Vec<String>,
    /// How many objects had no parity and were given it.
    pub protected_objects: u64,
    /// The other damaged packs, each replaced by its good records.
    pub replaced_packs: Vec<String>,
    /// The records that were saved from them.
    pub saved_records: u64,
    /// The records in their directories that could not be saved.
    pub lost_records: u64,
    /// What stays damaged until a good copy of its file is committed.
    pub damaged: Vec<Damaged>,
    /// Tags that are damaged or pin a missing revision. After a dry run, also revision objects that
    /// have vanished.
    pub damaged_objects: Vec<String>,
}

pub(crate) fn repair(storage: &Storage, dry_run: bool) -> Result<RepairReport> {
    let storage = &storage.with_new_healer();
    let mut report = RepairReport { dry_run, ..RepairReport::default() };
    if unless_damaged(storage.config())?.is_none() {
        report.rewrote_config = true;
        if dry_run {
            return Ok(report);
        }
        storage.restore_config()?;
    }
    let lock =
        (!dry_run).then(|| Lock::on_store(storage, Mode::Exclusive, "repair")).transpose()?;
    let lost_share = lost_share(storage)?;
    report.rewrote_config |= lost_share.is_some();
    if let Some(lock) = &lock {
        lost_share
            .map_or_else(|| keep_copy_of_share(storage), |it| set_share(storage, Some(it)))?;
        hold_places_of_vanished(storage, lock)?;
        sign_all(storage)?;
    }
    let histories = History::of_all_models(storage)?;
    let catalog = if dry_run { Catalog::open(storage)? } else { Catalog::rebuilt(storage)? };
    let (listed, damage) = (catalog.view().packs.clone(), &catalog.damage);
    scrub(&catalog, &listed, &Packs::new(), &mut Scrubbed::default())?;
    read_revisions(storage, &histories)?;
    report.rewritten_objects = rewrite_healed(storage, lock.as_ref())?;
    if !dry_run && !report.rewritten_objects.is_empty() {
        // A pack that was cut short has another size now.
        catalog.rebuild()?;
    }
    let bad: Vec<PackId> = listed.keys().copied().filter(|it| damage.was_found_in(*it)).collect();

    storage.observer().begin("repairing", bad.iter().map(|pack| listed[pack]).sum());
    for &pack in &bad {
        let mut packs = PackWriter::new(storage);
        let saved = salvage(&catalog, (pack, listed[&pack]), &mut report, |record| {
            if dry_run { Ok(()) } else { packs.push(record) }
        })?;
        packs.flush()?;
        if let Some(lock) = &lock {
            catalog.refresh()?;
            saved.into_iter().try_for_each(|id| prove_without(&catalog, id, pack))?;
            let copies = packs.take_closed();
            catalog.announce(&copies)?;
            histories.iter().try_for_each(|it| hints::add_copies_of(it, pack, &copies))?;
            // No writer is running now. But one could start if this lease lapses, and it must avoid
            // the pack.
            let retirement = lock.retire(vec![pack], Vec::new())?;
            lock.delete_packs(&[pack])?;
            catalog.exclude(&[pack])?;
            lock.conclude(retirement, &Default::default())?;
        }
        report.replaced_packs.push(pack.key());
        storage.observer().advance(listed[&pack]);
    }
    if !dry_run {
        damage
            .rewrite(|(pack, _)| !listed.contains_key(&pack) && catalog.size_of(pack).is_some())?;
    }
    let (renewed, missing) = renew_parity(storage, lock.as_ref())?;
    report.rewritten_objects.extend(renewed);
    report.protected_objects = missing;
    let mut left = assess_revisions(&catalog, &histories)?;
    left.add_vanished(&vanished(storage, &histories)?);
    let left = left.concluded();
    (report.ok, report.damaged, report.damaged_objects) =
        (left.ok, left.damaged, left.damaged_objects);
    Ok(report)
}

/// Gives `keep` the good records of a pack, and returns the ids of those that decoded.
fn salvage(
    catalog: &Arc<Catalog>,
    (pack, size): (PackId, u64),
    report: &mut RepairReport,
    mut keep: impl FnMut(Record) -> Result<()>,
) -> Result<Vec<Id>> {
    let entries = packs::read_directory(catalog.storage(), pack, size)?.entries;
    let mut decoded = Vec::new();
    fetch_each(
        catalog.storage(),
        entries.into_iter().map(Ok),
        |entry| entry.header.len.into(),
        |entry| Ok(vec![entry.clone()]),
        |_, stored| judge(catalog, &stored[0]),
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
fn judge(catalog: &Arc<Catalog>, stored: &Stored) -> Result<Option<(Record, bool)>> {
    let (header, pack) = (stored.entry.header.clone(), stored.entry.pack);
    let record = stored
        .bytes()?
        .ok_or_else(|| Error::damaged(pack.key(), "it went away during the repair"))?;
    let Some(payload) = stored.payload()? else { return Ok(None) };
    let base = Reader::over(catalog).needs_of(&header)?;
    let has_decoded = base.is_some();
    let is_good = match base {
        // A payload that decodes correctly is good, even if its header or checksum is damaged.
        Some(mut bytes) => header.decodes_right(&payload, &mut bytes),
        // Keep an intact record whose base or source is lost. It becomes readable again if that is
        // restored.
        None => header.is_intact(pack, &record),
    };
    Ok(is_good.then(|| (Record::new(header, payload), has_decoded)))
}

/// Reads `id` back from records outside `pack`, before that is deleted (invariant 9).
fn prove_without(catalog: &Arc<Catalog>, id: Id, pack: PackId) -> Result<()> {
    let mut failed = Vec::new();
    // The chain may need a record from another damaged pack, in which only the header or checksum
    // is bad.
    while let Some(chain) =
        catalog.plan_among(id, |it| Ok(it.pack != pack && !failed.contains(&it.place())))?
    {
        match decode_steps(&fetch_route(catalog.storage(), chain), Vec::new())? {
            Ok(_) => return Ok(()),
            Err(bad) => failed.push(bad.entry.place()),
        }
    }
    Err(Error::damaged(name_of(id), "its new copy does not read back"))
}
