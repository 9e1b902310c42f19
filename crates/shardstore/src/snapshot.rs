//! Reads the files and tensors of one revision straight from the store.

use std::io::Write;
use std::ops::{Bound, Range, RangeBounds};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use shardstore_formats::{Piece, element_len};

use crate::error::IoContext;
use crate::format::segments::Blob;
use crate::gather::{Gather, Wanted};
use crate::parallel::{batches, flatten};
use crate::read::{Reader, StoredFiles};
use crate::storage::Storage;
use crate::weights::{Content, Reading, Tensor, tensor_of};
use crate::{Error, Result, Revision, Unread, WeightSet};

/// A revision that is open for reading. It holds no lock, may be shared between threads, and keeps
/// working while `gc` moves its records.
///
/// Every byte that it returns has been checked against its hash. A read decodes only the chunks
/// that it covers, and their bases.
pub struct Snapshot {
    pub(crate) files: StoredFiles,
    /// Loaded when it is first needed.
    reading: Mutex<Option<Reading>>,
}

/// A tensor that can be read, but whose hash has not been computed. See [`Snapshot::handles`].
#[derive(Clone, Debug)]
pub struct TensorHandle(Tensor);

#[allow(missing_docs, reason = "each is the field of `Tensor` that has its name")]
impl TensorHandle {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn set(&self) -> &str {
        &self.0.set
    }

    pub fn dtype(&self) -> &str {
        &self.0.dtype
    }

    pub fn shape(&self) -> &[u64] {
        &self.0.shape
    }

    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    pub fn file(&self) -> &str {
        &self.0.file
    }

    pub fn offset(&self) -> u64 {
        self.0.offset
    }

    pub fn aliases(&self) -> &[String] {
        &self.0.aliases
    }

    pub fn training_state(&self) -> bool {
        self.0.training_state
    }
}

/// A rectangular part of a tensor, and the buffer that receives its elements in row-major order.
pub struct BoxRead<'a> {
    tensor: &'a TensorHandle,
    /// `None` if the box is empty.
    wanted: Option<Piece>,
    out: &'a mut [u8],
}

impl<'a> BoxRead<'a> {
    /// The box that starts at the index `corner`, and has `sizes` elements along each dimension.
    /// Fails unless it lies within the tensor and `out` has exactly its size.
    pub fn new(
        tensor: &'a TensorHandle,
        corner: &[u64],
        sizes: &[u64],
        out: &'a mut [u8],
    ) -> Result<Self> {
        let wanted = Piece::of_box((0, 0), tensor.shape(), corner, sizes, None);
        let width = element_len(tensor.dtype());
        let elements =
            tensor.shape().iter().try_fold(width, |len, &extent| len.checked_mul(extent));
        let fits = match &wanted {
            Some(wanted) => {
                elements == Some(tensor.bytes()) && wanted.elements() * width == out.len() as u64
            }
            None => out.is_empty(),
        };
        let reason = format!(
            "it does not fit {} bytes and the {} tensor {} of shape {:?}",
            out.len(),
            tensor.dtype(),
            tensor.name(),
            tensor.shape()
        );
        if fits {
            Ok(Self { tensor, wanted, out })
        } else {
            Err(Error::invalid("box", format!("{sizes:?} at {corner:?}"), reason))
        }
    }
}

pub(crate) fn snapshot(storage: &Storage, revision: &Revision) -> Result<Snapshot> {
    Ok(Snapshot::over(Reader::for_revision(storage, revision)?, revision))
}

impl Snapshot {
    pub(crate) fn over(reader: Reader, revision: &Revision) -> Self {
        Self { files: StoredFiles::new(reader, revision.clone()), reading: Mutex::default() }
    }

    pub(crate) fn reader(&self) -> &Reader {
        &self.files.reader
    }

    pub(crate) fn with_reading<T>(
        &self,
        look: impl FnOnce(&mut Reading) -> Result<T>,
    ) -> Result<T> {
        let mut known = self.reading.lock();
        let reading = known
            .take()
            .map_or_else(|| Reading::of_revision(self.reader(), self.revision()), Ok)?;
        look(known.insert(reading))
    }

    /// The revision that is open.
    pub fn revision(&self) -> &Revision {
        &self.files.revision
    }

    /// The weight sets as this version finds them. They may differ from the ones that an earlier
    /// version recorded in the revision.
    pub fn weight_sets(&self) -> Result<Vec<WeightSet>> {
        self.with_reading(|reading| Ok(reading.sets.clone()))
    }

