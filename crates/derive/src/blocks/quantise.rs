//! Makes blocks from values, with whatever the quantiser's search chose taken from side data.

use shardstore_codec::vectorised;

use super::BlockType::{self, *};
use super::extremes::Extremes;
use super::{for_type, legacy, stored};

/// How the scales of blocks come about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// From each block's extremes, as ggml makes the legacy types. It needs no side data.
    Again,
    /// ggml tries 19 multipliers for `Q4_0` and `Q5_0` when it has an importance matrix, keeps the
    /// codes of the best, and then fits the unit to them. Side data has its choice and the unit.
    Chosen,
    /// Side data has every scale, and values are rounded with those.
    Stored,
}

/// Lists of differences from what the values suggest: for the units, the offsets' units, the
/// scales and the offsets. [`Method::Chosen`] has its choices in place of the scales.
pub(crate) type Side = [Vec<u16>; 4];

impl Method {
    /// In the order of their codes, which is also that of their side data's size.
    pub const ALL: [Self; 3] = [Self::Again, Self::Chosen, Self::Stored];

    #[inline(always)]
    pub fn suits(self, kind: BlockType) -> bool {
        match self {
            Self::Again => kind.groups() == 1 && !kind.has_levels(),
            Self::Chosen => matches!(kind, Q4_0 | Q5_0),
            Self::Stored => !kind.has_levels(),
        }
    }

    /// How many entries a block has in each list of the side data.
    #[inline(always)]
    pub fn entries(self, kind: BlockType) -> [usize; 4] {
        let groups = if kind.groups() == 1 { 0 } else { kind.groups() };
        match self {
            Self::Again => [0; 4],
            Self::Chosen => [1, 0, 1, 0],
            Self::Stored if kind.has_offsets() => [1, 1, groups, groups],
            Self::Stored => [1, 0, groups, 0],
        }
    }
}

/// Writes the blocks of a run of values, of which the first is number `first` in the side data.
///
/// The method must suit the type, and the values must not be NaN.
pub(crate) fn quantise(
    (kind, method): (BlockType, Method),
    values: &[f32],
    (side, first): (&Side, usize),
    out: &mut [u8],
) {
    let entries = method.entries(kind);
    let side = [0, 1, 2, 3].map(|list| &side[list][first * entries[list]..]);
    for_type!(kind, {
        let extremes = Extremes::of(kind, values);
        if method == Method::Again && Method::Again.suits(kind) {
            legacy::again(kind, values, &extremes, out);
        } else if method == Method::Chosen && Method::Chosen.suits(kind) {
            legacy::chosen(kind, values, &extremes, side, out);
        } else if Method::Stored.suits(kind) {
            stored::quantise(kind, values, &extremes, side, out);
        }
    });
}

/// Appends the side data with which [`quantise`] comes nearest to `target`.
pub(crate) fn describe(
    (kind, method): (BlockType, Method),
    values: &[f32],
    target: &[u8],
    side: &mut Side,
) {
    for_type!(kind, {
        let extremes = Extremes::of(kind, values);
        if method == Method::Chosen && Method::Chosen.suits(kind) {
            legacy::describe_choices(kind, values, &extremes, target, side);
        } else if method == Method::Stored && Method::Stored.suits(kind) {
            stored::describe(kind, &extremes, target, side);
        }
    });
}

/// Writes the low byte of each value's code.
#[inline(always)]
pub(super) fn encode_each(values: &[f32], codes: &mut [u8], code: impl Fn(f32) -> i32) {
    for (slot, &value) in codes.iter_mut().zip(values) {
        *slot = code(value) as u8;
    }
}
