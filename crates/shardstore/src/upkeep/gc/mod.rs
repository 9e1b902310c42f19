//! Frees what no revision needs (invariant 10). The steps are to choose a scope, mark, plan and
//! sweep; see `docs/design.md`.

mod deletion;
mod derive;
mod family;
mod mark;
mod plan;
mod proof;
mod revisions;
mod routes;
mod scope;
mod sources;
mod suspects;
mod sweep;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use self::deletion::Deleter;
use self::plan::Plan;
use self::revisions::Revisions;
use self::scope::Scope;
use crate::Result;
use crate::backend::{Local, PROBE};
use crate::catalog::{Catalog, journal, packs};
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::lock::{self, Lock, Mode};
use crate::storage::Storage;
use crate::write::hints;

/// How hard `gc` tries.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct GcOptions {
    /// Change nothing, and estimate what would be freed.
    pub dry_run: bool,
    /// Remove all data of forgotten revisions, however much must be rewritten. Then search for the
    /// sources of tensors that were stored without them. A dry run skips that search.
    pub thorough: bool,
    /// Stop at the first safe point after this time. The next `gc` continues from there.
    pub max_time: Option<Duration>,
}

/// What `gc` did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GcReport {
    /// Whether nothing was changed. The sizes are then estimates.
    pub dry_run: bool,
    /// Whether it ran out of time, and has left work for the next `gc`.
    pub stopped_early: bool,
    /// Forgotten revisions that are now gone for good.
    pub removed_revisions: usize,
    /// Packs that were deleted, some after their useful records had been copied.
    pub removed_packs: usize,
    /// Chunks that were encoded again, so that bases which no revision needs could be deleted.
    pub recoded_chunks: u64,
    /// Chunks that are now predicted from sources that were found for them.
    pub derived_chunks: u64,
    /// The size of the packs that were written.
    pub written_bytes: u64,
    /// How much the packs shrank in all.
    pub freed_bytes: u64,
    /// Whether the bucket has versioning. If so, deleted objects still take up space.
    pub versioned: bool,
    /// The size of the packs that are left.
    pub stored_bytes: u64,
    /// The damaged revisions and tags that were found. Whatever they might need was kept.
    pub damaged: Vec<String>,
}

/// One run of `gc`.
struct Run<'a> {
    storage: &'a Storage,
    options: &'a GcOptions,
    /// Without the lock it only plans.
    lock: Option<&'a Lock>,
    deadline: Option<Instant>,
    removed_bytes: u64,
    report: GcReport,
}

pub(crate) fn gc(storage: &Storage, options: &GcOptions) -> Result<GcReport> {
    let deadline = options.max_time.and_then(|time| Instant::now().checked_add(time));
    let run = |lock: Option<&Lock>| {
        let report = GcReport { dry_run: options.dry_run, ..GcReport::default() };
        Run { storage, options, lock, deadline, removed_bytes: 0, report }.finish()
    };
    if options.dry_run {
        return run(None);
    }
    let lock = Lock::on_store(storage, Mode::Collecting, "gc")?;
    match run(Some(&lock)) {
        Err(error) if error.is_lack_of_room() && lock.admits_writers() => {
            drop(lock);
            run(Some(&Lock::without_room(storage, "gc", error)?))
        }
        // After its lease has lapsed, another `gc` may have deleted what this one was reading.
        Err(error) if error.is_data_problem() => lock.check().and(Err(error)),
        Ok(report) if !report.damaged.is_empty() => lock.check().and(Ok(report)),
        outcome => outcome,
    }
}

