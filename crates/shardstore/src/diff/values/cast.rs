//! What converting to a dtype makes of a value, so that a cast can be told from a real change.

use super::sums::differ;

#[derive(Clone, Copy)]
pub(super) enum Cast {
    /// To the nearest, ties to even.
    Float(Grid),
    /// Toward zero.
    Integer,
    Bool,
    /// The dtype holds every value, or has no agreed rounding.
    Unrounded,
}

/// The values of a float dtype.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    /// Adding and then subtracting this multiple of a value's power of two rounds away the bits
    /// that the dtype lacks.
    shift: f64,
    smallest_normal: f64,
    largest: f64,
}

impl Cast {
    /// From the old dtype to the new, and back. `None` if they are the same.
    pub fn both_ways(old: &str, new: &str) -> Option<[Self; 2]> {
        Some([Self::between(old, new)?, Self::between(new, old)?])
    }

    fn between(old: &str, new: &str) -> Option<Self> {
        let float = |mantissa_bits: i32, lowest_exponent: i32, largest: f64| {
            let (shift, smallest_normal) =
                (1.5 * 2f64.powi(52 - mantissa_bits), 2f64.powi(lowest_exponent));
            Self::Float(Grid { shift, smallest_normal, largest })
        };
        (old != new).then(|| match new {
            "F32" => float(23, -126, f32::MAX.into()),
            "BF16" => float(7, -126, f32::from_bits(0x7f7f_0000).into()),
            "F16" => float(10, -14, 65_504.0),
            "F8_E5M2" => float(2, -14, 57_344.0),
            "F8_E5M2FNUZ" => float(2, -15, 57_344.0),
            "F8_E4M3" => float(3, -6, 448.0),
            "F8_E4M3FNUZ" => float(3, -7, 240.0),
            "F6_E3M2" => float(2, -2, 28.0),
            "F6_E2M3" => float(3, 0, 7.5),
            "F4" => float(1, 0, 6.0),
            "BOOL" => Self::Bool,
            _ if new.starts_with(['I', 'U']) => Self::Integer,
            _ => Self::Unrounded,
        })
    }

    /// Whether each of `new` is what this cast gives for its element of `old`.
    pub fn explains(self, old: &[f64], new: &[f64]) -> bool {
        let mut pairs = old.iter().copied().zip(new.iter().copied());
        match self {
            Self::Float(grid) => {
                // With no early exit this is vectorised, and it settles nearly every block.
                pairs.clone().fold(true, |all, (old, new)| all & (grid.round(old) == new))
                    || pairs.all(|(old, new)| grid.may_give(old, new))
            }
            Self::Integer => pairs.all(|(old, new)| old.trunc() == new),
            Self::Bool => pairs.all(|(old, new)| f64::from(old != 0.0) == new),
            Self::Unrounded => pairs.all(|(old, new)| !differ(old, new)),
        }
    }
}

impl Grid {
    /// Rounds `value` as if the dtype had no largest value.
    fn round(self, value: f64) -> f64 {
        let power = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
        let power = if power > self.smallest_normal { power } else { self.smallest_normal };
        (value + power * self.shift) - power * self.shift
    }

    fn may_give(self, old: f64, new: f64) -> bool {
        if old.is_nan() {
            return new.is_nan();
        }
        // torch narrows F64 by way of F32.
        [old, f64::from(old as f32)].into_iter().any(|old| match self.round(old) {
            rounded if rounded.abs() <= self.largest => rounded == new,
            // Converters differ on what is too large: it becomes Inf, NaN or the largest value.
            _ => new.is_nan() || new * old.signum() >= self.largest,
        })
    }
}

#[cfg(test)]
mod tests {
    use shardstore_formats::read_values;

    use super::*;

    #[test]
    fn every_value_and_midpoint_rounds_to_the_right_code() {
        let dtypes = [
            ("BF16", 16),
            ("F16", 16),
            ("F8_E5M2", 8),
            ("F8_E5M2FNUZ", 8),
            ("F8_E4M3", 8),
            ("F8_E4M3FNUZ", 8),
            ("F6_E3M2", 6),
            ("F6_E2M3", 6),
            ("F4", 4),
        ];
        for (dtype, bits) in dtypes {
            let value_of = |code: u32| {
                let mut values = Vec::new();
                read_values(dtype, &code.to_le_bytes(), &mut values);
                values[0]
            };
            let values: Vec<f64> =
                (0..1 << (bits - 1)).map(value_of).take_while(|it| it.is_finite()).collect();
            let Some(Cast::Float(grid)) = Cast::between("F64", dtype) else { panic!("{dtype}") };
            assert_eq!(Some(&grid.largest), values.last(), "{dtype}");
            for (code, pair) in values.windows(2).enumerate() {
                let (middle, even) = (pair[0].midpoint(pair[1]), pair[code % 2]);
                let rounded = [pair[0], middle.next_down(), middle, middle.next_up(), -middle];
                let expected = [pair[0], pair[0], even, pair[1], -even];
                assert_eq!(rounded.map(|it| grid.round(it)), expected, "{dtype} code {code}");
            }
        }
    }
}
