//! The rANS decoder on vectors.

use super::{Halves, LANES, SIXTEEN, Shares, Vector, for_states, have_whole_halves, pad, unpad};
use crate::kernels::{Lookup, ROUND_BYTES, plain};

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,popcnt"))]
pub(in crate::kernels) fn decode<const W: usize>(
    states: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [[u8; W]],
    refills: &[u8],
) -> usize {
    let refills = &refills[..refills.len() & !1];
    let (mut done, mut used) =
        for_states!(rounds::<W>(states, lookup, offsets, values, refills)).unwrap_or((0, 0));
    let rest = &refills[used..];
    if states.len() >= 8 && values.len() - done >= states.len() && rest.len() < ROUND_BYTES {
        // In a very short payload the last refills serve most of the values. A padded copy of them
        // lets the vector code go on.
        let mut padded = [0; 2 * ROUND_BYTES];
        padded[..rest.len()].copy_from_slice(rest);
        let (offsets, values) = (&offsets[done..], &mut values[done..]);
        let more = for_states!(rounds::<W>(states, lookup, offsets, values, &padded));
        (done, used) = more.map_or((done, used), |more| (done + more.0, used + more.1));
    }
    if done == values.len() {
        return used;
    }
    let rest = refills.get(used..).unwrap_or_default();
    used + plain::decode(states, lookup, &offsets[done..], &mut values[done..], rest)
}

/// The states of one vector, with what the steps of a round hand on to each other.
#[derive(Clone, Copy)]
struct Group {
    state: Halves,
    value: Halves,
    bits: Vector,
}

/// Decodes whole rounds for as long as `refills` is sure to last. Returns how many values that
/// made, and how many bytes it used.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,popcnt"))]
fn rounds<const W: usize, const FILLED: usize, const VECTORS: usize>(
    saved: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [[u8; W]],
    refills: &[u8],
) -> (usize, usize) {
    let (zero, in_use) = (Vector::of([0; LANES]), Vector::of(pad([!0; FILLED], 0)));
    let (slot_mask, sixteen) =
        (zero.filled(((1u32 << lookup.scale) - 1) as u16), zero.filled(SIXTEEN));
    let saved = &mut saved.as_chunks_mut::<FILLED>().0[..VECTORS];
    let nothing = Halves { low: zero, high: zero };
    let mut groups = [Group { state: nothing, value: nothing, bits: zero }; VECTORS];
    for (group, &saved) in groups.iter_mut().zip(&*saved) {
        group.state = Halves::of(pad(saved.map(u32::to_le_bytes), [0; 4]));
    }
    let refill = |Halves { low, high }, needy: Vector, used: &mut usize| {
        let needy = needy & in_use;
        // SAFETY: a round refills each state at most three times, so every load ends within the
        // `ROUND_BYTES` that are checked before it.
        let next = unsafe { needy.deal(refills.as_ptr().cast(), used) };
        Halves { low: needy.select(next, low), high: needy.select(low, high) }
    };
    // Moves plain bits from the states to one half of the values.
    let take = |state: Halves, bits: Vector, half: &mut Vector, used: &mut usize| {
        *half = *half | state.low & bits.low_ones();
        refill(state.shift_right(bits), state.high.at_most(bits.low_ones()), used)
    };
    let (mut done, mut used, mut indices) = (0, 0, [[0; LANES]; VECTORS]);
    let offsets = offsets.as_chunks::<FILLED>().0.as_chunks::<VECTORS>().0;
    let values = values.as_chunks_mut::<FILLED>().0.as_chunks_mut::<VECTORS>().0;
    for (offsets, values) in offsets.iter().zip(values) {
        if 2 * used + ROUND_BYTES > refills.len() {
            break;
        }
        for ((indices, group), &offsets) in indices.iter_mut().zip(&groups).zip(offsets) {
            *indices = (Vector::of(pad(offsets, 0)) | group.state.low & slot_mask).numbers();
        }
        let mut fewest_bits = sixteen;
        // Loading the indices back is cheaper than the extractions that the compiler would choose.
        for (group, indices) in groups.iter_mut().zip(std::hint::black_box(&indices)) {
            let entry @ [first_slot, others, low, high] = Vector::fetch(lookup, indices);
            let shares = if W == 4 {
                Shares::unpack(entry)
            } else {
                Shares { first_slot, others, bits: high }
            };
            group.state = leave_bucket(group.state, shares, slot_mask);
            (group.value.low, group.bits) = (low, shares.bits);
            if W == 4 {
                (group.value.high, fewest_bits) = (high, fewest_bits.min(shares.bits));
            }
        }
        // In a loop of its own this overlaps better between the vectors.
        for group in &mut groups {
            group.state = refill(group.state, group.state.high.equals(zero), &mut used);
        }
        if W == 4 && FILLED == LANES && have_whole_halves(fewest_bits) {
            let next = &refills[2 * used..].as_chunks::<2>().0.as_chunks().0[..VECTORS];
            for (group, &next) in groups.iter_mut().zip(next) {
                (group.value.low, group.state.low) = (group.state.low, Halves::of(next).low);
            }
            used += LANES * VECTORS;
        } else {
            for Group { state, value, bits } in &mut groups {
                let bits = if W == 4 { bits.min(sixteen) } else { *bits };
                *state = take(*state, bits, &mut value.low, &mut used);
            }
        }
        if W == 4 && lookup.wide {
            for Group { state, value, bits } in &mut groups {
                *state = take(*state, bits.saturating_sub(sixteen), &mut value.high, &mut used);
            }
        }
        for (group, out) in groups.iter().zip(values) {
            *out = unpad(group.value.words());
        }
        done += FILLED * VECTORS;
    }
    for (group, saved) in groups.iter().zip(saved) {
        *saved = unpad(group.state.words()).map(u32::from_le_bytes);
    }
    (done, 2 * used)
}

/// Takes a bucket out of each state `x`, giving `frequency * (x >> scale) + slot - first_slot`.
///
/// That equals `x - first_slot - (x - slot) * others / 2^16`, which needs only 16-bit products.
#[inline(always)]
fn leave_bucket(Halves { low, high }: Halves, shares: Shares, slot_mask: Vector) -> Halves {
    // Neither subtraction can borrow: `first_slot` is at most the slot, and `others` is below one.
    let low = low - shares.first_slot - (low & (slot_mask ^ !0)).high_product(shares.others);
    let taken = high * shares.others;
    let no_borrow = taken.at_most(low);
    Halves { low: low - taken, high: high - high.high_product(shares.others) - 1 - no_borrow }
}
