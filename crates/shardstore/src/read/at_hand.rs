//! Reads chunks for a caller who already has the bytes of others, so that only deltas are fetched.
//!
//! The caller's bytes are not trusted. A chunk that is decoded from them is hashed like any other.
//! If the hash is wrong, the chunk is read again from the store alone (invariant 5).

use std::cell::Cell;
use std::sync::Arc;

use shardstore_codec::Codec;

use super::fetch::{Stored, fetch_each, fetch_route};
use super::{Reader, hints};
use crate::catalog::{Plan, plan};
use crate::format::pack::Entry;
use crate::format::record::{Header, Kind};
use crate::format::segments::ChunkRef;
use crate::id::PackId;
use crate::{Id, Result};

/// The most ids to look up in search of a chunk at hand. A longer chain would be slower than the
/// ordinary plan, and the deltas of a long run lead all the way back to its start.
const MOST_LOOKUPS: u32 = 128;
/// How often a plan is made again because `gc` has moved its records.
const MOST_RETRIES: usize = 4;

/// Chunks whose plain bytes the caller has, in memory or in files.
pub(crate) trait AtHand: Send + Sync {
    /// The length of the chunk `id`, if it is at hand. The answer must not change during a read.
    fn len_of(&self, id: Id) -> Option<u32>;

    /// Its bytes, unchecked. `None` if they cannot be had after all.
    fn load(&self, id: Id) -> Option<Vec<u8>>;
}

impl Reader {
    /// A reader whose [`Self::record`] looks in `at_hand` before it asks the store.
    pub fn with_at_hand(&self, at_hand: Arc<dyn AtHand>) -> Self {
        Self { at_hand: Some(at_hand), ..self.clone() }
    }

    /// Adds the packs in the hints of these revisions of `model`, for a reader that began with only
    /// one revision's packs.
    pub fn include_revisions(&self, model: &str, revisions: &[Id]) -> Result<()> {
        let storage = self.storage();
        let hints = storage.request_each(revisions, |&id| hints::read(storage, model, id))?;
        self.catalog.include(hints.into_iter().flatten().flatten().collect())
    }

    pub(super) fn record_at_hand(&self, id: Id) -> Option<Vec<u8>> {
        self.at_hand.as_ref()?.load(id).filter(|bytes| Id::of(bytes) == id)
    }

    /// Like [`Self::read_each`], but each plan ends at the chunks that are at hand.
    pub fn read_each_from<T: Send, R: Send>(
        &self,
        at_hand: &dyn AtHand,
        items: impl IntoIterator<Item = Result<(ChunkRef, T)>>,
        work: impl Fn(T, Result<Vec<u8>>) -> Result<R> + Sync,
        sink: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        fetch_each(
            self.storage(),
            items,
            |(chunk, _)| chunk.len.into(),
            |(chunk, _)| self.route_from(at_hand, *chunk),
            |(chunk, item), stored| {
                let decoded = self.finish_from(at_hand, chunk, &stored);
                work(item, decoded.and_then(|it| it.map_or_else(|| self.chunk(chunk), Ok)))
            },
            sink,
        )
    }

    /// The records that give `chunk` with the help of `at_hand`, in few stored bytes. Empty if the
    /// chunk is at hand itself, or if there is no whole plan.
    pub fn route_from(&self, at_hand: &dyn AtHand, chunk: ChunkRef) -> Result<Plan> {
        let size =
            |plan: &Plan| plan.iter().map(|it| u64::from(it.header.payload_len)).sum::<u64>();
        // The search minimises decoding time, so it could prefer a root to a far smaller delta. Try
        // deltas alone first.
        let deltas = match self.search(at_hand, chunk.id, false)? {
            Some(deltas) if size(&deltas) <= u64::from(chunk.len / 8) => return Ok(deltas),
            deltas => deltas,
        };
        let plans = deltas.into_iter().chain(self.search(at_hand, chunk.id, true)?);
        Ok(plans.min_by_key(size).unwrap_or_default())
    }

