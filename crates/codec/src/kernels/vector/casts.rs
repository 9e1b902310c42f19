//! Casts to and from `F16` by the processor's own instructions.
//!
//! Those agree with the format on all but NaNs, so any NaN leaves the whole cast to the caller.

use super::processor::casts::{narrow, widen};

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
pub(in crate::kernels) fn cast_to_f16(singles: &[[u8; 4]], out: &mut [[u8; 2]]) -> usize {
    for (out, singles) in out.as_chunks_mut().0.iter_mut().zip(singles.as_chunks().0) {
        *out = narrow(singles);
    }
    done(&out[..singles.len().min(out.len())])
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,f16c"))]
pub(in crate::kernels) fn cast_from_f16(floats: &[[u8; 2]], out: &mut [[u8; 4]]) -> usize {
    for (out, floats) in out.as_chunks_mut().0.iter_mut().zip(floats.as_chunks().0) {
        *out = widen(floats);
    }
    done(&floats[..floats.len().min(out.len())])
}

/// How many of these `F16`s count as cast: those in whole groups of eight, unless one is a NaN.
#[inline(always)]
fn done(floats: &[[u8; 2]]) -> usize {
    let floats = &floats[..floats.len() / 8 * 8];
    let largest = floats.iter().fold(0, |most, &word| most.max(u16::from_le_bytes(word) & 0x7fff));
    if largest > 0x7c00 { 0 } else { floats.len() }
}
