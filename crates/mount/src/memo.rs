//! Keeps a bounded number of the store's answers, each asked for by one thread at a time.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardstore::Result;

/// An answer that can change is cached for this many times as long as it took to get. So changes in
/// a local store show at once, while a bucket is not asked again for each part of each path.
const KEPT_PER_TIME_TAKEN: u32 = 20;
const LONGEST_KEPT: Duration = Duration::from_secs(1);
/// Snapshots hold files of the index open, which a mount that is left alone should let go of.
const DROPPED_WHEN_IDLE_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Memo<K, V> {
    capacity: usize,
    entries: Mutex<HashMap<K, Entry<V>>>,
}

struct Entry<V> {
    made: Instant,
    used: Instant,
    answer: Arc<Mutex<Option<Answer<V>>>>,
}

struct Answer<V> {
    value: Arc<V>,
    fresh_until: Instant,
}

impl<K: Clone + Eq + Hash, V> Memo<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    /// For an answer that never changes.
    pub fn lasting(&self, key: K, ask: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        self.get(key, |_| true, ask)
    }

    /// For an answer that can change. If `will_do` rejects the cached one, it is fetched again,
    /// however fresh it is.
    pub fn current(
        &self,
        key: K,
        will_do: impl FnOnce(&V) -> bool,
        ask: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>> {
        // Taken before any wait, so that threads which waited for one answer all use it.
        let now = Instant::now();
        self.get(key, |answer| now <= answer.fresh_until && will_do(&answer.value), ask)
    }

    /// Whether `key` has been asked about lately.
    pub fn has(&self, key: &K) -> bool {
        self.entries.lock().contains_key(key)
    }

    pub fn drop_if_older(&self, key: &K, age: Duration) {
        let is_old = |other: &K, entry: &mut Entry<V>| other == key && entry.made.elapsed() > age;
        let old = self.entries.lock().extract_if(is_old).next();
        drop(old);
    }

    pub fn drop_idle(&self) {
        let is_idle = |_: &K, entry: &mut Entry<V>| entry.used.elapsed() > DROPPED_WHEN_IDLE_FOR;
        let idle = Vec::from_iter(self.entries.lock().extract_if(is_idle));
        // Closing an index takes a while, and so happens outside the lock.
        drop(idle);
    }

    fn get(
        &self,
        key: K,
        is_good: impl FnOnce(&Answer<V>) -> bool,
        ask: impl FnOnce() -> Result<V>,
    ) -> Result<Arc<V>> {
        let answer = self.slot(key);
        let mut answer = answer.lock();
        if let Some(answer) = answer.as_ref().filter(|answer| is_good(answer)) {
            return Ok(answer.value.clone());
        }
        let began = Instant::now();
        let value = Arc::new(ask()?);
        let fresh_until = Instant::now() + LONGEST_KEPT.min(began.elapsed() * KEPT_PER_TIME_TAKEN);
        *answer = Some(Answer { value: value.clone(), fresh_until });
        Ok(value)
    }

    fn slot(&self, key: K) -> Arc<Mutex<Option<Answer<V>>>> {
        let (mut entries, used) = (self.entries.lock(), Instant::now());
        let entry = entries.entry(key).or_insert_with(|| Entry {
            made: used,
            used,
            answer: Arc::default(),
        });
        entry.used = used;
        let answer = entry.answer.clone();
        if entries.len() > self.capacity {
            let oldest = entries.iter().min_by_key(|(_, it)| it.used).map(|(key, _)| key.clone());
            let _closed_outside_the_lock = oldest.and_then(|key| entries.remove(&key));
            drop(entries);
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use shardstore::Error;

    use super::*;

    #[test]
    fn it_keeps_the_answers_used_last_and_no_failure() {
        let memo = Memo::new(2);
        let get = |key: u8, answer: u8| *memo.lasting(key, || Ok(answer)).unwrap();
        assert!(memo.lasting(1, || Err(Error::Cancelled)).is_err());
        assert_eq!([get(1, 10), get(2, 20), get(1, 11), get(3, 30)], [10, 20, 10, 30]);
        assert_eq!([get(1, 12), get(2, 21)], [10, 21]);
        assert_eq!(*memo.current(1, |_| false, || Ok(13)).unwrap(), 13);
    }
}
