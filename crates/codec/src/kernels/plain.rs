//! The kernels in portable code. They define what the vector versions must compute.

use std::hint::select_unpredictable;

use super::{Lookup, MAX_LANES, Marks, STATE_FLOOR, Slot, Symbol};

pub(super) fn encode(
    states: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[u32],
    free: &mut [u8],
) -> usize {
    let mut end = free.len();
    // Whether a state spills is a coin toss, so both outcomes do the same work.
    let mut spill = |state: u32, full: bool| {
        end -= 2;
        free[end..][..2].copy_from_slice(&(state as u16).to_le_bytes());
        end += 2 * usize::from(!full);
        select_unpredictable(full, state >> 16, state)
    };
    let symbol = |index: u16| Symbol::unpack(lookup.entries[usize::from(index)]);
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
            states[lane] = put(states[lane], values[lane] >> 16, bits);
        }
        for lane in (0..states.len()).rev() {
            states[lane] = put(states[lane], values[lane], symbol(symbols[lane]).bits.min(16));
        }
        for lane in (0..states.len()).rev() {
            let Symbol { first_slot, frequency, .. } = symbol(symbols[lane]);
            let full = u64::from(states[lane]) >> (32 - lookup.scale) >= frequency.into();
            let kept = spill(states[lane], full);
            states[lane] = ((kept / frequency) << lookup.scale) + kept % frequency + first_slot;
        }
    }
    end
}

pub(super) fn decode(
    states: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [u32],
    refills: &[u8],
) -> usize {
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
            let index = offset | (*state & ((1 << lookup.scale) - 1)) as u16;
            let slot = Slot::unpack(lookup.entries[usize::from(index)]);
            *state = refill(slot.frequency * (*state >> lookup.scale) + slot.rank);
            (*value, *bits) = (slot.start, slot.bits);
        }
        for &skipped in if lookup.wide { &[0, 16][..] } else { &[0] } {
            for ((state, value), bits) in states.iter_mut().zip(&mut *values).zip(&plain_bits) {
                let bits = bits.saturating_sub(skipped).min(16);
                *value |= (*state & ((1 << bits) - 1)) << skipped;
                *state = refill(*state >> bits);
            }
        }
    }
    2 * used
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
    let mut at = first_mask(before, ranks);
    for rank in ranks {
        while before[at + 1] <= *rank {
            at += 1;
        }
        let rest = (before[at]..*rank).fold(masks[at], |mask, _| mask & (mask - 1));
        *rank = 64 * at as u32 + rest.trailing_zeros();
    }
}
