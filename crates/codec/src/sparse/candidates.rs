//! The words that a pass visits, as a bit set that maps between positions and ranks.

use crate::kernels::{self, Marks, SELECT_PADDING};
use crate::scratch::Scratch;

pub(super) struct Candidates {
    masks: Scratch<u64>,
    /// The candidates before each mask, and then their total.
    before: Scratch<u32>,
}

impl Candidates {
    /// The words whose level is below each limit.
    pub fn below<const W: usize>(words: &[[u8; W]], limits: [u8; 2]) -> [Self; 2] {
        let len = words.len().div_ceil(64);
        let mut sets = limits
            .map(|_| Self { masks: Scratch::new(len), before: Scratch::new(len + SELECT_PADDING) });
        let marks =
            sets.each_mut().map(|set| Marks { masks: &mut set.masks, before: &mut set.before });
        let totals = kernels::mark_below(words, limits, marks);
        sets.iter_mut().zip(totals).for_each(|(set, total)| set.before[len..].fill(total));
        sets
    }

    pub fn len(&self) -> usize {
        self.before[self.masks.len()] as usize
    }

    /// How many candidates come before a position.
    #[inline(always)]
    pub fn rank(&self, position: u32) -> u32 {
        let at = position as usize / 64;
        self.before[at] + (self.masks[at] & ((1 << (position % 64)) - 1)).count_ones()
    }

    /// Turns rising ranks, all below [`Self::len`], into positions.
    pub fn select(&self, ranks: &mut [u32]) {
        kernels::select(&self.masks, &self.before, ranks);
    }
}
