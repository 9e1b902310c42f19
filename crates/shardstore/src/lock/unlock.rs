//! Clears the lock objects that killed processes have left.

use serde::Serialize;

use super::holder::HolderState;
use super::lease_name::LeaseName;
use super::objects::HeldLock;
use super::{FOLDER, intent};
use crate::Result;
use crate::format::config::Feature;
use crate::storage::Storage;

/// Which locks to clear, in addition to those whose holders are known to have ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UnlockOptions {
    /// Clear the locks of these hosts. The caller promises that nothing on them is using the store
    /// any more.
    pub hosts: Vec<String>,
    /// Clear every lock, even one whose holder is running. Without leases, that can lose data.
    pub force: bool,
    /// Change nothing, and say what would be done.
    pub dry_run: bool,
}

/// The locks that were cleared, and those that were not.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct UnlockReport {
    /// The locks that were cleared.
    #[serde(rename = "locks")]
    pub cleared: Vec<HeldLock>,
    /// The locks whose holders are running, or may be.
    pub kept: Vec<HeldLock>,
    /// Whether nothing was changed.
    pub dry_run: bool,
}

pub(crate) fn unlock(storage: &Storage, options: &UnlockOptions) -> Result<UnlockReport> {
    let has_leases = storage.config()?.has(Feature::Leases);
    let mut report = UnlockReport { dry_run: options.dry_run, ..UnlockReport::default() };
    // This leaves out the files that `flock` uses, which must not be deleted.
    let is_lock =
        |key: &str| [".shared.", ".collecting.", ".exclusive."].iter().any(|it| key.contains(it));
    for object in storage.backend().list(FOLDER)?.iter().filter(|it| is_lock(&it.key)) {
        let Some(lock) = HeldLock::read(storage, &object.key)? else { continue };
        let has_ended = match lock.state {
            HolderState::Unknown => options.hosts.contains(&lock.holder.host),
            state => state == HolderState::Ended,
        };
        if !has_ended && !options.force {
            report.kept.push(lock);
            continue;
        }
        match LeaseName::parse(&object.key).filter(|_| has_leases) {
            _ if options.dry_run => {}
            Some(lease) => intent::end_lease(storage, &lease)?,
            None => storage.backend().delete(&object.key)?,
        }
        report.cleared.push(lock);
    }
    Ok(report)
}
