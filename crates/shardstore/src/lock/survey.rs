//! One listing of the leases and of what is retired.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use super::lease_name::{LeaseName, is_renewal};
use super::retired::{self, Retired};
use super::{FOLDER, Mode, intent};
use crate::Result;
use crate::backend::Object;
use crate::storage::Storage;

pub(super) struct Survey {
    pub leases: Vec<ListedLease>,
    pub retirements: Vec<String>,
    /// Renewals that arrived after their leases had been ended.
    pub stray_renewals: Vec<String>,
    /// The newest time in the listing, which stands in for the present. All these times come from
    /// the store's clock.
    now: SystemTime,
}

pub(super) struct ListedLease {
    pub name: LeaseName,
    began: SystemTime,
    renewed: SystemTime,
}

impl Survey {
    pub fn take(storage: &Storage) -> Result<Self> {
        let (objects, mut leases) = (storage.backend().list(FOLDER)?, Vec::new());
        let renewals = objects.iter().filter(|it| is_renewal(&it.key));
        let mut renewals: HashMap<String, SystemTime> =
            renewals.map(|it| (it.key.clone(), it.modified)).collect();
        for Object { key, modified: began, .. } in &objects {
            if let Some(name) = LeaseName::parse(key) {
                let renewed =
                    renewals.remove(&name.renewal_key()).map_or(*began, |it| it.max(*began));
                leases.push(ListedLease { name, began: *began, renewed });
            }
        }
        let now = leases.iter().map(|it| it.renewed).max().unwrap_or(SystemTime::UNIX_EPOCH);
        let retirements =
            objects.into_iter().map(|it| it.key).filter(|it| retired::is_key(it)).collect();
        Ok(Self { leases, retirements, stray_renewals: renewals.into_keys().collect(), now })
    }

    /// Ends the leases whose holders are gone, and the overdue ones that are `in_the_way`. Returns
    /// whether it ended any.
    pub fn end_lapsed(
        &mut self,
        storage: &Storage,
        in_the_way: impl Fn(&LeaseName) -> bool,
    ) -> Result<bool> {
        let now = self.now;
        let has_lapsed = |lease: &mut ListedLease| {
            // A bucket rounds its times to seconds.
            let term = lease.name.term.saturating_add(Duration::from_secs(1));
            let is_overdue = now.duration_since(lease.renewed).is_ok_and(|age| age > term);
            (is_overdue && in_the_way(&lease.name)) || lease.name.has_ended()
        };
        let lapsed: Vec<ListedLease> = self.leases.extract_if(.., has_lapsed).collect();
        lapsed.iter().try_for_each(|lease| intent::end_lease(storage, &lease.name))?;
        Ok(!lapsed.is_empty())
    }

    /// The keys of the writers' leases. Other leases conflict with that of `gc`, so their holders
    /// are only waiting.
    pub fn writers(&self) -> Vec<String> {
        self.shared().map(|it| it.name.key.clone()).collect()
    }

    fn shared(&self) -> impl Iterator<Item = &ListedLease> {
        self.leases.iter().filter(|it| it.name.mode == Mode::Shared)
    }

    pub fn retired(&self, storage: &Storage, own: Option<&LeaseName>) -> Result<Retired> {
        let mut others = self.leases.iter().map(|it| &it.name).filter(|it| Some(*it) != own);
        Retired::read(storage, &self.retirements, others.any(|it| it.mode != Mode::Shared))
    }

    /// A moment before the oldest writer began, by the store's clock, or else the time now.
    pub fn start_of_writers(&self) -> SystemTime {
        let oldest = self.shared().map(|it| it.began).min();
        oldest.and_then(|it| it.checked_sub(Duration::from_millis(1))).unwrap_or(self.now)
    }
}
