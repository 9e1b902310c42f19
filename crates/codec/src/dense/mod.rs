//! Dense sections, which code every word: as it is, or as its difference from the base's word.

mod contexts;

use std::ops::Range;

use contexts::Contexts;
pub(crate) use contexts::Focus;

use crate::bits::{BitReader, BitWriter};
use crate::entropy::{BLOCK, DecodeTable, Decoder, EncodeTable, Encoder, Histogram, Keys, Model};
use crate::kernels::{self, vectorised};
use crate::word::{load, store};
use crate::{DecodeError, Element, sample};

/// How many words to count for one table, and for the several that a base brings.
const SAMPLE_ALONE: usize = 16_384;
const SAMPLE_ON_BASE: usize = 32_768;

/// Words to encode.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a, const W: usize> {
    words: &'a [[u8; W]],
    base: Option<&'a [[u8; W]]>,
    contexts: Contexts,
    /// How many words these stand for: more than they are, if they are a sample.
    population: usize,
    /// A table has at most `2^precision` slots.
    precision: u32,
}

impl<'a, const W: usize> Source<'a, W> {
    pub fn alone(words: &'a [[u8; W]], element: Element, population: usize) -> Self {
        let contexts = Contexts::without_base(element);
        Self { words, base: None, contexts, population, precision: 11 }
    }

    /// `base` is as long as `words`.
    pub fn on_base(
        words: &'a [[u8; W]],
        base: &'a [[u8; W]],
        element: Element,
        population: usize,
        focus: Focus,
    ) -> Self {
        let contexts = Contexts::for_base(base, element, population, focus);
        // Coarser tables, since several must share the first-level cache.
        let precision = match focus {
            Focus::Large => 10,
            Focus::Small => 8,
        };
        Self { words, base: Some(base), contexts, population, precision }
    }

    /// The bytes that the section is likely to take.
    pub fn cost(self) -> usize {
        self.histogram().cost(self.precision)
    }

    pub fn plan(self) -> Plan<'a, W> {
        Plan { model: self.histogram().fit(self.precision), source: self }
    }

    #[inline(always)]
    fn keys(has_base: bool) -> Keys {
        match (W, has_base) {
            (1, _) => Keys::Bytes,
            (_, false) => Keys::Leading { width: 8 * W as u32 },
            (_, true) => Keys::Logarithmic { width: 8 * W as u32 },
        }
    }

    fn histogram(self) -> Histogram {
        let keys = Self::keys(self.base.is_some());
        let mut histogram = Histogram::new(keys, self.contexts.count(), self.population);
        let budget = if self.base.is_some() { SAMPLE_ON_BASE } else { SAMPLE_ALONE };
        let mut block = Block::new();
        for run in sample::runs(self.words.len(), budget) {
            histogram.add(block.fill(self, run).0);
        }
        histogram
    }
}

/// Some words in the form that the entropy coder takes.
struct Block<const W: usize> {
    symbols: [u16; BLOCK],
    differences: [[u8; W]; BLOCK],
}

impl<const W: usize> Block<W> {
    fn new() -> Self {
        Self { symbols: [0; BLOCK], differences: [[0; W]; BLOCK] }
    }

    /// The symbols and the values of a run of words.
    fn fill<'a>(
        &'a mut self,
        source: Source<'a, W>,
        run: Range<usize>,
    ) -> (&'a [u16], &'a [[u8; W]]) {
        let (symbols, words) = (&mut self.symbols[..run.len()], &source.words[run.clone()]);
        let differences = &mut self.differences[..run.len()];
        let base = source.base.map(|base| &base[run]);
        if let Some((base, classes)) = base.zip(source.contexts.classes::<W>()).filter(|_| W > 1) {
            kernels::subtract(words, base, classes, differences, symbols);
            return (symbols, differences);
        }
        vectorised(
            #[inline(always)]
            || {
                let stride = Source::<W>::keys(base.is_some()).count() as u16;
                source.contexts.offsets(base.unwrap_or(words), stride, symbols);
                if let Some(base) = base {
                    for ((out, &word), &base) in differences.iter_mut().zip(words).zip(base) {
                        *out = store(load(word).wrapping_sub(load(base)));
                    }
                    add_keys(Source::<W>::keys(true), differences, symbols);
                } else {
                    add_keys(Source::<W>::keys(false), words, symbols);
                }
            },
        );
        (symbols, if base.is_some() { differences } else { words })
    }
}

#[inline(always)]
fn add_keys<const W: usize>(keys: Keys, values: &[[u8; W]], symbols: &mut [u16]) {
    for (symbol, &value) in symbols.iter_mut().zip(values) {
        *symbol = symbol.wrapping_add(keys.key(load(value)) as u16);
    }
}

/// Words and the tables to code them with.
pub(crate) struct Plan<'a, const W: usize> {
    source: Source<'a, W>,
    model: Model,
}

impl<const W: usize> Plan<'_, W> {
    pub fn write_header(&self, header: &mut BitWriter) {
        self.source.contexts.write(header);
        self.model.write(header);
    }

    /// A function that puts a run of at most [`BLOCK`] words in front of a stream.
    pub fn prepender(&self) -> impl FnMut(Range<usize>, &mut Encoder) {
        let table = EncodeTable::new(&self.model, Source::<W>::keys(self.source.base.is_some()));
        let mut block = Block::new();
        move |run, stream| {
            let (symbols, values) = block.fill(self.source, run);
            stream.prepend(&table, symbols, values);
        }
    }

    pub fn prepend_all(&self, stream: &mut Encoder) {
        let mut prepend = self.prepender();
        blocks(0..self.source.words.len(), BLOCK).rev().for_each(|run| prepend(run, stream));
    }
}

/// Cuts a range into runs of at most `len`.
pub(crate) fn blocks(
    all: Range<usize>,
    len: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> {
    all.clone().step_by(len).map(move |start| start..all.end.min(start + len))
}

/// A section whose header has been read.
pub(crate) struct Section<const W: usize> {
    contexts: Contexts,
    table: DecodeTable<W>,
    has_base: bool,
}

impl<const W: usize> Section<W> {
    pub fn read(header: &mut BitReader, has_base: bool) -> Result<Self, DecodeError> {
        let contexts = Contexts::read(header, 8 * W as u32, has_base)?;
        let model = Model::read(header, 8 * W as u32, contexts.count())?;
        Ok(Self { contexts, table: DecodeTable::new(&model), has_base })
    }

    /// Overwrites `words`, which hold the base if the section has one.
    pub fn decode(&self, stream: &mut Decoder, words: &mut [[u8; W]]) {
        let Block { symbols: offsets, differences } = &mut Block::new();
        vectorised(
            #[inline(always)]
            || {
                for words in words.chunks_mut(BLOCK) {
                    let offsets = &mut offsets[..words.len()];
                    self.contexts.offsets(words, 1 << self.table.scale(), offsets);
                    if !self.has_base {
                        stream.read(&self.table, offsets, words);
                        continue;
                    }
                    stream.read(&self.table, offsets, &mut differences[..words.len()]);
                    for (word, &difference) in words.iter_mut().zip(&*differences) {
                        *word = store(load(*word).wrapping_add(load(difference)));
                    }
                }
            },
        );
    }
}
