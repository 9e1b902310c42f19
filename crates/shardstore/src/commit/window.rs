//! What a worker does with one window of a blob: cut it, and encode the chunks that are new.

use std::ops::Range;
use std::sync::OnceLock;

use super::base::BaseTensor;
use super::chunk::{self, Predecessor};
use super::spans::Span;
use crate::error::unless_damaged;
use crate::format::record::Record;
use crate::format::segments::ChunkRef;
use crate::hashing::Window;
use crate::read::maps::Piece;
use crate::write::Intake;
use crate::{Id, Result};

/// A blob's base, shared by the workers of its windows. The first to need the chunks reads them.
pub(super) struct BlobBase {
    tensor: BaseTensor,
    pieces: OnceLock<Result<Vec<Piece>>>,
}

impl BlobBase {
    pub fn new(tensor: BaseTensor) -> Self {
        Self { tensor, pieces: OnceLock::new() }
    }

    /// The base's cuts within `window`, from its start and without a gap.
    fn cuts(&self, intake: &Intake, span: Span, window: Window) -> Result<Vec<Cut>> {
        let load = || {
            let list = unless_damaged(intake.reader.list(self.tensor.blob))?;
            Ok(list.into_iter().flat_map(|list| list.pieces(0)).collect())
        };
        let pieces = self.pieces.get_or_init(load).as_ref().map_err(Clone::clone)?;
        let element = self.tensor.element;
        let scaled = |offset: u64| offset / element.width() as u64 * span.element().width() as u64;
        let within =
            |offset: u64| scaled(offset).saturating_sub(window.offset).min(window.len) as usize;
        let first = pieces.partition_point(|piece| scaled(piece.range().end) <= window.offset);
        let cuts =
            pieces[first..].iter().take_while(|piece| within(piece.offset) < window.len as usize);
        let cuts = cuts.map(|piece| Cut {
            range: within(piece.offset)..within(piece.range().end),
            predecessor: (scaled(piece.offset) >= window.offset)
                .then_some(Predecessor { chunk: piece.chunk, element }),
        });
        Ok(cuts.filter(|cut| !cut.range.is_empty()).collect())
    }
}

struct Cut {
    range: Range<usize>,
    predecessor: Option<Predecessor>,
}

/// A window's chunks, and the records of those that the store lacked.
#[derive(Default)]
pub(super) struct Coded {
    pub chunks: Vec<ChunkRef>,
    pub records: Vec<Record>,
}

pub(super) struct WindowBytes<'a> {
    pub intake: &'a Intake,
    pub span: Span<'a>,
    pub window: Window,
    pub bytes: &'a [u8],
}

impl WindowBytes<'_> {
    /// For a blob that is its own chunk, `id`.
    pub fn code_whole(&self, id: Id, base: Option<&BlobBase>) -> Result<Coded> {
        let mut coded = Coded::default();
        if !self.bytes.is_empty() && !self.intake.has(id)? {
            let predecessor = self.inherited(base)?.first().and_then(|cut| cut.predecessor);
            self.add(&mut coded, id, &Cut { range: 0..self.bytes.len(), predecessor })?;
        }
        Ok(coded)
    }

    pub fn code(&self, base: Option<&BlobBase>) -> Result<Coded> {
        let mut cuts = self.inherited(base)?;
        // Rows that were inserted or removed shift the rest, which only fresh cuts can follow.
        let may_be_shifted = base
            .is_some_and(|it| !it.tensor.has_as_many_elements(self.span.len, self.span.element()));
        if may_be_shifted && !cuts.is_empty() && !self.is_aligned(&cuts[cuts.len() / 2])? {
            cuts.clear();
        }
        let rest = self.span.cut(self.bytes, cuts.last().map_or(0, |cut| cut.range.end));
        cuts.extend(rest.into_iter().map(|range| Cut { range, predecessor: None }));
        let mut coded = Coded::default();
        for cut in cuts {
            self.add(&mut coded, Id::of(&self.bytes[cut.range.clone()]), &cut)?;
        }
        Ok(coded)
    }

    fn inherited(&self, base: Option<&BlobBase>) -> Result<Vec<Cut>> {
        base.map_or(Ok(Vec::new()), |base| base.cuts(self.intake, self.span, self.window))
    }

    fn is_aligned(&self, cut: &Cut) -> Result<bool> {
        let id = Id::of(&self.bytes[cut.range.clone()]);
        Ok(self.intake.has(id)? || self.encode(id, cut)?.header.base.is_some())
    }

    fn add(&self, coded: &mut Coded, id: Id, cut: &Cut) -> Result<()> {
        coded.chunks.push(ChunkRef { id, len: cut.range.len() as u32 });
        if !self.intake.has(id)? && self.intake.claim(id) {
            coded.records.push(self.encode(id, cut)?);
        }
        Ok(())
    }

    fn encode(&self, id: Id, cut: &Cut) -> Result<Record> {
        let bytes = &self.bytes[cut.range.clone()];
        chunk::encode(&self.intake.reader, id, bytes, self.span.element(), cut.predecessor)
    }
}
