//! Sparse sections, which name the words that changed and code only their differences.
//!
//! Small weights change far more often than large ones. So changes come in three passes: one
//! over all words, and two over ever fewer small ones, where the gaps between changes are short.

mod candidates;
mod limits;
mod plan;

use candidates::Candidates;
pub(crate) use plan::Changes;

use crate::DecodeError;
use crate::bits::{BitReader, BitWriter};
use crate::dense::{self, blocks};
use crate::entropy::{BLOCK, DecodeTable, Decoder, Model};

const PASSES: usize = 3;

/// The stream holds this many gaps, then their differences, and so on.
const BATCH: usize = 1024;
const _: () = assert!(BATCH <= BLOCK);

/// Bits per gap.
const GAP_WIDTH: u32 = 32;

#[derive(Clone, Copy)]
struct Passes {
    /// Changes in each pass.
    counts: [usize; PASSES],
    /// The second and third pass visit the words whose level is below their limit.
    limits: [u8; PASSES - 1],
}

impl Passes {
    const COUNT_ORDER: u32 = 4;

    fn write(self, header: &mut BitWriter) {
        for (pass, count) in self.counts.into_iter().enumerate() {
            header.number(count as u32, Self::COUNT_ORDER);
            if pass > 0 && count > 0 {
                header.bits(self.limits[pass - 1].into(), 8);
            }
        }
    }

    fn read(header: &mut BitReader) -> Result<Self, DecodeError> {
        let mut passes = Self { counts: [0; PASSES], limits: [0; PASSES - 1] };
        for pass in 0..PASSES {
            passes.counts[pass] = header.number(Self::COUNT_ORDER)? as usize;
            if pass > 0 && passes.counts[pass] > 0 {
                passes.limits[pass - 1] = header.bits(8)? as u8;
            }
        }
        Ok(passes)
    }

    /// The passes that have changes. The gaps of each have a table, in this order.
    fn in_use(self) -> impl Iterator<Item = usize> {
        (0..PASSES).filter(move |&pass| self.counts[pass] > 0)
    }

    /// The candidates of each pass, or `None` where they are all words.
    fn candidates<const W: usize>(self, base: &[[u8; W]]) -> [Option<Candidates>; PASSES] {
        if self.counts[1..] == [0, 0] {
            return [None, None, None];
        }
        let [second, third] = Candidates::below(base, self.limits);
        [None, Some(second), Some(third)]
    }
}

/// A section whose header has been read.
pub(crate) struct Section<const W: usize> {
    passes: Passes,
    /// For the gaps and the differences, unless nothing changed.
    tables: Option<(DecodeTable<4>, dense::Section<W>)>,
}

impl<const W: usize> Section<W> {
    pub fn read(header: &mut BitReader) -> Result<Self, DecodeError> {
        let passes = Passes::read(header)?;
        let tables = match passes.in_use().count() {
            0 => None,
            used => {
                let gaps = DecodeTable::new(&Model::read(header, GAP_WIDTH, used)?);
                Some((gaps, dense::Section::read(header, true)?))
            }
        };
        Ok(Self { passes, tables })
    }

    /// Patches `words`, which hold the base.
    pub fn decode(&self, stream: &mut Decoder, words: &mut [[u8; W]]) -> Result<(), DecodeError> {
        let Some((gaps, differences)) = &self.tables else {
            return Ok(());
        };
        let candidates = self.passes.candidates(words);
        let (mut offsets, mut places, mut changed) = ([0; BATCH], [0; BATCH], [[0; W]; BATCH]);
        let mut skipped = [[0; 4]; BATCH];
        for (table, pass) in self.passes.in_use().enumerate() {
            offsets.fill((table as u16) << gaps.scale());
            let available = candidates[pass].as_ref().map_or(words.len(), Candidates::len);
            let mut passed = 0u64;
            for block in blocks(0..self.passes.counts[pass], BATCH) {
                let (places, changed) = (&mut places[..block.len()], &mut changed[..block.len()]);
                stream.read(gaps, &offsets[..block.len()], &mut skipped[..block.len()]);
                for (place, &gap) in places.iter_mut().zip(&skipped) {
                    passed += u64::from(u32::from_le_bytes(gap)) + 1;
                    *place = (passed - 1) as u32;
                }
                if passed > available as u64 {
                    return Err(DecodeError("a change lies outside the base"));
                }
                if let Some(candidates) = &candidates[pass] {
                    candidates.select(places);
                }
                for (word, &place) in changed.iter_mut().zip(&*places) {
                    *word = words[place as usize];
                }
                differences.decode(stream, changed);
                for (word, &place) in changed.iter().zip(&*places) {
                    words[place as usize] = *word;
                }
            }
        }
        Ok(())
    }
}
