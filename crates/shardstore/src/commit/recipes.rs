//! Codes chunks on bytes that are gathered from other stored chunks.
//!
//! The recipe predicts the chunk. If the prediction is exact, the recipe is all that is stored.
//! Otherwise it is a record of its own, and the chunk is an ordinary delta on it.

use std::collections::HashMap;
use std::ops::Range;

use shardstore_codec::Element;
use shardstore_derive::cast_program;

use super::base::GatheredBase;
use crate::catalog::plan::{self, Needs};
use crate::error::unless_damaged;
use crate::format::pack::{Entry, room_for};
use crate::format::recipe::{Input, Recipe};
use crate::format::record::{BaseChunk, BaseRef, Record, SourceChunk};
use crate::format::segments::{ChunkRef, float_dtype};
use crate::gather::{Gather, Wanted};
use crate::spans::Span;
use crate::write::Writer;
use crate::{Id, Result};

/// The most that a recipe may gather, which is held in memory.
const MAX_GATHERED: u64 = 48 << 20;
/// Longer chunks are halved where that wastes little, and shorter ones only where they must be.
pub(super) const USUAL_LEN: u64 = 2 << 20;
const LEAST_LEN: u64 = 128 << 10;
/// Cuts are multiples of this, and so lie between elements.
const GRAIN: u64 = 4096;
/// Below this, the headers of a recipe may outweigh what it saves.
const SMALL_LEN: usize = 64 << 10;

/// Says from which stored bytes a range of one span can be predicted, and how.
pub(crate) trait Predictor {
    /// The length of the longest range that it can predict.
    fn max_len(&self) -> u64 {
        u64::MAX
    }

    /// `bytes` count from the start of the span.
    fn inputs(&self, bytes: Range<u64>) -> Result<Inputs>;

    /// The program that predicts `chunk` from the gathered inputs. `None` gives the range up.
    fn program(
        &self,
        bytes: Range<u64>,
        inputs: &[Vec<u8>],
        chunk: &[u8],
    ) -> Result<Option<Vec<u8>>>;
}

pub(crate) struct Inputs {
    pub gathers: Vec<(Gather<ChunkRef>, Element)>,
    /// See [`Recipe::margins`].
    pub margins: [u32; 2],
}

/// Predicts each piece of a span by the same elements of its base tensor.
pub(super) struct Rearranged<'a> {
    pub base: &'a GatheredBase,
    pub span: Span<'a>,
}

impl Predictor for Rearranged<'_> {
    fn inputs(&self, bytes: Range<u64>) -> Result<Inputs> {
        let (width, parts) = (self.span.element().width() as u64, &self.base.parts);
        let (start, end) = (bytes.start / width, bytes.end / width);
        let first_of = |offset: u64| (offset - self.span.offset) / width;
        let mut gather = Gather::new((end - start) * self.base.element.width() as u64);
        let skipped = parts.partition_point(|(it, _)| first_of(it.offset) + it.elements() <= start);
        for (piece, tensor) in
            parts[skipped..].iter().take_while(|(it, _)| first_of(it.offset) < end)
        {
            let first = first_of(piece.offset);
            let runs = piece.runs(start.saturating_sub(first)..piece.elements().min(end - first));
            let wanted = runs.map(|it| Wanted {
                in_tensor: it.in_tensor,
                len: it.len,
                to: first + it.in_file - start,
            });
            gather.add(&*self.base.files, tensor, &Vec::from_iter(wanted))?;
        }
        Ok(Inputs { gathers: vec![(gather, self.base.element)], margins: [0; 2] })
    }

    fn program(&self, _: Range<u64>, _: &[Vec<u8>], _: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(match (self.base.element, self.span.element()) {
            (from, to) if from == to => Some(Vec::new()),
            (from, to) => {
                float_dtype(from).zip(float_dtype(to)).and_then(|(from, to)| cast_program(from, to))
            }
        })
    }
}

/// The end of `plan` that is its chunk's own: one record, and before it perhaps its prediction.
pub(crate) fn own_records(plan: &[Entry]) -> &[Entry] {
    match plan::chain(plan) {
        both @ [prediction, _] if prediction.header.sources.is_some() => both,
        chain => &chain[chain.len().saturating_sub(1)..],
    }
}

/// A recipe without its program, and what it would cost to decode.
pub(crate) struct Planned {
    recipe: Recipe,
    pub sources: Vec<SourceChunk>,
    source_bytes: u64,
    is_allowed: bool,
}

pub(crate) struct RecipeCoder<'a> {
    pub writer: &'a Writer,
    pub predictor: &'a dyn Predictor,
    pub element: Element,
}

