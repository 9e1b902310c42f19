//! Casts between float types. Integer arithmetic defines them, so that every CPU agrees.

use crate::Element;
use crate::kernels::{cast_from_f16, cast_to_f16, vectorised};
use crate::word::{load, store};

/// A float type's fields: one sign bit, then these.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
}

const F8E4M3: Format = Format::new(4, 3);
const F8E5M2: Format = Format::new(5, 2);
const F16: Format = Format::new(5, 10);
const F32: Format = Format::new(8, 23);
const F64: Format = Format::new(11, 52);

impl Format {
    const fn new(exponent_bits: u32, mantissa_bits: u32) -> Self {
        Self { exponent_bits, mantissa_bits }
    }

    const fn sign_shift(self) -> u32 {
        self.exponent_bits + self.mantissa_bits
    }

    const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    const fn has_infinity(self) -> bool {
        self.exponent_bits != F8E4M3.exponent_bits
    }

    /// The least magnitude that is not finite: infinity, or NaN where there is none.
    const fn overflow(self) -> u64 {
        if self.has_infinity() {
            ((1 << self.exponent_bits) - 1) << self.mantissa_bits
        } else {
            (1 << self.sign_shift()) - 1
        }
    }
}

/// Casts whole elements from one float type to another, rounding to nearest even as torch does.
///
/// Returns `None` unless both types are floats. Bytes after the last whole element are dropped.
pub fn cast(data: &[u8], from: Element, to: Element) -> Option<Vec<u8>> {
    if !from.is_float() || !to.is_float() {
        return None;
    }
    let count = data.len() / from.width();
    let mut out = vec![0; count * to.width()];
    cast_into(&data[..count * from.width()], from, to, &mut out);
    Some(out)
}

/// The bits of the nearest `F16`.
#[inline(always)]
pub fn to_half(value: f32) -> u16 {
    narrow(value.to_bits(), F16) as u16
}

/// The value of an `F16`.
#[inline(always)]
pub fn from_half(bits: u16) -> f32 {
    f32::from_bits(widen(bits.into(), F16))
}

/// Casts floats to as many floats in `out`, which must have room for exactly those.
pub fn cast_into(data: &[u8], from: Element, to: Element, out: &mut [u8]) {
    const BLOCK: usize = 1024;
    match (from, to) {
        _ if from == to => out.copy_from_slice(data),
        (Element::F32, _) => from_single(data, to, out),
        (_, Element::F32) => to_single(data, from, out),
        _ => {
            let mut singles = [0; 4 * BLOCK];
            let outs = out.chunks_mut(BLOCK * to.width());
            for (data, out) in data.chunks(BLOCK * from.width()).zip(outs) {
                let singles = &mut singles[..data.len() / from.width() * 4];
                to_single(data, from, singles);
                from_single(singles, to, out);
            }
        }
    }
}

fn to_single(data: &[u8], from: Element, out: &mut [u8]) {
    match from {
        Element::F8E4M3 => map::<1, 4>(data, out, |x| widen(x, F8E4M3)),
        Element::F8E5M2 => map::<1, 4>(data, out, |x| widen(x, F8E5M2)),
        Element::F16 => {
            let done = cast_from_f16(data.as_chunks().0, out.as_chunks_mut().0);
            map::<2, 4>(&data[2 * done..], &mut out[4 * done..], |x| widen(x, F16));
        }
        Element::BF16 => map::<2, 4>(data, out, |x| x << 16),
        _ => {
            for (out, &double) in out.as_chunks_mut().0.iter_mut().zip(data.as_chunks().0) {
                *out = (convert(u64::from_le_bytes(double), F64, F32) as u32).to_le_bytes();
            }
        }
    }
}

fn from_single(data: &[u8], to: Element, out: &mut [u8]) {
    match to {
        Element::F8E4M3 => map::<4, 1>(data, out, |x| narrow(x, F8E4M3)),
        Element::F8E5M2 => map::<4, 1>(data, out, |x| narrow(x, F8E5M2)),
        Element::F16 => {
            let done = cast_to_f16(data.as_chunks().0, out.as_chunks_mut().0);
            map::<4, 2>(&data[4 * done..], &mut out[2 * done..], |x| narrow(x, F16));
        }
        Element::BF16 => map::<4, 2>(data, out, round_to_bf16),
        _ => {
            for (out, &single) in out.as_chunks_mut().0.iter_mut().zip(data.as_chunks().0) {
                *out = convert(u32::from_le_bytes(single).into(), F32, F64).to_le_bytes();
            }
        }
    }
}

#[inline(always)]
fn map<const FROM: usize, const TO: usize>(data: &[u8], out: &mut [u8], f: impl Fn(u32) -> u32) {
    vectorised(
        #[inline(always)]
        || {
            for (out, &word) in out.as_chunks_mut::<TO>().0.iter_mut().zip(data.as_chunks().0) {
                *out = store(f(load::<FROM>(word)));
            }
        },
    );
}

