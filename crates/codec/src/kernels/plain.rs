//! The kernels in portable code. They define what the vector versions must compute.

use std::hint::select_unpredictable;

use super::{Classes, Lookup, MAX_LANES, Marks, STATE_FLOOR, Share};
use crate::word::{load, magnitude, store};

/// Lets a test see how many items the vector kernels leave to the plain ones.
#[inline(always)]
fn tally(_items: usize) {
    #[cfg(test)]
    super::tests::PLAIN_ITEMS.set(super::tests::PLAIN_ITEMS.get() + _items);
}

pub(super) fn encode<const W: usize>(
    states: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[[u8; W]],
    free: &mut [u8],
) -> usize {
    tally(values.len());
    let mut end = free.len();
    // Whether a state spills is a coin toss, so both outcomes do the same work.
    let mut spill = |state: u32, full: bool| {
        end -= 2;
        free[end..][..2].copy_from_slice(&(state as u16).to_le_bytes());
        end += 2 * usize::from(!full);
        select_unpredictable(full, state >> 16, state)
    };
    let symbol = |index: u16| Share::unpack(lookup.entries[usize::from(index)], lookup.scale);
    let lanes = states.len();
    for (symbols, values) in symbols.chunks(lanes).zip(values.chunks(lanes)).rev() {
        let states = &mut states[..symbols.len()];
        let values = &values[..symbols.len()];
        let mut put = |state: u32, value: u32, bits: u32| {
            let wide = u64::from(state) << bits;
            spill(state, wide >> 32 != 0) << bits | value & ((1 << bits) - 1)
        };
        for lane in (0..if lookup.wide { states.len() } else { 0 }).rev() {
            let bits = symbol(symbols[lane]).bits.saturating_sub(16);
            states[lane] = put(states[lane], load(values[lane]) >> 16, bits);
        }
        for lane in (0..states.len()).rev() {
            states[lane] =
                put(states[lane], load(values[lane]), symbol(symbols[lane]).bits.min(16));
        }
        for lane in (0..states.len()).rev() {
            let Share { first_slot, frequency, .. } = symbol(symbols[lane]);
            let full = u64::from(states[lane]) >> (32 - lookup.scale) >= frequency.into();
            let kept = spill(states[lane], full);
            states[lane] = ((kept / frequency) << lookup.scale) + kept % frequency + first_slot;
        }
    }
    end
}

pub(super) fn decode<const W: usize>(
    states: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [[u8; W]],
    refills: &[u8],
) -> usize {
    tally(values.len());
    let refills = refills.as_chunks().0;
    let mut used = 0;
    let mut refill = |state: u32| {
        let next = refills.get(used).map_or(0, |&bytes| u16::from_le_bytes(bytes));
        used += usize::from(state < STATE_FLOOR);
        select_unpredictable(state < STATE_FLOOR, state << 16 | u32::from(next), state)
    };
    let lanes = states.len();
    let mut plain_bits = [0; MAX_LANES];
    for (offsets, values) in offsets.chunks(lanes).zip(values.chunks_mut(lanes)) {
        let round = states.iter_mut().zip(&mut *values).zip(&mut plain_bits);
        for (((state, value), bits), offset) in round.zip(offsets) {
            let slot = *state & ((1 << lookup.scale) - 1);
            let entry = lookup.entries[usize::from(offset | slot as u16)];
            let (share, start) = Share::with_start::<W>(entry, lookup.scale);
            *state = refill(share.frequency * (*state >> lookup.scale) + (slot - share.first_slot));
            (*value, *bits) = (store(start), share.bits);
        }
        for &skipped in if lookup.wide { &[0, 16][..] } else { &[0] } {
            for ((state, value), bits) in states.iter_mut().zip(&mut *values).zip(&plain_bits) {
                let bits = bits.saturating_sub(skipped).min(16);
                *value = store(load(*value) | (*state & ((1 << bits) - 1)) << skipped);
                *state = refill(*state >> bits);
            }
        }
    }
    2 * used
}

