//! Reads the bytes of an id, and checks them against that hash (invariant 5).

mod at_hand;
pub(crate) mod fetch;
pub(crate) mod hints;
mod inspect;
pub(crate) mod layouts;
mod loans;
mod ranges;
mod small_packs;

use std::sync::Arc;

pub(crate) use self::at_hand::AtHand;
use self::fetch::{Stored, fetch, fetch_each, fetch_route};
use self::loans::Loans;
pub(crate) use self::ranges::{PlacedBlob, StoredFiles};
use crate::catalog::{Catalog, Plan};
use crate::error::unless_damaged;
use crate::format::recipe::MAX_SOURCE_BYTES;
use crate::format::record::Header;
use crate::format::segments::ChunkRef;
use crate::storage::Storage;
use crate::{Error, Id, Result, Revision};

/// Takes no lock: when a pack has gone, it looks again (invariant 6).
#[derive(Clone)]
pub(crate) struct Reader {
    catalog: Arc<Catalog>,
    at_hand: Option<Arc<dyn AtHand>>,
    loans: Arc<Loans>,
}

impl Reader {
    pub fn open(storage: &Storage) -> Result<Self> {
        Ok(Self::over(&Catalog::current(storage)?))
    }

    pub fn over(catalog: &Arc<Catalog>) -> Self {
        Self { catalog: catalog.clone(), at_hand: None, loans: Arc::default() }
    }

    /// A reader that, on a bucket, begins with only the packs that `revision` needs.
    pub fn for_revision(storage: &Storage, revision: &Revision) -> Result<Self> {
        Ok(Self::over(&hints::catalog(storage, revision)?))
    }

    /// Adds the packs of a second revision, so that reading from it needs no listing either.
    pub fn add_packs_of(&self, revision: &Revision) -> Result<()> {
        if self.storage().costs().gains_from_hints
            && let Some(packs) = hints::read(self.storage(), revision.model(), revision.id())?
        {
            self.catalog.include_if_there(&packs)?;
        }
        Ok(())
    }

    pub fn storage(&self) -> &Storage {
        self.catalog.storage()
    }

    pub fn chunk(&self, chunk: ChunkRef) -> Result<Vec<u8>> {
        self.finish_chunk(chunk, &self.plan_of(chunk.id)?)
    }

    /// The bytes of any id.
    pub fn record(&self, id: Id) -> Result<Vec<u8>> {
        if let Some(bytes) = self.record_at_hand(id) {
            return Ok(bytes);
        }
        self.finish(id, &self.plan_of(id)?)
    }