/// [`convert`] to `F32` from a type with fewer exponent bits, in a form that compiles to vector code.
#[inline(always)]
fn widen(x: u32, from: Format) -> u32 {
    let magnitude = x & ((1 << from.sign_shift()) - 1);
    let aligned = magnitude << (23 - from.mantissa_bits);
    // A subnormal counts units of its last place. So small a count converts to a float exactly.
    let unit = (from.bias() as u32 + from.mantissa_bits - 1) << 23;
    let subnormal = (magnitude as i32 as f32).to_bits().wrapping_sub(unit);
    let normal = aligned + ((127 - from.bias() as u32) << 23);
    let finite = if magnitude >> from.mantissa_bits == 0 { subnormal } else { normal };
    let wide = if magnitude >= from.overflow() as u32 { aligned | 0x7f80_0000 } else { finite };
    x >> from.sign_shift() << 31 | if magnitude == 0 { 0 } else { wide }
}

/// [`convert`] from `F32` to a type with fewer exponent bits, in a form that compiles to vector code.
#[inline(always)]
fn narrow(x: u32, to: Format) -> u32 {
    let (magnitude, dropped) = (x & 0x7fff_ffff, 23 - to.mantissa_bits);
    let field = (magnitude >> 23) as i32 - 127 + to.bias();
    let significand = x & 0x7f_ffff | 0x80_0000;
    let shift = (dropped + (1 - field).max(0) as u32).min(31);
    let rounded = (significand + (1 << (shift - 1)) - 1 + ((significand >> shift) & 1)) >> shift;
    let finite = (((field - 1).max(0) as u32) << to.mantissa_bits) + rounded;
    let payload = (x & 0x7f_ffff) >> dropped;
    let nan =
        to.overflow() as u32 | if payload == 0 { 1 << (to.mantissa_bits - 1) } else { payload };
    x >> 31 << to.sign_shift()
        | if magnitude > 0x7f80_0000 { nan } else { finite.min(to.overflow() as u32) }
}

/// [`convert`] from `F32` to `BF16`, in a form that compiles to vector code.
#[inline(always)]
fn round_to_bf16(x: u32) -> u32 {
    if x & 0x7fff_ffff > 0x7f80_0000 {
        (x >> 16) | if x & 0x7f_0000 == 0 { 0x40 } else { 0 }
    } else {
        (x + 0x7fff + ((x >> 16) & 1)) >> 16
    }
}

/// The reference for every cast.
#[inline(always)]
fn convert(x: u64, from: Format, to: Format) -> u64 {
    let sign = x >> from.sign_shift() << to.sign_shift();
    let magnitude = x & ((1 << from.sign_shift()) - 1);
    let mantissa = x & ((1 << from.mantissa_bits) - 1);
    if magnitude == 0 {
        return sign;
    }
    if magnitude >= from.overflow() {
        // A NaN keeps the top of its payload, and stays a NaN if that is all zeros.
        let payload = mantissa << (64 - from.mantissa_bits) >> (64 - to.mantissa_bits);
        let quiet = u64::from(mantissa != 0 && payload == 0) << (to.mantissa_bits - 1);
        return sign | to.overflow() | payload | quiet;
    }
    let field = (magnitude >> from.mantissa_bits) as i32;
    let significand = mantissa | u64::from(field != 0) << from.mantissa_bits;
    // The value is significand * 2^scale; the target holds it in units of 2^unit.
    let scale = field.max(1) - from.bias() - from.mantissa_bits as i32;
    let target_field = (scale + significand.ilog2() as i32 + to.bias()).max(1);
    let unit = target_field - to.bias() - to.mantissa_bits as i32;
    let rounded = if unit <= scale {
        significand << (scale - unit)
    } else {
        let shift = (unit - scale).min(62);
        (significand + (1 << (shift - 1)) - 1 + ((significand >> shift) & 1)) >> shift
    };
    sign | (((target_field as u64 - 1) << to.mantissa_bits) + rounded).min(to.overflow())
}

#[test]
fn vector_forms_equal_the_reference() {
    // Every upper half, with lower halves at and around each rounding point.
    let lows =
        [0, 1, 0xfff, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7fff, 0x8000, 0x8001, 0xffff];
    for x in (0..1 << 16).flat_map(|high: u32| lows.map(|low| high << 16 | low)) {
        assert_eq!(u64::from(round_to_bf16(x)), convert(x.into(), F32, Format::new(8, 7)));
        for format in [F8E4M3, F8E5M2, F16] {
            assert_eq!(u64::from(narrow(x, format)), convert(x.into(), F32, format), "{x:x}");
            let x = x >> (31 - format.sign_shift());
            assert_eq!(u64::from(widen(x, format)), convert(x.into(), format, F32), "{x:x}");
        }
    }
}