    /// The tensors of every weight set, sorted by set and name.
    ///
    /// If ranks saved the revision straight into the store, the hashes of its whole tensors are not
    /// known yet. The first call on each machine then reads all tensors to compute them.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        self.with_reading(|reading| reading.tensors(&self.files, &|_| true))
    }

    /// Like [`Self::tensors`], but without hashes, so it never reads a tensor.
    pub fn handles(&self) -> Result<Vec<TensorHandle>> {
        let tensors = self.with_reading(|reading| reading.outline(&self.files))?;
        Ok(tensors.into_iter().map(TensorHandle).collect())
    }

    /// The tensors of one file under the names that it has for them, such as `state_dict.bias`.
    pub fn handles_in_file(&self, path: &str) -> Result<Vec<TensorHandle>> {
        let set = WeightSet {
            name: path.into(),
            files: Vec::new(),
            shard_index: None,
            training_state: false,
        };
        let segments = self.reader().table(self.revision().file(path)?)?.segments;
        Ok(segments.iter().filter_map(|it| tensor_of(&set, path, it)).map(TensorHandle).collect())
    }

    /// The files that may hold weights which were not read as tensors, and the parts that are
    /// missing.
    pub fn unread(&self) -> Result<Vec<Unread>> {
        self.with_reading(|reading| Ok(reading.unread.clone()))
    }

    /// Fills each box, on all cores. Only the chunks that hold its elements are fetched.
    pub fn read_boxes(&self, boxes: Vec<BoxRead>) -> Result<()> {
        let windows = boxes.into_iter().filter_map(|it| Some((it.tensor, it.wanted?, it.out)));
        let windows = windows.flat_map(|(tensor, wanted, out)| {
            let pieces = tensor.0.as_pieces();
            let (window_len, width) = (pieces.window_len(), pieces.element_len);
            out.chunks_mut(window_len as usize).zip(0..).map(move |(out, number)| {
                let (first, len) = (number * window_len / width, out.len() as u64);
                let runs = wanted.runs(first..first + len / width);
                let runs = runs.map(|it| Wanted {
                    in_tensor: it.in_tensor,
                    len: it.len,
                    to: it.in_file - first,
                });
                let mut gather = Gather::new(len);
                gather.add(&self.files, &pieces, &Vec::from_iter(runs))?;
                Ok((gather, (tensor.name(), out)))
            })
        });
        self.files.gather_each(
            windows,
            |(name, out), fill| fill(out).map_err(|it| it.reaching(name)),
            Ok,
        )
    }

    /// [`Self::read_tensor`] for a handle.
    pub fn read_handle(
        &self,
        tensor: &TensorHandle,
        range: impl RangeBounds<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        self.read_tensor(&tensor.0, range, out)
    }

    /// Writes a range of the file at `path` to `out`. The range is cut to the file's size.
    pub fn read_file(
        &self,
        path: &str,
        range: impl RangeBounds<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let file = self.revision().file(path)?;
        let blobs = self.reader().table(file)?.segments.into_iter().map(|it| (it.offset, it.blob));
        self.read(path, blobs, clamp(range, file.size), out)
    }

    /// Writes a range of a tensor's bytes to `out`. The range is cut to the tensor's size.
    pub fn read_tensor(
        &self,
        tensor: &Tensor,
        range: impl RangeBounds<u64>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let (name, wanted) = (&tensor.name, clamp(range, tensor.bytes));
        let pieces = match &tensor.content {
            Content::Blob(blob) => return self.read(name, [(0, *blob)].into_iter(), wanted, out),
            Content::Pieces(pieces) => pieces,
        };
        let (window_len, width) = (pieces.window_len(), pieces.element_len);
        let (start, end) =
            (wanted.start - wanted.start % width, wanted.end.next_multiple_of(width));
        let windows = (start..end).step_by(window_len as usize).map(|start| {
            let window = start..end.min(start + window_len);
            Ok((Gather::of_range(&self.files, pieces, window.clone())?, window))
        });
        let outcome = self.files.gather_each(
            windows,
            |window, fill| {
                let mut bytes = vec![0; (window.end - window.start) as usize];
                fill(&mut bytes).map(|()| (window.start, bytes))
            },
            |(start, bytes)| {
                let within = |offset: u64| bytes.len().min(offset.saturating_sub(start) as usize);
                let part = bytes.get(within(wanted.start)..within(wanted.end)).unwrap_or_default();
                self.reader().storage().observer().advance(part.len() as u64);
                out.write_all(part).at("write out", name.as_ref())
            },
        );
        outcome.map_err(|error| error.reaching(name))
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
        let places = batches(blobs.map(Ok), 4 << 30, |(_, blob)| blob.len).map(|blobs| {
            let (starts, blobs): (Vec<u64>, Vec<Blob>) = blobs?.into_iter().unzip();
            let mut places = Vec::new();
            for (start, list) in starts.into_iter().zip(self.reader().lists(blobs)) {
                places.extend(list?.placed_at(start).filter_map(|place| {
                    Some((place.chunk, overlap(place.offset, place.chunk.len.into())?))
                }));
            }
            Ok(places)
        });
        let outcome = self.reader().read_each(
            flatten(places),
            |part, bytes| Ok((bytes?, part)),
            |(bytes, part)| {
                self.reader().storage().observer().advance(part.len() as u64);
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
