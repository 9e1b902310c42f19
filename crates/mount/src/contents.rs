//! Gives the bytes of open files, and fetches in the background what is likely to be read next.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use shardstore::{Id, Result, Revision, Snapshot, Store};

use crate::cache::{Cache, Slot};
use crate::memo::Memo;
use crate::read_ahead::{PARTS, READ_AROUND, ReadAhead};

/// Each snapshot has the index open, so few are kept. One that was closed is reopened when it is
/// needed.
const MOST_SNAPSHOTS: usize = 32;
const MOST_WAITING_FETCHES: usize = 64;
/// The kernel asks again for each page of a read that failed, which must not open the index each time.
const DAMAGE_IS_RETRIED_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct OpenFile {
    /// Its inode's number.
    pub number: u64,
    /// Kept here, so that the file can be read for as long as its chunks are in the store.
    pub revision: Arc<Revision>,
    pub path: String,
    pub size: u64,
}

pub(crate) struct Contents {
    store: Store,
    snapshots: Memo<Id, Snapshot>,
    cache: Cache,
    read_ahead: Mutex<ReadAhead>,
    fetches: SyncSender<Fetch>,
}

type Fetch = (Arc<OpenFile>, Range<u64>);

/// The bytes of one read, as parts of chunks.
#[derive(Default)]
pub(crate) struct Parts(Vec<(Slot, Range<usize>)>);

impl Contents {
    pub fn start(store: &Store, cache_size: u64) -> Arc<Self> {
        let (fetches, waiting) = mpsc::sync_channel(MOST_WAITING_FETCHES);
        let contents = Arc::new(Self {
            store: store.clone(),
            snapshots: Memo::new(MOST_SNAPSHOTS),
            cache: Cache::new(cache_size),
            read_ahead: Mutex::new(ReadAhead::new(cache_size / 2)),
            fetches,
        });
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..PARTS {
            let (contents, waiting) = (Arc::downgrade(&contents), waiting.clone());
            std::thread::spawn(move || fetch_until_closed(&contents, &waiting));
        }
        contents
    }

    pub fn drop_idle(&self) {
        self.snapshots.drop_idle();
    }

    /// Drops the file's snapshot after a failed read. A snapshot never retries a record that it
    /// found damaged, although the pack may have been restored since.
    pub fn look_afresh(&self, file: &OpenFile) {
        self.snapshots.drop_if_older(&file.revision.id(), DAMAGE_IS_RETRIED_AFTER);
    }

    /// Returns all of `wanted` that lies in the file. It must never return less, because the kernel
    /// would fill the rest with zeros.
    pub fn read(&self, file: &Arc<OpenFile>, wanted: Range<u64>) -> Result<Parts> {
        let wanted = wanted.start..wanted.end.min(file.size);
        if wanted.is_empty() {
            return Ok(Parts::default());
        }
        let snapshot = self.snapshot(file)?;
        let chunks = snapshot.chunks(&file.path, wanted.clone())?;
        let aim = chunks.iter().rfind(|chunk| chunk.range.start <= wanted.start + READ_AROUND);
        let segment = aim.map(|chunk| chunk.segment.clone()).unwrap_or_default();
        let ahead = self.read_ahead.lock().after((file.number, file.size), wanted.clone(), segment);
        for range in ahead {
            // If the queue is full, the reader fetches these bytes when it gets there.
            let _ = self.fetches.try_send((file.clone(), range));
        }
        let slots = self.cache.load(&snapshot, &chunks, wanted.end);
        let parts = slots.into_iter().zip(chunks).map(|(slot, chunk)| {
            let Range { start, end } = chunk.range;
            let within = |offset: u64| (offset.clamp(start, end) - start) as usize;
            (slot, within(wanted.start)..within(wanted.end))
        });
        Ok(Parts(parts.collect()))
    }

    fn fetch(&self, (file, range): Fetch) -> Result<()> {
        let snapshot = self.snapshot(&file)?;
        self.cache.load(&snapshot, &snapshot.chunks(&file.path, range)?, 0);
        Ok(())
    }

    fn snapshot(&self, file: &OpenFile) -> Result<Arc<Snapshot>> {
        self.snapshots.lasting(file.revision.id(), || self.store.snapshot(&file.revision))
    }
}

impl Parts {
    /// Waits for the chunks that other threads are fetching.
    pub fn slices(&self) -> Result<Vec<IoSlice<'_>>> {
        let slices = self.0.iter().map(|(slot, part)| match slot.wait() {
            Ok(bytes) => Ok(IoSlice::new(&bytes[part.clone()])),
            Err(error) => Err(error.clone()),
        });
        slices.collect()
    }
}

fn fetch_until_closed(contents: &Weak<Contents>, waiting: &Mutex<Receiver<Fetch>>) {
    let next = || waiting.lock().recv().ok();
    while let Some((fetch, contents)) = next().zip(contents.upgrade()) {
        // A reader who does come for these bytes meets the failure again, and reports it.
        let _ = contents.fetch(fetch);
    }
}
