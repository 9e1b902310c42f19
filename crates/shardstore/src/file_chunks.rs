//! A revision's files as chunks, for callers that keep their own cache and choose what to read ahead.

use std::ops::Range;

use crate::format::segments::ChunkRef;
use crate::gather::Blocks;
use crate::{Error, Id, Result, Snapshot};

/// The smallest part of a file that can be decoded and verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileChunk {
    /// The hash of the chunk's bytes.
    pub id: Id,
    /// The chunk's byte range in the file.
    pub range: Range<u64>,
    /// The byte range of the tensor that the chunk belongs to, or of the gap between two tensors.
    pub segment: Range<u64>,
}

impl Snapshot {
    /// The chunks that hold `range` of the file at `path`, in order. The range is cut to the file's
    /// size. Nothing is decoded but tables and lists, and those only once.
    pub fn chunks(&self, path: &str, range: Range<u64>) -> Result<Vec<FileChunk>> {
        let end = range.end.min(self.revision().file(path)?.size);
        let (mut offset, mut chunks) = (range.start, Vec::new());
        while offset < end {
            let (range, chunk) = self.files.block_at(path, offset)?;
            let placed = self.files.blob_at(path, offset)?;
            let segment = placed.offset..placed.offset + placed.blob.len;
            offset = range.end;
            chunks.push(FileChunk { id: chunk.id, range, segment });
        }
        Ok(chunks)
    }

    /// Fetches `chunks` together. As each arrives, `each` is called on one of the store's threads
    /// with its position in `chunks` and its verified bytes. A damaged chunk gives an error for
    /// that position, and does not stop the others.
    pub fn read_chunks(
        &self,
        chunks: &[FileChunk],
        each: impl Fn(usize, Result<Vec<u8>>) + Sync,
    ) -> Result<()> {
        let wanted = chunks.iter().enumerate().map(|(number, FileChunk { id, range, .. })| {
            let len = range.end.checked_sub(range.start).and_then(|len| len.try_into().ok());
            let len = len.ok_or_else(|| Error::invalid("chunk", id, "its range is impossible"))?;
            Ok((ChunkRef { id: *id, len }, number))
        });
        let work = |number, bytes| {
            each(number, bytes);
            Ok(())
        };
        self.reader().read_each(wanted, work, Ok)
    }
}
