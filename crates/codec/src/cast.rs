//! Casts between float types, in integer arithmetic so that every CPU agrees.

use crate::Element;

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
    let data = &data[..data.len() - data.len() % from.width()];
    Some(match (from, to) {
        _ if from == to => data.to_vec(),
        (Element::F32, _) => from_single(data, to),
        (_, Element::F32) => to_single(data, from),
        _ => from_single(&to_single(data, from), to),
    })
}

fn to_single(data: &[u8], from: Element) -> Vec<u8> {
    match from {
        Element::F8E4M3 => map::<1, 4>(data, |x| convert(x, F8E4M3, F32)),
        Element::F8E5M2 => map::<1, 4>(data, |x| convert(x, F8E5M2, F32)),
        Element::F16 => map::<2, 4>(data, |x| convert(x, F16, F32)),
        Element::BF16 => map::<2, 4>(data, |x| x << 16),
        _ => map::<8, 4>(data, |x| convert(x, F64, F32)),
    }
}

fn from_single(data: &[u8], to: Element) -> Vec<u8> {
    match to {
        Element::F8E4M3 => map::<4, 1>(data, |x| convert(x, F32, F8E4M3)),
        Element::F8E5M2 => map::<4, 1>(data, |x| convert(x, F32, F8E5M2)),
        Element::F16 => map::<4, 2>(data, |x| convert(x, F32, F16)),
        Element::BF16 => map::<4, 2>(data, |x| round_to_bf16(x as u32).into()),
        _ => map::<4, 8>(data, |x| convert(x, F32, F64)),
    }
}

#[inline(always)]
fn map<const FROM: usize, const TO: usize>(data: &[u8], f: impl Fn(u64) -> u64) -> Vec<u8> {
    let cast = |bytes: &[u8; FROM]| {
        let mut wide = [0; 8];
        wide[..FROM].copy_from_slice(bytes);
        let bytes = f(u64::from_le_bytes(wide)).to_le_bytes();
        std::array::from_fn::<u8, TO, _>(|i| bytes[i])
    };
    let elements: Vec<_> = data.as_chunks().0.iter().map(cast).collect();
    elements.into_flattened()
}

/// What [`convert`] would give, in a form that compiles to vector code.
fn round_to_bf16(x: u32) -> u32 {
    if x & 0x7fff_ffff > 0x7f80_0000 {
        (x >> 16) | if x & 0x7f_0000 == 0 { 0x40 } else { 0 }
    } else {
        (x + 0x7fff + ((x >> 16) & 1)) >> 16
    }
}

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
