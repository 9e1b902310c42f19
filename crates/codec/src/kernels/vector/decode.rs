//! The rANS decoder on vectors.

use super::{
    Halves, LANES, SIXTEEN, Shares, Vector, each, for_states, have_whole_halves, part, set_part,
};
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

/// Decodes whole rounds for as long as `refills` is sure to last. Returns how many values that
/// made, and how many bytes it used.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,popcnt"))]
fn rounds<const W: usize, const STATES: usize, const VECTORS: usize>(
    saved: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [[u8; W]],
    refills: &[u8],
) -> (usize, usize) {
    let saved = &mut saved[..STATES];
    let (zero, in_use) = (Vector::of([0; LANES]), Vector::of(part(&[!0; STATES], 0, 0)));
    let slot_mask = zero.filled(((1u32 << lookup.scale) - 1) as u16);
    let mut states = [Halves { low: zero, high: zero }; VECTORS];
    for (at, state) in states.iter_mut().enumerate() {
        *state = Halves::of(part(saved, at, 0).map(u32::to_le_bytes));
    }
    let (mut done, mut used) = (0, 0);
    let mut indices = [[0; LANES]; VECTORS];
    let rounds = offsets.as_chunks::<STATES>().0.iter().zip(values.as_chunks_mut::<STATES>().0);
    for (offsets, values) in rounds {
        if 2 * used + ROUND_BYTES > refills.len() {
            break;
        }
        let refill = |Halves { low, high }, used: &mut usize| {
            let needy = high.equals(zero) & in_use;
            // SAFETY: a round refills each state at most three times, so every load ends within
            // the `ROUND_BYTES` that were checked above.
            let next = unsafe { needy.deal(refills.as_ptr().cast(), used) };
            Halves { low: needy.select(next, low), high: needy.select(low, high) }
        };
        each!(at < VECTORS, {
            let offsets = Vector::of(part(offsets, at, 0));
            indices[at] = (offsets | states[at].low & slot_mask).numbers();
        });
        // Loading the indices back is cheaper than the extractions that the compiler would choose.
        let indices = std::hint::black_box(&indices);
        let (mut starts, mut bits) = ([Halves { low: zero, high: zero }; VECTORS], [zero; VECTORS]);
        each!(at < VECTORS, {
            let entry @ [first_slot, others, low, high] = Vector::fetch(lookup, &indices[at]);
            let shares = if W == 4 {
                Shares::unpack(entry)
            } else {
                Shares { first_slot, others, bits: high }
            };
            (starts[at], bits[at]) = (Halves { low, high }, shares.bits);
            states[at] = leave_bucket(states[at], shares, slot_mask);
        });
        each!(at < VECTORS, {
            states[at] = refill(states[at], &mut used);
        });
        if W == 4 && STATES >= LANES && have_whole_halves(bits) {
            let next = &refills.as_chunks::<2>().0[used..][..STATES];
            each!(at < VECTORS, {
                starts[at].low = states[at].low;
                states[at].low = Halves::of(part(next, at, [0; 2])).low;
            });
            used += STATES;
        } else {
            each!(at < VECTORS, {
                let bits = if W == 4 { bits[at].min(zero.filled(SIXTEEN)) } else { bits[at] };
                starts[at].low = starts[at].low | states[at].low & bits.low_ones();
                states[at] = states[at].shift_right(bits);
            });
            each!(at < VECTORS, {
                states[at] = refill(states[at], &mut used);
            });
        }
        if W == 4 && lookup.wide {
            each!(at < VECTORS, {
                let bits = bits[at].saturating_sub(zero.filled(SIXTEEN));
                starts[at].high = starts[at].high | states[at].low & bits.low_ones();
                states[at] = states[at].shift_right(bits);
            });
            each!(at < VECTORS, {
                states[at] = refill(states[at], &mut used);
            });
        }
        for (at, value) in starts.into_iter().enumerate() {
            set_part(values, at, value.words());
        }
        done += STATES;
    }
    for (at, state) in states.into_iter().enumerate() {
        set_part(saved, at, state.words().map(u32::from_le_bytes));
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
