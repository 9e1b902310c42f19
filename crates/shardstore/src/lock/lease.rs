//! A lock that lapses when its holder stops renewing it.
//!
//! Each process writes its own lease and then lists the others, so of any two at least one sees the
//! other. Time only decides when a lease may be ended. The module `intent` makes ending it safe.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::holder::Signature;
use super::intent::{self, Intent};
use super::lease_name::{DEFAULT_TERM, LeaseName};
use super::retired::Retired;
use super::survey::{ListedLease, Survey};
use super::wait::Wait;
use super::{Mode, objects};
use crate::backend::IfPresent;
use crate::parallel::both;
use crate::storage::Storage;
use crate::{Error, Result};

const LOOKS_BETWEEN_TRIES: usize = 8;

pub(super) struct Lease {
    pub name: LeaseName,
    pub found_abandoned: bool,
    storage: Storage,
    renewal: Arc<Renewal>,
    renewer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    intents: Mutex<Intents>,
}

#[derive(Default)]
struct Intents {
    count: u64,
    /// Why the last intent failed. After a failure the lease cannot be used again.
    failure: Option<Error>,
}

struct Renewal {
    storage: Storage,
    key: String,
    is_written: AtomicBool,
}

impl Renewal {
    fn write(&self) -> Result<()> {
        self.is_written.store(true, Ordering::Relaxed);
        self.storage.backend().put(&self.key, "", IfPresent::Replace).map(drop)
    }
}

impl Lease {
    /// Also returns what `gc` had retired by the time that this lease became visible.
    pub fn acquire(storage: &Storage, mode: Mode, operation: &str) -> Result<(Self, Retired)> {
        let (mut wait, mut found_abandoned) = (Wait::new(&storage.workers), false);
        let mut staying: Option<Self> = None;
        loop {
            let mut lease = match staying.take() {
                Some(lease) => lease.renew().map(|()| lease)?,
                None => Self::write(storage, mode, operation)?,
            };
            // A later version may have upgraded the store while this one waited or sat idle.
            let (_, mut survey) = both(|| storage.reload_config(), || Survey::take(storage))?;
            let own = &lease.name;
            // An overdue lease is ended only if it is in the way, since its holder may just be
            // paused.
            found_abandoned |= survey.end_lapsed(storage, |other| own.conflicts_with(other))?;
            let names = || survey.leases.iter().map(|it| &it.name);
            let rivals: Vec<&LeaseName> = names().filter(|it| own.conflicts_with(it)).collect();
            let is_listed = names().any(|it| it == own);
            if is_listed && rivals.is_empty() {
                lease.found_abandoned = found_abandoned;
                lease.keep_renewing()?;
                return survey.retired(storage, Some(&lease.name)).map(|retired| (lease, retired));
            }
            // The message names every other lease, because the one in the way may itself be
            // waiting.
            let others = Vec::from_iter(names().filter(|it| *it != own).map(|it| it.key.clone()));
            let ahead: Vec<&&LeaseName> = rivals.iter().filter(|it| it.comes_before(own)).collect();
            let stays = is_listed && ahead.is_empty() && lease.is_held()?;
            staying = stays.then_some(lease);
            if rivals.is_empty() {
                // This process was paused, and another ended its lease before it listed the leases.
                storage.workers.go_on()?;
                continue;
            }
            // A process that has given way mostly just polls. If it kept writing new leases, the
            // one that waits for all others to end would never get its turn.
            for _ in 0..LOOKS_BETWEEN_TRIES {
                wait.pause(Duration::from_millis(500), || {
                    objects::describe(storage, others.iter())
                })?;
                let is_ahead =
                    |it: &ListedLease| ahead.contains(&&&it.name) && !it.name.has_ended();
                if ahead.is_empty() || !Survey::take(storage)?.leases.iter().any(is_ahead) {
                    break;
                }
            }
        }
    }

    fn write(storage: &Storage, mode: Mode, operation: &str) -> Result<Self> {
        let name = LeaseName::new(mode, storage.settings().lease.unwrap_or(DEFAULT_TERM));
        let renewal =
            Renewal { storage: storage.clone(), key: name.renewal_key(), is_written: false.into() };
        let (found_abandoned, renewer, intents) = Default::default();
        let (storage, renewal) = (storage.clone(), renewal.into());
        let lease = Self { name, found_abandoned, storage, renewal, renewer, intents };
        let signature = Signature::of_this_process(operation).to_bytes();
        lease.storage.backend().put(&lease.name.key, signature, IfPresent::Replace).map(|_| lease)
    }

    fn keep_renewing(&mut self) -> Result<()> {
        let ((stop, stopped), renewal) = (mpsc::channel(), self.renewal.clone());
        let interval = self.name.term / 4;
        let renew = move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                // A failure can be ignored: there are three more tries before the term is over.
                let _ = renewal.write();
            }
        };
        let thread = std::thread::Builder::new().spawn(renew);
        let location = self.storage.location();
        self.renewer = Some((stop, thread.map_err(|cause| Error::io("lock", location, cause))?));
        Ok(())
    }

    /// Renews it at once, so that a listing tells what the store's clock shows now.
    pub fn renew(&self) -> Result<()> {
        self.renewal.write()
    }

    pub fn is_held(&self) -> Result<bool> {
        let intents = self.intents.lock();
        let is_open = || intent::is_open(&self.storage, &self.name, intents.count);
        Ok(intents.failure.is_none() && both(is_open, || self.is_there())? == (true, true))
    }

    /// Whether the lease's object exists. Someone may have removed it by hand, which leaves no
    /// stop.
    fn is_there(&self) -> Result<bool> {
        Ok(self.storage.backend().read(&self.name.key, None)?.is_some())
    }

    /// Declares `intent` and then acts on it, unless the lease has been ended.
    pub fn carry_out<T>(&self, intent: &Intent, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut intents = self.intents.lock();
        if let Some(failure) = &intents.failure {
            return Err(failure.clone());
        }
        let declare = || Ok(intent::declare(&self.storage, &self.name, intents.count, intent));
        let (declared, is_there) = both(declare, || Ok(self.is_there()))?;
        // If a stop has taken this number, it is not counted, so that it is never withdrawn.
        intents.count += u64::from(!matches!(declared, Err(Error::LockLost)));
        let outcome =
            declared.and(is_there).and_then(|is| if is { act() } else { Err(Error::LockLost) });
        outcome.inspect_err(|error| intents.failure = Some(error.clone()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewer.take() {
            drop(stop);
            let _ = thread.join();
        }
        // If the last intent may still be under way, the lease is left in place. It then lapses,
        // and the process that ends it carries out that intent.
        let (storage, intents) = (&self.storage, self.intents.get_mut());
        let is_settled = match intents.failure {
            None | Some(Error::LockLost) => true,
            // A call to a local disk is over when it fails. A request to a server may yet arrive.
            Some(_) => super::is_on_own_disk(storage).unwrap_or(false),
        };
        if is_settled && intent::withdraw(storage, &self.name, intents.count).is_ok() {
            let renewal =
                self.renewal.is_written.load(Ordering::Relaxed).then_some(&self.renewal.key);
            let _ = renewal
                .into_iter()
                .chain([&self.name.key])
                .try_for_each(|key| storage.backend().delete(key));
        }
        self.name.give_up();
    }
}
