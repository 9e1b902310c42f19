//! The inner loops. Each has a plain version, and a vector version that gives the same result.

#![allow(unsafe_code)]

mod entry;
mod float_mode;
mod plain;
#[cfg(test)]
mod tests;
#[cfg(any(
    target_arch = "x86_64",
    all(target_feature = "neon", target_arch = "aarch64", target_endian = "little")
))]
mod vector;

use std::cell::Cell;

pub(crate) use entry::{LOOKUP_LEN, Lookup, Share};
pub use float_mode::with_standard_floats;
pub(crate) use plain::{difference_key, level};

/// The most rANS states that a stream interleaves.
pub(crate) const MAX_LANES: usize = 64;

/// A state is refilled when it falls below this. It is also every state's value at the end.
pub(crate) const STATE_FLOOR: u32 = 1 << 16;

/// The bytes that one value for each lane can touch: three refills each, and a vector's overhang.
pub(crate) const ROUND_BYTES: usize = 6 * MAX_LANES + 16;

thread_local!(static PLAIN_ONLY: Cell<bool> = const { Cell::new(false) });

/// Runs `work` with the plain kernels on this thread, so that a test can compare the two kinds.
pub fn with_plain_kernels<R>(work: impl FnOnce() -> R) -> R {
    let before = PLAIN_ONLY.replace(true);
    let result = work();
    PLAIN_ONLY.set(before);
    result
}

/// Returns the result of a vector kernel from the enclosing function, if the processor can run it.
macro_rules! prefer_vectors {
    ($call:expr) => {
        #[cfg(any(
            target_arch = "x86_64",
            all(target_feature = "neon", target_arch = "aarch64", target_endian = "little")
        ))]
        if !PLAIN_ONLY.get() && vector::is_supported() {
            // SAFETY: the kernels require nothing but the processor features that were just found.
            #[allow(unused_unsafe, reason = "NEON is part of its target")]
            return unsafe { $call };
        }
    };
}

/// Runs plain code compiled for the best instructions at hand. `work` must be inlined to gain.
///
/// Rust fuses a product and a sum only where `mul_add` says so, so the results are the same.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2,fma,popcnt")]
    fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
    #[cfg(target_arch = "x86_64")]
    prefer_vectors!(with_avx2(work));
    work()
}

/// Codes `values`, last one first, into the end of `free`. Returns how much of it is still free.
///
/// `free` must have room for six bytes a value and 16 more.
pub(crate) fn encode<const W: usize>(
    states: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[[u8; W]],
    free: &mut [u8],
) -> usize {
    prefer_vectors!(vector::encode(states, lookup, symbols, values, free));
    plain::encode(states, lookup, symbols, values, free)
}

/// Decodes `values` and returns the bytes used. Past its end, `refills` reads as zeros.
pub(crate) fn decode<const W: usize>(
    states: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [[u8; W]],
    refills: &[u8],
) -> usize {
    prefer_vectors!(vector::decode(states, lookup, offsets, values, refills));
    plain::decode(states, lookup, offsets, values, refills)
}

/// Sorts words by magnitude: a word's class is `(magnitude >> shift) - first`, kept within
/// `0..=last`. The shift must leave at most the word's top 16 bits.
#[derive(Clone, Copy)]
pub(crate) struct Classes {
    pub shift: u32,
    pub first: u16,
    pub last: u16,
}

/// Subtracts `base` from `words` of two or four bytes, and works out the symbol of each difference.
///
/// That is its [`difference_key`], among the `128 * W` symbols of the class of its base.
pub(crate) fn subtract<const W: usize>(
    words: &[[u8; W]],
    base: &[[u8; W]],
    classes: Classes,
    differences: &mut [[u8; W]],
    symbols: &mut [u16],
) {
    prefer_vectors!(vector::subtract(words, base, classes, differences, symbols));
    plain::subtract(words, base, classes, differences, symbols)
}

/// Sets a bit for each word that differs, 64 words to a mask.
pub(crate) fn mark_changes<const W: usize>(old: &[[u8; W]], new: &[[u8; W]], masks: &mut [u64]) {
    prefer_vectors!(vector::mark_changes(old, new, masks));
    plain::mark_changes(old, new, masks)
}

/// A set of words: a bit for each, 64 to a mask, and how many members come before each mask.
pub(crate) struct Marks<'a> {
    pub masks: &'a mut [u64],
    pub before: &'a mut [u32],
}

/// For each limit, marks the words whose [`level`] is below it, and returns how many they are.
pub(crate) fn mark_below<const W: usize>(
    words: &[[u8; W]],
    limits: [u8; 2],
    marks: [Marks; 2],
) -> [u32; 2] {
    prefer_vectors!(vector::mark_below(words, limits, marks));
    plain::mark_below(words, limits, marks, [0, 0])
}

/// How many entries follow the last mask's in the `before` of [`select`].
pub(crate) const SELECT_PADDING: usize = 17;

/// Replaces each of the rising `ranks` with the position of the set bit that has that rank.
///
/// `before` counts the set bits before each mask, and is padded with the total. Every rank is
/// below that total.
pub(crate) fn select(masks: &[u64], before: &[u32], ranks: &mut [u32]) {
    prefer_vectors!(vector::select(masks, before, ranks));
    plain::select(masks, before, ranks)
}

/// Casts as many of the first `singles` as the processor can, and returns how many those are.
pub(crate) fn cast_to_f16(singles: &[[u8; 4]], out: &mut [[u8; 2]]) -> usize {
    prefer_vectors!(with_standard_floats(|| vector::cast_to_f16(singles, out)));
    0
}

/// The opposite of [`cast_to_f16`].
pub(crate) fn cast_from_f16(floats: &[[u8; 2]], out: &mut [[u8; 4]]) -> usize {
    prefer_vectors!(with_standard_floats(|| vector::cast_from_f16(floats, out)));
    0
}
