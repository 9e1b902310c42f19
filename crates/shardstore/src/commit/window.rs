//! What a worker does with one window of a blob: cut it, and encode the chunks that are new.

use std::ops::Range;
use std::sync::OnceLock;

use shardstore_codec::Element;

use super::base::{GatheredBase, SpanBase};
use super::chunk::{self, Predecessor};
use super::derived::Derived;
use super::moments::Predicted;
use super::recipes::{Planned, Predictor, Rearranged, RecipeCoder};
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::format::pack::Entry;
use crate::format::record::Record;
use crate::format::segments::{Blob, ChunkRef};
use crate::hashing::Window;
use crate::read::layouts::PlacedChunk;
use crate::spans::Span;
use crate::write::Writer;
use crate::{Id, Result};

/// A span's base, shared by the workers of its windows.
pub(super) enum SharedBase<'a> {
    None,
    Blob(BlobBase),
    Gathered(GatheredBase),
    Derived(Box<Derived<'a>>),
    Moment(Box<Predicted>),
}

impl<'a> SharedBase<'a> {
    pub fn new(writer: &Writer, base: Option<SpanBase>) -> Result<Self> {
        Ok(match base {
            Some(SpanBase::Blob(blob, element)) => Self::Blob(BlobBase::new(blob, element)),
            Some(SpanBase::Gathered(base)) if writer.may_use(Feature::Recipes)? => {
                Self::Gathered(base)
            }
            _ => Self::None,
        })
    }
}

/// The first worker to need the chunks reads their list.
pub(super) struct BlobBase {
    blob: Blob,
    element: Element,
    places: OnceLock<Result<Vec<PlacedChunk>>>,
}

impl BlobBase {
    pub fn new(blob: Blob, element: Element) -> Self {
        Self { blob, element, places: OnceLock::new() }
    }

    /// The base's cuts within `window`, from its start and without a gap.
    pub fn cuts(&self, writer: &Writer, span: Span, window: Window) -> Result<Vec<Cut>> {
        let load = || {
            let list = unless_damaged(writer.reader.list(self.blob))?;
            Ok(list.into_iter().flat_map(|list| list.placed_at(0)).collect())
        };
        let places = self.places.get_or_init(load).as_ref().map_err(Clone::clone)?;
        let element = self.element;
        let scaled = |offset: u64| offset / element.width() as u64 * span.element().width() as u64;
        let within =
            |offset: u64| scaled(offset).saturating_sub(window.offset).min(window.len) as usize;
        let first = places.partition_point(|place| scaled(place.range().end) <= window.offset);
        let cuts =
            places[first..].iter().take_while(|place| within(place.offset) < window.len as usize);
        let cuts = cuts.map(|place| Cut {
            range: within(place.offset)..within(place.range().end),
            predecessor: (scaled(place.offset) >= window.offset)
                .then_some(Predecessor { chunk: place.chunk, element }),
        });
        Ok(cuts.filter(|cut| !cut.range.is_empty()).collect())
    }
}

pub(super) struct Cut {
    pub range: Range<usize>,
    pub predecessor: Option<Predecessor>,
}

/// A window's chunks, and the records of those that the store lacked.
#[derive(Default)]
pub(super) struct Coded {
    pub chunks: Vec<ChunkRef>,
    pub records: Vec<Record>,
    /// The bytes of the chunks that were coded alone, and of those that were coded on others.
    pub new_bytes: u64,
    pub delta_bytes: u64,
    /// The part of those that was predicted from other tensors.
    pub derived_bytes: u64,
}

impl Coded {
    /// Takes the records of one chunk, of which its own is the last.
    pub fn take(&mut self, records: Vec<Record>) {
        if let Some(Record { header, .. }) = records.last() {
            let is_alone = header.needs().next().is_none();
            *(if is_alone { &mut self.new_bytes } else { &mut self.delta_bytes }) +=
                u64::from(header.len);
        }
        self.records.extend(records);
    }
}

/// Whether the store has `id` as a commit needs it. A standalone one needs a record that leans on
/// nothing, and may be told `false` of one that is on its way.
pub(crate) fn is_stored(writer: &Writer, id: Id, standalone: bool) -> Result<bool> {
    match standalone {
        true => {
            writer.catalog.plan_among(id, |it| Ok(stands_alone(writer, it))).map(|it| it.is_some())
        }
        false => writer.has(id),
    }
}

fn stands_alone(writer: &Writer, entry: &Entry) -> bool {
    entry.header.needs().next().is_none() && !writer.catalog.damage.is_noted(entry.place())
}

pub(super) struct WindowBytes<'a> {
    pub writer: &'a Writer,
    pub standalone: bool,
    pub span: Span<'a>,
    pub window: Window,
    pub bytes: &'a [u8],
}

