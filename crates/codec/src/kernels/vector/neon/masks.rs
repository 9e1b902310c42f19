//! Makes and searches masks of 64 words in NEON.

use std::arch::aarch64::*;

use super::neon;

/// The `index`th 16 bytes of `words`.
#[inline(always)]
fn vector<const W: usize>(words: &[[u8; W]; 64], index: usize) -> uint8x16_t {
    let bytes = &words.as_flattened()[16 * index..][..16];
    // SAFETY: `bytes` is 16 bytes long, and the load needs no alignment.
    unsafe { vld1q_u8(bytes.as_ptr()) }
}

/// Joins the flags of 64 words, each a byte of all ones or zero, into a mask.
#[inline(always)]
fn mask(quarter: impl Fn(usize) -> uint8x16_t) -> u64 {
    neon!({
        let places = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
        let bits = |at| vandq_u8(quarter(at), places);
        let fours = vpaddq_u8(vpaddq_u8(bits(0), bits(1)), vpaddq_u8(bits(2), bits(3)));
        vgetq_lane_u64::<0>(vreinterpretq_u64_u8(vpaddq_u8(fours, fours)))
    })
}

/// A bit for each word that differs.
#[inline(always)]
pub fn changes<const W: usize>(old: &[[u8; W]; 64], new: &[[u8; W]; 64]) -> u64 {
    !mask(|quarter| {
        neon!({
            let same =
                |part| vceqq_u8(vector(old, W * quarter + part), vector(new, W * quarter + part));
            let pairs = |part| vpminq_u8(same(part), same(part + 1));
            match W {
                1 => same(0),
                2 => pairs(0),
                _ => vpminq_u8(pairs(0), pairs(2)),
            }
        })
    })
}

/// For each limit, a bit for each word whose level is below it.
#[inline(always)]
pub fn below<const W: usize>(words: &[[u8; W]; 64], limits: [u8; 2]) -> [u64; 2] {
    neon!({
        let part = |at| vreinterpretq_u16_u8(vector(words, at));
        let top_halves =
            |at| if W == 2 { part(at) } else { vuzp2q_u16(part(2 * at), part(2 * at + 1)) };
        let levels = |quarter| {
            if W == 1 {
                return vshlq_n_u8::<1>(vector(words, quarter));
            }
            vshrn_high_n_u16::<7>(
                vshrn_n_u16::<7>(top_halves(2 * quarter)),
                top_halves(2 * quarter + 1),
            )
        };
        let levels = [levels(0), levels(1), levels(2), levels(3)];
        let under = |limit| mask(|quarter| vcltq_u8(levels[quarter], vdupq_n_u8(limit)));
        [under(limits[0]), under(limits[1])]
    })
}

/// How many of `numbers` are at most `limit`.
#[inline(always)]
pub fn count_at_most(numbers: &[u32; 16], limit: u32) -> usize {
    // SAFETY: each load is of four of the 16 numbers.
    unsafe {
        let four = |at: usize| vcleq_u32(vld1q_u32(numbers[4 * at..].as_ptr()), vdupq_n_u32(limit));
        let sums = vaddq_u32(vaddq_u32(four(0), four(1)), vaddq_u32(four(2), four(3)));
        vaddvq_u32(sums).wrapping_neg() as usize
    }
}

/// The position of the set bit that has `rank` others below it.
#[inline(always)]
pub fn nth_set_bit(mask: u64, rank: u32) -> u32 {
    const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
    // Each byte of `totals` counts the set bits up to the end of that byte of the mask.
    let counts = neon!(vget_lane_u64::<0>(vreinterpret_u64_u8(vcnt_u8(vcreate_u8(mask)))));
    let totals = counts.wrapping_mul(EACH_BYTE);
    let beyond = (totals + u64::from(127 - rank) * EACH_BYTE) & EACH_BYTE << 7;
    let skipped = beyond.trailing_zeros() & 56;
    let rest = rank - u32::from((totals << 8 >> skipped) as u8);
    skipped + u32::from(SET_BITS[usize::from((mask >> skipped) as u8)][rest as usize % 8])
}

/// For each byte, the positions of its set bits.
static SET_BITS: [[u8; 8]; 256] = {
    let mut all = [[0; 8]; 256];
    let mut entry = 0;
    while entry < 256 * 8 {
        let (byte, bit): (usize, usize) = (entry / 8, entry % 8);
        // A bit that is not set is overwritten by the next one that is.
        all[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u8;
        entry += 1;
    }
    all
};
