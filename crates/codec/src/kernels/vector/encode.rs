//! The rANS encoder on vectors.

use std::ops::Range;

use super::{Halves, LANES, SIXTEEN, Shares, Vector, for_states, have_whole_halves, pad, unpad};
use crate::kernels::{Lookup, plain};

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,popcnt"))]
pub(in crate::kernels) fn encode<const W: usize>(
    states: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[[u8; W]],
    free: &mut [u8],
) -> usize {
    let whole = symbols.len() - symbols.len() % states.len();
    let end = plain::encode(states, lookup, &symbols[whole..], &values[whole..], free);
    let (symbols, values, free) = (&symbols[..whole], &values[..whole], &mut free[..end]);
    for_states!(rounds::<W>(states, lookup, symbols, values, free))
        .unwrap_or_else(|| plain::encode(states, lookup, symbols, values, free))
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,popcnt"))]
fn rounds<const W: usize, const FILLED: usize, const VECTORS: usize>(
    saved: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[[u8; W]],
    free: &mut [u8],
) -> usize {
    assert!(free.len() >= 6 * symbols.len() + 16);
    let (zero, unused) = (Vector::of([0; LANES]), Vector::of(pad([0; FILLED], !0)));
    let sixteen = zero.filled(SIXTEEN);
    let saved = &mut saved.as_chunks_mut::<FILLED>().0[..VECTORS];
    let mut states = [Halves { low: zero, high: zero }; VECTORS];
    for (state, &saved) in states.iter_mut().zip(&*saved) {
        *state = Halves::of(pad(saved.map(u32::to_le_bytes), [0; 4]));
    }
    let Range { start, mut end } = free.as_mut_ptr_range();
    // Moves the low half to the stream wherever the high half is above `limit`.
    let spill = |Halves { low, high }, limit, end: &mut *mut u8| {
        let fits = high.at_most(limit) | unused;
        // SAFETY: a value spills two bytes at most three times, so by the assertion above at
        // least 16 bytes of `free` always lie before `end`.
        unsafe { fits.collect_others(low, end) };
        Halves { low: fits.select(low, high), high: high & fits }
    };
    // Moves plain bits from one half of the values to the states.
    let put = |state, half: Vector, bits: Vector, end: &mut *mut u8| {
        let Halves { low, high } = spill(state, (sixteen - bits).low_ones(), end).shift_left(bits);
        Halves { low: low | half & bits.low_ones(), high }
    };
    let (mut entries, mut bits) = ([[zero; 4]; VECTORS], [zero; VECTORS]);
    let symbols = symbols.as_chunks::<FILLED>().0.as_chunks::<VECTORS>().0;
    let values = values.as_chunks::<FILLED>().0.as_chunks::<VECTORS>().0;
    for (symbols, values) in symbols.iter().zip(values).rev() {
        let value = |at: usize| Halves::of(pad(values[at], [0; W]));
        let mut fewest_bits = sixteen;
        for at in (0..VECTORS).rev() {
            entries[at] = Vector::fetch(lookup, &pad(symbols[at], 0));
            bits[at] = Shares::unpack(entries[at]).bits;
            fewest_bits = fewest_bits.min(bits[at]);
        }
        if W == 4 && lookup.wide {
            for at in (0..VECTORS).rev() {
                states[at] =
                    put(states[at], value(at).high, bits[at].saturating_sub(sixteen), &mut end);
            }
        }
        if W == 4 && FILLED == LANES && have_whole_halves(fewest_bits) {
            for at in (0..VECTORS).rev() {
                // SAFETY: this is one of each value's three spills.
                unsafe {
                    end = end.sub(2 * LANES);
                    end.cast::<[[u8; 2]; LANES]>().write(states[at].words());
                }
                states[at].low = value(at).low;
            }
        } else {
            for at in (0..VECTORS).rev() {
                let bits = if W == 4 { bits[at].min(sixteen) } else { bits[at] };
                states[at] = put(states[at], value(at).low, bits, &mut end);
            }
        }
        for at in (0..VECTORS).rev() {
            states[at] = spill(states[at], Shares::unpack(entries[at]).others ^ !0, &mut end);
        }
        for at in (0..VECTORS).rev() {
            states[at] = enter_bucket(states[at], entries[at], lookup.scale);
        }
    }
    for (state, saved) in states.iter().zip(saved) {
        *saved = unpad(state.words()).map(u32::from_le_bytes);
    }
    end.addr() - start.addr()
}

/// Puts a bucket into each state `x`, giving `(x / frequency << scale) + x % frequency + first_slot`.
///
/// This is long division, a half at a time. Each half's quotient is estimated with the reciprocal,
/// which is rounded down, and then corrected by its remainder.
#[inline(always)]
fn enter_bucket(Halves { low, high }: Halves, entry: [Vector; 4], scale: u32) -> Halves {
    let (shares, [.., reciprocal_low, reciprocal_high]) = (Shares::unpack(entry), entry);
    let frequency = ((shares.others ^ !0) >> (16 - scale)) + 1;
    // This estimate is at most 1 too small.
    let upper = high.high_product(reciprocal_high);
    let (rest, exact) = reduce(high - upper * frequency, frequency);
    let upper = upper + 1 + exact;
    // This one is at most 3 too small, so its remainder fits in a half.
    let lower = rest * reciprocal_high
        + rest.high_product(reciprocal_low)
        + low.high_product(reciprocal_high);
    let (rest, within_one) = reduce(low - lower * frequency, frequency + frequency);
    let (rest, exact) = reduce(rest, frequency);
    let lower = lower + 3 + within_one + within_one + exact;
    Halves {
        low: (lower << scale) + rest + shares.first_slot,
        high: upper << scale | lower >> (16 - scale),
    }
}

/// Takes `step` off the lanes that reach it. The second result is -1 in the others, and else 0.
#[inline(always)]
fn reduce(numbers: Vector, step: Vector) -> (Vector, Vector) {
    let reduced = numbers.min(numbers - step);
    (reduced, reduced.equals(numbers))
}
