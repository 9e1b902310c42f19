//! Decoded chunks, within a bound. A chunk that several threads want is fetched once.
//!
//! The kernel caches what has been read. So the chunks worth keeping here are those still to be
//! read, and those that have been read to their end are evicted first.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use shardstore::{Error, FileChunk, Id, Result, Snapshot};

/// What an entry takes beside its bytes.
const ENTRY_SIZE: u64 = 256;

/// Filled by the thread that made it. Others wait for that.
pub(crate) type Slot = Arc<OnceLock<Result<Vec<u8>>>>;

/// The length is part of the key, since a store may list one id with a false one.
type Key = (Id, u64);

/// The order of eviction: the lowest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_awaited: bool,
    used: u64,
}

pub(crate) struct Cache {
    capacity: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: HashMap<Key, (Slot, Rank)>,
    ranking: BTreeMap<Rank, Key>,
    size: u64,
    awaited_size: u64,
    clock: u64,
}

/// The slots that one thread must fill. Dropping it fails the unfilled ones, so no other thread
/// waits for ever.
struct Claim<'a> {
    cache: &'a Cache,
    chunks: Vec<FileChunk>,
    slots: Vec<Slot>,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    /// A slot for each chunk. Those that no other thread is fetching are filled when this returns.
    /// The chunks that end by `read_up_to` count as read.
    pub fn load(&self, snapshot: &Snapshot, chunks: &[FileChunk], read_up_to: u64) -> Vec<Slot> {
        let mut claim = Claim { cache: self, chunks: Vec::new(), slots: Vec::new() };
        let mut state = self.state.lock();
        let slots = Vec::from_iter(chunks.iter().map(|chunk| {
            let slot = state.remove(key_of(chunk)).unwrap_or_else(|| {
                let slot = Slot::default();
                claim.chunks.push(chunk.clone());
                claim.slots.push(slot.clone());
                slot
            });
            state.insert(key_of(chunk), slot.clone(), chunk.range.end > read_up_to);
            slot
        }));
        state.shrink_to(self.capacity);
        drop(state);
        if !claim.chunks.is_empty()
            && let Err(error) =
                snapshot.read_chunks(&claim.chunks, |at, bytes| claim.fill(at, bytes))
        {
            claim.fail_the_rest(&error);
        }
        slots
    }
}

impl State {
    fn insert(&mut self, key: Key, slot: Slot, is_awaited: bool) {
        self.clock += 1;
        let rank = Rank { is_awaited, used: self.clock };
        self.size += key.1 + ENTRY_SIZE;
        self.awaited_size += u64::from(is_awaited) * key.1;
        self.ranking.insert(rank, key);
        self.slots.insert(key, (slot, rank));
    }

    fn remove(&mut self, key: Key) -> Option<Slot> {
        let (slot, rank) = self.slots.remove(&key)?;
        self.ranking.remove(&rank);
        self.size -= key.1 + ENTRY_SIZE;
        self.awaited_size -= u64::from(rank.is_awaited) * key.1;
        Some(slot)
    }

    /// Evicts chunks until the cache fits. Unread chunks may fill only three quarters of it, or
    /// those that were read ahead in vain would stay for ever. That is more than is ever read
    /// ahead.
    fn shrink_to(&mut self, capacity: u64) {
        while self.size > capacity {
            let is_awaited = self.awaited_size > capacity / 4 * 3;
            let Some((_, &key)) = self.ranking.range(Rank { is_awaited, used: 0 }..).next() else {
                return;
            };
            self.remove(key);
        }
    }
}

impl Claim<'_> {
    fn fill(&self, at: usize, bytes: Result<Vec<u8>>) {
        // A failure is not kept, as the next try may find the network back or the store healed.
        if bytes.is_err() {
            self.cache.state.lock().remove(key_of(&self.chunks[at]));
        }
        let _ = self.slots[at].set(bytes);
    }

    fn fail_the_rest(&self, error: &Error) {
        let unfilled = (0..self.slots.len()).filter(|&at| self.slots[at].get().is_none());
        unfilled.for_each(|at| self.fill(at, Err(error.clone())));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.fail_the_rest(&Error::Cancelled);
    }
}

fn key_of(chunk: &FileChunk) -> Key {
    (chunk.id, chunk.range.end - chunk.range.start)
}
