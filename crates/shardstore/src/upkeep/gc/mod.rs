//! Frees what no revision needs (invariant 10): mark, plan as a value, then sweep.

mod derive;
mod family;
mod mark;
mod plan;
mod routes;
mod sources;
mod sweep;

use std::collections::HashSet;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::sync::Arc;

use serde::Serialize;

use self::plan::Plan;
use crate::backend::Local;
use crate::catalog::Catalog;
use crate::format::config::Feature;
use crate::format::tensor_map::TensorMap;
use crate::history::{History, bookmark, is_litter, keys, traces};
use crate::lock::{Lock, Mode};
use crate::storage::Storage;
use crate::write::hints;
use crate::{Error, Result, names};

/// How hard `gc` tries.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GcOptions {
    /// Change nothing, and estimate what would be freed.
    pub dry_run: bool,
    /// Leave nothing of a forgotten revision, however much must be rewritten for it. Then look for
    /// the sources of files that were stored without them, which a dry run does not.
    pub thorough: bool,
}

/// What `gc` did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GcReport {
    /// Whether nothing was changed. The sizes are then estimates.
    pub dry_run: bool,
    /// Forgotten revisions that are now gone for good.
    pub removed_revisions: usize,
    /// Packs that were deleted, some after their useful records had been copied.
    pub removed_packs: usize,
    /// Chunks that were coded again, because their bases were kept only for them.
    pub recoded_chunks: u64,
    /// Chunks that are now predicted from sources that were found for them.
    pub derived_chunks: u64,
    /// The size of the packs that were written.
    pub written_bytes: u64,
    /// How much the packs shrank in all.
    pub freed_bytes: u64,
    /// The size of the packs that are left.
    pub stored_bytes: u64,
}

pub(crate) fn gc(storage: &Storage, options: &GcOptions) -> Result<GcReport> {
    let lock =
        (!options.dry_run).then(|| Lock::on_store(storage, Mode::Exclusive, "gc")).transpose()?;
    let mut report = collect(storage, options, lock.as_ref())?;
    // Sources are sought only now, when there is room, and nothing forgotten is left to lean on.
    if let Some(lock) = lock.filter(|_| options.thorough)
        && storage.config()?.has(Feature::Recipes)
    {
        let (chunks, written_bytes) = derive::run(storage, &known_histories(storage)?, &lock)?;
        if chunks > 0 {
            let (before, again) = (report.stored_bytes, collect(storage, options, Some(&lock))?);
            report.derived_chunks = chunks;
            report.removed_packs += again.removed_packs;
            report.recoded_chunks += again.recoded_chunks;
            report.written_bytes += written_bytes + again.written_bytes;
            report.freed_bytes = (report.freed_bytes + before).saturating_sub(again.stored_bytes);
            report.stored_bytes = again.stored_bytes;
        }
    }
    Ok(report)
}

/// Without the lock it only plans.
fn collect(storage: &Storage, options: &GcOptions, lock: Option<&Lock>) -> Result<GcReport> {
    let histories = known_histories(storage)?;
    let catalog = Catalog::open(storage)?;
    let plan = Plan::new(&catalog, &histories, options.thorough)?;
    let mut report = GcReport {
        dry_run: options.dry_run,
        removed_revisions: histories.iter().map(|it| it.slots.len() - it.live().len()).sum(),
        removed_packs: plan.retirements.len(),
        recoded_chunks: plan.recodings,
        written_bytes: plan.estimated_writes(),
        ..GcReport::default()
    };
    if let Some(lock) = lock {
        histories.iter().try_for_each(|history| drop_forgotten(storage, history, lock))?;
        // These are of processes that died, or are notes and locks, whose writers try again.
        for object in storage.backend().list(Local::INCOMING)? {
            storage.backend().delete(&object.key)?;
        }
        drop_unused_maps(storage, &histories, lock)?;
        crate::signing::drop_orphans(storage)?;
        report.written_bytes = sweep::run(&catalog, &plan, lock)?;
        tidy_up(storage, &catalog, &histories, &plan)?;
    }
    let removed: u64 = plan.retirements.iter().map(|it| plan.packs[&it.pack]).sum();
    report.freed_bytes = removed.saturating_sub(report.written_bytes);
    report.stored_bytes = plan.packs.values().sum::<u64>() - removed + report.written_bytes;
    Ok(report)
}

