//! The two steps of deletion: first retire a thing, then wait for the writers that may have seen it.
//!
//! A writer writes its lease and then lists what is retired. `gc` writes what it retires and then
//! lists the leases. So either the writer avoids the retired objects, or `gc` waits for the writer.

use std::collections::HashSet;
use std::time::{Duration, Instant, SystemTime};

use super::retired::{Notice, Retired};
use super::survey::Survey;
use super::wait::Wait;
use super::{Intent, Lock, objects};
use crate::backend::IfPresent;
use crate::format::wire::{Put, seal};
use crate::id::PackId;
use crate::{Id, Result};

/// What this process means to delete, and the writers for which it must wait first.
pub(crate) struct Retirement {
    pub retired: Retired,
    awaited: Vec<String>,
    is_inherited: bool,
}

impl Lock {
    /// The first step. From now on no new writer relies on these.
    pub fn retire(&self, packs: Vec<PackId>, revisions: Vec<Id>) -> Result<Retirement> {
        let mut retired = Retired::default();
        retired.add(Notice::new(packs, revisions));
        if !self.admits_writers() {
            retired.notices.clear();
            return Ok(Retirement { retired, awaited: Vec::new(), is_inherited: false });
        }
        retired.notices[0].write(&self.storage)?;
        let awaited = Survey::take(&self.storage)?.writers();
        Ok(Retirement { retired, awaited, is_inherited: false })
    }

    /// Takes over what earlier processes retired and did not delete.
    pub fn inherit(&self) -> Result<Option<Retirement>> {
        let (storage, earlier) = (&self.storage, &self.retired.notices);
        let Some(first) = earlier.first() else { return Ok(None) };
        // The process that wrote a notice may have died before it was durable.
        storage.backend().make_durable(&first.key)?;
        let (mut retired, mut awaited) = (Retired::clone(&self.retired), Vec::new());
        if self.admits_writers() {
            // The earlier `gc` may only be paused, and may yet remove its notice. Writers could
            // then restore these revisions, so this process writes a notice of its own.
            if !retired.revisions.is_empty() {
                let own = Notice::new(Vec::new(), Vec::from_iter(retired.revisions.clone()));
                own.write(storage).map(|()| retired.add(own))?;
            }
            let survey = Survey::take(storage)?;
            let known = storage.request_each(earlier, |notice| notice.awaited(storage))?;
            let known = known.into_iter().collect::<Option<Vec<_>>>();
            awaited = match known
                .filter(|_| earlier.iter().all(|it| survey.retirements.contains(&it.key)))
            {
                Some(known) => known.concat(),
                None => survey.writers(),
            };
        }
        Ok(Some(Retirement { retired, awaited, is_inherited: true }))
    }

    /// The second step: waits until each writer that may have seen what was retired has finished or
    /// lost its lease. `false` if `deadline` came first.
    pub fn outwait(&self, retirement: &mut Retirement, deadline: Option<Instant>) -> Result<bool> {
        let (storage, awaited) = (&self.storage, &mut retirement.awaited);
        let mut wait = Wait::new(&storage.workers);
        #[cfg(test)]
        awaited.retain(|_| !storage.deletes_in_one_step);
        while let Some(lease) = self.lease().filter(|_| !awaited.is_empty()) {
            lease.renew()?;
            let mut survey = Survey::take(storage)?;
            survey.end_lapsed(storage, |other| awaited.contains(&other.key))?;
            awaited.retain(|key| survey.leases.iter().any(|it| it.name.key == *key));
            if awaited.is_empty() {
                break;
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(false);
            }
            self.check()?;
            wait.pause(Duration::from_millis(500), || objects::describe(storage, awaited.iter()))?;
        }
        Ok(true)
    }

    /// Leaves a retirement to the next `gc`, which then need not wait for writers that begin later.
    pub fn put_off(&self, retirement: Retirement) -> Result<()> {
        for notice in retirement.retired.notices {
            let (key, mut body) = (notice.awaited_key(), Vec::new());
            retirement.awaited.iter().for_each(|lease| body.put_text(lease));
            self.storage.backend().put(&key, seal(&key, body), IfPresent::Replace)?;
        }
        Ok(())
    }

    /// Deletes retired packs. The caller has waited for the writers, and no revision needs the
    /// packs.
    pub fn delete_packs(&self, packs: &[PackId]) -> Result<()> {
        let storage = &self.storage;
        // Check the lease first. If another `gc` took over before these packs were retired, it may
        // now rely on them.
        self.fenced(&Intent::NOTHING, || {
            storage.request_each(packs, |pack| storage.backend().delete(&pack.key())).map(drop)
        })
    }

    /// Deletes the notices of a retirement whose revisions have been deleted or restored. A notice
    /// that names a `spared` pack is kept.
    pub fn conclude(&self, retirement: Retirement, spared: &HashSet<PackId>) -> Result<()> {
        for notice in &retirement.retired.notices {
            if retirement.is_inherited {
                self.storage.backend().delete(&notice.awaited_key())?;
            }
            if !notice.packs.iter().any(|pack| spared.contains(pack)) {
                self.storage.backend().delete(&notice.key)?;
            }
        }
        Ok(())
    }

    /// When the oldest running writer began, by the store's clock. Newer packs may be that
    /// writer's. `None` if the lock is exclusive. This also ends the leases that have lapsed.
    pub fn start_of_writers(&self) -> Result<Option<SystemTime>> {
        let Some(lease) = self.lease() else { return Ok(None) };
        lease.renew()?;
        let mut survey = Survey::take(&self.storage)?;
        survey.end_lapsed(&self.storage, |other| *other != lease.name)?;
        survey.stray_renewals.iter().try_for_each(|key| self.storage.backend().delete(key))?;
        Ok(Some(survey.start_of_writers()))
    }

    /// Whether writers may be at work beside the holder.
    pub fn admits_writers(&self) -> bool {
        self.lease().is_some()
    }
}
