//! Offers stored tensors, of any revisions, as the sources that a [`Finder`] chooses among.
//!
//! [`Finder`]: shardstore_derive::Finder

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use shardstore_derive::{self as derive, Span, Tensors};

use super::Tensor;
use crate::error::unless_damaged;
use crate::format::segments::ChunkRef;
use crate::gather::{Gather, Pieces, Wanted};
use crate::read::{Reader, StoredFiles};
use crate::{Error, Id, Result};

/// Enough for the sources of the longest recipe, which its neighbours are likely to share.
const KEPT_BYTES: usize = 64 << 20;

/// A tensor is known by its place in the order of adding.
pub(crate) struct Candidates {
    list: Vec<derive::Tensor>,
    places: Vec<(Arc<StoredFiles>, Arc<Pieces>)>,
    sets: u32,
    reader: Reader,
    decoded: Mutex<Decoded>,
    failure: OnceLock<Error>,
}

#[derive(Default)]
struct Decoded {
    chunks: HashMap<Id, Arc<Vec<u8>>>,
    oldest_first: VecDeque<Id>,
    bytes: usize,
}

impl Candidates {
    /// `reader` must be of the store that holds the tensors.
    pub fn new(reader: &Reader) -> Self {
        let (list, places, decoded, failure) = Default::default();
        Self { list, places, sets: 0, reader: reader.clone(), decoded, failure }
    }

    /// Adds `tensors` of one revision, and gives the numbers that their weight sets get.
    pub fn add<'a>(
        &mut self,
        files: &Arc<StoredFiles>,
        tensors: impl IntoIterator<Item = &'a Tensor>,
    ) -> Range<u32> {
        let (first, mut numbers) = (self.sets, HashMap::new());
        for tensor in tensors {
            let next = first + numbers.len() as u32;
            self.list.push(derive::Tensor {
                name: tensor.name.clone(),
                dtype: tensor.dtype.clone(),
                shape: tensor.shape.clone(),
                set: *numbers.entry(&tensor.set).or_insert(next),
            });
            self.places.push((files.clone(), tensor.as_pieces()));
        }
        self.sets += numbers.len() as u32;
        first..self.sets
    }

    /// The copies that join `spans`, as a derivation names them for one input.
    pub fn gather(&self, spans: &[Span]) -> Result<Gather<ChunkRef>> {
        let mut gather = Gather::new(spans.iter().map(|span| span.len * span.count).sum());
        let mut to = 0;
        for span in spans {
            let (files, pieces) = &self.places[span.tensor];
            let width = pieces.element_len;
            let wanted = span.runs().zip(0..).map(|(run, number)| Wanted {
                in_tensor: run.start / width,
                len: span.len / width,
                to: (to + number * span.len) / width,
            });
            gather.add(&**files, pieces, &Vec::from_iter(wanted))?;
            to += span.len * span.count;
        }
        Ok(gather)
    }

    /// The bytes of `spans`, joined. They must begin and end at whole elements.
    pub fn read_spans(&self, spans: &[Span]) -> Result<Vec<u8>> {
        let gather = self.gather(spans)?;
        let mut out = vec![0; gather.len as usize];
        for (chunk, copies) in &gather.blocks {
            let bytes = self.chunk(*chunk)?;
            (copies.iter().try_for_each(|stretches| stretches.copy(&bytes, &mut out)))
                .ok_or_else(|| Error::damaged("a tensor map", "a piece lies outside its file"))?;
        }
        Ok(out)
    }

    /// A decoded chunk. The latest are kept.
    pub fn chunk(&self, chunk: ChunkRef) -> Result<Arc<Vec<u8>>> {
        if let Some(bytes) = self.decoded.lock().chunks.get(&chunk.id) {
            return Ok(bytes.clone());
        }
        let bytes = Arc::new(self.reader.chunk(chunk)?);
        let mut kept = self.decoded.lock();
        if kept.chunks.insert(chunk.id, bytes.clone()).is_none() {
            kept.oldest_first.push_back(chunk.id);
            kept.bytes += bytes.len();
        }
        while kept.bytes > KEPT_BYTES
            && let Some(oldest) = kept.oldest_first.pop_front()
        {
            kept.bytes -= kept.chunks.remove(&oldest).map_or(0, |bytes| bytes.len());
        }
        Ok(bytes)
    }

    /// Fails if one of the finder's reads failed for a reason other than damage. The finder itself
    /// cannot report errors.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}

impl Tensors for Candidates {
    fn list(&self) -> &[derive::Tensor] {
        &self.list
    }

    fn read(&self, tensor: usize, bytes: Range<u64>) -> Option<Vec<u8>> {
        self.check().ok()?;
        let width = self.places[tensor].1.element_len;
        let start = bytes.start - bytes.start % width;
        let len = bytes.end.next_multiple_of(width) - start;
        let read = self.read_spans(&[Span { tensor, start, len, stride: len, count: 1 }]);
        let mut out = unless_damaged(read).map_err(|error| self.failure.set(error)).ok()??;
        out.truncate((bytes.end - start) as usize);
        out.drain(..(bytes.start - start) as usize);
        Some(out)
    }
}
