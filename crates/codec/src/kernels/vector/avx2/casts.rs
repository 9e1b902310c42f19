//! Casts eight floats between `F32` and `F16` with F16C, which came before AVX2.

use std::arch::x86_64::*;
use std::mem::transmute;

#[inline]
#[target_feature(enable = "avx2,f16c")]
pub fn narrow(singles: &[[u8; 4]; 8]) -> [[u8; 2]; 8] {
    // SAFETY: each pair of types has one size, and any bytes are valid in them.
    unsafe {
        let singles = transmute::<[[u8; 4]; 8], __m256>(*singles);
        transmute(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(singles))
    }
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
pub fn widen(floats: &[[u8; 2]; 8]) -> [[u8; 4]; 8] {
    // SAFETY: each pair of types has one size, and any bytes are valid in them.
    unsafe { transmute(_mm256_cvtph_ps(transmute::<[[u8; 2]; 8], __m128i>(*floats))) }
}
