//! A lock that lapses when its holder stops renewing it.
//!
//! Each contender writes its own object and then lists, so of any two at least one sees the other.
//! Time decides only when a lease may be ended. What keeps the store safe then is in `intent`.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::holder::Signature;
use super::lease_name::{DEFAULT_TERM, LeaseName};
use super::intent::{self, Intent};
use super::retired::Retired;
use super::survey::{ListedLease, Survey};
use super::wait::Wait;
use super::{FOLDER, Mode, objects};
use crate::backend::IfPresent;
use crate::storage::Storage;
use crate::{Error, Result};

const LOOKS_BETWEEN_TRIES: usize = 8;

pub(super) struct Lease {
    pub name: LeaseName,
    pub found_abandoned: bool,
    writing: Writing,
    renewal: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    intents: Mutex<Intents>,
}

#[derive(Default)]
struct Intents {
    count: u64,
    /// Why the last one failed. The lease is then of no more use.
    failure: Option<Error>,
}

#[derive(Clone)]
struct Writing {
    storage: Storage,
    key: String,
    signature: Signature,
    began: Instant,
}

impl Writing {
    fn write(&self) -> Result<()> {
        let body = self.signature.aged(self.began.elapsed()).to_bytes();
        self.storage.backend().put(&self.key, body, IfPresent::Replace).map(drop)
    }
}

impl Lease {
    /// Also gives what had been retired by the time that the lease could be seen.
    pub fn acquire(storage: &Storage, mode: Mode, operation: &str) -> Result<(Self, Retired)> {
        let (mut wait, mut found_abandoned) = (Wait::new(&storage.workers), false);
        let mut lease = Self::unwritten(storage, mode, operation);
        loop {
            lease.writing.write()?;
            // A later version may have upgraded the store while this one waited or sat idle.
            let (config, survey) = std::thread::scope(|scope| {
                let config = scope.spawn(|| storage.reload_config());
                let survey = Survey::take(storage);
                (config.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), survey)
            });
            let mut survey = config.and(survey)?;
            let own = &lease.name;
            // A paused writer is left alone until its lease is in someone's way.
            found_abandoned |= survey.end_lapsed(storage, |other| own.conflicts_with(other))?;
            let names = || survey.leases.iter().map(|it| &it.name);
            let rivals: Vec<&LeaseName> = names().filter(|it| own.conflicts_with(it)).collect();
            let is_listed = names().any(|it| it == own);
            if is_listed && rivals.is_empty() {
                lease.found_abandoned = found_abandoned;
                lease.keep_renewing()?;
                return survey.retired(storage, Some(&lease.name)).map(|retired| (lease, retired));
            }
            // The lease that is waited for may itself be waiting, so every other one is named.
            let others = survey.keys_of_all_but(own);
            let ahead: Vec<&&LeaseName> = rivals.iter().filter(|it| it.comes_before(own)).collect();
            if !is_listed || !ahead.is_empty() || !lease.is_held()? {
                lease = Self::unwritten(storage, mode, operation);
            }
            // Whoever gives way mostly just looks, or the one that waits for all would never get in.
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

    fn unwritten(storage: &Storage, mode: Mode, operation: &str) -> Self {
        let name = LeaseName::new(mode, storage.settings().lease.unwrap_or(DEFAULT_TERM));
        let (storage, key) = (storage.clone(), name.key.clone());
        let signature = Signature::of_this_process(operation);
        let writing = Writing { storage, key, signature, began: Instant::now() };
        Self { name, found_abandoned: false, writing, renewal: None, intents: Mutex::default() }
    }

    fn keep_renewing(&mut self) -> Result<()> {
        let ((stop, stopped), writing) = (mpsc::channel(), self.writing.clone());
        let interval = self.name.term / 4;
        let renew = move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                // There are three more tries before the lease may be ended.
                let _ = writing.write();
            }
        };
        let thread = std::thread::Builder::new().spawn(renew);
        let location = self.writing.storage.location();
        self.renewal = Some((stop, thread.map_err(|cause| Error::io("lock", location, cause))?));
        Ok(())
    }

    /// Writes the lease again, so that its time tells what the store's clock shows now.
    pub fn renew(&self) -> Result<()> {
        self.writing.write()
    }

    pub fn is_held(&self) -> Result<bool> {
        let intents = self.intents.lock();
        Ok(intents.failure.is_none()
            && intent::is_open(&self.writing.storage, &self.name, intents.count)?)
    }

    /// Declares `intent` and then acts on it, unless the lease has been ended.
    pub fn carry_out<T>(&self, intent: &Intent, act: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut intents = self.intents.lock();
        if let Some(failure) = &intents.failure {
            return Err(failure.clone());
        }
        let declared = intent::declare(&self.writing.storage, &self.name, intents.count, intent);
        // A stop that was there first must stay.
        intents.count += u64::from(!matches!(declared, Err(Error::LockLost)));
        declared.and_then(|()| act()).inspect_err(|error| intents.failure = Some(error.clone()))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewal.take() {
            drop(stop);
            let _ = thread.join();
        }
        // What stays here lapses, and whoever ends it settles its last intent.
        let (storage, intents) = (&self.writing.storage, self.intents.get_mut());
        let is_settled = match intents.failure {
            None | Some(Error::LockLost) => true,
            // A call to a local disk is over when it fails. A request to a server may yet arrive.
            Some(_) => super::is_on_own_disk(storage).unwrap_or(false),
        };
        if is_settled && intent::withdraw(storage, &self.name, intents.count).is_ok() {
            let _ = storage.backend().delete(&self.name.key);
        }
        self.name.give_up();
    }
}
