//! Predicts each range of a moment from the same range of three stored blobs.

use std::ops::Range;
use std::sync::OnceLock;

use shardstore_codec::Element;

use crate::catalog::plan;
use crate::commit::recipes::{Inputs, Predictor, USUAL_LEN};
use crate::format::segments::{Blob, ChunkRef};
use crate::gather::{Blocks, Gather, Pieces};
use crate::read::Reader;
use crate::read::layouts::PlacedChunk;
use crate::{Error, Result};

/// Gives the program that predicts a chunk from its inputs, if there is a useful one.
pub(super) type Formula = fn([&[u8]; 3], &[u8]) -> Option<Vec<u8>>;

pub(crate) struct Predicted {
    formula: Formula,
    inputs: [StoredBlob; 3],
}

impl Predicted {
    pub(super) fn new(reader: &Reader, formula: Formula, inputs: [Blob; 3]) -> Self {
        Self { formula, inputs: inputs.map(|blob| StoredBlob::new(reader, blob)) }
    }
}

impl Predictor for Predicted {
    /// A fixed length cuts all predicted moments of one size alike, so a recipe needs few sources.
    fn max_len(&self) -> u64 {
        USUAL_LEN
    }

    fn inputs(&self, bytes: Range<u64>) -> Result<Inputs> {
        let gathers = self.inputs.iter().map(|it| Ok((it.gather(bytes.clone())?, Element::F32)));
        Ok(Inputs { gathers: gathers.collect::<Result<_>>()?, margins: [0; 2] })
    }

    fn program(&self, _: Range<u64>, inputs: &[Vec<u8>], chunk: &[u8]) -> Result<Option<Vec<u8>>> {
        let [a, b, c] = inputs else { return Ok(None) };
        Ok((self.formula)([a, b, c], chunk))
    }
}

/// A blob of `F32` elements. The first worker to need its chunks reads their list.
pub(super) struct StoredBlob {
    reader: Reader,
    blob: Blob,
    places: OnceLock<Result<Vec<PlacedChunk>>>,
}

impl StoredBlob {
    pub fn new(reader: &Reader, blob: Blob) -> Self {
        Self { reader: reader.clone(), blob, places: OnceLock::new() }
    }

    pub fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        self.gather(bytes)?.read(self)
    }

    /// The greatest depth of recipes among its chunks.
    pub fn depth(&self) -> Result<usize> {
        self.places()?.iter().try_fold(0, |most, place| {
            Ok(plan::depth(&self.reader.route(place.chunk.id)?).max(most))
        })
    }

    fn gather(&self, bytes: Range<u64>) -> Result<Gather<ChunkRef>> {
        Gather::of_range(self, &Pieces::in_one("", 0..self.blob.len, 4), bytes)
    }

    fn places(&self) -> Result<&[PlacedChunk]> {
        let load = || Ok(self.reader.list(self.blob)?.placed_at(0).collect());
        self.places.get_or_init(load).as_deref().map_err(Clone::clone)
    }
}

/// Treats the blob as a whole file, so the path is ignored.
impl Blocks for StoredBlob {
    type Block = ChunkRef;

    fn block_at(&self, _: &str, offset: u64) -> Result<(Range<u64>, ChunkRef)> {
        let places = self.places()?;
        let place = places.get(places.partition_point(|it| it.range().end <= offset));
        let place = place.ok_or_else(|| Error::damaged("a chunk list", "it is too short"))?;
        Ok((place.range(), place.chunk))
    }

    fn load(&self, chunk: ChunkRef) -> Result<Vec<u8>> {
        self.reader.chunk(chunk)
    }
}
