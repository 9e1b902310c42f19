//! Finds the words that changed and encodes them.

use super::{BATCH, GAP_WIDTH, PASSES, Passes, limits};
use crate::Element;
use crate::bits::BitWriter;
use crate::dense::{self, Focus, Source, blocks};
use crate::entropy::{EncodeTable, Encoder, Histogram, Keys, Model};
use crate::kernels::{self, level, vectorised};
use crate::scratch::Scratch;

const GAP_KEYS: Keys = Keys::Logarithmic { width: GAP_WIDTH };
const GAP_PRECISION: u32 = 8;

/// The changes, pass after pass.
pub(crate) struct Changes<const W: usize> {
    passes: Passes,
    element: Element,
    gaps: Scratch<[u8; 4]>,
    old: Scratch<u8>,
    new: Scratch<u8>,
}

impl<const W: usize> Changes<W> {
    /// Gives `None` if over half of the words changed.
    pub fn find(words: &[[u8; W]], base: &[[u8; W]], element: Element) -> Option<Self> {
        let positions = changed_positions(words, base)?;
        let count = positions.len();
        let limits = if count < 128 { [0, 0] } else { limits::choose(base, &positions, element) };
        let pass_of = |at: u32| {
            let level = level(base[at as usize]);
            usize::from(level < limits[0]) + usize::from(level < limits[1])
        };
        let mut counts = [0; PASSES];
        positions.iter().for_each(|&at| counts[pass_of(at)] += 1);
        let passes = Passes { counts, limits };

        // The positions are sorted by pass, and then turned into gaps where they stand.
        let mut gaps = Scratch::new(count);
        let mut next = [0, counts[0], counts[0] + counts[1]];
        for &at in &*positions {
            let next = &mut next[pass_of(at)];
            gaps[*next] = at.to_le_bytes();
            *next += 1;
        }
        let [old, new] = [base, words].map(|source| {
            let mut picked = Scratch::new(W * count);
            for (word, &at) in picked.as_chunks_mut().0.iter_mut().zip(&*gaps) {
                *word = source[u32::from_le_bytes(at) as usize];
            }
            picked
        });
        let mut rest = &mut gaps[..];
        for (count, candidates) in counts.into_iter().zip(passes.candidates(base)) {
            let places = rest.split_off_mut(..count).unwrap_or_default();
            vectorised(
                #[inline(always)]
                || {
                    let mut passed = 0;
                    for place in places {
                        let at = u32::from_le_bytes(*place);
                        let rank = candidates.as_ref().map_or(at, |set| set.rank(at));
                        (*place, passed) = ((rank - passed).to_le_bytes(), rank + 1);
                    }
                },
            );
        }
        Some(Self { passes, element, gaps, old, new })
    }

    pub fn count(&self) -> usize {
        self.gaps.len()
    }

    /// Writes the section's header, and puts its values in front of the stream.
    pub fn encode(&self, header: &mut BitWriter, stream: &mut Encoder) {
        self.passes.write(header);
        if self.count() == 0 {
            return;
        }
        let (gap_symbols, gap_model) = self.fit_gaps();
        let differences = self.fit_differences();
        gap_model.write(header);
        differences.write_header(header);

        let gap_table = EncodeTable::new(&gap_model, GAP_KEYS);
        let mut prepend_differences = differences.prepender();
        let mut end = self.count();
        for count in self.passes.counts.into_iter().rev() {
            for block in blocks(end - count..end, BATCH).rev() {
                prepend_differences(block.clone(), stream);
                stream.prepend(&gap_table, &gap_symbols[block.clone()], &self.gaps[block]);
            }
            end -= count;
        }
    }

    fn fit_gaps(&self) -> (Scratch<u16>, Model) {
        let mut symbols = Scratch::new(self.count());
        let mut start = 0;
        for (table, pass) in self.passes.in_use().enumerate() {
            let gaps = &self.gaps[start..][..self.passes.counts[pass]];
            for (symbol, &gap) in symbols[start..].iter_mut().zip(gaps) {
                *symbol = (table * GAP_KEYS.count()) as u16
                    + GAP_KEYS.key(u32::from_le_bytes(gap)) as u16;
            }
            start += gaps.len();
        }
        let mut histogram = Histogram::new(GAP_KEYS, self.passes.in_use().count(), self.count());
        histogram.add(&symbols);
        (symbols, histogram.fit(GAP_PRECISION))
    }

    fn fit_differences(&self) -> dense::Plan<'_, W> {
        let (new, old) = (self.new.as_chunks().0, self.old.as_chunks().0);
        // Changed words do not alternate between the halves of an `F64`.
        let element = if self.element.width() == W { self.element } else { Element::Byte };
        Source::on_base(new, old, element, self.count(), Focus::Small).plan()
    }
}

fn changed_positions<const W: usize>(words: &[[u8; W]], base: &[[u8; W]]) -> Option<Scratch<u32>> {
    let mut masks = Scratch::<u64>::new(words.len().div_ceil(64));
    kernels::mark_changes(base, words, &mut masks);
    vectorised(
        #[inline(always)]
        || {
            let count: usize = masks.iter().map(|mask| mask.count_ones() as usize).sum();
            if count > words.len() / 2 {
                return None;
            }
            // Writing four positions whether or not a mask has them saves mispredicted branches.
            let mut positions = Scratch::new(count + 4);
            let mut found = 0;
            for (&(mut mask), first) in masks.iter().zip((0..).step_by(64)) {
                loop {
                    let left = mask.count_ones() as usize;
                    for position in &mut positions[found..found + 4] {
                        *position = first + mask.trailing_zeros();
                        mask &= mask.wrapping_sub(1);
                    }
                    found += left.min(4);
                    if left <= 4 {
                        break;
                    }
                }
            }
            positions.truncate(count);
            Some(positions)
        },
    )
}
