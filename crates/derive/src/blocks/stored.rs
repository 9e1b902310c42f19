//! The method that keeps every scale, as its difference from the one that the values suggest.

use shardstore_codec::{from_half, to_half};

use super::BlockType::{self, *};
use super::extremes::{Extremes, GROUPS, farther, range_of};
use super::layout::Scales;
use super::quantise::encode_each;
use super::{Method, RUN, Side};
use crate::dtype::nearest;

/// The step and offset with which each group's codes would just span its values.
struct Ideal {
    steps: [f32; GROUPS],
    offsets: [f32; GROUPS],
}

impl Ideal {
    #[inline(always)]
    fn of(kind: BlockType, extremes: &Extremes) -> Self {
        let mut ideal = Self { steps: [0.0; GROUPS], offsets: [0.0; GROUPS] };
        for group in 0..RUN / kind.group_len() {
            let (low, high) = (extremes.low[group], extremes.high[group]);
            if kind.has_offsets() {
                ideal.offsets[group] = if low < 0.0 { -low } else { 0.0 };
                ideal.steps[group] = (high + ideal.offsets[group]) / kind.top_code() as f32;
            } else if kind == Q8_0 {
                ideal.steps[group] = farther(low, high).abs() / 127.0;
            } else {
                ideal.steps[group] = farther(low, high) / -kind.zero() as f32;
            }
        }
        ideal
    }

    #[inline(always)]
    fn of_block(&self, kind: BlockType, block: usize) -> (&[f32], &[f32]) {
        let first = block * kind.groups();
        (&self.steps[first..][..kind.groups()], &self.offsets[first..][..kind.groups()])
    }

    /// The units with which a block's largest step and offset just fit their fields.
    #[inline(always)]
    fn units(&self, kind: BlockType, block: usize) -> (u16, u16) {
        let (steps, offsets) = self.of_block(kind, block);
        if kind.groups() == 1 {
            return (to_half(steps[0]), to_half(-offsets[0]));
        }
        let ((low, high), (least, most)) = (range_of(steps), scale_range(kind));
        let fullest = if kind.has_offsets() { most } else { least } as f32;
        (to_half(farther(low, high) / fullest), to_half(range_of(offsets).1 / fullest))
    }

    /// The scales and offsets that come nearest in the given units.
    #[inline(always)]
    fn scales(&self, kind: BlockType, block: usize, (unit, offset_unit): (u16, u16)) -> Scales {
        let ((steps, offsets), (least, most)) = (self.of_block(kind, block), scale_range(kind));
        let mut scales = Scales { unit, offset_unit, ..Scales::default() };
        let (unit, offset_unit) = (from_half(unit), from_half(offset_unit));
        for (scale, step) in scales.scales.iter_mut().zip(steps) {
            *scale = nearest(step / unit, least, most);
        }
        for (field, offset) in scales.offsets.iter_mut().zip(offsets) {
            *field = nearest(offset / offset_unit, least, most);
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
pub(super) fn quantise(
    kind: BlockType,
    values: &[f32],
    extremes: &Extremes,
    side: [&[u16]; 4],
    out: &mut [u8],
) {
    let (ideal, mut codes) = (Ideal::of(kind, extremes), [0; RUN]);
    let (mut steps, mut offsets) = ([0.0; GROUPS], [0.0; GROUPS]);
    for (at, block) in out.chunks_exact_mut(kind.bytes()).enumerate() {
        let scales = restore(kind, &ideal, side, at);
        kind.write_scales(&scales, block);
        for group in 0..kind.groups() {
            let place = at * kind.groups() + group;
            (steps[place], offsets[place]) = kind.step_and_offset(&scales, group);
        }
    }
    let (mut quotients, len) = ([0.0; RUN], kind.group_len());
    let groups = values.chunks_exact(len).zip(quotients.chunks_exact_mut(len));
    for ((values, quotients), (step, offset)) in groups.zip(steps.into_iter().zip(offsets)) {
        // Under a step of zero, `Q8_0` has its code for zero and the others have their lowest.
        let instead = if kind == Q8_0 { f32::INFINITY } else { f32::NAN };
        let step = if step == 0.0 { instead } else { step };
        for (quotient, &x) in quotients.iter_mut().zip(values) {
            *quotient = if kind.has_offsets() { x + offset } else { x } / step;
        }
    }
    let (zero, top) = (kind.zero(), kind.top_code());
    encode_each(&quotients[..values.len()], &mut codes, |x| nearest(x, -zero, top - zero) + zero);
    for (codes, block) in
        codes.chunks_exact(kind.elements()).zip(out.chunks_exact_mut(kind.bytes()))
    {
        kind.write_codes(codes, block);
    }
}

#[inline(always)]
fn restore(kind: BlockType, ideal: &Ideal, side: [&[u16]; 4], block: usize) -> Scales {
    let mut units = ideal.units(kind, block);
    units.0 = units.0.wrapping_add(side[0][block]);
    if kind.has_offsets() {
        units.1 = units.1.wrapping_add(side[1][block]);
    }
    let mut scales = ideal.scales(kind, block, units);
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
pub(super) fn describe(kind: BlockType, extremes: &Extremes, target: &[u8], side: &mut Side) {
    let ideal = Ideal::of(kind, extremes);
    for (at, block) in target.chunks_exact(kind.bytes()).enumerate() {
        let (actual, units) = (kind.read_scales(block), ideal.units(kind, at));
        side[0].push(actual.unit.wrapping_sub(units.0));
        if kind.has_offsets() {
            side[1].push(actual.offset_unit.wrapping_sub(units.1));
        }
        let guess = ideal.scales(kind, at, (actual.unit, actual.offset_unit));
        let [.., scale_count, offset_count] = Method::Stored.entries(kind);
        side[2].extend((0..scale_count).map(|at| (actual.scales[at] - guess.scales[at]) as u16));
        side[3].extend((0..offset_count).map(|at| (actual.offsets[at] - guess.offsets[at]) as u16));
    }
}
