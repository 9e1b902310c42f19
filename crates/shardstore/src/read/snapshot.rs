//! Reads the files and tensors of one revision straight from the store.

use std::io::Write;
use std::ops::{Bound, Range, RangeBounds};

use sha2::{Digest, Sha256};

use super::Reader;
use crate::error::IoContext;
use crate::format::segments::Blob;
use crate::parallel::{batches, flatten};
use crate::weights::{self, Tensor};
use crate::{Error, Result, Revision, Store};

/// An open revision. It holds no lock, may be shared between threads, and outlives a `gc`.
///
/// Every byte that it gives has been checked against its hash. A read decodes only the chunks that
/// it covers, and their bases.
pub struct Snapshot {
    pub(crate) reader: Reader,
    revision: Revision,
}

impl Store {
    /// Opens a revision for reading.
    pub fn snapshot(&self, revision: &Revision) -> Result<Snapshot> {
        Ok(Snapshot { reader: Reader::for_revision(self, revision)?, revision: revision.clone() })
    }
}

impl Snapshot {
    /// The revision that is open.
    pub fn revision(&self) -> &Revision {
        &self.revision
    }

    /// The tensors of every weight set, sorted by set and name.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        weights::of_revision(&self.reader, &self.revision)
    }

    /// Writes a range of the file at `path` to `out`. The range is cut to the file's size.
    pub fn read_file(
        &self,
        path: &str,
        range: impl RangeBounds<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let file = self.revision.file(path)?;
        let blobs = self.reader.table(file)?.segments.into_iter().map(|it| (it.offset, it.blob));
        self.read(path, blobs, clamp(range, file.size), out)
    }

    /// Writes a range of a tensor's bytes to `out`. The range is cut to the tensor's size.
    pub fn read_tensor(
        &self,
        tensor: &Tensor,
        range: impl RangeBounds<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        self.read(&tensor.name, [(0, tensor.blob)].into_iter(), clamp(range, tensor.blob.len), out)
    }

    /// The SHA-256 of the file at `path`, in hex, as the Hugging Face Hub shows it.
    pub fn sha256(&self, path: &str) -> Result<String> {
        struct Hashing(Sha256);
        impl Write for Hashing {
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                self.0.update(bytes);
                Ok(bytes.len())
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
        let mut hashing = Hashing(Sha256::new());
        self.read_file(path, .., &mut hashing)?;
        Ok(hex::encode(hashing.0.finalize()))
    }

    fn read(
        &self,
        name: &str,
        blobs: impl Iterator<Item = (u64, Blob)>,
        wanted: Range<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let overlap = |start: u64, len: u64| {
            let (from, to) = (wanted.start.max(start), wanted.end.min(start + len));
            (from < to).then(|| (from - start) as usize..(to - start) as usize)
        };
        let blobs = blobs.filter(|(start, blob)| overlap(*start, blob.len).is_some());
        let pieces = batches(blobs.map(Ok), 4 << 30, |(_, blob)| blob.len).map(|blobs| {
            let (starts, blobs): (Vec<u64>, Vec<Blob>) = blobs?.into_iter().unzip();
            let mut pieces = Vec::new();
            for (start, list) in starts.into_iter().zip(self.reader.lists(blobs)) {
                pieces.extend(list?.pieces(start).filter_map(|piece| {
                    Some((piece.chunk, overlap(piece.offset, piece.chunk.len.into())?))
                }));
            }
            Ok(pieces)
        });
        let outcome = self.reader.read_each(
            flatten(pieces),
            |part, bytes| Ok((bytes?, part)),
            |(bytes, part)| {
                self.reader.store().observer.advance(part.len() as u64);
                out.write_all(&bytes[part]).at("write out", name.as_ref())
            },
        );
        outcome.map_err(|error: Error| error.reaching(name))
    }
}

fn clamp(range: impl RangeBounds<u64>, size: u64) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => size,
    };
    start..end.min(size)
}
