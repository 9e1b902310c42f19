//! A revision that many ranks write at once, each its own files, with no folder in between.
//!
//! The coordinator begins a [`Draft`], whose lock keeps `gc` away from every rank's packs. Each rank
//! then fills a [`DraftPart`] and sends its receipt to the coordinator, which publishes last.

use serde::{Deserialize, Serialize};
use shardstore_folder::Inspection;
use shardstore_formats::{Piece, RankLayout, element_len};

use super::draft::{Draft, MadeSource};
use super::source::NamedPiece;
use super::{CommitOptions, Tally};
use crate::id::PackId;
use crate::source::Joined;
use crate::storage::Storage;
use crate::write::Writer;
use crate::{Error, FileEntry, Result, RevisionRef};

/// One rank's files for a [`Draft`] that another process holds open from start to end.
///
/// ```
/// # use shardstore::{CommitOptions, FilePart, Settings, Store};
/// # let folder = tempfile::tempdir()?;
/// # let store = Store::open(folder.path(), &Settings::default())?;
/// # let options = CommitOptions::default();
/// let mut draft = store.draft("notes", &options, 0)?;
/// let mut part = store.draft_part("notes", &options, 0)?;
/// part.add_file("rank-0.txt", &[FilePart::new(b"first "), FilePart::new(b"second")])?;
/// let receipt = part.finish()?;
/// draft.add_parts(&[&receipt])?;
/// assert_eq!(draft.finish()?.bytes, 12);
///
/// // Once a receipt has been refused, nothing is published.
/// let mut draft = store.draft("notes", &options, 0)?;
/// assert!(draft.add_parts(&[&receipt, &receipt]).is_err());
/// assert!(draft.finish().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DraftPart(Draft);

/// Some bytes of a file in memory.
#[derive(Clone, Copy)]
pub struct FilePart<'a> {
    bytes: &'a [u8],
    piece: Option<PieceOf<'a>>,
}

#[derive(Clone, Copy)]
struct PieceOf<'a> {
    name: &'a str,
    dtype: &'a str,
    shape: &'a [u64],
    corner: &'a [u64],
    sizes: &'a [u64],
}

impl<'a> FilePart<'a> {
    /// Bytes that are no tensor, or whose place in one is not known.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, piece: None }
    }

    /// Says that the bytes are the box of `sizes` at `corner` of a tensor, in row-major order. This
    /// only guides the choice of a base; what the revision says of its tensors comes from its files.
    pub fn of_tensor(
        self,
        name: &'a str,
        dtype: &'a str,
        shape: &'a [u64],
        corner: &'a [u64],
        sizes: &'a [u64],
    ) -> Self {
        Self { piece: Some(PieceOf { name, dtype, shape, corner, sizes }), ..self }
    }
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    /// Each with its layout, if that is a rank's usual kind, so that the coordinator need not read it.
    files: Vec<(FileEntry, Option<RankLayout>)>,
    tally: Tally,
    written_bytes: u64,
    /// The key and the size of each pack that the rank wrote.
    packs: Vec<(String, u64)>,
    base: Option<RevisionRef>,
}

pub(crate) fn draft_part(
    storage: &Storage,
    model: &str,
    options: &CommitOptions,
    expected_bytes: u64,
) -> Result<DraftPart> {
    Draft::begin(storage, model, options, expected_bytes, Writer::beside_lock_holder).map(DraftPart)
}

impl DraftPart {
    /// Stores `parts`, one after another, as the file `path`. They must not change during the call.
    pub fn add_file(&mut self, path: &str, parts: &[FilePart]) -> Result<()> {
        let (mut offset, mut pieces) = (0, Vec::new());
        for FilePart { bytes, piece } in parts {
            pieces.extend(piece.and_then(|it| {
                let piece = Piece::of_box((0, offset), it.shape, it.corner, it.sizes, None)?;
                (piece.elements().checked_mul(element_len(it.dtype)) == Some(bytes.len() as u64))
                    .then_some((it, piece))
            }));
            offset += bytes.len() as u64;
        }
        let named = pieces.iter().map(|(it, piece)| NamedPiece {
            set: "",
            name: it.name,
            dtype: it.dtype,
            shape: it.shape,
            piece,
        });
        let bytes = &Joined::new(parts.iter().map(|part| (part.bytes.len() as u64, part.bytes)));
        self.0.add_made(&[MadeSource { path, size: bytes.size(), bytes }], named.collect())
    }

    /// Makes the files durable, and gives the receipt for [`Draft::add_parts`].
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.0.flush()?;
        let (written_bytes, draft) = (self.0.written_bytes(), self.0);
        let layouts = draft.inspections.into_values().map(|it| RankLayout::of(it.layout));
        let files = draft.files.into_values().zip(layouts).collect();
        let packs =
            draft.writer.take_unannounced().iter().map(|(id, size)| (id.key(), *size)).collect();
        let receipt = Receipt { files, tally: draft.tally, written_bytes, packs, base: draft.base };
        Ok(serde_json::to_vec(&receipt).expect("a receipt is plain data"))
    }
}

impl Draft {
    /// Takes the files of the [`DraftPart`]s that gave these receipts. It fails unless this store has
    /// all of them, as it has not if a rank wrote to another.
    pub fn add_parts(&mut self, receipts: &[impl AsRef<[u8]>]) -> Result<()> {
        self.attempt(|draft| draft.take_receipts(receipts))
    }

    fn take_receipts(&mut self, receipts: &[impl AsRef<[u8]>]) -> Result<()> {
        self.flush()?;
        let (mut files, mut packs) = (Vec::new(), Vec::new());
        for receipt in receipts {
            let receipt: Receipt = serde_json::from_slice(receipt.as_ref())
                .map_err(|cause| Error::invalid("receipt", "of a rank", cause))?;
            self.tally.add(receipt.tally);
            self.written_by_others += receipt.written_bytes;
            self.base = self.base.take().or(receipt.base);
            files.extend(receipt.files);
            packs.extend(
                receipt.packs.iter().filter_map(|it| Some((PackId::from_key(&it.0)?, it.1))),
            );
        }
        self.writer.adopt(packs.into_iter().collect())?;
        let reader = &self.writer.reader;
        let inspect = |(file, layout): &(FileEntry, Option<RankLayout>)| {
            // The rank may have relied on packs that came after the coordinator looked.
            let (catalog, mut seen) = (&self.writer.catalog, self.writer.catalog.view());
            while !reader.knows_file(file)? {
                if catalog.look_again(&seen, false)? {
                    seen = catalog.view();
                    continue;
                }
                let reason = "its rank did not store it here; give every rank the same store";
                return Err(Error::invalid("file", &file.path, reason));
            }
            let layout = layout.clone().filter(|layout| layout.file_len() == file.size);
            match layout.and_then(|layout| layout.into_layout().ok()) {
                Some(layout) => Ok(Inspection::of_layout(&file.path, file.size, layout)),
                None => reader.inspect(&file.path, file),
            }
        };
        let inspections = reader.storage().request_each(&files, inspect)?;
        for ((file, _), inspection) in files.into_iter().zip(inspections) {
            self.inspections.insert(file.path.clone(), inspection);
            if let Some(other) = self.files.insert(file.path.clone(), file) {
                return Err(Error::invalid(
                    "path",
                    other.path,
                    "two ranks wrote a file of this name",
                ));
            }
        }
        Ok(())
    }
}
