//! Moves AVX2 vectors to and from arrays, lookup tables and streams.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Halves, LANES, Vector, avx2};
use crate::kernels::Lookup;
use crate::kernels::vector::shuffles::{COLLECT, DEAL, Shuffles};

impl Vector {
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn of(numbers: [u16; LANES]) -> Self {
        // SAFETY: both types are 32 bytes that may have any value.
        Self(unsafe { transmute::<[u16; LANES], __m256i>(numbers) })
    }

    #[inline(always)]
    pub fn numbers(self) -> [u16; LANES] {
        // SAFETY: both types are 32 bytes that may have any value.
        unsafe { transmute(self.0) }
    }

    /// The four fields of each lane's entry.
    ///
    /// This uses ordinary loads. The gather instructions are no faster on AMD processors, and
    /// several times slower on Intel's that have the microcode against Downfall.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn fetch(lookup: Lookup, indices: &[u16; LANES]) -> [Self; 4] {
        let entry =
            |lane: usize| _mm256_set1_epi64x(lookup.entries[usize::from(indices[lane])] as i64);
        let one = |lane: usize| {
            let mut both = entry(lane);
            // SAFETY: this is `_mm256_blend_epi32`, which touches no memory. The compiler would
            // turn that into an insertion, which fewer of the processor's units can do.
            unsafe {
                std::arch::asm!(
                    "vpblendd {both}, {both}, {other}, 0xf0",
                    both = inout(ymm_reg) both,
                    other = in(ymm_reg) entry(lane + 8),
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            both
        };
        let two = |lane| _mm256_unpacklo_epi16(one(lane), one(lane + 1));
        let (a, b, c, d) = (two(0), two(2), two(4), two(6));
        let (ab, cd) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
        let (first, second) = (_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
        let (ab, cd) = (_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
        let (third, fourth) = (_mm256_unpacklo_epi64(ab, cd), _mm256_unpackhi_epi64(ab, cd));
        [Self(first), Self(second), Self(third), Self(fourth)]
    }

    /// The shuffle for the lanes where this comparison holds, and how many of the first eight and
    /// of the last eight lanes those are.
    #[inline(always)]
    fn shuffle(self, shuffles: &Shuffles) -> (__m256i, [usize; 2]) {
        // With the lanes' flags in bits 4 to 11, a set is also its shuffle's offset in bytes.
        let flags = avx2!({
            let places = _mm_setr_epi8(-1, -1, -1, -1, 0, 2, 4, 6, 8, 10, 12, 14, -1, -1, -1, -1);
            _mm256_movemask_epi8(_mm256_shuffle_epi8(self.0, _mm256_set_m128i(places, places)))
        }) as u32;
        let (first, last) = (flags as u16 as usize, (flags >> 16) as usize);
        let all = shuffles.0.as_ptr().cast::<__m128i>();
        // SAFETY: both offsets are 16 times a number below 256.
        let shuffle = unsafe { _mm256_loadu2_m128i(all.byte_add(last), all.byte_add(first)) };
        (shuffle, [first.count_ones() as usize, last.count_ones() as usize])
    }

    /// Gives each lane where this comparison holds the next of `refills`, counting them in `used`.
    ///
    /// # Safety
    /// The refills that are taken, and 16 bytes after them, must be readable.
    #[inline(always)]
    pub unsafe fn deal(self, refills: *const [u8; 2], used: &mut usize) -> Self {
        let (shuffle, [first, last]) = self.shuffle(&DEAL);
        let (start, middle) = (*used, *used + first);
        *used = middle + last;
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let next = _mm256_loadu2_m128i(refills.add(middle).cast(), refills.add(start).cast());
            Self(_mm256_shuffle_epi8(next, shuffle))
        }
    }

    /// Writes the `numbers` for which this comparison fails before `end`, which moves to the first.
    ///
    /// # Safety
    /// Their room, and 16 bytes before it, must be writable.
    #[inline(always)]
    pub unsafe fn collect_others(self, numbers: Self, end: &mut *mut u8) {
        let (shuffle, [first, last]) = self.shuffle(&COLLECT);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let collected = _mm256_shuffle_epi8(numbers.0, shuffle);
            _mm_storeu_si128(end.sub(16).cast(), _mm256_extracti128_si256::<1>(collected));
            *end = end.sub(16).add(2 * last);
            _mm_storeu_si128(end.sub(16).cast(), _mm256_castsi256_si128(collected));
            *end = end.sub(16).add(2 * first);
        }
    }
}

impl Halves {
    #[inline]
    #[target_feature(enable = "avx2")]
    pub(in crate::kernels::vector) fn of<const W: usize>(words: [[u8; W]; LANES]) -> Self {
        let (parts, zero) = (words.as_ptr().cast::<__m128i>(), _mm256_setzero_si256());
        // SAFETY: the words are `W` parts of 16 bytes.
        let (low, high) = unsafe {
            match W {
                1 => (_mm256_cvtepu8_epi16(_mm_loadu_si128(parts)), zero),
                2 => (_mm256_loadu_si256(parts.cast()), zero),
                _ => {
                    let order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
                    let order = _mm256_set_m128i(order, order);
                    let a = _mm256_shuffle_epi8(_mm256_loadu2_m128i(parts.add(2), parts), order);
                    let b = _mm256_loadu2_m128i(parts.add(3), parts.add(1));
                    let b = _mm256_shuffle_epi8(b, order);
                    (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b))
                }
            }
        };
        Self { low: Vector(low), high: Vector(high) }
    }

    /// The low `W` bytes of each number. If that is one byte, the number must fit in it.
    #[inline(always)]
    pub(in crate::kernels::vector) fn words<const W: usize>(self) -> [[u8; W]; LANES] {
        let (mut words, low, high) = ([[0; W]; LANES], self.low.0, self.high.0);
        let parts = words.as_mut_ptr().cast::<__m128i>();
        // SAFETY: the words are `W` parts of 16 bytes, and a `Vector` proves that there is AVX2.
        unsafe {
            match W {
                1 => {
                    let last = _mm256_extracti128_si256::<1>(low);
                    _mm_storeu_si128(parts, _mm_packus_epi16(_mm256_castsi256_si128(low), last));
                }
                2 => _mm256_storeu_si256(parts.cast(), low),
                _ => {
                    _mm256_storeu2_m128i(parts.add(2), parts, _mm256_unpacklo_epi16(low, high));
                    let odd = _mm256_unpackhi_epi16(low, high);
                    _mm256_storeu2_m128i(parts.add(3), parts.add(1), odd);
                }
            }
        }
        words
    }
}
