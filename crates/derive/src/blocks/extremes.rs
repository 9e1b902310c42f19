//! The least and greatest values of groups, from which every quantiser starts.

use super::{BlockType, RUN};

/// The most groups in a run.
pub(super) const GROUPS: usize = RUN / 16;

/// As integers these keys have the floats' order, with -0 below 0. It is its own inverse.
#[inline(always)]
fn key(bits: i32) -> i32 {
    bits ^ ((bits >> 31) as u32 >> 1) as i32
}

#[inline(always)]
fn float(key_of_float: i32) -> f32 {
    f32::from_bits(key(key_of_float) as u32)
}

/// The least and the greatest of some values.
#[inline(always)]
pub(super) fn range_of(values: &[f32]) -> (f32, f32) {
    let keys = values.iter().map(|value| key(value.to_bits() as i32));
    let (low, high) = keys.fold((i32::MAX, i32::MIN), |(a, b), key| (a.min(key), b.max(key)));
    (float(low), float(high))
}

/// The one of the greater magnitude, or `low` if they have the same.
#[inline(always)]
pub(super) fn farther(low: f32, high: f32) -> f32 {
    // The sign is a coin toss, which a branch would mispredict.
    f32::from_bits(std::hint::select_unpredictable(high > -low, high.to_bits(), low.to_bits()))
}

/// For each group of a run.
pub(super) struct Extremes {
    pub low: [f32; GROUPS],
    pub high: [f32; GROUPS],
}

impl Extremes {
    #[inline(always)]
    pub fn of(kind: BlockType, values: &[f32]) -> Self {
        let (mut lows, mut highs) = ([[0; 8]; GROUPS], [[0; 8]; GROUPS]);
        let groups = values.chunks_exact(kind.group_len());
        for ((values, low), high) in groups.zip(&mut lows).zip(&mut highs) {
            let (mut least, mut most) = ([i32::MAX; 8], [i32::MIN; 8]);
            for eight in values.as_chunks::<8>().0 {
                for lane in 0..8 {
                    least[lane] = least[lane].min(key(eight[lane].to_bits() as i32));
                    most[lane] = most[lane].max(key(eight[lane].to_bits() as i32));
                }
            }
            // This keeps the compiler from vectorising across groups, which needs gathers.
            (*low, *high) = (least, most);
            std::hint::black_box(());
        }
        let groups = RUN / kind.group_len();
        Self { low: reduce(&lows[..groups], i32::min), high: reduce(&highs[..groups], i32::max) }
    }

    /// The first value of the greatest magnitude in each block of 32, or 0 if all are zeros.
    #[inline(always)]
    pub fn peaks(&self, values: &[f32]) -> [f32; RUN / 32] {
        let mut peaks = [0.0; RUN / 32];
        for (at, peak) in peaks.iter_mut().enumerate() {
            *peak = farther(self.low[at], self.high[at]);
        }
        for (at, (values, peak)) in values.chunks_exact(32).zip(&mut peaks).enumerate() {
            if self.high[at] == -self.low[at] {
                let first = values.iter().find(|value| value.abs() == self.high[at]);
                *peak = first.unwrap_or(&0.0) + 0.0;
            }
        }
        peaks
    }
}

/// Halves all groups' lanes together, which takes far fewer shuffles than one group at a time.
#[inline(always)]
fn reduce(lanes: &[[i32; 8]], pick: impl Fn(i32, i32) -> i32) -> [f32; GROUPS] {
    let (mut fours, mut twos, mut ones) = ([0; 4 * GROUPS], [0; 2 * GROUPS], [0.0; GROUPS]);
    for (out, &[a, b]) in fours.iter_mut().zip(lanes.as_flattened().as_chunks().0) {
        *out = pick(a, b);
    }
    for (out, &[a, b]) in twos.iter_mut().zip(fours[..4 * lanes.len()].as_chunks().0) {
        *out = pick(a, b);
    }
    for (out, &[a, b]) in ones.iter_mut().zip(twos[..2 * lanes.len()].as_chunks().0) {
        *out = float(pick(a, b));
    }
    ones
}
