//! Makes blocks from values, with whatever the quantiser's search chose taken from side data.

use shardstore_codec::{from_half, to_half, vectorised};

use super::BlockType::{self, *};
use super::layout::Scales;
use super::{MAX_ELEMENTS, for_type};
use crate::dtype::{clamp, nearest};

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

    pub fn suits(self, kind: BlockType) -> bool {
        match self {
            Self::Again => kind.groups() == 1 && !kind.has_levels(),
            Self::Chosen => matches!(kind, Q4_0 | Q5_0),
            Self::Stored => !kind.has_levels(),
        }
    }

    /// How many entries a block has in each list of the side data.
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

/// Writes the blocks of `values`, of which the first is number `first` in the side data.
///
/// The method must suit the type, and the values must not be NaN.
pub(crate) fn quantise(
    (kind, method): (BlockType, Method),
    values: &[f32],
    (side, first): (&Side, usize),
    out: &mut [u8],
) {
    for_type!(kind, {
        let mut codes = [0; MAX_ELEMENTS];
        let blocks = values.chunks_exact(kind.elements()).zip(out.chunks_exact_mut(kind.bytes()));
        for (number, (values, block)) in (first..).zip(blocks) {
            let mut scales = Scales::default();
            if method == Method::Again && method.suits(kind) {
                scales = again(kind, values, &mut codes);
            } else if method == Method::Chosen && method.suits(kind) {
                let guess = choose(kind, values, side[2][number] as i16, &mut codes);
                scales.unit = guess.wrapping_add(side[0][number]);
            } else if Method::Stored.suits(kind) {
                scales = restore(kind, values, side, number);
                round(kind, values, &scales, &mut codes);
            }
            kind.write_codes(&codes, block);
            kind.write_scales(&scales, block);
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
        let blocks = values.chunks_exact(kind.elements()).zip(target.chunks_exact(kind.bytes()));
        for (values, block) in blocks {
            if method == Method::Chosen && method.suits(kind) {
                describe_choice(kind, values, block, side);
            } else if method == Method::Stored && method.suits(kind) {
                describe_scales(kind, values, &kind.read_scales(block), side);
            }
        }
    });
}

/// The least and the greatest value, with -0 below 0.
#[inline(always)]
fn extremes(values: &[f32]) -> (f32, f32) {
    // As integers these keys have the floats' order, and integers reduce in any order.
    let key = |bits: i32| bits ^ ((bits >> 31) as u32 >> 1) as i32;
    let (mut low, mut high) = (i32::MAX, i32::MIN);
    for value in values {
        low = low.min(key(value.to_bits() as i32));
        high = high.max(key(value.to_bits() as i32));
    }
    (f32::from_bits(key(low) as u32), f32::from_bits(key(high) as u32))
}

/// The first value of the greatest magnitude, or 0 if all are zeros.
#[inline(always)]
fn peak(values: &[f32]) -> f32 {
    let (low, high) = extremes(values);
    if high == -low {
        return values.iter().copied().find(|value| value.abs() == high).unwrap_or(0.0) + 0.0;
    }
    if high > -low { high } else { low }
}

#[inline(always)]
fn inverse(value: f32) -> f32 {
    if value == 0.0 { 0.0 } else { 1.0 / value }
}

#[inline(always)]
fn encode_each(values: &[f32], codes: &mut [u8], code: impl Fn(f32) -> i32) {
    for (slot, &value) in codes.iter_mut().zip(values) {
        *slot = code(value) as u8;
    }
}

#[inline(always)]
fn again(kind: BlockType, values: &[f32], codes: &mut [u8]) -> Scales {
    let (zero, top) = (kind.zero() as f32, kind.top_code());
    let (low, high) = extremes(values);
    let unit = match kind {
        Q8_0 => clamp(low.abs(), high.abs(), f32::INFINITY) / 127.0,
        Q4_1 | Q5_1 => (high - low) / top as f32,
        _ => peak(values) / -zero,
    };
    let factor = inverse(unit);
    let down = |value: f32| nearest(value.floor(), 0, top);
    match kind {
        Q8_0 => encode_each(values, codes, |x| nearest((x * factor).round(), -128, 127) + 128),
        Q4_1 | Q5_1 => encode_each(values, codes, |x| down((x - low) * factor + 0.5)),
        _ => encode_each(values, codes, |x| down(x * factor + (zero + 0.5))),
    }
    Scales { unit: to_half(unit), offset_unit: to_half(low), ..Scales::default() }
}

/// Writes the codes of one choice of multiplier, and returns the unit that it suggests.
#[inline(always)]
fn choose(kind: BlockType, values: &[f32], choice: i16, codes: &mut [u8]) -> u16 {
    let (zero, peak) = (kind.zero(), peak(values));
    if peak == 0.0 {
        codes[..values.len()].fill(0);
        return 0;
    }
    let factor = -(zero as f32 + 0.1 * f32::from(choice)) / peak;
    encode_each(values, codes, |x| nearest(factor * x, -zero, zero - 1) + zero);
    to_half(inverse(factor))
}

#[inline(always)]
fn describe_choice(kind: BlockType, values: &[f32], block: &[u8], side: &mut Side) {
    let (mut wanted, mut codes) = ([0; MAX_ELEMENTS], [0; 32]);
    kind.read_codes(block, &mut wanted);
    let unit = kind.read_scales(block).unit;
    // The fitted unit is near that of the true choice, so the search spreads out from there.
    let likely = nearest((-peak(values) / from_half(unit) - kind.zero() as f32) * 10.0, -9, 9);
    let mut best = (usize::MAX, 0, 0);
    for turn in 0..37 {
        let choice = (likely + if turn % 2 == 0 { -turn / 2 } else { turn / 2 + 1 }) as i16;
        if choice.abs() <= 9 {
            let guess = choose(kind, values, choice, &mut codes);
            let misses = codes.iter().zip(&wanted).filter(|(code, wanted)| code != wanted).count();
            if misses < best.0 {
                best = (misses, choice, guess);
            }
            if misses == 0 {
                break;
            }
        }
    }
    side[0].push(unit.wrapping_sub(best.2));
    side[2].push(best.1 as u16);
}

/// The step and offset with which each group's codes would just span its values.
struct Ideal {
    steps: [f32; 16],
    offsets: [f32; 16],
}

impl Ideal {
    #[inline(always)]
    fn of(kind: BlockType, values: &[f32]) -> Self {
        let mut ideal = Self { steps: [0.0; 16], offsets: [0.0; 16] };
        for (group, values) in values.chunks_exact(kind.group_len()).enumerate() {
            let (low, high) = extremes(values);
            if kind.has_offsets() {
                ideal.offsets[group] = if low < 0.0 { -low } else { 0.0 };
                ideal.steps[group] = (high + ideal.offsets[group]) / kind.top_code() as f32;
            } else if kind == Q8_0 {
                ideal.steps[group] = clamp(low.abs(), high.abs(), f32::INFINITY) / 127.0;
            } else {
                ideal.steps[group] = if high > -low { high } else { low } / -kind.zero() as f32;
            }
        }
        ideal
    }

    /// The units with which the largest step and offset just fit their fields.
    #[inline(always)]
    fn units(&self, kind: BlockType) -> (u16, u16) {
        if kind.groups() == 1 {
            return (to_half(self.steps[0]), to_half(-self.offsets[0]));
        }
        let (low, high) = extremes(&self.steps[..kind.groups()]);
        let (least, most) = scale_range(kind);
        let fullest = if kind.has_offsets() { most } else { least } as f32;
        let offset = extremes(&self.offsets[..kind.groups()]).1;
        (to_half(if high > -low { high } else { low } / fullest), to_half(offset / fullest))
    }

    /// The scales and offsets that come nearest in the given units.
    #[inline(always)]
    fn scales(&self, kind: BlockType, (unit, offset_unit): (u16, u16)) -> Scales {
        let (least, most) = scale_range(kind);
        let mut scales = Scales { unit, offset_unit, ..Scales::default() };
        let (unit, offset_unit) = (from_half(unit), from_half(offset_unit));
        for group in 0..kind.groups() {
            scales.scales[group] = nearest(self.steps[group] / unit, least, most);
            scales.offsets[group] = nearest(self.offsets[group] / offset_unit, least, most);
        }
        scales
    }
}

#[inline(always)]
fn scale_range(kind: BlockType) -> (i32, i32) {
    match kind {
        Q2K => (0, 15),
        Q3K => (-32, 31),
        Q6K => (-128, 127),
        _ => (0, 63),
    }
}

#[inline(always)]
fn restore(kind: BlockType, values: &[f32], side: &Side, block: usize) -> Scales {
    let ideal = Ideal::of(kind, values);
    let mut units = ideal.units(kind);
    units.0 = units.0.wrapping_add(side[0][block]);
    if kind.has_offsets() {
        units.1 = units.1.wrapping_add(side[1][block]);
    }
    let mut scales = ideal.scales(kind, units);
    let [.., scale_count, offset_count] = Method::Stored.entries(kind);
    let correct = |fields: &mut [i32; 16], differences: &[u16]| {
        for (field, &difference) in fields.iter_mut().zip(differences) {
            *field += i32::from(difference as i16);
        }
    };
    correct(&mut scales.scales, &side[2][block * scale_count..][..scale_count]);
    correct(&mut scales.offsets, &side[3][block * offset_count..][..offset_count]);
    scales
}

#[inline(always)]
fn describe_scales(kind: BlockType, values: &[f32], actual: &Scales, side: &mut Side) {
    let ideal = Ideal::of(kind, values);
    let units = ideal.units(kind);
    side[0].push(actual.unit.wrapping_sub(units.0));
    if kind.has_offsets() {
        side[1].push(actual.offset_unit.wrapping_sub(units.1));
    }
    let guess = ideal.scales(kind, (actual.unit, actual.offset_unit));
    let [.., scale_count, offset_count] = Method::Stored.entries(kind);
    side[2].extend((0..scale_count).map(|at| (actual.scales[at] - guess.scales[at]) as u16));
    side[3].extend((0..offset_count).map(|at| (actual.offsets[at] - guess.offsets[at]) as u16));
}

/// Writes the codes that come nearest to the values under the given scales.
#[inline(always)]
fn round(kind: BlockType, values: &[f32], scales: &Scales, codes: &mut [u8]) {
    let (zero, top) = (kind.zero(), kind.top_code());
    let groups = values.chunks_exact(kind.group_len());
    for (group, (values, codes)) in groups.zip(codes.chunks_exact_mut(kind.group_len())).enumerate()
    {
        let (step, offset) = kind.step_and_offset(scales, group);
        if step == 0.0 {
            codes.fill(if kind == Q8_0 { 128 } else { 0 });
        } else if kind.has_offsets() {
            encode_each(values, codes, |x| nearest((x + offset) / step, 0, top));
        } else {
            encode_each(values, codes, |x| nearest(x / step, -zero, top - zero) + zero);
        }
    }
}
