//! Finds damage, and lists the revisions, files and tensors that it affects.

use std::sync::Arc;

use std::collections::HashSet;
use std::path::Path;

use shardstore_folder::scan;

use super::coverage::{each_pair, lost_share};
use super::reach::{assess_revisions, lost_tensors};
use super::report::{NotStored, VerifyReport};
use super::rewrite::read_revisions;
use super::scrub::{Scrubbed, scrub};
use super::vanished::vanished;
use crate::catalog::Catalog;
use crate::catalog::packs::Packs;
use crate::compare::missing_chunks;
use crate::error::unless_damaged;
use crate::format::config;
use crate::format::segments::ChunkRef;
use crate::history::{History, keys, resolve};
use crate::parallel::flatten;
use crate::read::{Reader, hints};
use crate::storage::Storage;
use crate::{Error, FileEntry, Id, Result, Revision, parity};

/// How much to read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Depth {
    /// Decode everything.
    #[default]
    Full,
    /// Check all metadata, and decode a random share, between 0 and 1, of the rest.
    Sample(f64),
    /// Check that every revision, table and list is whole and that every chunk has its records.
    Metadata,
}

pub(crate) fn verify(storage: &Storage, depth: Depth) -> Result<VerifyReport> {
    let storage = &storage.with_new_healer();
    check_config(storage)?;
    // Revisions are listed first, so that every pack they need is in the reader's view.
    let histories = History::of_all_models(storage)?;
    let catalog = Catalog::open(storage)?;
    let found = scrub_store(&catalog, depth)?;
    if !found.cleared.is_empty() {
        // A reader may lack the right to write, so a failure is ignored.
        let _ = catalog.damage.rewrite(|place| !found.cleared.contains(&place));
    }
    let mut report = assess_revisions(&catalog, &histories)?;
    report.checked_bytes = found.bytes;
    report.damaged_objects.extend(crate::signing::damaged_bundles(storage)?);
    let (damage, listed) = (&catalog.damage, catalog.view().packs.clone());
    let news = damage.news();
    report.damaged_objects.extend(news.iter().map(|pack| pack.key()));
    let known = listed.into_keys().filter(|it| damage.was_found_in(*it) && !news.contains(it));
    report.awaiting_repair = known.map(|pack| pack.key()).collect();
    let vanished = vanished(storage, &histories)?;
    report.add_vanished(&vanished);
    for (model, slot) in vanished {
        storage.healer.mended(&keys::revision(&model, slot), storage.observer())?;
    }
    read_revisions(storage, &histories)?;
    storage.healer.healed().into_iter().for_each(|key| report.add_healable(key));
    check_parity(storage, depth.share()?, &mut report)?;
    Ok(report.concluded())
}

/// Reports a damaged `format` number as damage. Other commands play safe, and take it for a newer
/// format.
fn check_config(storage: &Storage) -> Result<()> {
    let Err(error) = storage.reload_config() else { return Ok(()) };
    if matches!(error, Error::NewerFormat { .. })
        && let Some(bytes) = storage.backend().read(config::KEY, None)?
        && let Some(format) = config::changed_format(&bytes)
    {
        let detail = format!(
            "its `format` is {format}, but its checksum is that of format 1; \
             unless a newer version has used the store, change it back to 1"
        );
        return Err(Error::damaged(format!("{}/{}", storage.location(), config::KEY), detail));
    }
    Err(error)
}

/// Reads a random `share` of the parity, and counts the objects that have none.
fn check_parity(storage: &Storage, share: f64, report: &mut VerifyReport) -> Result<()> {
    if lost_share(storage)?.is_some() {
        report.add_healable(config::KEY.into());
    }
    if storage.config()?.parity.is_none() {
        return Ok(());
    }
    each_pair(storage, |mut pairs| {
        report.unprotected_objects +=
            pairs.iter().filter(|it| it.parity_size.is_none()).count() as u64;
        pairs.retain(|_| fastrand::f64() < share);
        let verdicts = storage.request_each(&pairs, |pair| pair.has_damaged_parity(storage))?;
        for (pair, _) in pairs.iter().zip(verdicts).filter(|(_, is_damaged)| *is_damaged) {
            report.add_healable(parity::key_of(&pair.key));
        }
        Ok(())
    })
}

pub(crate) fn verify_revision(
    storage: &Storage,
    revision: &Revision,
    depth: Depth,
) -> Result<VerifyReport> {
    verify_files(&hints::catalog(storage, revision)?, revision, depth)
}