    /// The bytes of several ids, fetched together and decoded one by one.
    pub fn records(&self, ids: Vec<Id>) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let lent = Vec::from_iter(ids.iter().map(|&id| self.loans.plan_of(id)));
        let route = |(id, lent): (&Id, &Option<_>)| match lent {
            Some(_) => Ok(Plan::new()),
            None => self.route(*id),
        };
        let fetched =
            fetch(self.storage(), ids.iter().zip(&lent).map(route).collect::<Result<_>>()?);
        let plans = lent.into_iter().zip(fetched).map(|(lent, fetched)| lent.unwrap_or(fetched));
        Ok(ids.into_iter().zip(plans).map(|(id, stored)| self.finish(id, &stored)))
    }

    fn plan_of(&self, id: Id) -> Result<Vec<Stored>> {
        match self.loans.plan_of(id) {
            Some(lent) => Ok(lent),
            None => Ok(fetch_route(self.storage(), self.route(id)?)),
        }
    }

    /// The bytes of what a record needs, as [`decode_steps`] takes them. `None` if one is lost.
    pub fn needs_of(&self, header: &Header) -> Result<Option<Vec<Vec<u8>>>> {
        let mut bytes = 0;
        let load = |id| {
            let needed = unless_damaged(self.record(id))?;
            bytes += needed.as_ref().map_or(0, Vec::len) as u64;
            Ok(needed.filter(|_| bytes <= MAX_SOURCE_BYTES))
        };
        header.needs().map(load).collect()
    }

    /// Decodes the chunk of each item on the pool, runs `work` on it there, and gives `sink` the
    /// results in order.
    pub fn read_each<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = Result<(ChunkRef, T)>>,
        work: impl Fn(T, Result<Vec<u8>>) -> Result<R> + Sync,
        sink: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        fetch_each(
            self.storage(),
            items,
            |(chunk, _)| chunk.len.into(),
            |(chunk, _)| self.route(chunk.id),
            |(chunk, item), stored| work(item, self.finish_chunk(chunk, &stored)),
            sink,
        )
    }

    /// The records to try first for `id`. Empty if there is no whole plan.
    pub fn route(&self, id: Id) -> Result<Plan> {
        self.catalog.route(id)
    }

    pub fn finish_chunk(&self, chunk: ChunkRef, stored: &[Stored]) -> Result<Vec<u8>> {
        let bytes = self.finish(chunk.id, stored)?;
        match bytes.len() == chunk.len as usize {
            true => Ok(bytes),
            false => Err(Error::damaged(name_of(chunk.id), "it is listed with another length")),
        }
    }

    /// The bytes of `id`, from the plan that was fetched for it or else from any other.
    pub fn finish(&self, id: Id, stored: &[Stored]) -> Result<Vec<u8>> {
        match decode_plan(id, stored, Vec::new())? {
            Some(bytes) => Ok(bytes),
            None => self.recover(id),
        }
    }

    /// Tries one plan after another until one succeeds. Every step is hashed, so that damage is
    /// noted on the right record.
    fn recover(&self, id: Id) -> Result<Vec<u8>> {
        let (catalog, damage) = (&self.catalog, &self.catalog.damage);
        let mut gone = Vec::new();
        // A long-lived reader may have been opened before `protect` added parity.
        if !self.storage().healer.knows_of_parity() {
            let _ = self.storage().reload_config();
        }
        loop {
            self.storage().workers.go_on()?;
            let seen = catalog.view();
            let plan_without = |is_out: &dyn Fn(_) -> bool| {
                catalog.plan_among(id, |it| Ok(!gone.contains(&it.pack) && !is_out(it.place())))
            };
            // A record that was noted as damaged is still worth a try when nothing else is left.
            let plan = match plan_without(&|place| damage.is_noted(place))? {
                None => plan_without(&|place| damage.was_found(place))?,
                plan => plan,
            };
            let Some(plan) = plan else {
                if catalog.look_again(&seen, false)? {
                    continue;
                }
                return Err(Error::damaged(name_of(id), "no whole copy of it is left"));
            };
            match decode_steps(&fetch_route(self.storage(), plan), Vec::new())? {
                Ok(bytes) => return Ok(bytes),
                Err(bad) if bad.bytes()?.is_some() => damage.note(bad.entry.place()),
                Err(missing) => {
                    gone.push(missing.entry.pack);
                    catalog.look_again(&seen, true)?;
                }
            }
        }
    }
}

/// Decodes records on `stack`, which holds what they need, and hashes every step. Fails with the
/// first record that is wrong or not there.
pub(crate) fn decode_steps(
    plan: &[Stored],
    mut stack: Vec<Vec<u8>>,
) -> Result<Result<Vec<u8>, &Stored>> {
    for stored in plan {
        if !stored.payload()?.is_some_and(|it| stored.entry.header.decodes_right(&it, &mut stack)) {
            return Ok(Err(stored));
        }
    }
    Ok(Ok(stack.pop().unwrap_or_default()))
}

/// Decodes records on `stack` and hashes only the end. `None` unless that gives `id`.
pub(crate) fn decode_plan(
    id: Id,
    plan: &[Stored],
    mut stack: Vec<Vec<u8>>,
) -> Result<Option<Vec<u8>>> {
    for stored in plan {
        if stored.payload()?.and_then(|it| stored.entry.header.decode(&it, &mut stack)).is_none() {
            return Ok(None);
        }
    }
    Ok(stack.pop().filter(|bytes| Id::of(bytes) == id))
}

pub(crate) fn name_of(id: Id) -> String {
    format!("record {}", id.short())
}
