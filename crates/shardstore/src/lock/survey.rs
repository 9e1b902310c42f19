//! One listing of the leases and of what is retired.

use std::time::{Duration, SystemTime};

use super::holder::Signature;
use super::lease_name::LeaseName;
use super::retired::{self, Retired};
use super::{FOLDER, Mode, intent};
use crate::Result;
use crate::storage::Storage;

pub(super) struct Survey {
    pub leases: Vec<ListedLease>,
    pub retirements: Vec<String>,
    /// The newest time in the listing. It is the store's own, as are those that it is compared with.
    now: SystemTime,
}

pub(super) struct ListedLease {
    pub name: LeaseName,
    renewed: SystemTime,
}

impl Survey {
    pub fn take(storage: &Storage) -> Result<Self> {
        let (leases, retirements) = Default::default();
        let mut survey = Self { leases, retirements, now: SystemTime::UNIX_EPOCH };
        for object in storage.backend().list(FOLDER)? {
            if let Some(name) = LeaseName::parse(&object.key) {
                survey.now = survey.now.max(object.modified);
                survey.leases.push(ListedLease { name, renewed: object.modified });
            } else if retired::is_key(&object.key) {
                survey.retirements.push(object.key);
            }
        }
        Ok(survey)
    }

    /// Ends the leases whose holders are gone, and those `in_the_way` whose term has run out. Says
    /// whether there were any.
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

    pub fn keys_of_all_but(&self, own: &LeaseName) -> Vec<String> {
        self.leases.iter().filter(|it| it.name != *own).map(|it| it.name.key.clone()).collect()
    }

    pub fn retired(&self, storage: &Storage, own: Option<&LeaseName>) -> Result<Retired> {
        let mut others = self.leases.iter().map(|it| &it.name).filter(|it| Some(*it) != own);
        Retired::read(storage, &self.retirements, others.any(|it| it.mode != Mode::Shared))
    }

    /// When the oldest lease but `own` began, by the store's clock, or else the time now.
    pub fn oldest_start(&self, storage: &Storage, own: &LeaseName) -> Result<SystemTime> {
        let others: Vec<&ListedLease> = self.leases.iter().filter(|it| it.name != *own).collect();
        let starts = storage.request_each(&others, |lease| {
            let body = storage.backend().read(&lease.name.key, None)?;
            let age = body.map(|body| Signature::parse(&body).age()).unwrap_or_default();
            let start = lease.renewed.checked_sub(age.saturating_add(Duration::from_secs(1)));
            Ok(start.unwrap_or(SystemTime::UNIX_EPOCH))
        })?;
        Ok(starts.into_iter().min().unwrap_or(self.now))
    }
}
