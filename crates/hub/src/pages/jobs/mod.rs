//! Runs slow work in the background, once for all the requests that need it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use shardstore::{Error, Observer, Result, Store};

/// How long one request waits for all its jobs.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// A job that nobody has asked about for this long is stopped. A hidden browser tab still asks once
/// a minute.
const ABANDONED_AFTER: Duration = Duration::from_secs(90);
/// A slow result is kept for at least this many times as long as it took to compute.
const KEPT_PER_TIME_TAKEN: u32 = 10;
const MOST_WAITING: usize = 256;
const MOST_RESULTS: usize = 4096;

/// The result of one kind of job.
pub(super) trait Outcome: Send + Sync + 'static {
    /// How many such jobs run at once.
    const WORKERS: usize = 1;
    /// How long a result stays valid.
    const FRESH_FOR: Duration = Duration::MAX;
    /// The total weight of the results that are kept. The most recently requested one is always
    /// kept.
    const ROOM: usize = MOST_RESULTS;

    fn weight(&self) -> usize {
        1
    }
}

pub(super) enum State<V> {
    Done(Arc<V>),
    Failed(Error),
    Pending(Progress),
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    pub has_begun: bool,
    /// The part that is under way, from 0, and how many there are.
    pub part: (usize, usize),
    pub bytes: u64,
    pub total_bytes: u64,
}

/// Hears of a job's progress, and stops it when nobody waits for it.
pub(super) struct Watch {
    progress: Mutex<Progress>,
    /// `None` once the job is given up.
    asked: Mutex<Option<Instant>>,
}

impl Watch {
    pub fn begin_part(&self, part: usize, parts: usize) {
        *self.progress.lock() =
            Progress { has_begun: true, part: (part, parts), ..Progress::default() };
    }
}

impl Observer for Watch {
    fn begin(&self, _stage: &str, total: u64) {
        let mut progress = self.progress.lock();
        (progress.bytes, progress.total_bytes) = (0, total);
    }

    fn advance(&self, bytes: u64) {
        self.progress.lock().bytes += bytes;
    }

    fn is_cancelled(&self) -> bool {
        self.asked.lock().is_none_or(|asked| asked.elapsed() > ABANDONED_AFTER)
    }
}

pub(super) struct Job<V> {
    watch: Arc<Watch>,
    ending: Mutex<Option<Ending<V>>>,
    ended: Condvar,
}

struct Ending<V> {
    outcome: Result<Arc<V>>,
    at: Instant,
    kept_for: Duration,
    was_seen: bool,
}

impl<V: Outcome> Job<V> {
    pub fn wait(&self, deadline: Instant) -> State<V> {
        let mut ending = self.ending.lock();
        self.ended.wait_while_until(&mut ending, |ending| ending.is_none(), deadline);
        let Some(ending) = ending.as_mut() else {
            return State::Pending(self.watch.progress.lock().clone());
        };
        ending.was_seen = true;
        match ending.outcome.clone() {
            Ok(value) => State::Done(value),
            Err(Error::Cancelled) => State::Pending(Progress::default()),
            Err(error) => State::Failed(error),
        }
    }

    fn run(&self, work: impl FnOnce() -> Result<V>) {
        let began = Instant::now();
        self.watch.begin_part(0, 1);
        let outcome = match self.watch.is_cancelled() {
            true => Err(Error::Cancelled),
            false => catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
                Err(Error::io("make", "a page", std::io::Error::other("a bug stopped it")))
            }),
        };
        let kept_for = match began.elapsed() {
            _ if outcome.is_err() => Duration::ZERO,
            took if took > PATIENCE => V::FRESH_FOR.max(took * KEPT_PER_TIME_TAKEN),
            _ => V::FRESH_FOR,
        };
        let (outcome, at) = (outcome.map(Arc::new), Instant::now());
        *self.ending.lock() = Some(Ending { outcome, at, kept_for, was_seen: false });
        self.ended.notify_all();
    }

    /// Whether the job or its result is still useful. An outdated result is shown once, to the page
    /// that waited for it.
    fn is_of_use(&self) -> bool {
        match &*self.ending.lock() {
            None => !self.watch.is_cancelled(),
            Some(Ending { outcome: Err(Error::Cancelled), .. }) => false,
            Some(ending) if ending.at.elapsed() < ending.kept_for => true,
            Some(ending) => !ending.was_seen && !self.watch.is_cancelled(),
        }
    }

    fn weight(&self) -> Option<usize> {
        Some(self.ending.lock().as_ref()?.outcome.as_ref().map_or(1, |value| value.weight()))
    }
}

