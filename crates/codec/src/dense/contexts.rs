//! The rule that says which table codes a word.

use crate::bits::{BitReader, BitWriter};
use crate::kernels::Classes;
use crate::word::magnitude;
use crate::{DecodeError, Element, sample};

const MAX_CONTEXTS: u32 = 16;

#[derive(Clone, Copy)]
pub(super) enum Contexts {
    /// One table for all.
    Single,
    /// One table for the low halves of 8-byte elements and one for the high halves.
    Alternating,
    /// By the magnitude of the base: an update is many steps for a small number, few for a large.
    Magnitude { shift: u32, first: u32, count: u32 },
}

/// Which magnitudes to tell apart when there are too few words to give each a table.
#[derive(Clone, Copy)]
pub(crate) enum Focus {
    /// Most weights are within a few exponents of the largest.
    Large,
    /// When few weights change, the large ones move by one step and only the small ones differ.
    Small,
}

impl Contexts {
    pub fn without_base(element: Element) -> Self {
        if element == Element::F64 { Self::Alternating } else { Self::Single }
    }

    /// A context for each exponent in use, as far as `population` words pay for the tables.
    pub fn for_base<const W: usize>(
        base: &[[u8; W]],
        element: Element,
        population: usize,
        focus: Focus,
    ) -> Self {
        let affordable = (population | 1).ilog2().saturating_sub(6).min(MAX_CONTEXTS);
        let mantissa = element.mantissa_bits().filter(|_| element.width() == W && affordable > 1);
        let Some(shift) = mantissa else {
            return Self::without_base(element);
        };
        let mut counts = [0u32; 256];
        for &word in sample::runs(base.len(), 512).flat_map(|run| &base[run]) {
            counts[(magnitude(word) >> shift) as u8 as usize] += 1;
        }
        // Zeros say nothing of the range, and a few outliers should not stretch it.
        counts[0] = 0;
        let outliers = counts.iter().sum::<u32>() / 128;
        let edge = |exponents: &mut dyn Iterator<Item = u32>| {
            let mut passed = 0;
            exponents.fold(None, |edge, exponent| {
                passed += counts[exponent as usize];
                edge.or((passed > outliers).then_some(exponent))
            })
        };
        let (Some(low), Some(high)) = (edge(&mut (0..256)), edge(&mut (0..256).rev())) else {
            return Self::Single;
        };
        // Each exponent further down holds half as many, which a long array still has plenty of.
        let low = low.saturating_sub(affordable.saturating_sub(7));
        let count = affordable.min(high - low + 1);
        let first = match focus {
            Focus::Large => high + 1 - count,
            Focus::Small => low,
        };
        Self::Magnitude { shift, first, count }
    }

    pub fn count(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Alternating => 2,
            Self::Magnitude { count, .. } => count as usize,
        }
    }

    /// The rule that [`Self::for_base`] chose, for the kernels, unless it goes by position.
    pub fn classes<const W: usize>(self) -> Option<Classes> {
        match self {
            Self::Single => Some(Classes { shift: 8 * W as u32 - 1, first: 0, last: 0 }),
            Self::Alternating => None,
            Self::Magnitude { shift, first, count } => {
                Some(Classes { shift, first: first as u16, last: count as u16 - 1 })
            }
        }
    }

    /// Sets each of `out` to its word's context times `stride`. The words start at an even index.
    #[inline(always)]
    pub fn offsets<const W: usize>(self, base: &[[u8; W]], stride: u16, out: &mut [u16]) {
        match self {
            Self::Single => out.fill(0),
            Self::Alternating => {
                out.iter_mut().enumerate().for_each(|(i, out)| *out = (i as u16 & 1) * stride);
            }
            Self::Magnitude { shift, first, count } => {
                for (out, &word) in out.iter_mut().zip(base) {
                    let class = if W == 4 {
                        (magnitude(word) >> (shift & 31)).min(0xffff) as u16
                    } else {
                        magnitude(word) as u16 >> (shift & 15)
                    };
                    let context = class.saturating_sub(first as u16).min(count as u16 - 1);
                    *out = context.wrapping_mul(stride);
                }
            }
        }
    }

    pub fn write(self, header: &mut BitWriter) {
        match self {
            Self::Single => header.bits(0, 2),
            Self::Alternating => header.bits(1, 2),
            Self::Magnitude { shift, first, count } => {
                header.bits(2, 2);
                header.bits(shift, 5);
                header.bits(first, 8);
                header.bits(count - 1, 4);
            }
        }
    }

    pub fn read(header: &mut BitReader, width: u32, has_base: bool) -> Result<Self, DecodeError> {
        let unknown = DecodeError("the context rule is not valid");
        match header.bits(2)? {
            0 => Ok(Self::Single),
            1 => Ok(Self::Alternating),
            2 if has_base => {
                let (shift, first, count) = (header.bits(5)?, header.bits(8)?, header.bits(4)? + 1);
                if shift < width {
                    Ok(Self::Magnitude { shift, first, count })
                } else {
                    Err(unknown)
                }
            }
            _ => Err(unknown),
        }
    }
}
