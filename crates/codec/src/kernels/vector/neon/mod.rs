//! NEON, which every 64-bit ARM processor has.

pub(super) mod casts;
pub(super) mod masks;
mod memory;

use std::arch::aarch64::*;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Shl, Shr, Sub};

use super::{Halves, SIXTEEN};

#[inline]
pub(in crate::kernels) fn is_supported() -> bool {
    true
}

pub(super) const LANES: usize = 8;

/// Unsigned 16-bit lanes whose arithmetic wraps. A comparison gives all ones or zero in each.
#[derive(Clone, Copy)]
pub(super) struct Vector(uint16x8_t);

/// Wraps intrinsics that touch no memory.
macro_rules! neon {
    ($intrinsics:expr) => {
        // SAFETY: this module is compiled only for targets that have NEON.
        unsafe { $intrinsics }
    };
}
use neon;

macro_rules! operators {
    ($($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl $operator for Vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(neon!($intrinsic(self.0, other.0)))
            }
        }

        impl $operator<u16> for Vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, number: u16) -> Self {
                Self(neon!($intrinsic(self.0, vdupq_n_u16(number))))
            }
        }
    )*};
}
operators!(Add add vaddq_u16, Sub sub vsubq_u16, Mul mul vmulq_u16);
operators!(BitAnd bitand vandq_u16, BitOr bitor vorrq_u16, BitXor bitxor veorq_u16);

impl Shl<u32> for Vector {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        self.shift(self.filled(bits as u16))
    }
}

impl Shr<u32> for Vector {
    type Output = Self;

    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        self.shift(self.filled((bits as u16).wrapping_neg()))
    }
}

impl Vector {
    /// A vector with `number` in every lane.
    #[inline(always)]
    pub fn filled(self, number: u16) -> Self {
        Self(neon!(vdupq_n_u16(number)))
    }

    /// The upper 16 bits of each product.
    #[inline(always)]
    pub fn high_product(self, other: Self) -> Self {
        Self(neon!({
            let first = vmull_u16(vget_low_u16(self.0), vget_low_u16(other.0));
            let last = vmull_high_u16(self.0, other.0);
            vuzp2q_u16(vreinterpretq_u16_u32(first), vreinterpretq_u16_u32(last))
        }))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self(neon!(vminq_u16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(neon!(vqsubq_u16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn equals(self, other: Self) -> Self {
        Self(neon!(vceqq_u16(self.0, other.0)))
    }

    #[inline(always)]
    pub fn at_most(self, other: Self) -> Self {
        Self(neon!(vcleq_u16(self.0, other.0)))
    }

    /// Whether this comparison holds in every lane.
    #[inline(always)]
    pub fn all(self) -> bool {
        neon!(vminvq_u16(self.0)) != 0
    }

    /// Takes each lane from `yes` where this comparison holds, and from `no` elsewhere.
    #[inline(always)]
    pub fn select(self, yes: Self, no: Self) -> Self {
        Self(neon!(vbslq_u16(self.0, yes.0, no.0)))
    }

    /// For a count of bits from 0 to 16, the number that has so many ones at the bottom.
    #[inline(always)]
    pub fn low_ones(self) -> Self {
        self.filled(!0).shift(self) ^ !0
    }

    /// Shifts each lane left by the low byte of its count, or right if that byte is negative.
    #[inline(always)]
    fn shift(self, counts: Self) -> Self {
        Self(neon!(vshlq_u16(self.0, vreinterpretq_s16_u16(counts.0))))
    }
}

impl Halves {
    /// Shifts each number by its own count of bits, from 0 to 16.
    #[inline(always)]
    pub(super) fn shift_right(self, bits: Vector) -> Self {
        let (Self { low, high }, right) = (self, bits.filled(0) - bits);
        Self { low: low.shift(right) | high.shift(right + SIXTEEN), high: high.shift(right) }
    }

    /// Shifts each number by its own count of bits, from 0 to 16.
    #[inline(always)]
    pub(super) fn shift_left(self, bits: Vector) -> Self {
        let Self { low, high } = self;
        Self { low: low.shift(bits), high: high.shift(bits) | low.shift(bits - SIXTEEN) }
    }

    /// The vector form of [`logarithmic_step`](crate::kernels::plain::logarithmic_step).
    #[inline(always)]
    pub(super) fn logarithmic_step<const W: usize>(self) -> Vector {
        let leading_zeros = |numbers: Vector| Vector(neon!(vclzq_u16(numbers.0)));
        let low = (self.low + self.low) | 1;
        // `top` is the 16 bits from the leading one of `2 * distance + 1`.
        let (zeros, top) = if W == 4 {
            let high = (self.high + self.high) | self.low >> 15;
            let small = high.equals(low.filled(0));
            let odd = Self { low: small.select(low.filled(0), low), high: small.select(low, high) };
            let zeros = leading_zeros(odd.high);
            (zeros + (small & 16), odd.shift_left(zeros).high)
        } else {
            (leading_zeros(low), low.shift(leading_zeros(low)))
        };
        (top >> 13) + (32 * W as u16 - 8) - (zeros << 2)
    }
}
