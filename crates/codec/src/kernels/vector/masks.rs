//! The sparse codec's bit masks on vectors.

use super::processor::masks::{below, changes, count_at_most, nth_set_bit};
use crate::kernels::{Marks, plain};

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
pub(in crate::kernels) fn mark_changes<const W: usize>(
    old: &[[u8; W]],
    new: &[[u8; W]],
    masks: &mut [u64],
) {
    let ((old, old_rest), (new, new_rest)) = (old.as_chunks(), new.as_chunks());
    for ((old, new), out) in old.iter().zip(new).zip(&mut *masks) {
        *out = changes(old, new);
    }
    plain::mark_changes(old_rest, new_rest, &mut masks[old.len()..]);
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,popcnt"))]
pub(in crate::kernels) fn mark_below<const W: usize>(
    words: &[[u8; W]],
    limits: [u8; 2],
    [first, second]: [Marks; 2],
) -> [u32; 2] {
    let (groups, rest) = words.as_chunks();
    let mut totals = [0u32; 2];
    let firsts = first.masks.iter_mut().zip(&mut *first.before);
    let seconds = second.masks.iter_mut().zip(&mut *second.before);
    for ((words, first), second) in groups.iter().zip(firsts).zip(seconds) {
        let masks = below(words, limits);
        let mut mark = |set: usize, (mask, before): (&mut u64, &mut u32)| {
            (*mask, *before) = (masks[set], totals[set]);
            totals[set] = totals[set].wrapping_add(mask.count_ones());
        };
        mark(0, first);
        mark(1, second);
    }
    let unmarked = [first, second].map(|Marks { masks, before }| Marks {
        masks: &mut masks[groups.len()..],
        before: &mut before[groups.len()..],
    });
    plain::mark_below(rest, limits, unmarked, totals)
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,popcnt"))]
pub(in crate::kernels) fn select(masks: &[u64], before: &[u32], ranks: &mut [u32]) {
    let advance = |at: &mut usize, rank: &mut u32| {
        while before[*at + 16] <= *rank {
            *at += 16;
        }
        // Counting how many of the next 16 masks to pass avoids a mispredicted branch.
        *at += count_at_most(before[*at + 1..].first_chunk().expect("just indexed"), *rank);
        *rank = 64 * *at as u32 + nth_set_bit(masks[*at], *rank - before[*at]);
    };
    // Each search waits for the one before it, so three run side by side.
    let third = ranks.len() / 3;
    let (first, rest) = ranks.split_at_mut(third);
    let (second, rest) = rest.split_at_mut(third);
    let (last, rest) = rest.split_at_mut(third);
    let [mut a, mut b, mut c] =
        [&first, &second, &last].map(|part| plain::first_mask(before, part));
    for ((first, second), last) in first.iter_mut().zip(second).zip(last) {
        advance(&mut a, first);
        advance(&mut b, second);
        advance(&mut c, last);
    }
    plain::select(masks, before, rest);
}
