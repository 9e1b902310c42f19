//! Works out the Hub's hashes of stored files, once however many clients ask.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use shardstore::{FileEntry, HubHashes, Id, Revision};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use super::site::{Site, blocking};

/// A file up to this size is hashed in a moment, so every request waits for it.
const SHORT_LEN: u64 = 64 << 20;
/// Clients give up on a file after ten seconds.
const BRIEF_WAIT: Duration = Duration::from_secs(5);
const FILES_AT_ONCE: usize = 4;
const MAX_REMEMBERED: usize = 50_000;

/// How long a request waits for a long file that nobody has hashed yet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Patience {
    /// The request neither waits nor starts the hashing.
    None,
    Brief,
    Full,
}

type Job = Shared<BoxFuture<'static, Option<HubHashes>>>;

pub(super) struct Hashing {
    /// Finished jobs are kept as a cache, in case the machine has no cache folder.
    jobs: Mutex<HashMap<(Id, bool), Job>>,
    /// Short files have a semaphore of their own, so that they never wait for long ones.
    turns: [Semaphore; 2],
}

impl Default for Hashing {
    fn default() -> Self {
        Self { jobs: Mutex::default(), turns: [FILES_AT_ONCE; 2].map(Semaphore::new) }
    }
}

/// The hashes of each of `files`, or `None` if it is damaged or took too long.
pub(super) async fn of_files(
    site: &Arc<Site>,
    revision: &Revision,
    files: &[&FileEntry],
    patience: Patience,
) -> Result<Vec<Option<HubHashes>>, Refusal> {
    let (store, asked) = (site.store.clone(), Vec::from_iter(files.iter().copied().cloned()));
    let known = move || Ok(Vec::from_iter(asked.iter().map(|file| store.known_hub_hashes(file))));
    let mut hashes = blocking(known).await?;
    let is_wanted = |file: &FileEntry| patience != Patience::None || file.size <= SHORT_LEN;
    let jobs = files.iter().zip(&mut hashes).filter(|(it, known)| known.is_none() && is_wanted(it));
    let jobs = Vec::from_iter(jobs.map(|(it, place)| (job(site, revision, it), it.size, place)));
    let deadline = Instant::now() + BRIEF_WAIT;
    for (job, size, place) in jobs {
        *place = match patience == Patience::Full || size <= SHORT_LEN {
            true => job.await,
            false => timeout_at(deadline, job).await.unwrap_or_default(),
        };
    }
    Ok(hashes)
}

/// The job that hashes `file`. It continues even if the request that started it is dropped.
fn job(site: &Arc<Site>, revision: &Revision, file: &FileEntry) -> Job {
    let key = (file.content, HubHashes::is_large(&file.path, file.size));
    let mut jobs = site.hashing.jobs.lock();
    if jobs.len() >= MAX_REMEMBERED {
        jobs.clear();
    }
    let begin = || {
        let (site, revision, file) = (site.clone(), revision.clone(), file.clone());
        let task = tokio::spawn(async move {
            let _turn = site.hashing.turns[usize::from(file.size > SHORT_LEN)].acquire().await;
            let reader = site.clone();
            match blocking(move || Ok(reader.snapshot(&revision)?.hub_hashes(&file.path)?)).await {
                Ok(hashes) => {
                    site.metrics.hashed_bytes.inc_by(file.size);
                    Some(hashes)
                }
                Err(refusal) => {
                    site.hashing.jobs.lock().remove(&key);
                    site.report(refusal);
                    None
                }
            }
        });
        task.map(Result::unwrap_or_default).boxed().shared()
    };
    jobs.entry(key).or_insert_with(begin).clone()
}