impl WindowBytes<'_> {
    /// For a blob that is its own chunk, `id`. The base is sought only if the store lacks that.
    pub fn code_whole<'b>(
        &self,
        id: Id,
        base: impl FnOnce() -> Result<SharedBase<'b>>,
    ) -> Result<Coded> {
        let (mut coded, range) = (Coded::default(), 0..self.bytes.len());
        if self.bytes.is_empty() || is_stored(self.writer, id, self.standalone)? {
            return Ok(coded);
        }
        match base()? {
            SharedBase::None => self.add(&mut coded, id, &Cut { range, predecessor: None })?,
            SharedBase::Blob(base) => {
                let cuts = self.inherited(Some(&base))?;
                let predecessor = cuts.first().and_then(|cut| cut.predecessor);
                self.add(&mut coded, id, &Cut { range, predecessor })?;
            }
            base => coded = self.code(&base)?,
        }
        Ok(coded)
    }

    pub fn code(&self, base: &SharedBase) -> Result<Coded> {
        match base {
            SharedBase::None => self.code_on_blob(None),
            SharedBase::Blob(base) => self.code_on_blob(Some(base)),
            SharedBase::Gathered(base) => {
                self.code_by_recipes(&Rearranged { base, span: self.span })
            }
            SharedBase::Moment(predicted) => self.code_by_recipes(&**predicted),
            SharedBase::Derived(derived) => {
                let coded = self.code_by_recipes(&**derived)?;
                Ok(Coded { derived_bytes: coded.delta_bytes, ..coded })
            }
        }
    }

    fn code_by_recipes(&self, predictor: &dyn Predictor) -> Result<Coded> {
        let coder = &RecipeCoder { writer: self.writer, predictor, element: self.span.element() };
        let (mut coded, start) = (Coded::default(), self.window.offset);
        if self.span.is_one_chunk() {
            let range = 0..self.bytes.len();
            match coder.plan_whole(0..self.span.len)? {
                Some(planned) => self.add_predicted(&mut coded, coder, range, planned)?,
                None => {
                    self.add(&mut coded, Id::of(self.bytes), &Cut { range, predecessor: None })?
                }
            }
            return Ok(coded);
        }
        for (bytes, planned) in coder.cut(start..start + self.window.len)? {
            let range = (bytes.start - start) as usize..(bytes.end - start) as usize;
            if let Some(planned) = planned {
                self.add_predicted(&mut coded, coder, range, planned)?;
                continue;
            }
            for range in self.span.cut(&self.bytes[..range.end], range.start) {
                self.add(
                    &mut coded,
                    Id::of(&self.bytes[range.clone()]),
                    &Cut { range, predecessor: None },
                )?;
            }
        }
        Ok(coded)
    }

    fn add_predicted(
        &self,
        coded: &mut Coded,
        coder: &RecipeCoder,
        range: Range<usize>,
        planned: Planned,
    ) -> Result<()> {
        let (content, start) =
            (&self.bytes[range.clone()], self.window.offset + range.start as u64);
        let id = Id::of(content);
        if self.is_new(coded, id, content.len())? {
            // A record that is there and not known is damaged, and its replacement leans on nothing.
            coded.take(match self.writer.catalog.entries(id)?.is_empty() {
                true => {
                    coder.encode((id, content), start..start + content.len() as u64, planned)?
                }
                false => vec![Record::of_chunk(id, content, self.span.element(), None)?],
            });
        }
        Ok(())
    }

    /// Lists the chunk, and says whether this worker is to store it.
    fn is_new(&self, coded: &mut Coded, id: Id, len: usize) -> Result<bool> {
        coded.chunks.push(ChunkRef { id, len: len as u32 });
        Ok(!is_stored(self.writer, id, self.standalone)? && self.writer.claim(id))
    }

    fn code_on_blob(&self, base: Option<&BlobBase>) -> Result<Coded> {
        let mut cuts = self.inherited(base)?;
        // Rows that were inserted or removed shift the rest, which only fresh cuts can follow.
        let may_be_shifted = base.is_some_and(|it| {
            it.blob.len / it.element.width() as u64
                != self.span.len / self.span.element().width() as u64
        });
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
        base.map_or(Ok(Vec::new()), |base| base.cuts(self.writer, self.span, self.window))
    }

    fn is_aligned(&self, cut: &Cut) -> Result<bool> {
        let id = Id::of(&self.bytes[cut.range.clone()]);
        Ok(self.writer.has(id)? || self.encode(id, cut)?[0].header.base.is_some())
    }

    fn add(&self, coded: &mut Coded, id: Id, cut: &Cut) -> Result<()> {
        if self.is_new(coded, id, cut.range.len())? {
            coded.take(self.encode(id, cut)?);
        }
        Ok(())
    }

    fn encode(&self, id: Id, cut: &Cut) -> Result<Vec<Record>> {
        let bytes = &self.bytes[cut.range.clone()];
        chunk::encode(self.writer, id, bytes, self.span.element(), cut.predecessor)
    }
}
