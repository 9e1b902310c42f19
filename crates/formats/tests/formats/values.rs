use shardstore_formats::{dtype_bits, read_values};

use crate::files::fixture;

fn values(dtype: &str, bytes: &[u8]) -> Vec<f64> {
    let mut values = Vec::new();
    assert!(read_values(dtype, bytes, &mut values), "{dtype}");
    values
}

/// Tells the two zeros apart, and takes all NaNs as one.
#[track_caller]
fn assert_identical(dtype: &str, found: &[f64], expected: &[f64]) {
    let exactly = |values: &[f64]| -> Vec<_> {
        values.iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect()
    };
    assert!(exactly(found) == exactly(expected), "{dtype}");
}

#[test]
fn every_code_of_the_small_floats_has_the_value_that_ml_dtypes_gives() {
    let table = String::from_utf8(fixture("small-floats.txt")).unwrap();
    assert_eq!(table.lines().count(), 8);
    for (dtype, row) in table.lines().map(|line| line.split_once(' ').unwrap()) {
        let expected: Vec<f64> = row.split(' ').map(|value| value.parse().unwrap()).collect();
        let bits = dtype_bits(dtype).unwrap() as usize;
        let mut packed = vec![0; (bits << bits) / 8];
        for bit in 0..bits << bits {
            packed[bit / 8] |= (((bit / bits) >> (bit % bits) & 1) as u8) << (bit % 8);
        }
        assert_identical(dtype, &values(dtype, &packed), &expected);
    }
}

#[test]
fn every_code_of_the_16_bit_floats_follows_the_definition() {
    let codes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for (dtype, steps, bias) in [("F16", 1024, 15), ("BF16", 128, 127)] {
        let magnitudes = (0..0x8000).map(|code: i32| {
            let (exponent, fraction) = (code / steps, f64::from(code % steps) / f64::from(steps));
            match exponent {
                0 => fraction * 2f64.powi(1 - bias),
                _ if exponent <= 2 * bias => (1.0 + fraction) * 2f64.powi(exponent - bias),
                _ if fraction == 0.0 => f64::INFINITY,
                _ => f64::NAN,
            }
        });
        let expected: Vec<f64> = magnitudes.clone().chain(magnitudes.map(|value| -value)).collect();
        assert_identical(dtype, &values(dtype, &codes), &expected);
    }
}

#[test]
fn integers_and_wide_floats_are_little_endian() {
    let bytes = [0, 0, 0xc0, 0x3f, 0, 0, 0x04, 0xc0];
    let cases: [(&str, &[f64]); 11] = [
        ("BOOL", &[0., 0., 1., 1., 0., 0., 1., 1.]),
        ("U8", &[0., 0., 192., 63., 0., 0., 4., 192.]),
        ("I8", &[0., 0., -64., 63., 0., 0., 4., -64.]),
        ("U16", &[0., 16_320., 0., 49_156.]),
        ("I16", &[0., 16_320., 0., -16_380.]),
        ("U32", &[1_069_547_520., 3_221_487_616.]),
        ("I32", &[1_069_547_520., -1_073_479_680.]),
        ("U64", &[3_221_487_616. * 4_294_967_296. + 1_069_547_520.]),
        ("I64", &[-1_073_479_680. * 4_294_967_296. + 1_069_547_520.]),
        ("F32", &[1.5, -2.0625]),
        ("F64", &[-2.5 - 1_069_547_520. / 2_251_799_813_685_248.]),
    ];
    for (dtype, expected) in cases {
        assert_eq!(values(dtype, &bytes), expected, "{dtype}");
    }
}

#[test]
fn a_partial_element_is_ignored() {
    assert_eq!(values("U16", &[1, 0, 2]), [1.0]);
    assert_eq!(values("F6_E2M3", &[0b1100_1000]), [1.0]);
}

#[test]
fn other_dtypes_have_no_reading() {
    let mut values = Vec::new();
    for dtype in ["C64", "C128", "Q4_K", "", "f32"] {
        assert!(!read_values(dtype, &[0; 144], &mut values), "{dtype}");
    }
    assert!(values.is_empty());
}
