//! AVX2, for x86-64 processors since about 2013.

pub(super) mod casts;
pub(super) mod masks;
mod memory;

use std::arch::x86_64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr, Sub};

use super::{Halves, SIXTEEN};

#[inline]
pub(in crate::kernels) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

pub(super) const LANES: usize = 16;

/// Unsigned 16-bit lanes whose arithmetic wraps. A comparison gives all ones or zero in each.
///
/// Only functions that require AVX2 can make one, so holding one proves that the processor has it.
#[derive(Clone, Copy)]
pub(super) struct Vector(__m256i);

/// Wraps intrinsics that touch no memory, in a method of a type that holds a [`Vector`].
macro_rules! avx2 {
    ($intrinsics:expr) => {
        // SAFETY: a `Vector` exists, so the processor has AVX2.
        unsafe { $intrinsics }
    };
}
use avx2;

macro_rules! operators {
    ($($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl $operator for Vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(avx2!($intrinsic(self.0, other.0)))
            }
        }

        impl $operator<u16> for Vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, number: u16) -> Self {
                Self(avx2!($intrinsic(self.0, _mm256_set1_epi16(number as i16))))
            }
        }
    )*};
}
operators!(Add add _mm256_add_epi16, Sub sub _mm256_sub_epi16, Mul mul _mm256_mullo_epi16);
operators!(BitAnd bitand _mm256_and_si256, BitOr bitor _mm256_or_si256);
operators!(BitXor bitxor _mm256_xor_si256);

impl Shl<u32> for Vector {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self(avx2!(_mm256_sll_epi16(self.0, _mm_cvtsi32_si128(bits as i32))))
    }
}

impl Shr<u32> for Vector {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        Self(avx2!(_mm256_srl_epi16(self.0, _mm_cvtsi32_si128(bits as i32))))
    }
}

impl Vector {
    /// A vector with `number` in every lane. `self` only proves that there is AVX2.
    #[inline(always)]
    pub fn filled(self, number: u16) -> Self {
        Self(avx2!(_mm256_set1_epi16(number as i16)))
    }

    /// The upper 16 bits of each product.
    #[inline(always)]
    pub fn high_product(self, other: Self) -> Self {
        Self(avx2!(_mm256_mulhi_epu16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self(avx2!(_mm256_min_epu16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(avx2!(_mm256_subs_epu16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> Self {
        Self(avx2!(_mm256_cmpeq_epi16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn at_most(self, other: Self) -> Self {
        self.min(other).equals(self)
    }

    /// Whether this comparison holds in every lane.
    #[inline(always)]
    pub fn all(self) -> bool {
        avx2!(_mm256_movemask_epi8(self.0)) == -1
    }

    /// Takes each lane from `yes` where this comparison holds, and from `no` elsewhere.
    #[inline(always)]
    pub fn select(self, yes: Self, no: Self) -> Self {
        Self(avx2!(_mm256_blendv_epi8(no.0, yes.0, self.0)))
    }

    /// For a count of bits from 0 to 16, the number that has so many ones at the bottom.
    #[inline(always)]
    pub fn low_ones(self) -> Self {
        self.power_of_two() - 1
    }

    /// `2^n` for a count of bits `n`, which wraps to 0 for 16. AVX2 cannot shift 16-bit lanes by
    /// different amounts, so we multiply by this.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        // The low byte looks up `n` and the high byte `n - 8`. Both get a zero outside 0 to 7.
        let powers = 0x8040_2010_0804_0201_u64 as i64;
        let places = (self + 0xf870).0;
        Self(avx2!(_mm256_shuffle_epi8(_mm256_setr_epi64x(powers, 0, powers, 0), places)))
    }
}

impl Halves {
    /// Shifts each number by its own count of bits, from 0 to 16.
    #[inline(always)]
    pub(super) fn shift_right(self, bits: Vector) -> Self {
        let Self { low, high } = self;
        let factor = (bits.filled(SIXTEEN) - bits).power_of_two();
        let unmoved = factor.equals(bits.filled(0));
        Self {
            low: unmoved.select(low, low.high_product(factor) | (high * factor)),
            high: unmoved.select(high, high.high_product(factor)),
        }
    }

    /// Shifts each number by its own count of bits, from 0 to 16.
    #[inline(always)]
    pub(super) fn shift_left(self, bits: Vector) -> Self {
        let (Self { low, high }, factor) = (self, bits.power_of_two());
        let shifted = low.high_product(factor) | (high * factor);
        Self { low: low * factor, high: factor.equals(bits.filled(0)).select(low, shifted) }
    }

    /// The vector form of [`logarithmic_step`](crate::kernels::plain::logarithmic_step).
    #[inline(always)]
    pub(super) fn logarithmic_step<const W: usize>(self) -> Vector {
        let (low, high) = (self.low.0, self.high.0);
        Vector(avx2!({
            let mut parts = [_mm256_unpacklo_epi16(low, high), _mm256_unpackhi_epi16(low, high)];
            for part in &mut parts {
                let x = _mm256_or_si256(_mm256_add_epi32(*part, *part), _mm256_set1_epi32(1));
                let x = if W == 4 { _mm256_andnot_si256(_mm256_srli_epi32::<8>(x), x) } else { x };
                *part = _mm256_srli_epi32::<21>(_mm256_castps_si256(_mm256_cvtepi32_ps(x)));
            }
            _mm256_packus_epi32(parts[0], parts[1])
        })) - 127 * 4
    }
}
