//! Brings tensors that are in use to another revision, in place.
//!
//! The tensors themselves serve as the bases of the deltas. Each stored chunk has a *site*, which
//! is its place in the live tensors. The hash of the bytes at a site says which deltas it needs, so
//! nobody has to know which revision the tensors hold.

mod live;
mod patch;
mod sites;
mod staging;
mod wait;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;

pub use self::live::LiveTensor;
use self::sites::{Held, Site, SiteKey};
use self::staging::Staging;
pub use self::wait::WaitOptions;
pub(crate) use self::wait::wait;
use crate::snapshot::snapshot;
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision, Snapshot};

/// How often an update starts over because its revision was collected while it ran.
const MOST_RESTARTS: usize = 8;
const LEAST_STAGING_BYTES: u64 = 2 << 30;

/// Which tensors to follow, and with how much memory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FollowOptions {
    /// The weight set to follow. By default, it is the set that has most of the tensors' names.
    pub weight_set: Option<String>,
    /// How much memory may hold verified changes before they are written to the tensors. A larger
    /// update is applied in parts. The default is 2 GiB, or an eighth of the tensors' size if that
    /// is more.
    pub staging_bytes: Option<u64>,
}

/// What an update changed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UpdateReport {
    /// The model's name.
    pub model: String,
    /// The revision that the tensors now hold.
    pub revision: Id,
    /// The revision that they held before, if that is known.
    pub previous: Option<Id>,
    /// The tensors whose bytes have changed since the last report, sorted, under each of their names.
    pub changed: Vec<String>,
    /// The size of the records that were fetched for the update, not counting segment tables and
    /// chunk lists.
    pub fetched_bytes: u64,
}

/// Keeps tensors at the revision that a selector names. See [`Store::follow`](crate::Store::follow).
///
/// It holds no lock. If a chunk lies only partly in a sliced tensor, the follower keeps a copy of
/// that chunk.
pub struct Follower {
    storage: Storage,
    selector: String,
    options: FollowOptions,
    revision: Option<Id>,
    held: HashMap<SiteKey, Held>,
    /// The tensors that were written since the last report.
    changed: BTreeSet<String>,
}

pub(crate) fn follow(
    storage: &Storage,
    selector: &str,
    tensors: &[LiveTensor],
    options: &FollowOptions,
) -> Result<Follower> {
    let mut follower = Follower {
        storage: storage.clone(),
        selector: selector.to_owned(),
        options: options.clone(),
        revision: None,
        held: HashMap::new(),
        changed: BTreeSet::new(),
    };
    follower.on_current(|follower, revision| {
        let snapshot = snapshot(storage, revision)?;
        let mut sites = follower.sites(&snapshot, tensors)?;
        let is_current = Staging::new(&snapshot, None).take_stock(&mut sites, tensors)?;
        follower.revision = is_current.then(|| revision.id());
        follower.remember(sites, tensors);
        Ok(())
    })?;
    Ok(follower)
}

impl Follower {
    /// The revision that the tensors were last seen to hold, if any.
    pub fn revision(&self) -> Option<Id> {
        self.revision
    }

    /// Whether a failed update has left the tensors with a mix of revisions. The next successful
    /// update fixes that.
    pub fn is_mixed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Blocks until the selector names a revision other than the one that the tensors hold, and
    /// returns it. Returns `None` if the `timeout` passes first.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Revision>> {
        let options = WaitOptions { timeout, ..WaitOptions::default() };
        wait(&self.storage, &self.selector, self.revision, &options)
    }

    /// Brings `tensors` to the revision that the selector names now, whatever they hold.
    ///
    /// Nothing is written before its hash has been checked. After an error the tensors are as they
    /// were, unless it is [`Error::PartlyUpdated`].
    pub fn update(&mut self, tensors: &mut [LiveTensor]) -> Result<UpdateReport> {
        let outcome = self.on_current(|it, revision| it.bring_to(revision, tensors));
        self.unless_mixed(outcome)
    }

    /// Like [`Self::update`], but to a given revision. Use this if several ranks hold parts of one
    /// model, because the tag may move between their updates.
    pub fn update_to(
        &mut self,
        revision: &Revision,
        tensors: &mut [LiveTensor],
    ) -> Result<UpdateReport> {
        let outcome = self.bring_to(revision, tensors);
        self.unless_mixed(outcome)
    }

    fn unless_mixed(&mut self, outcome: Result<UpdateReport>) -> Result<UpdateReport> {
        if !self.is_mixed() {
            return outcome;
        }
        self.revision = None;
        outcome.map_err(|cause| Error::PartlyUpdated { cause: cause.into() })
    }

    /// Runs `work` again if the revision has gone meanwhile, as when the tag moved on and `gc` ran.
    fn on_current<T>(
        &mut self,
        mut work: impl FnMut(&mut Self, &Revision) -> Result<T>,
    ) -> Result<T> {
        let mut revision = wait::current(&self.storage, &self.selector)?;
        for _ in 0..MOST_RESTARTS {
            match work(self, &revision) {
                Err(error @ Error::Damaged { .. }) => {
                    let failed = revision.id();
                    revision = wait::current(&self.storage, &self.selector)?;
                    if revision.id() == failed {
                        return Err(error);
                    }
                }
                outcome => return outcome,
            }
        }
        work(self, &revision)
    }

    fn bring_to(
        &mut self,
        revision: &Revision,
        tensors: &mut [LiveTensor],
    ) -> Result<UpdateReport> {
        let snapshot = snapshot(&self.storage, revision)?;
        let mut sites = self.sites(&snapshot, tensors)?;
        let bytes: u64 = tensors.iter().map(|tensor| tensor.bytes.len() as u64).sum();
        let room = self.options.staging_bytes.unwrap_or(LEAST_STAGING_BYTES.max(bytes / 8));
        let mut staging = Staging::new(&snapshot, self.revision);
        let outcome = staging.update(&mut sites, tensors, room);
        let names = staging.written.iter().flat_map(|&number| tensors[number].names());
        self.changed.extend(names.map(str::to_owned));
        self.remember(sites, tensors);
        outcome?;
        Ok(UpdateReport {
            model: revision.model().to_owned(),
            revision: revision.id(),
            previous: self.revision.replace(revision.id()),
            changed: std::mem::take(&mut self.changed).into_iter().collect(),
            fetched_bytes: staging.fetched_bytes,
        })
    }

    /// The sites of the revision's chunks, each with what is known to lie there.
    fn sites(&mut self, snapshot: &Snapshot, tensors: &[LiveTensor]) -> Result<Vec<Site>> {
        let mut sites = sites::of(snapshot, tensors, self.options.weight_set.as_deref())?;
        let mut held = std::mem::take(&mut self.held);
        for site in &mut sites {
            let is_in_place = site.own_range().is_some();
            site.held =
                held.remove(&site.key(tensors)).filter(|it| it.copy.is_none() == is_in_place);
        }
        Ok(sites)
    }

    fn remember(&mut self, sites: Vec<Site>, tensors: &[LiveTensor]) {
        self.held = sites.into_iter().filter_map(|it| Some((it.key(tensors), it.held?))).collect();
    }
}
