//! The sparse codec's bit masks in AVX2.

use std::arch::x86_64::*;

use crate::kernels::{Marks, plain};

/// The `index`th 32 bytes of `words`.
#[inline]
#[target_feature(enable = "avx2")]
fn vector<const W: usize>(words: &[[u8; W]; 64], index: usize) -> __m256i {
    let bytes = &words.as_flattened()[32 * index..][..32];
    // SAFETY: `bytes` is 32 bytes long, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }
}

/// Narrows `W` vectors of `W`-byte numbers, each from -128 to 127, to one of bytes.
#[inline]
#[target_feature(enable = "avx2")]
fn narrow<const W: usize>(part: impl Fn(usize) -> __m256i) -> __m256i {
    match W {
        1 => part(0),
        2 => _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi16(part(0), part(1))),
        _ => {
            let (low, high) =
                (_mm256_packs_epi32(part(0), part(1)), _mm256_packs_epi32(part(2), part(3)));
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), order)
        }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn top_bits(low: __m256i, high: __m256i) -> u64 {
    u64::from(_mm256_movemask_epi8(low) as u32) | (_mm256_movemask_epi8(high) as u64) << 32
}

#[target_feature(enable = "avx2")]
pub fn mark_changes<const W: usize>(old: &[[u8; W]], new: &[[u8; W]], masks: &mut [u64]) {
    let ((old, old_rest), (new, new_rest)) = (old.as_chunks(), new.as_chunks());
    for ((old, new), out) in old.iter().zip(new).zip(&mut *masks) {
        let same = |half: usize| {
            narrow::<W>(|part| {
                let (old, new) = (vector(old, W * half + part), vector(new, W * half + part));
                match W {
                    1 => _mm256_cmpeq_epi8(old, new),
                    2 => _mm256_cmpeq_epi16(old, new),
                    _ => _mm256_cmpeq_epi32(old, new),
                }
            })
        };
        *out = !top_bits(same(0), same(1));
    }
    plain::mark_changes(old_rest, new_rest, &mut masks[old.len()..]);
}

#[target_feature(enable = "avx2,popcnt")]
pub fn mark_below<const W: usize>(
    words: &[[u8; W]],
    limits: [u8; 2],
    [first, second]: [Marks; 2],
) -> [u32; 2] {
    let (groups, rest) = words.as_chunks();
    let mut totals = [0u32; 2];
    let firsts = first.masks.iter_mut().zip(&mut *first.before);
    let seconds = second.masks.iter_mut().zip(&mut *second.before);
    for ((words, first), second) in groups.iter().zip(firsts).zip(seconds) {
        // Flipping the top bit lets a signed comparison order the levels.
        let levels = |half: usize| {
            let levels = narrow::<W>(|part| {
                let words = vector(words, W * half + part);
                match W {
                    1 => _mm256_add_epi8(words, words),
                    2 => _mm256_srai_epi16::<8>(_mm256_add_epi16(words, words)),
                    _ => _mm256_srai_epi32::<24>(_mm256_add_epi32(words, words)),
                }
            });
            _mm256_xor_si256(levels, _mm256_set1_epi8(i8::MIN))
        };
        let (low, high) = (levels(0), levels(1));
        let mut mark = |set: usize, (mask, before): (&mut u64, &mut u32)| {
            let limit = _mm256_set1_epi8(limits[set] as i8 ^ i8::MIN);
            *mask = top_bits(_mm256_cmpgt_epi8(limit, low), _mm256_cmpgt_epi8(limit, high));
            *before = totals[set];
            totals[set] = totals[set].wrapping_add(mask.count_ones());
        };
        mark(0, first);
        mark(1, second);
    }
    let unmarked = [first, second].map(|Marks { masks, before }| Marks {
        masks: &mut masks[groups.len()..],
        before: &mut before[groups.len()..],
    });
    plain::mark_below(rest, limits, unmarked, totals)
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub fn select(masks: &[u64], before: &[u32], ranks: &mut [u32]) {
    let advance = |at: &mut usize, rank: &mut u32| {
        while before[*at + 16] <= *rank {
            *at += 16;
        }
        // Counting how many of the next 16 masks to pass avoids a mispredicted branch.
        let next = before[*at + 1..*at + 17].as_ptr().cast::<__m256i>();
        // SAFETY: `next` points to 16 numbers, which make two vectors.
        let next = unsafe { [_mm256_loadu_si256(next), _mm256_loadu_si256(next.add(1))] };
        let wanted = _mm256_set1_epi32(*rank as i32);
        let low = _mm256_cmpgt_epi32(next[0], wanted);
        let beyond = _mm256_packs_epi32(low, _mm256_cmpgt_epi32(next[1], wanted));
        *at += 16 - _mm256_movemask_epi8(beyond).count_ones() as usize / 2;
        *rank =
            64 * *at as u32 + _pdep_u64(1 << (*rank - before[*at]), masks[*at]).trailing_zeros();
    };
    // Each search waits for the one before it, so three run side by side.
    let third = ranks.len() / 3;
    let (first, rest) = ranks.split_at_mut(third);
    let (second, rest) = rest.split_at_mut(third);
    let (last, rest) = rest.split_at_mut(third);
    let [mut a, mut b, mut c] =
        [&first, &second, &last].map(|part| plain::first_mask(before, part));
    for ((first, second), last) in first.iter_mut().zip(second).zip(last) {
        advance(&mut a, first);
        advance(&mut b, second);
        advance(&mut c, last);
    }
    plain::select(masks, before, rest);
}