impl Run<'_> {
    fn finish(mut self) -> Result<GcReport> {
        self.collect(true)?;
        // Sources are sought only after the first collection. Space has been freed by now, and no
        // forgotten revision can be chosen as a source.
        if let Some(lock) =
            self.lock.filter(|_| self.options.thorough && !self.report.stopped_early)
            && self.report.damaged.is_empty()
            && self.storage.config()?.has(Feature::Recipes)
        {
            let histories = Revisions::load(self.storage)?.histories;
            let derived = derive::run(self.storage, &histories, lock, self.deadline)?;
            self.report.derived_chunks = derived.chunks;
            self.report.written_bytes += derived.written_bytes;
            if derived.chunks > 0 {
                self.collect(false)?;
            }
            self.report.stopped_early |= derived.stopped_early;
        }
        self.report.freed_bytes = self.removed_bytes.saturating_sub(self.report.written_bytes);
        self.report.versioned = self.storage.backend().keeps_deleted();
        self.report.damaged.sort();
        self.report.damaged.dedup();
        Ok(self.report)
    }

    fn collect(&mut self, inherits: bool) -> Result<()> {
        let storage = self.storage;
        let writers_began = self.lock.map(Lock::start_of_writers).transpose()?.flatten();
        let mut revisions = Revisions::load(storage)?;
        let mut listing = packs::list_with_times(storage)?;
        let catalog =
            Catalog::of_listing(storage, listing.iter().map(|it| (it.0, it.1)).collect())?;
        catalog.avoid(lock::retired_now(storage)?.packs.iter().copied());
        let mut deleter = self.lock.map(|lock| Deleter::new(&catalog, lock, self.deadline));
        if let Some(deleter) = deleter.as_mut().filter(|_| inherits)
            && deleter.inherit()?
        {
            if !deleter.finish()? {
                return self.add_up(&catalog, deleter, true);
            }
            revisions = Revisions::load(storage)?;
            listing = packs::list_with_times(storage)?;
            catalog.refresh()?;
        }

        storage.observer().begin("planning", 0);
        let mut scope = Scope::choose(&catalog, &revisions, &listing, writers_began, self.options)?;
        let plan = Plan::new(&catalog, &revisions, &mut scope, self.options.thorough)?;
        self.report.damaged.extend(revisions.damaged_tags.iter().chain(&scope.damaged).cloned());
        let Some(mut deleter) = deleter else {
            self.estimate(&revisions, &plan);
            return Ok(());
        };

        let (retiring, is_idle) =
            (plan.retirements.iter().map(|it| it.pack), plan.retirements.is_empty());
        let has_left_word = is_idle || suspects::leave_word(&catalog, &scope.suspects, retiring)?;
        deleter.begin(&revisions, has_left_word)?;
        // These files were left by dead processes, or are notes and leases, whose writers try
        // again.
        for object in storage.backend().list(Local::INCOMING)? {
            if object.key != PROBE && writers_began.is_none_or(|began| object.modified <= began) {
                storage.backend().delete(&object.key)?;
            }
        }
        let is_swept = sweep::run(&catalog, &plan, &mut deleter, &mut self.report)?;
        let is_done = deleter.finish()? && is_swept;
        if is_done {
            revisions::drop_unused_maps(storage, writers_began)?;
            self.tidy_up(&catalog, &revisions, &scope)?;
        }
        self.add_up(&catalog, &deleter, !is_done)
    }

    fn estimate(&mut self, revisions: &Revisions, plan: &Plan) {
        let report = &mut self.report;
        self.removed_bytes = plan.retirements.iter().map(|it| plan.packs[&it.pack]).sum();
        report.removed_revisions = revisions.forgotten().count();
        report.removed_packs = plan.retirements.len();
        report.recoded_chunks = plan.recodings;
        report.written_bytes = plan.estimated_writes();
        report.stored_bytes =
            plan.packs.values().sum::<u64>() - self.removed_bytes + report.written_bytes;
    }

    fn add_up(&mut self, catalog: &Catalog, deleter: &Deleter, stopped_early: bool) -> Result<()> {
        let (report, tally) = (&mut self.report, &deleter.tally);
        self.removed_bytes += tally.removed_bytes;
        report.removed_revisions += tally.removed_revisions;
        report.removed_packs += tally.removed_packs;
        report.written_bytes += tally.written_bytes;
        report.damaged.extend(tally.damaged.iter().cloned());
        report.stored_bytes = catalog.view().packs.values().sum();
        report.stopped_early = stopped_early;
        Ok(())
    }

    fn tidy_up(&self, catalog: &Arc<Catalog>, revisions: &Revisions, scope: &Scope) -> Result<()> {
        let storage = self.storage;
        let refresh_hint = |&(model, slot): &(usize, _)| {
            let history = &revisions.histories[model];
            for revision in history.readable(&[slot])? {
                let needs = unless_damaged(hints::needs_of(catalog, &revision))?;
                if let Some(needs) = needs.filter(|needs| needs.unmet.is_empty())
                    && hints::read(storage, &history.model, slot.id)?.as_ref() != Some(&needs.packs)
                {
                    hints::write(storage, &history.model, slot.id, &needs.packs)?;
                }
            }
            Ok(())
        };
        let tidy = || {
            let is_deleted = |pack| catalog.is_retired(pack) && catalog.size_of(pack).is_none();
            let gone: HashSet<_> =
                catalog.damage.packs().into_iter().filter(|it| is_deleted(*it)).collect();
            if !gone.is_empty() {
                catalog.damage.rewrite(|(pack, _)| !gone.contains(&pack))?;
            }
            if hints::are_kept(storage)? {
                storage.request_each(&scope.revisions, refresh_hint)?;
            }
            suspects::clear(storage)?;
            journal::trim(storage)
        };
        revisions::unless_full(tidy())
    }
}
