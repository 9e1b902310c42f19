//! The finest ranges of values that the encoder counts. Buckets are unions of them.
//!
//! Keys are no part of the format. They rise with the value, so a bucket is a run of keys.

use crate::kernels::difference_key;

/// How values of a given width in bits map to keys.
#[derive(Clone, Copy)]
pub(crate) enum Keys {
    /// Each byte is its own key.
    Bytes,
    /// For floats: the leading bits, and a key for each of the two zeros.
    Leading { width: u32 },
    /// For differences: ranges that narrow towards zero and towards a bare change of sign.
    Logarithmic { width: u32 },
}

const LEADING_BITS: u32 = 12;

impl Keys {
    #[inline(always)]
    pub fn width(self) -> u32 {
        match self {
            Self::Bytes => 8,
            Self::Leading { width } | Self::Logarithmic { width } => width,
        }
    }

    /// An upper bound on the keys.
    #[inline(always)]
    pub fn count(self) -> usize {
        match self {
            Self::Bytes => 256,
            Self::Leading { .. } => (1 << LEADING_BITS) + 16,
            Self::Logarithmic { width } => 16 * width as usize,
        }
    }

    #[inline(always)]
    pub fn key(self, value: u32) -> u32 {
        match self {
            Self::Bytes => value,
            Self::Leading { width } => {
                let zeros_passed = u32::from(value > 0) + u32::from(value > 1 << (width - 1));
                (value >> (width - LEADING_BITS)) + zeros_passed
            }
            Self::Logarithmic { width } => difference_key(value, width),
        }
    }

    /// The first value of a key in use, and the base-2 logarithm of how many it has.
    ///
    /// The key next to a zero has no such range, since the zero is missing from it.
    pub fn range(self, key: u32) -> Option<(u32, u32)> {
        match self {
            Self::Bytes => Some((key, 0)),
            Self::Leading { width } => {
                let per_sign = (1 << (LEADING_BITS - 1)) + 1;
                let sign = (key / per_sign) << (width - 1);
                let bits = width - LEADING_BITS;
                match key % per_sign {
                    0 => Some((sign, 0)),
                    1 => None,
                    step => Some((sign | (step - 1) << bits, bits)),
                }
            }
            Self::Logarithmic { width } => {
                let quarter = key >> (4 * width).ilog2();
                let mirror = (quarter & 1).wrapping_neg();
                let step = (key ^ mirror) & (4 * width - 1);
                let distance = ((u64::from(4 + step % 4) << (step / 4)) >> 3) as u32;
                let bits = (step / 4).saturating_sub(3);
                let within = (distance ^ mirror) & ((1 << (width - 2)) - 1);
                Some((quarter << (width - 2) | within >> bits << bits, bits))
            }
        }
    }
}

#[test]
fn keys_rise_and_their_ranges_hold_their_values() {
    let near_powers = (0..32).flat_map(|a| (0..=a).map(move |b| (1u32 << a) - (1 << b)));
    let wide = near_powers.flat_map(|x| [x, !x, x ^ 1 << 31, !x ^ 1 << 31]);
    let mut wide: Vec<u32> = wide.chain((0..u32::MAX).step_by(65_521)).collect();
    wide.sort();
    for (width, values) in [(16, (0..1 << 16).collect()), (32, wide)] {
        for keys in [Keys::Leading { width }, Keys::Logarithmic { width }] {
            assert!(values.is_sorted_by_key(|&value| keys.key(value)));
            for &value in &values {
                assert!((keys.key(value) as usize) < keys.count());
                if let Some((start, bits)) = keys.range(keys.key(value)) {
                    assert_eq!(value >> bits << bits, start);
                    assert_eq!(keys.key(start), keys.key(start + ((1 << bits) - 1)));
                }
            }
        }
    }
}