pub(crate) fn verify_against(
    storage: &Storage,
    revision: &Revision,
    folder: impl AsRef<Path>,
) -> Result<VerifyReport> {
    let listing = scan(folder.as_ref(), &|_| false)?;
    let catalog = hints::catalog(storage, revision)?;
    let reader = Reader::over(&catalog);
    let mut report = verify_files(&catalog, revision, Depth::Full)?;
    storage.observer().begin("comparing", listing.files.iter().map(|file| file.size).sum());
    for local in &listing.files {
        let differs = |stored: &FileEntry| -> Result<bool> {
            let places = reader
                .layouts_of([stored])
                .map(|(_, map)| map?.into_chunks())
                .next()
                .transpose()?;
            Ok(stored.size != local.size
                || !missing_chunks(&storage.workers, &local.location, places.unwrap_or_default())?
                    .is_empty())
        };
        let reason = match revision.find_file(&local.path) {
            None => "absent",
            Some(_) if report.damaged.iter().any(|it| it.path.as_ref() == Some(&local.path)) => {
                "damaged"
            }
            Some(stored) if differs(stored)? => "different",
            Some(_) => continue,
        };
        report.not_stored.push(NotStored { path: local.path.clone(), reason });
    }
    if scan(folder.as_ref(), &|_| false)?.files != listing.files {
        return Err(Error::SourceChanged { path: listing.root });
    }
    // The commit may have died before its revision was durable, or the revision may have been
    // forgotten since.
    storage.backend().make_durable(&keys::revision(revision.model(), revision.into()))?;
    resolve(storage, &format!("{}@{}", revision.model(), revision.id()))?;
    report.left_out = listing.left_out;
    Ok(report.concluded())
}

impl Depth {
    fn share(self) -> Result<f64> {
        match self {
            Self::Full => Ok(1.0),
            Self::Metadata => Ok(0.0),
            Self::Sample(share) if share > 0.0 && share <= 1.0 => Ok(share),
            Self::Sample(share) => {
                Err(Error::invalid("sample", share, "it must be above 0 and at most 1"))
            }
        }
    }
}

fn scrub_store(catalog: &Arc<Catalog>, depth: Depth) -> Result<Scrubbed> {
    let (share, mut found) = (depth.share()?, Scrubbed::default());
    let mut done = Packs::new();
    loop {
        let mut waiting = Vec::from_iter(catalog.view().packs.clone());
        waiting.retain(|(pack, _)| !done.contains_key(pack));
        done.extend(waiting.iter().copied());
        fastrand::shuffle(&mut waiting);
        let (chosen, others) = waiting.split_at((waiting.len() as f64 * share).ceil() as usize);
        let packs = |packs: &[_]| packs.iter().copied().collect();
        scrub(catalog, &packs(chosen), &packs(others), &mut found)?;
        if !std::mem::take(&mut found.has_moved) {
            return Ok(found);
        }
        catalog.refresh()?;
    }
}

fn verify_files(catalog: &Arc<Catalog>, revision: &Revision, depth: Depth) -> Result<VerifyReport> {
    let (storage, share, reader) = (catalog.storage(), depth.share()?, Reader::over(catalog));
    let mut report = VerifyReport { revisions: 1, ..VerifyReport::default() };
    storage.observer().begin("verifying", (revision.bytes() as f64 * share) as u64);
    let chunks = reader.layouts_of(revision.files()).map(|(_, map)| {
        let mut chunks: Vec<(ChunkRef, Id)> = Vec::new();
        for (_, list) in unless_damaged(map)?.into_iter().flat_map(|map| map.parts) {
            let listed = unless_damaged(list)?.into_iter().flat_map(|list| list.chunks);
            chunks
                .extend(listed.filter(|_| fastrand::f64() < share).map(|chunk| (chunk, chunk.id)));
        }
        Ok(chunks)
    });
    let mut failed = HashSet::new();
    reader.read_each(
        flatten(chunks),
        |id, bytes| Ok((id, unless_damaged(bytes)?.map(|bytes| bytes.len() as u64))),
        |(id, len)| {
            failed.extend(len.is_none().then_some(id));
            report.checked_bytes += len.unwrap_or(0);
            storage.observer().advance(len.unwrap_or(0));
            Ok(())
        },
    )?;
    // A chunk without a chain gets a last try.
    let is_lost = |id| {
        Ok(failed.contains(&id)
            || (!catalog.knows(id)? && unless_damaged(reader.record(id))?.is_none()))
    };
    for (file, map) in reader.layouts_of(revision.files()) {
        report.add(revision, file, &lost_tensors(unless_damaged(map)?, is_lost)?);
    }
    Ok(report.concluded())
}
