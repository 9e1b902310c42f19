//! The words that a pass visits, as a bit set that maps between positions and ranks.

use crate::kernels::{self, SELECT_PADDING, vectorised};
use crate::scratch::Scratch;

pub(super) struct Candidates {
    masks: Scratch<u64>,
    /// The candidates before each mask, and then their total.
    before: Scratch<u32>,
}

impl Candidates {
    /// The words whose level is below each limit.
    pub fn below<const W: usize>(words: &[[u8; W]], limits: [u8; 2]) -> [Self; 2] {
        let [mut first, mut second] = limits.map(|_| Scratch::new(words.len().div_ceil(64)));
        kernels::mark_below(words, limits, [&mut first, &mut second]);
        [first, second].map(Self::counted)
    }

    fn counted(masks: Scratch<u64>) -> Self {
        let mut before = Scratch::new(masks.len() + SELECT_PADDING);
        let (counts, padding) = before.split_at_mut(masks.len());
        padding.fill(vectorised(
            #[inline(always)]
            || {
                masks.iter().zip(counts).fold(0u32, |total, (mask, before)| {
                    *before = total;
                    total.wrapping_add(mask.count_ones())
                })
            },
        ));
        Self { masks, before }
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
