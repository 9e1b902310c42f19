//! A tensor's bytes as numbers.

use std::array;
use std::sync::LazyLock;

use half::f16;
use safetensors::Dtype;

use crate::dtype;

/// Appends the elements as `f64`, for every float, integer and `BOOL` dtype. Returns false if the
/// dtype has no such reading: complex, block-quantised or unknown.
///
/// A partial element at the end is ignored, and pieces that are multiples of 24 bytes never have
/// one. Elements under a byte are packed from the low bits up. Integers above 2^53 are rounded.
pub fn read_values(dtype: &str, bytes: &[u8], out: &mut Vec<f64>) -> bool {
    macro_rules! native {
        ($type:ty) => {
            extend(out, bytes, |element| <$type>::from_le_bytes(element) as f64)
        };
    }
    macro_rules! small_float {
        ($exponent:literal, $mantissa:literal, $specials:ident) => {{
            static TABLE: LazyLock<[f64; 256]> = LazyLock::new(|| {
                array::from_fn(|code| {
                    small_float(code as u32, $exponent, $mantissa, Specials::$specials)
                })
            });
            look_up(out, bytes, 1 + $exponent + $mantissa, &TABLE)
        }};
    }
    match dtype::parse(dtype) {
        Some(Dtype::BOOL) => extend(out, bytes, |[byte]| f64::from(byte != 0)),
        Some(Dtype::U8) => native!(u8),
        Some(Dtype::I8) => native!(i8),
        Some(Dtype::U16) => native!(u16),
        Some(Dtype::I16) => native!(i16),
        Some(Dtype::U32) => native!(u32),
        Some(Dtype::I32) => native!(i32),
        Some(Dtype::U64) => native!(u64),
        Some(Dtype::I64) => native!(i64),
        Some(Dtype::F32) => native!(f32),
        Some(Dtype::F64) => extend(out, bytes, f64::from_le_bytes),
        Some(Dtype::BF16) => extend(out, bytes, |element| {
            f32::from_bits(u32::from(u16::from_le_bytes(element)) << 16).into()
        }),
        Some(Dtype::F16) => {
            static TABLE: LazyLock<Vec<f32>> = LazyLock::new(|| {
                (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()).collect()
            });
            let table = &TABLE[..1 << 16];
            extend(out, bytes, |element| table[usize::from(u16::from_le_bytes(element))].into());
        }
        Some(Dtype::F8_E8M0) => extend(out, bytes, |[exponent]| match exponent {
            0xff => f64::NAN,
            _ => power_of_two(i32::from(exponent) - 127),
        }),
        Some(Dtype::F8_E5M2) => small_float!(5, 2, Ieee),
        Some(Dtype::F8_E4M3) => small_float!(4, 3, NanAtAllOnes),
        Some(Dtype::F8_E5M2FNUZ) => small_float!(5, 2, NanAtNegativeZero),
        Some(Dtype::F8_E4M3FNUZ) => small_float!(4, 3, NanAtNegativeZero),
        Some(Dtype::F6_E3M2) => small_float!(3, 2, None),
        Some(Dtype::F6_E2M3) => small_float!(2, 3, None),
        Some(Dtype::F4) => small_float!(2, 1, None),
        _ => return false,
    }
    true
}

fn extend<const WIDTH: usize>(
    out: &mut Vec<f64>,
    bytes: &[u8],
    value: impl Fn([u8; WIDTH]) -> f64,
) {
    out.extend(bytes.as_chunks().0.iter().map(|&element| value(element)));
}

fn look_up(out: &mut Vec<f64>, bytes: &[u8], bits: usize, table: &[f64; 256]) {
    let value = |code: u8| table[usize::from(code)];
    match bits {
        8 => out.extend(bytes.iter().map(|&code| value(code))),
        4 => out.extend(bytes.iter().flat_map(|&pair| [value(pair & 15), value(pair >> 4)])),
        _ => out.extend((0..bytes.len() * 8 / bits).map(|element| {
            let (byte, shift) = (element * bits / 8, element * bits % 8);
            let window = u16::from_le_bytes([bytes[byte], *bytes.get(byte + 1).unwrap_or(&0)]);
            value((window >> shift) as u8 & ((1 << bits) - 1))
        })),
    }
}

/// Which codes of a small float are not numbers.
#[derive(PartialEq)]
enum Specials {
    Ieee,
    NanAtAllOnes,
    /// These formats also have a bias that is higher by one.
    NanAtNegativeZero,
    None,
}

fn small_float(code: u32, exponent_bits: u32, mantissa_bits: u32, specials: Specials) -> f64 {
    let sign_bit = 1 << (exponent_bits + mantissa_bits);
    let magnitude = code & (sign_bit - 1);
    let (exponent, mantissa) = (magnitude >> mantissa_bits, magnitude & ((1 << mantissa_bits) - 1));
    let bias = (1 << (exponent_bits - 1)) - i32::from(specials != Specials::NanAtNegativeZero);
    let top_exponent = exponent == (1 << exponent_bits) - 1;
    let value = match specials {
        Specials::Ieee if top_exponent && mantissa == 0 => f64::INFINITY,
        Specials::Ieee if top_exponent => f64::NAN,
        Specials::NanAtAllOnes if magnitude == sign_bit - 1 => f64::NAN,
        Specials::NanAtNegativeZero if code == sign_bit => f64::NAN,
        _ => {
            let significand = mantissa | u32::from(exponent > 0) << mantissa_bits;
            f64::from(significand)
                * power_of_two(exponent.max(1) as i32 - bias - mantissa_bits as i32)
        }
    };
    if code & sign_bit == 0 { value } else { -value }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}
