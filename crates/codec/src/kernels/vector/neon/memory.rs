//! Moves NEON vectors to and from arrays, lookup tables and streams.

use std::arch::aarch64::*;
use std::mem::transmute;

use super::{Halves, LANES, Vector, neon};
use crate::kernels::Lookup;
use crate::kernels::vector::shuffles::{COLLECT, DEAL, Shuffles};

impl Vector {
    #[inline(always)]
    pub fn of(numbers: [u16; LANES]) -> Self {
        // SAFETY: both types are 16 bytes that may have any value.
        Self(unsafe { transmute::<[u16; LANES], uint16x8_t>(numbers) })
    }

    #[inline(always)]
    pub fn numbers(self) -> [u16; LANES] {
        // SAFETY: both types are 16 bytes that may have any value.
        unsafe { transmute(self.0) }
    }

    /// The four fields of each lane's entry.
    #[inline(always)]
    pub fn fetch(lookup: Lookup, indices: &[u16; LANES]) -> [Self; 4] {
        neon!({
            let entry = |lane: usize| vcreate_u16(lookup.entries[usize::from(indices[lane])]);
            let two = |lane| {
                let (a, b) = (entry(lane), entry(lane + 1));
                vreinterpretq_u32_u16(vcombine_u16(vzip1_u16(a, b), vzip2_u16(a, b)))
            };
            let (a, b, c, d) = (two(0), two(2), two(4), two(6));
            let fields = |ab, cd| {
                let (ab, cd) = (vreinterpretq_u64_u32(ab), vreinterpretq_u64_u32(cd));
                let (even, odd) = (vzip1q_u64(ab, cd), vzip2q_u64(ab, cd));
                (Self(vreinterpretq_u16_u64(even)), Self(vreinterpretq_u16_u64(odd)))
            };
            let (first, second) = fields(vzip1q_u32(a, b), vzip1q_u32(c, d));
            let (third, fourth) = fields(vzip2q_u32(a, b), vzip2q_u32(c, d));
            [first, second, third, fourth]
        })
    }

    /// The shuffle for the lanes where this comparison holds, and how many those are.
    #[inline(always)]
    fn shuffle(self, shuffles: &Shuffles) -> (uint8x16_t, usize) {
        // One sum gives both the set of lanes, in its low byte, and their count.
        let flags = self & Self::of([0x101, 0x102, 0x104, 0x108, 0x110, 0x120, 0x140, 0x180]);
        let sum = usize::from(neon!(vaddvq_u16(flags.0)));
        // SAFETY: a shuffle is 16 bytes long.
        (unsafe { vld1q_u8(shuffles.0[sum & 0xff].as_ptr()) }, sum >> 8)
    }

    /// Gives each lane where this comparison holds the next of `refills`, counting them in `used`.
    ///
    /// # Safety
    /// The refills that are taken, and 16 bytes after them, must be readable.
    #[inline(always)]
    pub unsafe fn deal(self, refills: *const [u8; 2], used: &mut usize) -> Self {
        let (shuffle, count) = self.shuffle(&DEAL);
        // SAFETY: the caller vouches for the memory.
        let next = unsafe { vld1q_u8(refills.add(*used).cast()) };
        *used += count;
        Self(neon!(vreinterpretq_u16_u8(vqtbl1q_u8(next, shuffle))))
    }

    /// Writes the `numbers` for which this comparison fails before `end`, which moves to the first.
    ///
    /// # Safety
    /// Their room, and 16 bytes before it, must be writable.
    #[inline(always)]
    pub unsafe fn collect_others(self, numbers: Self, end: &mut *mut u8) {
        let (shuffle, count) = self.shuffle(&COLLECT);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            vst1q_u8(end.sub(16), vqtbl1q_u8(vreinterpretq_u8_u16(numbers.0), shuffle));
            *end = end.sub(16).add(2 * count);
        }
    }
}

impl Halves {
    #[inline(always)]
    pub(in crate::kernels::vector) fn of<const W: usize>(words: [[u8; W]; LANES]) -> Self {
        let bytes = words.as_flattened().as_ptr();
        // SAFETY: the words are `8 * W` bytes, which is what each case reads.
        let (low, high) = unsafe {
            let part = |at: usize| vreinterpretq_u16_u8(vld1q_u8(bytes.add(16 * at)));
            match W {
                1 => (vmovl_u8(vld1_u8(bytes)), vdupq_n_u16(0)),
                2 => (part(0), vdupq_n_u16(0)),
                _ => (vuzp1q_u16(part(0), part(1)), vuzp2q_u16(part(0), part(1))),
            }
        };
        Self { low: Vector(low), high: Vector(high) }
    }

    /// The low `W` bytes of each number.
    #[inline(always)]
    pub(in crate::kernels::vector) fn words<const W: usize>(self) -> [[u8; W]; LANES] {
        let (mut words, low, high) = ([[0; W]; LANES], self.low.0, self.high.0);
        let bytes = words.as_flattened_mut().as_mut_ptr();
        // SAFETY: the words are `8 * W` bytes, which is what each case writes.
        unsafe {
            match W {
                1 => vst1_u8(bytes, vmovn_u16(low)),
                2 => vst1q_u8(bytes, vreinterpretq_u8_u16(low)),
                _ => {
                    vst1q_u8(bytes, vreinterpretq_u8_u16(vzip1q_u16(low, high)));
                    vst1q_u8(bytes.add(16), vreinterpretq_u8_u16(vzip2q_u16(low, high)));
                }
            }
        }
        words
    }
}