/// Every model, provided that there is nothing among them that this version cannot account for.
fn known_histories(storage: &Storage) -> Result<Vec<History>> {
    let histories = History::of_all_models(storage)?;
    let is_model =
        |part: &str| histories.iter().any(|history| names::escape(&history.model) == part);
    let parts = storage.backend().children(keys::MODELS)?.into_iter();
    let strangers = parts
        .filter(|part| !is_litter(part) && !is_model(part))
        .map(|part| format!("{}/{part}", keys::MODELS));
    if let Some(object) = strangers.chain(histories.iter().flat_map(|it| it.foreign.clone())).next()
    {
        return Err(Error::UnknownObject { object });
    }
    for history in &histories {
        history.tag_names.iter().try_for_each(|name| history.tagged(name).map(drop))?;
    }
    Ok(histories)
}

fn drop_forgotten(storage: &Storage, history: &History, lock: &Lock) -> Result<()> {
    let (backend, model) = (storage.backend(), &history.model);
    // A removal that another process left unsynced must not come undone after the sweep.
    let any = keys::Slot { time: 0, id: crate::Id::of(&[]) };
    for key in [keys::revision(model, any), keys::tag(model, "any")] {
        backend.make_durable(&key)?;
    }
    // A revision goes before its mark, or a crash would bring it back.
    for slot in history.slots.iter().filter(|slot| history.is_forgotten(slot.id)) {
        lock.check()?;
        for revision in history.readable(&[*slot])? {
            match traces::leave(storage, &revision) {
                // A full disk is just when `gc` is needed, and a trace only saves a little work.
                Err(Error::Io { cause, .. })
                    if [StorageFull, QuotaExceeded, FileTooLarge].contains(&cause.kind()) => {}
                outcome => outcome?,
            }
        }
        backend.delete(&keys::revision(model, *slot))?;
        bookmark::drop_id(storage, model, *slot)?;
    }
    let live: HashSet<_> = history.live().iter().map(|slot| slot.id).collect();
    let marks = history.marked.iter().map(|&id| keys::forgotten(model, id));
    let hints =
        history.hinted.iter().filter(|id| !live.contains(id)).map(|&id| keys::hint(model, id));
    storage
        .request_each(&marks.chain(hints).collect::<Vec<_>>(), |key| backend.delete(key))
        .map(drop)
}

fn drop_unused_maps(storage: &Storage, histories: &[History], lock: &Lock) -> Result<()> {
    let listed = storage.backend().list(TensorMap::FOLDER)?.into_iter().map(|object| object.key);
    let mut unused: HashSet<String> = listed.filter(|key| !is_litter(key)).collect();
    for history in histories {
        for slots in history.live().chunks(256).filter(|_| !unused.is_empty()).collect::<Vec<_>>() {
            let revisions = history.readable(slots)?;
            let maps = revisions.iter().filter_map(|it| it.manifest.reading.as_ref()?.map);
            maps.for_each(|id| _ = unused.remove(&TensorMap::key(id)));
        }
    }
    lock.check()?;
    storage.request_each(&Vec::from_iter(unused), |key| storage.backend().delete(key)).map(drop)
}

fn tidy_up(
    storage: &Storage,
    catalog: &Arc<Catalog>,
    histories: &[History],
    plan: &Plan,
) -> Result<()> {
    if plan.retirements.is_empty() && plan.recodings == 0 {
        return Ok(());
    }
    catalog.rebuild()?;
    catalog.damage.rewrite(|(pack, _)| catalog.size_of(pack).is_some())?;
    for history in histories.iter().filter(|_| storage.costs().gains_from_hints) {
        storage
            .request_each(&history.live(), |&slot| hints::write(catalog, &history.read(slot)?))?;
    }
    Ok(())
}
