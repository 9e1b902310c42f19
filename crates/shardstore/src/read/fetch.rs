//! Gets the stored bytes of records, with neighbours merged into one request.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::catalog::plan;
use crate::format::pack::Entry;
use crate::id::PackId;
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, batches, flatten};
use crate::storage::Storage;
use crate::{Id, Result};

/// How many stored bytes per thread, and how many requests, may run ahead of the workers.
const BYTES_AHEAD: u64 = 32 << 20;
const REQUESTS_AHEAD: usize = 32;

/// One read of a pack. It is made when first needed, and freed with its last record.
struct Request {
    storage: Storage,
    pack: PackId,
    range: Range<u64>,
    is_started: AtomicBool,
    answer: OnceLock<Result<Option<Bytes>>>,
}

impl Request {
    fn answer(&self) -> &Result<Option<Bytes>> {
        self.answer
            .get_or_init(|| self.storage.backend().read(&self.pack.key(), Some(self.range.clone())))
    }
}

/// A record whose bytes can be asked for.
#[derive(Clone)]
pub(crate) struct Stored {
    pub entry: Entry,
    request: Arc<Request>,
}

impl AsRef<Entry> for Stored {
    fn as_ref(&self) -> &Entry {
        &self.entry
    }
}

impl Stored {
    /// The whole record, unchecked, or less if the pack is truncated. `None` if the pack has gone.
    /// A damaged record is restored from the pack's parity if possible.
    pub fn bytes(&self) -> Result<Option<Bytes>> {
        let (Range { start, end }, pack) = (self.entry.range(), self.entry.pack);
        let cut_out = |bytes: Bytes, origin: u64| {
            let within = |offset: u64| bytes.len().min((offset - origin) as usize);
            bytes.slice(within(start)..within(end))
        };
        let answer = self.request.answer().clone();
        let storage = &self.request.storage;
        storage.or_mended(
            &pack.key(),
            answer.map(|bytes| bytes.map(|bytes| cut_out(bytes, self.request.range.start))),
            |record| !storage.healer.knows_of_parity() || self.entry.header.is_intact(pack, record),
            |whole| cut_out(whole, 0),
        )
    }

    /// The payload, unchecked. `None` if it is not there.
    pub fn payload(&self) -> Result<Option<Bytes>> {
        let payload = |stored: Bytes| Some(stored.slice_ref(self.entry.header.payload(&stored)?));
        Ok(self.bytes()?.and_then(payload))
    }

    /// Sends the request in the background. Gives its length, unless it was sent before.
    fn start(&self) -> Option<u64> {
        if self.request.is_started.swap(true, Ordering::Relaxed) {
            return None;
        }
        let request = self.request.clone();
        // If no thread can be had, whoever needs the bytes makes the request.
        let _ = std::thread::Builder::new().spawn(move || _ = request.answer());
        Some(self.request.range.end - self.request.range.start)
    }
}

/// Plans the reads for several lists of records, and gives the lists back in their order.
fn merge(storage: &Storage, routes: Vec<Vec<Entry>>) -> Vec<Vec<Stored>> {
    // A request ends with the record that fills it, just as a pack does. That avoids a tiny last
    // request for each pack.
    let (max_gap, full_len) = (storage.costs().gap_worth_reading, storage.costs().read_len);
    let mut wanted: Vec<_> =
        routes.iter().flatten().map(|entry| (entry.pack, entry.range())).collect();
    wanted.sort_unstable_by_key(|(pack, range)| (*pack, range.start));
    let mut merged: Vec<(PackId, Range<u64>)> = Vec::new();
    for (pack, range) in wanted {
        match merged.last_mut() {
            Some((last_pack, last))
                if *last_pack == pack
                    && (range.start < last.end
                        || (range.start - last.end <= max_gap
                            && last.end - last.start < full_len)) =>
            {
                last.end = last.end.max(range.end);
            }
            _ => merged.push((pack, range)),
        }
    }
    let request = |(pack, range)| {
        let (is_started, answer) = Default::default();
        Arc::new(Request { storage: storage.clone(), pack, range, is_started, answer })
    };
    let requests: Vec<_> = merged.into_iter().map(request).collect();
    let stored = |entry: Entry| {
        let after = requests.partition_point(|it| (it.pack, it.range.start) <= entry.place());
        Stored { entry, request: requests[after - 1].clone() }
    };
    routes.into_iter().map(|route| route.into_iter().map(stored).collect()).collect()
}

