//! Casts eight floats between `F32` and `F16` in NEON.
//!
//! This is assembly because the intrinsics need a newer Rust than the crate does.

use std::arch::aarch64::uint8x16_t;
use std::arch::asm;
use std::mem::transmute;

#[inline(always)]
pub fn narrow(singles: &[[u8; 4]; 8]) -> [[u8; 2]; 8] {
    // SAFETY: each pair of types has one size and allows any bytes. The assembly uses only registers.
    unsafe {
        let [first, last] = transmute::<[[u8; 4]; 8], [uint8x16_t; 2]>(*singles);
        let floats: uint8x16_t;
        asm!(
            "fcvtn {floats:v}.4h, {first:v}.4s",
            "fcvtn2 {floats:v}.8h, {last:v}.4s",
            floats = out(vreg) floats,
            first = in(vreg) first,
            last = in(vreg) last,
            options(pure, nomem, nostack),
        );
        transmute(floats)
    }
}

#[inline(always)]
pub fn widen(floats: &[[u8; 2]; 8]) -> [[u8; 4]; 8] {
    // SAFETY: each pair of types has one size and allows any bytes. The assembly uses only registers.
    unsafe {
        let (first, last): (uint8x16_t, uint8x16_t);
        asm!(
            "fcvtl {first:v}.4s, {floats:v}.4h",
            "fcvtl2 {last:v}.4s, {floats:v}.8h",
            floats = in(vreg) transmute::<[[u8; 2]; 8], uint8x16_t>(*floats),
            first = out(vreg) first,
            last = out(vreg) last,
            options(pure, nomem, nostack),
        );
        transmute([first, last])
    }
}