/// The range that a difference of `width` bits falls in.
///
/// Differences crowd around zero, and around half of all values, which is a change of sign. So
/// each quarter of the values has ranges that are narrowest at the end next to one of those two.
#[inline(always)]
pub(crate) fn difference_key(value: u32, width: u32) -> u32 {
    // The second and fourth quarters are mirror images of the first and third.
    let mirror = ((value << (33 - width)) as i32 >> 31) as u32;
    let step = logarithmic_step((value ^ mirror) & ((1 << (width - 2)) - 1), width);
    (value >> (width - 2)) * 4 * width + (step ^ (mirror & (4 * width - 1)))
}

/// With `x = 2 * distance + 1`, this is `4 * ilog2(x)` plus the two bits after the leading one.
///
/// Those are the top bits of `x` as a float. Clearing a bit below them keeps the conversion from
/// rounding up into them, so the result is exact.
#[inline(always)]
pub(super) fn logarithmic_step(distance: u32, width: u32) -> u32 {
    let x = 2 * distance + 1;
    let x = if width > 24 { x & !(x >> 8) } else { x };
    ((x as i32 as f32).to_bits() >> 21) - 127 * 4
}

pub(super) fn subtract<const W: usize>(
    words: &[[u8; W]],
    base: &[[u8; W]],
    classes: Classes,
    differences: &mut [[u8; W]],
    symbols: &mut [u16],
) {
    tally(words.len());
    let (width, Classes { shift, first, last }) = (8 * W as u32, classes);
    let outputs = differences.iter_mut().zip(symbols);
    for (((difference, symbol), &word), &base) in outputs.zip(words).zip(base) {
        *difference = store(load(word).wrapping_sub(load(base)));
        let class = ((magnitude(base) >> shift) as u16).saturating_sub(first).min(last);
        *symbol = class * (16 * width as u16) + difference_key(load(*difference), width) as u16;
    }
}

/// The eight bits below a word's sign, padded with a zero if it has only seven.
#[inline(always)]
pub(crate) fn level<const W: usize>(word: [u8; W]) -> u8 {
    word[W - 1] << 1 | if W > 1 { word[W - 2] >> 7 } else { 0 }
}

/// Gathers 64 flags in a form that compilers turn into vector code.
#[inline(always)]
fn mask(flags: impl Iterator<Item = bool>) -> u64 {
    let mut bytes = [0; 64];
    bytes.iter_mut().zip(flags).for_each(|(byte, flag)| *byte = u8::from(flag));
    let eight = |bytes| u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    bytes.as_chunks().0.iter().rfold(0, |mask, &bytes| mask << 8 | eight(bytes))
}

pub(super) fn mark_changes<const W: usize>(old: &[[u8; W]], new: &[[u8; W]], masks: &mut [u64]) {
    tally(old.len());
    for ((old, new), out) in old.chunks(64).zip(new.chunks(64)).zip(masks) {
        *out = mask(old.iter().zip(new).map(|(old, new)| old != new));
    }
}

/// The counts go on from `totals`.
pub(super) fn mark_below<const W: usize>(
    words: &[[u8; W]],
    limits: [u8; 2],
    marks: [Marks; 2],
    mut totals: [u32; 2],
) -> [u32; 2] {
    tally(words.len());
    for ((limit, marks), total) in limits.into_iter().zip(marks).zip(&mut totals) {
        for ((words, out), before) in words.chunks(64).zip(marks.masks).zip(marks.before) {
            *out = mask(words.iter().map(|&word| level(word) < limit));
            *before = *total;
            *total += out.count_ones();
        }
    }
    totals
}

/// The mask that holds the first of `ranks`.
pub(super) fn first_mask(before: &[u32], ranks: &[u32]) -> usize {
    ranks.first().map_or(0, |&first| before.partition_point(|&count| count <= first) - 1)
}

pub(super) fn select(masks: &[u64], before: &[u32], ranks: &mut [u32]) {
    tally(ranks.len());
    let mut at = first_mask(before, ranks);
    for rank in ranks {
        while before[at + 1] <= *rank {
            at += 1;
        }
        let rest = (before[at]..*rank).fold(masks[at], |mask, _| mask & (mask - 1));
        *rank = 64 * at as u32 + rest.trailing_zeros();
    }
}
