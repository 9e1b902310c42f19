//! Which parts of a chunk to look at when looking at all of it would take too long.

use std::ops::Range;

/// Runs that hold about `budget` of `len` items, or all of them if they are not many more.
///
/// They are spread evenly, with jitter so that they do not follow one column of a matrix.
/// Each starts at a multiple of 8.
pub(crate) fn runs(len: usize, budget: usize) -> impl Iterator<Item = Range<usize>> {
    let sampled = len >= 2 * budget;
    let run = if sampled { (budget / 64).clamp(8, 64) } else { 1024 };
    let count = if sampled { budget / run } else { len.div_ceil(run) };
    let stride = if sampled { len / count } else { run };
    (0..count).map(move |i| {
        let chance = u64::from((i as u32).wrapping_mul(0x9e37_79b9));
        let jitter = (((chance * chance) >> 16 & 0xffff_ffff) * (stride - run) as u64) >> 32;
        let start = (i * stride + jitter as usize) & !7;
        start..len.min(start + run)
    })
}
