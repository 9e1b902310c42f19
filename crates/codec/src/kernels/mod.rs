//! The inner loops. Each has a plain version, and one for AVX2 that gives the same result.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2_masks;
#[cfg(target_arch = "x86_64")]
mod avx2_rans;
mod entry;
mod float_mode;
mod plain;
#[cfg(test)]
mod tests;

use std::cell::Cell;

pub(crate) use entry::{LOOKUP_LEN, Lookup, Slot, Symbol};
pub use float_mode::with_standard_floats;
pub(crate) use plain::level;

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

#[cfg(target_arch = "x86_64")]
#[inline]
fn has_avx2() -> bool {
    !PLAIN_ONLY.get()
        && is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

/// Returns the result of an AVX2 kernel from the enclosing function, if the CPU can run it.
macro_rules! prefer_avx2 {
    ($call:expr) => {
        #[cfg(target_arch = "x86_64")]
        if has_avx2() {
            // SAFETY: the kernels require nothing but the CPU features that were just detected.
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
    prefer_avx2!(with_avx2(work));
    work()
}

/// Codes `values`, last one first, into the end of `free`. Returns how much of it is still free.
///
/// `free` must have room for six bytes a value and 16 more.
pub(crate) fn encode(
    states: &mut [u32],
    lookup: Lookup,
    symbols: &[u16],
    values: &[u32],
    free: &mut [u8],
) -> usize {
    prefer_avx2!(avx2_rans::encode(states, lookup, symbols, values, free));
    plain::encode(states, lookup, symbols, values, free)
}

/// Decodes `values` and returns the bytes used. Past its end, `refills` reads as zeros.
pub(crate) fn decode(
    states: &mut [u32],
    lookup: Lookup,
    offsets: &[u16],
    values: &mut [u32],
    refills: &[u8],
) -> usize {
    prefer_avx2!(avx2_rans::decode(states, lookup, offsets, values, refills));
    plain::decode(states, lookup, offsets, values, refills)
}

/// Sets a bit for each word that differs, 64 words to a mask.
pub(crate) fn mark_changes<const W: usize>(old: &[[u8; W]], new: &[[u8; W]], masks: &mut [u64]) {
    prefer_avx2!(avx2_masks::mark_changes(old, new, masks));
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
    prefer_avx2!(avx2_masks::mark_below(words, limits, marks));
    plain::mark_below(words, limits, marks, [0, 0])
}

/// How many entries follow the last mask's in the `before` of [`select`].
pub(crate) const SELECT_PADDING: usize = 17;

/// Replaces each of the rising `ranks` with the position of the set bit that has that rank.
///
/// `before` counts the set bits before each mask, and is padded with the total. Every rank is
/// below that total.
pub(crate) fn select(masks: &[u64], before: &[u32], ranks: &mut [u32]) {
    prefer_avx2!(avx2_masks::select(masks, before, ranks));
    plain::select(masks, before, ranks)
}
