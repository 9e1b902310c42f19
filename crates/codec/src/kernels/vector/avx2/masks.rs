//! Makes and searches masks of 64 words in AVX2.

use std::arch::x86_64::*;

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

/// A bit for each word that differs.
#[inline]
#[target_feature(enable = "avx2")]
pub fn changes<const W: usize>(old: &[[u8; W]; 64], new: &[[u8; W]; 64]) -> u64 {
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
    !top_bits(same(0), same(1))
}

/// For each limit, a bit for each word whose level is below it.
#[inline]
#[target_feature(enable = "avx2")]
pub fn below<const W: usize>(words: &[[u8; W]; 64], limits: [u8; 2]) -> [u64; 2] {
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
    let under = |limit: u8| {
        let limit = _mm256_set1_epi8(limit as i8 ^ i8::MIN);
        top_bits(_mm256_cmpgt_epi8(limit, low), _mm256_cmpgt_epi8(limit, high))
    };
    [under(limits[0]), under(limits[1])]
}

/// How many of `numbers` are at most `limit`. All of them are below `2^31`.
#[inline]
#[target_feature(enable = "avx2,popcnt")]
pub fn count_at_most(numbers: &[u32; 16], limit: u32) -> usize {
    let (halves, limit) = (numbers.as_ptr().cast::<__m256i>(), _mm256_set1_epi32(limit as i32));
    // SAFETY: 16 numbers make two vectors.
    let (low, high) = unsafe { (_mm256_loadu_si256(halves), _mm256_loadu_si256(halves.add(1))) };
    let above = _mm256_packs_epi32(_mm256_cmpgt_epi32(low, limit), _mm256_cmpgt_epi32(high, limit));
    16 - _mm256_movemask_epi8(above).count_ones() as usize / 2
}

/// The position of the set bit that has `rank` others below it.
#[inline]
#[target_feature(enable = "bmi1,bmi2")]
pub fn nth_set_bit(mask: u64, rank: u32) -> u32 {
    _pdep_u64(1 << rank, mask).trailing_zeros()
}