    /// Decodes `chunk` from the records that were fetched for [`Self::route_from`]. `None` if the
    /// result is wrong, whether the fault lies in the bytes at hand or in the store.
    pub fn finish_from(
        &self,
        at_hand: &dyn AtHand,
        chunk: ChunkRef,
        stored: &[Stored],
    ) -> Result<Option<Vec<u8>>> {
        let bytes = decode_from(at_hand, chunk, stored)?;
        if bytes.is_some() || !is_out_of_date(at_hand, chunk, stored)? {
            return Ok(bytes);
        }
        for _ in 0..MOST_RETRIES {
            self.storage().workers.go_on()?;
            let seen = self.catalog.view();
            let stored = fetch_route(self.storage(), self.route_from(at_hand, chunk)?);
            if !is_out_of_date(at_hand, chunk, &stored)? {
                return decode_from(at_hand, chunk, &stored);
            }
            if !self.catalog.look_again(&seen, !stored.is_empty())? {
                break;
            }
        }
        Ok(None)
    }

    fn search(&self, at_hand: &dyn AtHand, id: Id, takes_roots: bool) -> Result<Option<Plan>> {
        let (catalog, lookups) = (&self.catalog, Cell::new(0));
        let entries_of = |id| {
            lookups.set(lookups.get() + 1);
            match at_hand.len_of(id) {
                Some(len) => Ok(vec![stand_in(id, len)]),
                None if !takes_roots && lookups.get() > MOST_LOOKUPS => Ok(Vec::new()),
                None => catalog.entries(id),
            }
        };
        let is_at_hand = |entry: &Entry| at_hand.len_of(entry.header.id).is_some();
        let allow = |entry: &Entry| {
            let is_taken = takes_roots || entry.header.needs().next().is_some();
            Ok(is_at_hand(entry) || (is_taken && !catalog.damage.is_noted(entry.place())))
        };
        let plan = plan::cheapest(id, entries_of, allow)?;
        Ok(plan.map(|plan| plan.into_iter().filter(|entry| !is_at_hand(entry)).collect()))
    }
}

/// Stands for a chunk at hand while a plan is sought.
fn stand_in(id: Id, len: u32) -> Entry {
    let (kind, codec) = (Kind::Chunk, Codec::Raw);
    let header = Header { id, kind, codec, len, payload_len: len, base: None, sources: None };
    Entry { header, pack: PackId([0; 16]), offset: 0 }
}

/// Whether there was no plan, or one of its packs has gone.
fn is_out_of_date(at_hand: &dyn AtHand, chunk: ChunkRef, plan: &[Stored]) -> Result<bool> {
    for stored in plan {
        if stored.bytes()?.is_none() {
            return Ok(true);
        }
    }
    Ok(plan.is_empty() && at_hand.len_of(chunk.id).is_none())
}

fn decode_from(at_hand: &dyn AtHand, chunk: ChunkRef, plan: &[Stored]) -> Result<Option<Vec<u8>>> {
    let mut stack = Vec::new();
    for stored in plan {
        let header = &stored.entry.header;
        let decoded = stored.payload()?.and_then(|payload| {
            put_among_needs(at_hand, header, &mut stack)?;
            header.decode(&payload, &mut stack)
        });
        if decoded.is_none() {
            return Ok(None);
        }
    }
    let bytes = stack.pop().or_else(|| at_hand.load(chunk.id));
    Ok(bytes.filter(|bytes| bytes.len() == chunk.len as usize && Id::of(bytes) == chunk.id))
}

/// Puts everything that `header` needs on top of `stack`, in order. The decoded needs are already
/// there, and those at hand are inserted among them.
fn put_among_needs(at_hand: &dyn AtHand, header: &Header, stack: &mut Vec<Vec<u8>>) -> Option<()> {
    let count = header.needs().filter(|id| at_hand.len_of(*id).is_none()).count();
    let mut decoded = stack.split_off(stack.len().checked_sub(count)?).into_iter();
    for id in header.needs() {
        stack.push(if at_hand.len_of(id).is_some() { at_hand.load(id) } else { decoded.next() }?);
    }
    Some(())
}
