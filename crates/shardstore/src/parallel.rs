//! The two ways work is spread over threads: an ordered pipeline for the processor, and a fan-out
//! for calls that mostly wait.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};

use rayon::ThreadPool;

use crate::observer::Unobserved;
use crate::{Error, Observer, Result};

/// Jobs under way per thread: enough that one slow job does not idle the others.
const JOBS_PER_THREAD: usize = 3;

/// The bytes that make a job worth handing to another thread.
pub(crate) const JOB_WEIGHT: u64 = 1 << 20;
/// What any item costs beyond its bytes, so that a job of tiny items stays short.
pub(crate) const ITEM_WEIGHT: u64 = 4 << 10;
/// The lookups in the index that make a job worth handing to another thread.
pub(crate) const LOOKUPS_PER_JOB: u64 = 256;

/// The threads that hash and code, and the caller who watches them and may stop them.
#[derive(Clone)]
pub(crate) struct Workers {
    pool: Arc<ThreadPool>,
    observer: Arc<dyn Observer>,
}

impl Workers {
    /// Zero threads means one per core.
    pub fn new(threads: usize) -> Result<Self> {
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|_| "worker".into());
        let built = builder.num_threads(threads).build();
        let pool = built.map_err(|cause| Error::invalid("thread count", threads, cause))?;
        Ok(Self { pool: Arc::new(pool), observer: Arc::new(Unobserved) })
    }

    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Self {
        Self { pool: self.pool.clone(), observer }
    }

    pub fn observer(&self) -> &dyn Observer {
        &*self.observer
    }

    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    /// Runs `work` so that its parallel iterators use these threads.
    pub fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> R {
        self.pool.install(work)
    }

    /// Fails once the caller has asked to stop.
    pub fn go_on(&self) -> Result<()> {
        if self.observer.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs `work` on the pool and hands the results to `sink` in the order of `jobs`.
    ///
    /// `jobs` and `sink` run on the calling thread, so a slow sink holds no worker, and only a few
    /// jobs per thread exist at a time. A worker must not call this: it would wait for itself.
    pub fn pipeline<J: Send, R: Send>(
        &self,
        jobs: impl IntoIterator<Item = Result<J>>,
        work: impl Fn(J) -> Result<R> + Sync,
        mut sink: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let depth = self.threads() * JOBS_PER_THREAD;
        let stopped = AtomicBool::new(false);
        let (work, stopped) = (&work, &stopped);
        self.pool.in_place_scope_fifo(|scope| {
            let mut jobs = jobs.into_iter().fuse();
            let mut pending = VecDeque::new();
            let mut run = || loop {
                self.go_on()?;
                for job in jobs.by_ref().take(depth - pending.len()) {
                    let job = job?;
                    let (sender, receiver) = mpsc::sync_channel(1);
                    pending.push_back(receiver);
                    scope.spawn_fifo(move |_| {
                        if !stopped.load(Ordering::Relaxed) {
                            let _ = sender.send(work(job));
                        }
                    });
                }
                let Some(oldest) = pending.pop_front() else { return Ok(()) };
                // A dropped sender means that the job panicked, which the scope passes on.
                sink(oldest.recv().unwrap_or(Err(Error::Cancelled))?)?;
            };
            let outcome = run();
            stopped.store(true, Ordering::Relaxed);
            outcome
        })
    }
}

/// Maps `items` on up to `width` threads of its own, so it may be called from anywhere.
pub(crate) fn fan_out<T: Sync, R: Send + Sync>(
    width: usize,
    items: &[T],
    call: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let results: Vec<OnceLock<Result<R>>> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_turns = || {
        loop {
            let turn = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(turn) else { return };
            if results[turn].get_or_init(|| call(item)).is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..width.min(items.len()) {
            scope.spawn(take_turns);
        }
        take_turns();
    });
    // Items are only skipped after an error, and that error comes first in this order.
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Groups `items` so that each group but the last weighs at least `weight`.
pub(crate) fn batches<T>(
    items: impl IntoIterator<Item = Result<T>>,
    weight: u64,
    weigh: impl Fn(&T) -> u64,
) -> impl Iterator<Item = Result<Vec<T>>> {
    let mut items = items.into_iter().fuse();
    std::iter::from_fn(move || {
        let (mut batch, mut total) = (Vec::new(), 0);
        while total < weight {
            match items.next() {
                Some(Ok(item)) => {
                    total = total.saturating_add(weigh(&item));
                    batch.push(item);
                }
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        (!batch.is_empty()).then_some(Ok(batch))
    })
}

/// Spreads each list into its items, keeping errors in their place.
pub(crate) fn flatten<T>(
    lists: impl IntoIterator<Item = Result<Vec<T>>>,
) -> impl Iterator<Item = Result<T>> {
    lists.into_iter().flat_map(|list| {
        let (items, error) = match list {
            Ok(items) => (items, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        items.into_iter().map(Ok).chain(error)
    })
}

/// Runs two independent requests at the same time. If both fail, the first one's error is returned.
pub(crate) fn both<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        Ok((first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, second?))
    })
}
