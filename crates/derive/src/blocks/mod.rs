//! GGUF's block types. A block is cut into groups, and an element's value is
//! `unit * scale * (code - zero) - offset_unit * offset`, with the scale and offset of its group.

mod extremes;
mod layout;
mod legacy;
mod quantise;
mod stored;

use shardstore_codec::{from_half, vectorised};

use self::layout::Scales;
pub(crate) use self::quantise::{Method, Side, describe, quantise};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlockType {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq4Nl,
    Iq4Xs,
}

use BlockType::*;

/// How many values are worked on at a time. They are whole blocks, and fit the first-level cache.
pub(crate) const RUN: usize = 1024;

/// The most elements in a block.
const MAX_ELEMENTS: usize = 256;

/// What the codes of the two `IQ4` types stand for.
const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Compiles `$work` once for each type, so that sizes and layouts are constants in it.
macro_rules! for_type {
    ($kind:ident, $work:expr) => {
        for_type!($kind, $work, Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs)
    };
    ($kind:ident, $work:expr, $($name:ident)*) => {
        match $kind {
            $(BlockType::$name => vectorised(#[inline(always)] || {
                let $kind = BlockType::$name;
                $work
            }),)*
        }
    };
}
use for_type;

impl BlockType {
    #[inline(always)]
    pub fn elements(self) -> usize {
        if matches!(self, Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Iq4Nl) { 32 } else { MAX_ELEMENTS }
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        match self {
            Q4_0 | Iq4Nl => 18,
            Q4_1 => 20,
            Q5_0 => 22,
            Q5_1 => 24,
            Q8_0 => 34,
            Q2K => 84,
            Q3K => 110,
            Q4K => 144,
            Q5K => 176,
            Q6K => 210,
            Iq4Xs => 136,
        }
    }

    #[inline(always)]
    fn group_len(self) -> usize {
        if matches!(self, Q2K | Q3K | Q6K) { 16 } else { 32 }
    }

    #[inline(always)]
    fn groups(self) -> usize {
        self.elements() / self.group_len()
    }

    #[inline(always)]
    fn has_offsets(self) -> bool {
        matches!(self, Q4_1 | Q5_1 | Q2K | Q4K | Q5K)
    }

    #[inline(always)]
    fn has_levels(self) -> bool {
        matches!(self, Iq4Nl | Iq4Xs)
    }

    #[inline(always)]
    fn top_code(self) -> i32 {
        match self {
            Q2K => 3,
            Q3K => 7,
            Q4_0 | Q4_1 | Q4K | Iq4Nl | Iq4Xs => 15,
            Q5_0 | Q5_1 | Q5K => 31,
            Q6K => 63,
            Q8_0 => 255,
        }
    }

    /// The code that stands for zero.
    #[inline(always)]
    fn zero(self) -> i32 {
        if self.has_offsets() { 0 } else { (self.top_code() + 1) / 2 }
    }

    /// What a group's codes are multiplied by, and what is then taken off.
    #[inline(always)]
    fn step_and_offset(self, scales: &Scales, group: usize) -> (f32, f32) {
        let (unit, offset_unit) = (from_half(scales.unit), from_half(scales.offset_unit));
        if self.groups() == 1 {
            (unit, -offset_unit)
        } else {
            (unit * scales.scales[group] as f32, offset_unit * scales.offsets[group] as f32)
        }
    }
}

/// Reads as many whole blocks as `values` has room for.
pub(crate) fn dequantise(kind: BlockType, bytes: &[u8], values: &mut [f32]) {
    for_type!(kind, dequantise_as(kind, bytes, values));
}

#[inline(always)]
fn dequantise_as(kind: BlockType, bytes: &[u8], values: &mut [f32]) {
    let mut codes = [0; MAX_ELEMENTS];
    let blocks = bytes.chunks_exact(kind.bytes());
    for (block, values) in blocks.zip(values.chunks_exact_mut(kind.elements())) {
        let scales = kind.read_scales(block);
        kind.read_codes(block, &mut codes);
        // The compiler makes vector code of this loop, but not of one that also goes by groups.
        for (value, &code) in values.iter_mut().zip(&codes) {
            *value = if kind.has_levels() {
                f32::from(IQ4_LEVELS[usize::from(code & 15)])
            } else {
                (i32::from(code) - kind.zero()) as f32
            };
        }
        for (group, values) in values.chunks_exact_mut(kind.group_len()).enumerate() {
            let (step, offset) = kind.step_and_offset(&scales, group);
            for value in values {
                *value = if kind.has_offsets() { step * *value - offset } else { step * *value };
            }
        }
        // This keeps the compiler from vectorising across blocks, which needs gathers.
        std::hint::black_box(());
    }
}
