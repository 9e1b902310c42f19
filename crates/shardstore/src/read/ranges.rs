//! Reads any bytes of a revision's files, and remembers the tables and lists that it needed.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::Reader;
use super::fetch::{fetch_each, plan_in};
use super::layouts::PlacedChunk;
use crate::format::segments::{Blob, ChunkRef};
use crate::gather::{Blocks, Gather};
use crate::{Error, Id, Result, Revision};

/// The cache is emptied when it has this many tables or lists, so that memory does not grow with
/// the model.
const MOST_KEPT: usize = 1 << 12;

/// A segment, without its tensor's name.
#[derive(Clone, Copy)]
pub(crate) struct PlacedBlob {
    pub offset: u64,
    pub blob: Blob,
    /// The bytes that come just before it, if they are no tensor.
    pub header: Option<Blob>,
}

pub(crate) struct StoredFiles {
    pub reader: Reader,
    pub revision: Revision,
    tables: Kept<Id, PlacedBlob>,
    lists: Kept<Id, PlacedChunk>,
}

type Loaded<T> = OnceLock<Result<Arc<[T]>>>;

/// Each value is loaded once, by the first thread that needs it.
struct Kept<K, T>(Mutex<HashMap<K, Arc<Loaded<T>>>>);

impl<K: Eq + Hash + Copy, T> Kept<K, T> {
    fn get(&self, key: K, load: impl FnOnce() -> Result<Arc<[T]>>) -> Result<Arc<[T]>> {
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        let slot = kept.entry(key).or_default().clone();
        drop(kept);
        // A failure is not kept, as the next try may find the store healed.
        slot.get_or_init(load).clone().inspect_err(|_| _ = self.0.lock().remove(&key))
    }
}

impl StoredFiles {
    pub fn new(reader: Reader, revision: Revision) -> Self {
        Self { reader, revision, tables: Kept(Mutex::default()), lists: Kept(Mutex::default()) }
    }

    /// The segment that holds the byte at `offset`.
    pub fn blob_at(&self, path: &str, offset: u64) -> Result<PlacedBlob> {
        let file = self.revision.find_file(path).filter(|file| offset < file.size);
        let file = file.ok_or_else(|| Error::damaged(path, "a tensor's piece lies outside it"))?;
        let blobs = self.tables.get(file.table, || {
            let mut before = None;
            let segments = self.reader.table(file)?.segments.into_iter().map(|it| {
                let header = std::mem::replace(&mut before, it.tensor.is_none().then_some(it.blob));
                PlacedBlob { offset: it.offset, blob: it.blob, header }
            });
            Ok(segments.collect())
        })?;
        Ok(blobs[blobs.partition_point(|it| it.offset + it.blob.len <= offset)])
    }

    /// Runs `work` on the pool for each item, and gives `sink` the results in order. `work` gets a
    /// function that fills a buffer as the item's gather says.
    pub fn gather_each<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = Result<(Gather<ChunkRef>, T)>>,
        work: impl Fn(T, &dyn Fn(&mut [u8]) -> Result<()>) -> Result<R> + Sync,
        sink: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        fetch_each(
            self.reader.storage(),
            items,
            |(gather, _)| gather.len,
            |(gather, _)| {
                let plans = gather.blocks.iter().map(|(chunk, _)| self.reader.route(chunk.id));
                Ok(plans.collect::<Result<Vec<_>>>()?.concat())
            },
            |(gather, item), stored| {
                let decode =
                    |chunk: ChunkRef| self.reader.finish_chunk(chunk, plan_in(&stored, chunk.id));
                work(item, &|out| gather.fill(out, decode))
            },
            sink,
        )
    }
}

impl Blocks for StoredFiles {
    type Block = ChunkRef;

    fn block_at(&self, path: &str, offset: u64) -> Result<(Range<u64>, ChunkRef)> {
        let PlacedBlob { offset: start, blob, .. } = self.blob_at(path, offset)?;
        let found = match blob.list {
            None => PlacedChunk { offset: 0, chunk: blob.own_chunks()[0] },
            Some(list) => {
                let load = || Ok(self.reader.list(blob)?.placed_at(0).collect());
                let chunks = self.lists.get(list, load)?;
                let at = chunks.partition_point(|it| start + it.range().end <= offset);
                *chunks.get(at).ok_or_else(|| Error::damaged(path, "a chunk list is too short"))?
            }
        };
        Ok((start + found.offset..start + found.range().end, found.chunk))
    }

    fn load(&self, chunk: ChunkRef) -> Result<Vec<u8>> {
        self.reader.chunk(chunk)
    }
}
