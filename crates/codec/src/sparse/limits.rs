//! Chooses the levels at which the passes divide the changes.

use crate::entropy::{BIT, log2};
use crate::kernels::level;
use crate::{Element, sample};

/// Passes by level cost two more tables and a scan of the base, which must be earned back.
const SCAN_COST: u64 = 64 * 8 * BIT;

/// The limits that make the changes' positions cheapest: zeros if one pass is best.
pub(super) fn choose<const W: usize>(
    base: &[[u8; W]],
    positions: &[u32],
    element: Element,
) -> [u8; 2] {
    let Some(mantissa) = element.mantissa_bits().filter(|_| element.width() == W) else {
        return [0, 0];
    };
    let (words, sampled) =
        below_each_level(sample::runs(base.len(), 4096).flat_map(|run| &base[run]));
    let (changes, total) = below_each_level(positions.iter().map(|&at| &base[at as usize]));
    let (len, words) = (base.len() as u32, |limit: usize| {
        (u64::from(words[limit]) * base.len() as u64 / u64::from(sampled)) as u32
    });
    let exponent_step = 1 << (8 + mantissa + 1 - 8 * W as u32);
    let limits = (exponent_step..256).step_by(exponent_step);
    let limits: Vec<_> = limits
        .filter(|&limit| changes[limit] > changes[limit - exponent_step])
        .map(|limit| (limit as u8, words(limit), changes[limit]))
        .collect();

    let one_pass = subset_cost(len, total);
    let mut best = ((one_pass - one_pass / 32).saturating_sub(SCAN_COST), [0, 0]);
    for (i, &(upper, upper_words, upper_changes)) in limits.iter().enumerate() {
        let first = subset_cost(len, total - upper_changes);
        for &(lower, lower_words, lower_changes) in limits[..i].iter().chain(&[(0, 0, 0)]) {
            let second = subset_cost(upper_words, upper_changes - lower_changes);
            best = best
                .min((first + second + subset_cost(lower_words, lower_changes), [upper, lower]));
        }
    }
    best.1
}

/// How many of the words are below each level, and how many there are.
fn below_each_level<'a, const W: usize>(
    words: impl Iterator<Item = &'a [u8; W]>,
) -> ([u32; 256], u32) {
    let mut counts = [0; 256];
    words.for_each(|&word| counts[usize::from(level(word))] += 1);
    let total = counts.iter_mut().fold(0, |below, count| below + std::mem::replace(count, below));
    (counts, total)
}

/// The cost of saying which `chosen` of `among`, where `among` is an estimate.
fn subset_cost(among: u32, chosen: u32) -> u64 {
    let among = among.max(chosen + chosen / 4);
    let each = |part: u32| u64::from(part) * (log2(among) - log2(part));
    each(chosen) + each(among - chosen)
}
