//! Turns ids into bytes that their hash has vouched for (invariant 5).

pub(crate) mod fetch;
pub(crate) mod hints;
pub(crate) mod maps;
mod seekable;
mod small_packs;
mod snapshot;

use self::fetch::{Stored, fetch, fetch_each, fetch_route};
pub(crate) use self::seekable::SeekableFile;
pub use self::snapshot::Snapshot;
use crate::catalog::{Catalog, Chain};
use crate::format::segments::ChunkRef;
use crate::{Error, Id, Result, Revision, Store};

/// Takes no lock: when a pack has gone, it looks again (invariant 6).
pub(crate) struct Reader {
    pub catalog: Catalog,
}

impl Reader {
    pub fn open(store: &Store) -> Result<Self> {
        Ok(Self { catalog: Catalog::open(store)? })
    }

    /// A reader that, on a bucket, begins with only the packs that `revision` needs.
    pub fn for_revision(store: &Store, revision: &Revision) -> Result<Self> {
        Ok(Self { catalog: hints::catalog(store, revision)? })
    }

    pub fn store(&self) -> &Store {
        &self.catalog.store
    }

    pub fn chunk(&self, chunk: ChunkRef) -> Result<Vec<u8>> {
        self.finish_chunk(chunk, &fetch_route(self.store(), self.route(chunk.id)?))
    }

    /// The bytes of any id.
    pub fn record(&self, id: Id) -> Result<Vec<u8>> {
        self.finish(id, &fetch_route(self.store(), self.route(id)?))
    }

    /// The bytes of several ids, fetched together and decoded one by one.
    pub fn records(&self, ids: Vec<Id>) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let routes = ids.iter().map(|&id| self.route(id)).collect::<Result<_>>()?;
        let planned = ids.into_iter().zip(fetch(self.store(), routes));
        Ok(planned.map(|(id, stored)| self.finish(id, &stored)))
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
            self.store(),
            items,
            |(chunk, _)| chunk.len.into(),
            |(chunk, _)| self.route(chunk.id),
            |(chunk, item), stored| work(item, self.finish_chunk(chunk, &stored)),
            sink,
        )
    }

    /// The records to try first for `id`. Empty if there is no whole chain.
    pub fn route(&self, id: Id) -> Result<Chain> {
        Ok(self.catalog.chain(id)?.unwrap_or_default())
    }

    fn finish_chunk(&self, chunk: ChunkRef, stored: &[Stored]) -> Result<Vec<u8>> {
        let bytes = self.finish(chunk.id, stored)?;
        match bytes.len() == chunk.len as usize {
            true => Ok(bytes),
            false => Err(Error::damaged(name_of(chunk.id), "it is listed with another length")),
        }
    }

    /// The bytes of `id`, from the chain that was fetched for it or else from any other.
    pub fn finish(&self, id: Id, stored: &[Stored]) -> Result<Vec<u8>> {
        match decode_chain(id, stored)? {
            Some(bytes) => Ok(bytes),
            None => self.recover(id),
        }
    }

    /// Checks every step, so that damage is noted where it lies, until some chain holds.
    fn recover(&self, id: Id) -> Result<Vec<u8>> {
        let (catalog, damage) = (&self.catalog, &self.catalog.damage);
        let mut gone = Vec::new();
        loop {
            self.store().go_on()?;
            let seen = catalog.view();
            let chain_without = |is_out: &dyn Fn(_) -> bool| {
                catalog.chain_among(id, |it| Ok(!gone.contains(&it.pack) && !is_out(it.place())))
            };
            // A record that was noted as damaged is still worth a try when nothing else is left.
            let chain = match chain_without(&|place| damage.is_noted(place))? {
                None => chain_without(&|place| damage.was_found(place))?,
                chain => chain,
            };
            let Some(chain) = chain else {
                if catalog.look_again(&seen, false)? {
                    continue;
                }
                return Err(Error::damaged(name_of(id), "no whole copy of it is left"));
            };
            match decode_steps(&fetch_route(self.store(), chain), Vec::new())? {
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

/// Decodes a chain and hashes every step. Fails with the first record that is wrong or not there.
pub(crate) fn decode_steps(
    chain: &[Stored],
    mut bytes: Vec<u8>,
) -> Result<Result<Vec<u8>, &Stored>> {
    for stored in chain {
        if !stored.payload()?.is_some_and(|it| stored.entry.header.decodes_right(&it, &mut bytes)) {
            return Ok(Err(stored));
        }
    }
    Ok(Ok(bytes))
}

/// Decodes a chain and hashes only its end. `None` unless that gives `id`.
pub(crate) fn decode_chain(id: Id, chain: &[Stored]) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    for stored in chain {
        let decode = |payload: bytes::Bytes| stored.entry.header.decode(&payload, &mut bytes);
        if stored.payload()?.and_then(decode).is_none() {
            return Ok(None);
        }
    }
    Ok((!chain.is_empty() && Id::of(&bytes) == id).then_some(bytes))
}

pub(crate) fn name_of(id: Id) -> String {
    format!("record {}", id.short())
}