/// Jobs of one kind, and their results.
pub(super) struct Jobs<K, V> {
    known: Mutex<HashMap<K, Arc<Job<V>>>>,
    queue: Arc<Mutex<Queue>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    workers: usize,
}

impl<K, V> Default for Jobs<K, V> {
    fn default() -> Self {
        Self { known: Mutex::default(), queue: Arc::default(), threads: Mutex::default() }
    }
}

impl<K: Hash + Eq, V: Outcome> Jobs<K, V> {
    /// The job for `key`, which is started if there is none. `work` gets a store whose operations
    /// stop if the job is abandoned. If the queue is full, the job stays pending, and a later
    /// request tries again.
    pub fn ask(
        &self,
        key: K,
        store: &Store,
        work: impl FnOnce(&Store, &Watch) -> Result<V> + Send + 'static,
    ) -> Arc<Job<V>> {
        let mut known = self.known.lock();
        if let Some(job) = known.get(&key).filter(|job| job.is_of_use()) {
            *job.watch.asked.lock() = Some(Instant::now());
            return job.clone();
        }
        make_room(&mut known);
        let watch =
            Arc::new(Watch { progress: Mutex::default(), asked: Some(Instant::now()).into() });
        let store = store.with_observer(watch.clone());
        let job = Arc::new(Job { watch, ending: Mutex::default(), ended: Condvar::new() });
        let runner = job.clone();
        if self.enqueue(Box::new(move || runner.run(|| work(&store, &runner.watch)))) {
            known.insert(key, job.clone());
        }
        job
    }

    fn enqueue(&self, task: Box<dyn FnOnce() + Send>) -> bool {
        let mut queue = self.queue.lock();
        if queue.waiting.len() >= MOST_WAITING {
            return false;
        }
        queue.waiting.push_back(task);
        if queue.workers < V::WORKERS {
            let shared = self.queue.clone();
            let next = move || {
                let mut queue = shared.lock();
                let task = queue.waiting.pop_front();
                queue.workers -= usize::from(task.is_none());
                task
            };
            let work = move || std::iter::from_fn(next).for_each(|task| task());
            if let Ok(thread) = std::thread::Builder::new().spawn(work) {
                queue.workers += 1;
                let mut threads = self.threads.lock();
                threads.retain(|thread| !thread.is_finished());
                threads.push(thread);
            }
        }
        true
    }
}

/// Drops what is of no use, and then the results that were asked for longest ago.
fn make_room<K, V: Outcome>(known: &mut HashMap<K, Arc<Job<V>>>) {
    known.retain(|_, job| job.is_of_use());
    let asked = |job: &Job<V>| *job.watch.asked.lock();
    let mut results =
        Vec::from_iter(known.values().filter_map(|it| Some((asked(it), it.weight()?))));
    results.sort_by(|a, b| b.cmp(a));
    let mut total = 0;
    let first_out = results.iter().enumerate().find(|(at, (_, weight))| {
        total += weight;
        *at > 0 && (total > V::ROOM || *at >= MOST_RESULTS)
    });
    if let Some((_, (limit, _))) = first_out {
        known.retain(|_, job| job.weight().is_none() || asked(job) > *limit);
    }
}

/// Stops the jobs and waits for them, because the store's index must not be in use while the
/// process exits.
impl<K, V> Drop for Jobs<K, V> {
    fn drop(&mut self) {
        self.known.get_mut().values().for_each(|job| *job.watch.asked.lock() = None);
        self.threads.get_mut().drain(..).for_each(|thread| _ = thread.join());
    }
}

#[cfg(test)]
mod tests;
