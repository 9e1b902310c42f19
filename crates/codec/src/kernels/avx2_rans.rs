//! Interleaved rANS in AVX2, eight lanes to a vector.
//!
//! Table entries are fetched with ordinary loads: the gather instructions are no faster on AMD,
//! and several times slower on Intel CPUs with the microcode against Downfall.

use std::arch::x86_64::*;

use super::entry::{BITS_SHIFT, FREQUENCY_MASK, FREQUENCY_SHIFT, SLOT_MASK};
use super::{Lookup, ROUND_BYTES, plain};

/// A byte shuffle for each set of lanes.
#[repr(align(32))]
struct Shuffles([[u8; 32]; 256]);

/// Deals consecutive 16-bit refills to the lanes in the set.
static DEAL: Shuffles = shuffles(true);

/// Collects the low halves of the lanes in the set at the end of 16 bytes.
static COLLECT: Shuffles = shuffles(false);

const fn shuffles(deal: bool) -> Shuffles {
    let mut all = [[0x80; 32]; 256];
    let mut entry = 0;
    while entry < 256 * 8 * 2 {
        let (set, lane, byte): (usize, usize, usize) = (entry / 16, entry / 2 % 8, entry % 2);
        if set >> lane & 1 == 1 {
            let earlier = (set & ((1 << lane) - 1)).count_ones() as usize;
            let place = 8 - set.count_ones() as usize + earlier;
            if deal {
                all[set][4 * lane + byte] = (2 * earlier + byte) as u8;
            } else {
                all[set][lane / 4 * 16 + 2 * place + byte] = (lane % 4 * 4 + byte) as u8;
            }
        }
        entry += 1;
    }
    Shuffles(all)
}

