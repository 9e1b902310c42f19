//! Tells which weights a moment belongs to, since `torch.optim` saves moments by number.

use super::spaced;

const WORDS: usize = 4;

/// The signs of a few evenly spaced values. A step moves each weight against its first moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    positive: [u64; WORDS],
    negative: [u64; WORDS],
}

impl Signs {
    /// Those of a first moment.
    pub fn of_moment(first: &[u8]) -> Self {
        Self::of(spaced(first, 64 * WORDS))
    }

    /// Those that the first moment has if one step made these `weights` from those `before`.
    pub fn of_step(before: &[u8], weights: &[u8]) -> Self {
        let pairs = spaced(before, 64 * WORDS).zip(spaced(weights, 64 * WORDS));
        Self::of(pairs.map(|(before, now)| before - now))
    }

    fn of(values: impl Iterator<Item = f32>) -> Self {
        let mut signs = Self::default();
        for (at, value) in values.enumerate() {
            signs.positive[at / 64] |= u64::from(value > 0.0) << (at % 64);
            signs.negative[at / 64] |= u64::from(value < 0.0) << (at % 64);
        }
        signs
    }

    /// The share of a moment's signs that `step` has too. It is 0 if the moment has too few.
    pub fn share_in(&self, step: &Self) -> f64 {
        let (all, shared) = (self.shared_with(self), self.shared_with(step));
        if all < 32 { 0.0 } else { f64::from(shared) / f64::from(all) }
    }

    fn shared_with(&self, other: &Self) -> u32 {
        let same = |at: usize| {
            (self.positive[at] & other.positive[at]) | (self.negative[at] & other.negative[at])
        };
        (0..WORDS).map(|at| same(at).count_ones()).sum()
    }
}
