//! Frees what no revision needs (invariant 10): mark, plan as a value, then sweep.

mod family;
mod mark;
mod plan;
mod sweep;

use std::collections::HashSet;

use serde::Serialize;

use self::plan::Plan;
use crate::backend::Local;
use crate::history::{History, is_litter, keys};
use crate::lock::{Lock, Mode};
use crate::read::{Reader, hints};
use crate::{Error, Result, Store, names};

/// How hard `gc` tries.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GcOptions {
    /// Change nothing, and estimate what would be freed.
    pub dry_run: bool,
    /// Leave nothing of a forgotten revision, however much must be rewritten for it.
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
    /// The size of the packs that were written.
    pub written_bytes: u64,
    /// How much the packs shrank in all.
    pub freed_bytes: u64,
    /// The size of the packs that are left.
    pub stored_bytes: u64,
}

impl Store {
    /// Deletes forgotten revisions for good, and frees what nothing else needs.
    ///
    /// It waits for commits to end, and they for it; readers go on. It writes before it deletes,
    /// a little at a time, and stops at anything that it cannot read or does not know.
    pub fn gc(&self, options: &GcOptions) -> Result<GcReport> {
        let lock =
            (!options.dry_run).then(|| Lock::on_store(self, Mode::Exclusive, "gc")).transpose()?;
        let histories = self.known_histories()?;
        let reader = Reader::open(self)?;
        let plan = Plan::new(&reader, &histories, options.thorough)?;
        let mut report = GcReport {
            dry_run: options.dry_run,
            removed_revisions: histories.iter().map(|it| it.slots.len() - it.live().len()).sum(),
            removed_packs: plan.retirements.len(),
            recoded_chunks: plan.recodings,
            written_bytes: plan.estimated_writes(),
            ..GcReport::default()
        };
        if let Some(lock) = &lock {
            histories.iter().try_for_each(|history| self.drop_forgotten(history, lock))?;
            // These are of processes that died, or are notes and locks, whose writers try again.
            for object in self.backend().list(Local::INCOMING)? {
                self.backend().delete(&object.key)?;
            }
            report.written_bytes = sweep::run(&reader, &plan, lock)?;
            self.tidy_up(&reader, &histories, &plan)?;
        }
        let removed: u64 = plan.retirements.iter().map(|it| plan.packs[&it.pack]).sum();
        report.freed_bytes = removed.saturating_sub(report.written_bytes);
        report.stored_bytes = plan.packs.values().sum::<u64>() - removed + report.written_bytes;
        Ok(report)
    }

    /// Every model, provided that there is nothing among them that this version cannot account for.
    fn known_histories(&self) -> Result<Vec<History>> {
        let histories = History::of_all_models(self)?;
        let is_model =
            |part: &str| histories.iter().any(|history| names::escape(&history.model) == part);
        let parts = self.backend().children(keys::MODELS)?.into_iter();
        let strangers = parts
            .filter(|part| !is_litter(part) && !is_model(part))
            .map(|part| format!("{}/{part}", keys::MODELS));
        if let Some(object) =
            strangers.chain(histories.iter().flat_map(|it| it.foreign.clone())).next()
        {
            return Err(Error::UnknownObject { object });
        }
        for history in &histories {
            history.tag_names.iter().try_for_each(|name| history.tagged(name).map(drop))?;
        }
        Ok(histories)
    }

    fn drop_forgotten(&self, history: &History, lock: &Lock) -> Result<()> {
        let (backend, model) = (self.backend(), &history.model);
        // A removal that another process left unsynced must not come undone after the sweep.
        let any = keys::Slot { time: 0, id: crate::Id::of(&[]) };
        for key in [keys::revision(model, any), keys::tag(model, "any")] {
            backend.settle(&key)?;
        }
        // A revision goes before its mark, or a crash would bring it back.
        for slot in history.slots.iter().filter(|slot| history.is_forgotten(slot.id)) {
            lock.check()?;
            backend.delete(&keys::revision(model, *slot))?;
        }
        let live: HashSet<_> = history.live().iter().map(|slot| slot.id).collect();
        let marks = history.marked.iter().map(|&id| keys::forgotten(model, id));
        let hints =
            history.hinted.iter().filter(|id| !live.contains(id)).map(|&id| keys::hint(model, id));
        self.request_each(&marks.chain(hints).collect::<Vec<_>>(), |key| backend.delete(key))
            .map(drop)
    }

    fn tidy_up(&self, reader: &Reader, histories: &[History], plan: &Plan) -> Result<()> {
        if plan.retirements.is_empty() && plan.recodings == 0 {
            return Ok(());
        }
        reader.catalog.rebuild()?;
        reader.catalog.damage.rewrite(|(pack, _)| reader.catalog.size_of(pack).is_some())?;
        for history in histories.iter().filter(|_| self.backend().is_remote()) {
            self.request_each(&history.live(), |&slot| hints::write(reader, &history.read(slot)?))?;
        }
        Ok(())
    }
}
