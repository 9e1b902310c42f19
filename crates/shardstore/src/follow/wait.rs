//! Waits for a selector to name another revision.

use std::time::{Duration, Instant};

use crate::error::unless_damaged;
use crate::history::{resolve, tags};
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision, names};

/// The longest that a cancellation goes unnoticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// How long to wait for a revision, and how often to look.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WaitOptions {
    /// How long to wait. By default there is no limit.
    pub timeout: Option<Duration>,
    /// The pause between two polls. The default is a quarter of a second.
    pub interval: Duration,
}

impl Default for WaitOptions {
    fn default() -> Self {
        Self { timeout: None, interval: Duration::from_millis(250) }
    }
}

pub(crate) fn wait(
    storage: &Storage,
    selector: &str,
    held: Option<Id>,
    options: &WaitOptions,
) -> Result<Option<Revision>> {
    let began = Instant::now();
    loop {
        if !is_tag_of(storage, selector, held)? {
            let revision = current(storage, selector)?;
            if held != Some(revision.id()) {
                return Ok(Some(revision));
            }
        }
        let (waited, timeout) = (began.elapsed(), options.timeout.unwrap_or(Duration::MAX));
        if waited >= timeout {
            return Ok(None);
        }
        let next_look = waited.saturating_add(options.interval).min(timeout);
        while let Some(left) = next_look.checked_sub(began.elapsed()) {
            std::thread::sleep(left.min(LONGEST_SLEEP));
            storage.workers.go_on()?;
        }
        storage.workers.go_on()?;
    }
}

/// Whether `selector` is just a tag, which pins `held`. This takes less than resolving it.
fn is_tag_of(storage: &Storage, selector: &str, held: Option<Id>) -> Result<bool> {
    let is_plain = |&(model, tag): &_| names::check_model(model).and(names::check_tag(tag)).is_ok();
    let Some((model, tag)) = selector.split_once('@').filter(is_plain) else { return Ok(false) };
    Ok(held.is_some() && unless_damaged(tags::read(storage, model, tag))? == Some(held))
}

/// Resolves `selector`, and tries once more if the revision seems to be gone. The tag may have
/// moved on, and `gc` may have deleted the old revision, between our two reads.
pub(super) fn current(storage: &Storage, selector: &str) -> Result<Revision> {
    match resolve(storage, selector) {
        Err(
            Error::UnknownRevision { .. }
            | Error::Forgotten { .. }
            | Error::BeingCollected { .. }
            | Error::Damaged { .. },
        ) => resolve(storage, selector),
        outcome => outcome,
    }
}