/// Plans the reads for a few lists of records. On a bucket they begin at once.
pub(crate) fn fetch(storage: &Storage, routes: Vec<Vec<Entry>>) -> Vec<Vec<Stored>> {
    let planned = merge(storage, routes);
    if storage.costs().planning_horizon > 0 {
        planned.iter().flatten().filter_map(Stored::start).take(REQUESTS_AHEAD).for_each(drop);
    }
    planned
}

pub(crate) fn fetch_route(storage: &Storage, route: Vec<Entry>) -> Vec<Stored> {
    fetch(storage, vec![route]).remove(0)
}

/// Fetches the records that `route` names for each item, and calls `work` with them on the pool.
/// `sink` gets the results in order. `weigh` says how many bytes an item decodes to.
pub(crate) fn fetch_each<T: Send, R: Send>(
    storage: &Storage,
    items: impl IntoIterator<Item = Result<T>>,
    weigh: impl Fn(&T) -> u64,
    route: impl Fn(&T) -> Result<Vec<Entry>> + Sync,
    work: impl Fn(T, Vec<Stored>) -> Result<R> + Sync,
    mut sink: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let weigh = |item: &T| weigh(item) + ITEM_WEIGHT;
    let plan = |items: Vec<T>| -> Result<Vec<(T, Vec<Stored>)>> {
        let routes = items.iter().map(&route).collect::<Result<_>>()?;
        Ok(items.into_iter().zip(merge(storage, routes)).collect())
    };
    let run = |planned: Vec<(T, Vec<Stored>)>| -> Result<Vec<R>> {
        planned.into_iter().map(|(item, stored)| work(item, stored)).collect()
    };
    let drain = |results: Vec<R>| results.into_iter().try_for_each(&mut sink);
    let horizon = storage.costs().planning_horizon;
    if horizon == 0 {
        return storage.workers.pipeline(
            batches(items, JOB_WEIGHT, weigh),
            |items| run(plan(items)?),
            drain,
        );
    }
    let planned = flatten(batches(items, horizon, weigh).map(|items| plan(items?)));
    let limit = BYTES_AHEAD * storage.workers.threads().clamp(2, 8) as u64;
    storage.workers.pipeline(
        batches(ahead(planned, limit), JOB_WEIGHT, |(item, _)| weigh(item)),
        run,
        drain,
    )
}

/// Yields the items of `planned`, while starting the requests of later ones in the background.
fn ahead<T>(
    planned: impl Iterator<Item = Result<(T, Vec<Stored>)>>,
    max_bytes: u64,
) -> impl Iterator<Item = Result<(T, Vec<Stored>)>> {
    const ITEMS_AHEAD: usize = 1 << 16;
    let (mut planned, mut queue) = (planned.fuse(), VecDeque::new());
    let (mut bytes, mut requests) = (0, 0);
    std::iter::from_fn(move || {
        while bytes < max_bytes && requests < REQUESTS_AHEAD && queue.len() < ITEMS_AHEAD {
            let Some(next) = planned.next() else { break };
            let records = next.iter().flat_map(|(_, stored)| stored);
            let started: Vec<u64> = records.filter_map(Stored::start).collect();
            bytes += started.iter().sum::<u64>();
            requests += started.len();
            queue.push_back((next, started));
        }
        let (next, started) = queue.pop_front()?;
        bytes -= started.iter().sum::<u64>();
        requests -= started.len();
        Some(next)
    })
}

/// The plan for `id` among `stored`, which holds several one after another. Empty if it is not there.
pub(crate) fn plan_in(stored: &[Stored], id: Id) -> &[Stored] {
    let last = stored.iter().position(|it| it.entry.header.id == id);
    last.map_or(&[], |last| plan::last_of(&stored[..=last]))
}
