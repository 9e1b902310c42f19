//! The two methods that repeat ggml's own arithmetic for the types with blocks of 32.

use shardstore_codec::{from_half, to_half};

use super::BlockType::{self, *};
use super::extremes::{Extremes, farther};
use super::layout::Scales;
use super::quantise::encode_each;
use super::{MAX_ELEMENTS, RUN, Side};
use crate::dtype::nearest;

const BLOCKS: usize = RUN / 32;

#[inline(always)]
fn inverse(value: f32) -> f32 {
    if value == 0.0 { 0.0 } else { 1.0 / value }
}

#[inline(always)]
pub(super) fn again(kind: BlockType, values: &[f32], extremes: &Extremes, out: &mut [u8]) {
    let (zero, top, Extremes { low, high }) = (kind.zero() as f32, kind.top_code(), extremes);
    let peaks = if matches!(kind, Q4_0 | Q5_0) { extremes.peaks(values) } else { [0.0; BLOCKS] };
    // All blocks' divisions are done at once, so that no block waits for its own.
    let (mut factors, mut units, mut offset_units) = ([0.0; BLOCKS], [0; BLOCKS], [0; BLOCKS]);
    for at in 0..BLOCKS {
        let unit = match kind {
            Q8_0 => farther(low[at], high[at]).abs() / 127.0,
            Q4_1 | Q5_1 => (high[at] - low[at]) / top as f32,
            _ => peaks[at] / -zero,
        };
        (factors[at], units[at], offset_units[at]) =
            (inverse(unit), to_half(unit), to_half(low[at]));
    }
    let down = |value: f32| nearest(value.floor(), 0, top);
    let blocks = values.chunks_exact(32).zip(out.chunks_exact_mut(kind.bytes()));
    for (at, (values, block)) in (0..BLOCKS).zip(blocks) {
        let (codes, factor) = (&mut [0; 32], factors[at]);
        match kind {
            Q8_0 => encode_each(values, codes, |x| nearest((x * factor).round(), -128, 127) + 128),
            Q4_1 | Q5_1 => encode_each(values, codes, |x| down((x - low[at]) * factor + 0.5)),
            _ => encode_each(values, codes, |x| down(x * factor + (zero + 0.5))),
        }
        kind.write_codes(codes, block);
        let scales = Scales { unit: units[at], offset_unit: offset_units[at], ..Scales::default() };
        kind.write_scales(&scales, block);
    }
}

/// Writes the codes of one choice of multiplier, and returns the unit that it suggests.
#[inline(always)]
fn choose(kind: BlockType, values: &[f32], peak: f32, choice: i16, codes: &mut [u8; 32]) -> u16 {
    if peak == 0.0 {
        codes.fill(0);
        return 0;
    }
    let zero = kind.zero();
    let factor = -(zero as f32 + 0.1 * f32::from(choice)) / peak;
    encode_each(values, codes, |x| nearest(factor * x, -zero, zero - 1) + zero);
    to_half(inverse(factor))
}

#[inline(always)]
pub(super) fn chosen(
    kind: BlockType,
    values: &[f32],
    extremes: &Extremes,
    [units, _, choices, _]: [&[u16]; 4],
    out: &mut [u8],
) {
    let (peaks, mut codes) = (extremes.peaks(values), [0; 32]);
    let blocks = values.chunks_exact(32).zip(out.chunks_exact_mut(kind.bytes()));
    for (at, (values, block)) in blocks.enumerate() {
        let unit = choose(kind, values, peaks[at], choices[at] as i16, &mut codes);
        kind.write_codes(&codes, block);
        kind.write_scales(
            &Scales { unit: unit.wrapping_add(units[at]), ..Scales::default() },
            block,
        );
    }
}

#[inline(always)]
pub(super) fn describe_choices(
    kind: BlockType,
    values: &[f32],
    extremes: &Extremes,
    target: &[u8],
    side: &mut Side,
) {
    let (mut wanted, mut codes) = ([0; MAX_ELEMENTS], [0; 32]);
    let blocks = values.chunks_exact(32).zip(target.chunks_exact(kind.bytes()));
    for ((values, block), peak) in blocks.zip(extremes.peaks(values)) {
        kind.read_codes(block, &mut wanted);
        let unit = kind.read_scales(block).unit;
        // The fitted unit is near that of the true choice, so the search spreads out from there.
        let likely = nearest((-peak / from_half(unit) - kind.zero() as f32) * 10.0, -9, 9);
        let mut best = (u8::MAX, 0, 0);
        for turn in 0..37 {
            let choice = (likely + if turn % 2 == 0 { -turn / 2 } else { turn / 2 + 1 }) as i16;
            if choice.abs() <= 9 {
                let guess = choose(kind, values, peak, choice, &mut codes);
                let misses = codes.iter().zip(&wanted).map(|(a, b)| u8::from(a != b)).sum();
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
}