impl Shuffles {
    /// The shuffle for the lanes that are all ones, and the bytes that it moves.
    #[inline]
    #[target_feature(enable = "avx2,popcnt")]
    fn for_lanes(&self, lanes: __m256i) -> (__m256i, usize) {
        let set = _mm256_movemask_ps(_mm256_castsi256_ps(lanes)) as usize;
        // SAFETY: a shuffle is 32 bytes long.
        let shuffle = unsafe { _mm256_loadu_si256(self.0[set].as_ptr().cast()) };
        (shuffle, 2 * set.count_ones() as usize)
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn load(numbers: &[u32]) -> __m256i {
    // SAFETY: the slice is checked to hold eight numbers, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(numbers[..8].as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store(numbers: &mut [u32], vector: __m256i) {
    // SAFETY: the slice is checked to hold eight numbers, and the store needs no alignment.
    unsafe { _mm256_storeu_si256(numbers[..8].as_mut_ptr().cast(), vector) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn splat(number: u32) -> __m256i {
    _mm256_set1_epi32(number as i32)
}

/// The first and the second halves of eight entries.
#[inline]
#[target_feature(enable = "avx2")]
fn fetch(lookup: Lookup, index: impl Fn(usize) -> u16) -> (__m256i, __m256i) {
    let entry = |lane| _mm256_set1_epi64x(lookup.entries[usize::from(index(lane))] as i64);
    let four = |lane: usize| {
        let low = _mm256_blend_epi32::<0x0c>(entry(lane), entry(lane + 1));
        let high = _mm256_blend_epi32::<0xc0>(entry(lane + 4), entry(lane + 5));
        _mm256_castsi256_ps(_mm256_blend_epi32::<0xf0>(low, high))
    };
    let (a, b) = (four(0), four(2));
    let (first, second) = (_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0xdd>(a, b));
    (_mm256_castps_si256(first), _mm256_castps_si256(second))
}

#[inline]
#[target_feature(enable = "avx2")]
fn frequency(entry: __m256i) -> __m256i {
    _mm256_and_si256(_mm256_srli_epi32::<FREQUENCY_SHIFT>(entry), splat(FREQUENCY_MASK))
}

/// An entry's plain bits among the low 16 of the value, or else among the high 16.
#[inline]
#[target_feature(enable = "avx2")]
fn plain_bits<const WIDE: bool>(entry: __m256i, high: bool) -> __m256i {
    let bits = _mm256_srli_epi32::<BITS_SHIFT>(entry);
    match (WIDE, high) {
        // The mask changes nothing, but lets the compiler drop its guards against long shifts.
        (false, _) => _mm256_and_si256(bits, splat(31)),
        (true, false) => _mm256_min_epu32(bits, splat(16)),
        (true, true) => _mm256_subs_epu16(bits, splat(16)),
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn low_bits(numbers: __m256i, bits: __m256i) -> __m256i {
    _mm256_andnot_si256(_mm256_sllv_epi32(splat(u32::MAX), bits), numbers)
}

/// Calls the version of a kernel for this many lanes, or gives `None` if there is none.
macro_rules! for_lanes {
    ($kernel:ident($states:ident, $lookup:ident, $($rest:expr),*)) => {
        match ($states.len(), $lookup.wide) {
            (8, false) => Some($kernel::<1, false>($states, $lookup, $($rest),*)),
            (8, true) => Some($kernel::<1, true>($states, $lookup, $($rest),*)),
            (16, false) => Some($kernel::<2, false>($states, $lookup, $($rest),*)),
            (16, true) => Some($kernel::<2, true>($states, $lookup, $($rest),*)),
            (32, false) => Some($kernel::<4, false>($states, $lookup, $($rest),*)),
            (32, true) => Some($kernel::<4, true>($states, $lookup, $($rest),*)),
            (64, false) => Some($kernel::<8, false>($states, $lookup, $($rest),*)),
            (64, true) => Some($kernel::<8, true>($states, $lookup, $($rest),*)),
            _ => None,
        }
    };
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(super) fn encode(
    states: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[u32],
    free: &mut [u8],
) -> usize {
    let whole = symbols.len() - symbols.len() % states.len();
    let end = plain::encode(states, lookup, &symbols[whole..], &values[whole..], free);
    let (symbols, values, free) = (&symbols[..whole], &values[..whole], &mut free[..end]);
    for_lanes!(encode_rounds(states, lookup, symbols, values, free))
        .unwrap_or_else(|| plain::encode(states, lookup, symbols, values, free))
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn encode_rounds<const VECTORS: usize, const WIDE: bool>(
    saved: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[u32],
    free: &mut [u8],
) -> usize {
    assert!(free.len() >= 6 * symbols.len() + 16);
    let mut end = free.len();
    let mut spill = |state: __m256i, full: __m256i| {
        let (shuffle, bytes) = COLLECT.for_lanes(full);
        let halves = _mm256_shuffle_epi8(state, shuffle);
        let spilt =
            _mm_or_si128(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
        // SAFETY: a value spills two bytes at most three times, so by the assertion above `end`
        // stays at 16 or more. It never rises.
        unsafe { _mm_storeu_si128(free.as_mut_ptr().add(end - 16).cast(), spilt) };
        end -= bytes;
        _mm256_srlv_epi32(state, _mm256_and_si256(full, splat(16)))
    };
    let (scale, headroom) = (splat(lookup.scale), splat(32 - lookup.scale));
    let mut states: [_; VECTORS] = std::array::from_fn(|v| load(&saved[8 * v..]));
    let mut entries = [(splat(0), splat(0)); VECTORS];
    let rounds = symbols.chunks_exact(8 * VECTORS).zip(values.chunks_exact(8 * VECTORS));
    for (symbols, values) in rounds.rev() {
        let mut put = |state: __m256i, value: __m256i, bits: __m256i| {
            let lost = _mm256_srlv_epi32(state, _mm256_sub_epi32(splat(32), bits));
            let kept = spill(state, _mm256_cmpgt_epi32(lost, splat(0)));
            _mm256_or_si256(_mm256_sllv_epi32(kept, bits), low_bits(value, bits))
        };
        for v in (0..VECTORS).rev() {
            entries[v] = fetch(lookup, |lane| symbols[8 * v + lane]);
        }
        for v in (0..VECTORS).rev() {
            let value = load(&values[8 * v..]);
            let value = if WIDE { _mm256_srli_epi32::<16>(value) } else { value };
            states[v] = put(states[v], value, plain_bits::<WIDE>(entries[v].0, true));
        }
        for v in (0..if WIDE { VECTORS } else { 0 }).rev() {
            let bits = plain_bits::<WIDE>(entries[v].0, false);
            states[v] = put(states[v], load(&values[8 * v..]), bits);
        }
        for v in (0..VECTORS).rev() {
            let last_rank = _mm256_sub_epi32(frequency(entries[v].0), splat(1));
            let full = _mm256_cmpgt_epi32(_mm256_srlv_epi32(states[v], headroom), last_rank);
            states[v] = spill(states[v], full);
        }
        for v in (0..VECTORS).rev() {
            let (state, (entry, reciprocal)) = (states[v], entries[v]);
            let frequency = frequency(entry);
            let last_rank = _mm256_sub_epi32(frequency, splat(1));
            // The reciprocal is rounded down, so this quotient is right or one too small.
            let quotient = high_product(state, reciprocal);
            let rest = _mm256_sub_epi32(state, _mm256_mullo_epi32(quotient, frequency));
            let carry = _mm256_sub_epi32(splat(1 << lookup.scale), frequency);
            let carry = _mm256_and_si256(carry, _mm256_cmpgt_epi32(rest, last_rank));
            let slot = _mm256_add_epi32(rest, _mm256_and_si256(entry, splat(SLOT_MASK)));
            let state = _mm256_add_epi32(_mm256_sllv_epi32(quotient, scale), slot);
            states[v] = _mm256_add_epi32(state, carry);
        }
    }
    (0..VECTORS).for_each(|v| store(&mut saved[8 * v..], states[v]));
    end
}

/// The upper 32 bits of each product.
#[inline]
#[target_feature(enable = "avx2")]
fn high_product(a: __m256i, b: __m256i) -> __m256i {
    let odd = _mm256_mul_epu32(_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
    _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<32>(_mm256_mul_epu32(a, b)), odd)
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(super) fn decode(
    states: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [u32],
    refills: &[u8],
) -> usize {
    let refills = &refills[..refills.len() & !1];
    let (mut done, mut used) =
        for_lanes!(decode_rounds(states, lookup, offsets, values, refills)).unwrap_or((0, 0));
    let rest = &refills[used..];
    if states.len() >= 8 && values.len() - done >= states.len() && rest.len() < ROUND_BYTES {
        // The last refills can stand for most of a chunk, so they get vector speed too.
        let mut padded = [0; 2 * ROUND_BYTES];
        padded[..rest.len()].copy_from_slice(rest);
        let (offsets, values) = (&offsets[done..], &mut values[done..]);
        let more = for_lanes!(decode_rounds(states, lookup, offsets, values, &padded));
        (done, used) = more.map_or((done, used), |more| (done + more.0, used + more.1));
    }
    let rest = refills.get(used..).unwrap_or_default();
    used + plain::decode(states, lookup, &offsets[done..], &mut values[done..], rest)
}

/// Decodes whole rounds while `refills` surely lasts. Returns the values done and bytes used.
#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn decode_rounds<const VECTORS: usize, const WIDE: bool>(
    saved: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [u32],
    refills: &[u8],
) -> (usize, usize) {
    let (mut done, mut used) = (0, 0);
    let (scale, slot_mask) = (splat(lookup.scale), splat((1 << lookup.scale) - 1));
    let mut states: [_; VECTORS] = std::array::from_fn(|v| load(&saved[8 * v..]));
    let mut entries = [(splat(0), splat(0)); VECTORS];
    let mut indices = [[0; 8]; VECTORS];
    let rounds = offsets.chunks_exact(8 * VECTORS).zip(values.chunks_exact_mut(8 * VECTORS));
    for (offsets, values) in rounds {
        if used + ROUND_BYTES > refills.len() {
            break;
        }
        let mut refill = |state: __m256i| {
            let low = _mm256_cmpeq_epi32(_mm256_srli_epi32::<16>(state), splat(0));
            let (shuffle, bytes) = DEAL.for_lanes(low);
            // SAFETY: a round refills each lane at most three times, so every 16-byte load ends
            // within the `ROUND_BYTES` that were checked above.
            let next = unsafe { _mm_loadu_si128(refills.as_ptr().add(used).cast()) };
            used += bytes;
            let next = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(next), shuffle);
            _mm256_or_si256(_mm256_sllv_epi32(state, _mm256_and_si256(low, splat(16))), next)
        };
        for v in 0..VECTORS {
            // SAFETY: the slice is checked to hold eight offsets, which make 16 bytes.
            let offsets = unsafe { _mm_loadu_si128(offsets[8 * v..][..8].as_ptr().cast()) };
            let slots = _mm256_and_si256(states[v], slot_mask);
            store(&mut indices[v], _mm256_or_si256(_mm256_cvtepu16_epi32(offsets), slots));
        }
        // Loading the indices back is cheaper than the extractions the compiler would prefer.
        let indices = std::hint::black_box(&indices);
        for v in 0..VECTORS {
            entries[v] = fetch(lookup, |lane| indices[v][lane] as u16);
        }
        for v in 0..VECTORS {
            let entry = entries[v].0;
            let scaled = _mm256_mullo_epi32(_mm256_srlv_epi32(states[v], scale), frequency(entry));
            states[v] = refill(_mm256_add_epi32(scaled, _mm256_and_si256(entry, splat(SLOT_MASK))));
        }
        for v in 0..VECTORS {
            let bits = plain_bits::<WIDE>(entries[v].0, false);
            store(&mut values[8 * v..], _mm256_or_si256(entries[v].1, low_bits(states[v], bits)));
            states[v] = refill(_mm256_srlv_epi32(states[v], bits));
        }
        for v in 0..if WIDE { VECTORS } else { 0 } {
            let bits = plain_bits::<WIDE>(entries[v].0, true);
            let high = _mm256_slli_epi32::<16>(low_bits(states[v], bits));
            let value = _mm256_or_si256(load(&values[8 * v..]), high);
            store(&mut values[8 * v..], value);
            states[v] = refill(_mm256_srlv_epi32(states[v], bits));
        }
        done += 8 * VECTORS;
    }
    (0..VECTORS).for_each(|v| store(&mut saved[8 * v..], states[v]));
    (done, used)
}