impl RecipeCoder<'_> {
    /// Cuts `bytes` of the span into ranges, each a chunk with its recipe, or a part that has none.
    pub fn cut(&self, bytes: Range<u64>) -> Result<Vec<(Range<u64>, Option<Planned>)>> {
        let (mut cuts, mut open, len) = (Vec::new(), Vec::new(), bytes.end - bytes.start);
        let parts = len.div_ceil(self.predictor.max_len().max(LEAST_LEN) - GRAIN).max(1);
        let part_len = len.div_ceil(parts).next_multiple_of(GRAIN).max(GRAIN);
        for start in (0..len.div_ceil(part_len)).rev().map(|part| bytes.start + part * part_len) {
            let part = start..bytes.end.min(start + part_len);
            open.push((part.clone(), self.plan(part)?));
        }
        while let Some((bytes, planned)) = open.pop() {
            let (len, is_allowed) =
                (bytes.end - bytes.start, planned.as_ref().map(|it| it.is_allowed));
            if let Some(whole) = planned
                .as_ref()
                .filter(|it| len > if it.is_allowed { USUAL_LEN } else { LEAST_LEN })
            {
                let middle = bytes.start + (len / 2).next_multiple_of(GRAIN);
                let halves = [middle..bytes.end, bytes.start..middle];
                let planned = [self.plan(halves[0].clone())?, self.plan(halves[1].clone())?];
                // Halves that both need most of the sources, as in a transposition, only add work.
                let sum: u64 = planned.iter().flatten().map(|it| it.source_bytes).sum();
                if sum * 4 <= whole.source_bytes * if whole.is_allowed { 5 } else { 6 } {
                    open.extend(halves.into_iter().zip(planned));
                    continue;
                }
            }
            match (cuts.last_mut(), is_allowed) {
                (_, Some(true)) => cuts.push((bytes, planned)),
                (Some((last, None)), _) => last.end = bytes.end,
                _ => cuts.push((bytes, None)),
            }
        }
        Ok(cuts)
    }

    /// The recipe for `bytes` as one chunk, if there is one that readers can afford.
    pub fn plan_whole(&self, bytes: Range<u64>) -> Result<Option<Planned>> {
        Ok(self.plan(bytes)?.filter(|planned| planned.is_allowed))
    }

    /// `None` if the base has nothing for these bytes, or is damaged there.
    fn plan(&self, bytes: Range<u64>) -> Result<Option<Planned>> {
        let len = bytes.end - bytes.start;
        let Some(Inputs { gathers, margins }) = unless_damaged(self.predictor.inputs(bytes))?
        else {
            return Ok(None);
        };
        let (mut recipe, mut sources) = (Recipe { margins, ..Recipe::default() }, Vec::new());
        let (mut numbers, mut needs, mut gathered) = (HashMap::new(), Needs::default(), 0);
        for (gather, element) in gathers {
            let mut input = Input { len: gather.len as u32, copies: Vec::new() };
            gathered += gather.len;
            for (chunk, copies) in gather.blocks {
                let number = *numbers.entry(chunk.id).or_insert(sources.len());
                if number == sources.len() {
                    let Some(plan) = self.writer.catalog.plan(chunk.id)? else { return Ok(None) };
                    needs.add(&plan);
                    sources.push(SourceChunk { id: chunk.id, element });
                }
                input.copies.extend(copies.into_iter().map(|stretches| (number as u32, stretches)));
            }
            recipe.inputs.push(input);
        }
        let is_allowed = needs.suit_a_recipe(len) && gathered <= MAX_GATHERED;
        let planned = Planned { recipe, sources, source_bytes: needs.bytes, is_allowed };
        Ok(Some(planned).filter(|it| !it.sources.is_empty()))
    }

    /// The records for the chunk `id`, whose `content` lies at `bytes` of the span.
    pub fn encode(
        &self,
        (id, content): (Id, &[u8]),
        bytes: Range<u64>,
        planned: Planned,
    ) -> Result<Vec<Record>> {
        let alone = || Record::of_chunk(id, content, self.element, None);
        let predicted = unless_damaged(self.predict(content, bytes, planned))?.flatten();
        let Some((recipe, prediction)) = predicted else { return Ok(vec![alone()?]) };
        let link = BaseRef { id: recipe.header.id, distance: 1 };
        let mut records = Vec::new();
        // A prediction that another worker is storing may in turn lean on this chunk, so only one
        // that is already in the index can do without its recipe.
        records.extend((link.id == id || !self.writer.catalog.knows(link.id)?).then_some(recipe));
        if link.id != id {
            let base = BaseChunk { link, element: self.element, bytes: prediction };
            match Record::of_chunk(id, content, self.element, Some(base))? {
                delta if delta.header.base.is_some() => records.push(delta),
                alone => return Ok(vec![alone]),
            }
        }
        let size = |it: &Record| room_for(&it.header);
        let total: u64 = records.iter().map(size).sum();
        if content.len() < SMALL_LEN || total > content.len() as u64 / 2 {
            let alone = alone()?;
            if size(&alone) <= total {
                return Ok(vec![alone]);
            }
        }
        Ok(records)
    }

    fn predict(
        &self,
        content: &[u8],
        bytes: Range<u64>,
        planned: Planned,
    ) -> Result<Option<(Record, Vec<u8>)>> {
        let Planned { mut recipe, sources, .. } = planned;
        let decoded = self.writer.reader.records(sources.iter().map(|it| it.id).collect())?;
        let Some(inputs) = recipe.gather(&decoded.collect::<Result<Vec<_>>>()?) else {
            return Ok(None);
        };
        let Some(program) = self.predictor.program(bytes, &inputs, content)? else {
            return Ok(None);
        };
        recipe.program = program;
        Ok(Record::of_recipe(&recipe, &sources, inputs, content.len()))
    }
}
