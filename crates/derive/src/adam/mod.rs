//! Predicts Adam's moments in a save that is one step after another. All bytes are `F32`.
//!
//! A step takes a gradient `g`, which no save holds, and sets:
//!
//! ```text
//! m = beta1 × m + (1 − beta1) × g
//! v = beta2 × v + (1 − beta2) × g²
//! w = decay × w − rate × m / (√v + epsilon)
//! ```
//!
//! So the change of `w` gives the leading bits of `m`, and the change of `m` gives nearly all of `v`.
//! The constants are fitted to a sample, since every trainer saves them in another way.

mod regression;
mod signs;

use self::regression::regress;
pub use self::signs::Signs;
use crate::dtype::F32;
use crate::program::{Operand, Program, Step};

/// How many elements the constants are fitted to.
const SAMPLE: usize = 1024;

/// With errors of more bits than this, a chunk is about as small without its prediction.
const MOST_USEFUL_BITS: f64 = 21.0;

/// The program that predicts `first`, the first moment, from three inputs: the weights, the weights
/// one step before, and a second moment of this step or a recent one. `None` if they say little.
pub fn first_moment_program(inputs: [&[u8]; 3], first: &[u8]) -> Option<Vec<u8>> {
    let sample = Sample::of(inputs, first)?;
    let rows = || sample.rows().map(|([w, before, v], m)| (w - before, before, v.sqrt(), m));
    // With epsilon multiplied out, the formula is linear in its constants.
    let unit = |root: f64| root + 1e-8;
    let [rate, _, offset, _] = regress(
        rows().map(|(change, w, root, m)| ([change * root, w * root, change, w], m, unit(root))),
    )?;
    let fit_with = |epsilon: f64| {
        let [rate, decay] = regress(rows().map(|(change, w, root, m)| {
            ([change * (root + epsilon), w * (root + epsilon)], m, unit(root))
        }))?;
        let loss = decay / rate;
        let divisor = [Step::Load(2), Step::Root, Step::Offset(epsilon as f32)];
        let end = [Step::Multiply, Step::Scale(rate as f32)];
        // Some kernels round the decayed weight before they add the update, and some do not.
        let changes = [
            vec![Step::Scale((1.0 - loss) as f32), Step::Subtract],
            vec![Step::Subtract, Step::Load(1), Step::AddMultiple(loss as f32)],
        ];
        Some(changes.map(|it| [&[Step::Load(0), Step::Load(1)], &it[..], &divisor, &end].concat()))
    };
    // Epsilon cannot be fitted where it is far below every root, and then the usual one will do.
    let forms = [offset / rate, 1e-8].into_iter().filter_map(fit_with).flatten();
    sample.best(forms)?.into_program()
}

/// The program that predicts `second`, the second moment, from three inputs: the second moment one
/// step before, the first moment, and the first moment one step before. `None` if they say little.
pub fn second_moment_program(inputs: [&[u8]; 3], second: &[u8]) -> Option<Vec<u8>> {
    fit_second_moment(&Sample::of(inputs, second)?)?.into_program()
}

/// Whether the arguments of [`second_moment_program`] show one step of Adam, and not more or none.
pub fn is_one_step(inputs: [&[u8]; 3], second: &[u8]) -> bool {
    Sample::of(inputs, second).is_some_and(|sample| {
        let unpredicted = error_bits(&sample.inputs[0], &sample.target);
        fit_second_moment(&sample).is_some_and(|fit| fit.bits < 4.0 && fit.bits + 4.0 < unpredicted)
    })
}

/// Whether nearly all of a second moment has changed, zeros aside. A sparse optimiser leaves most
/// of it as it was, which no program here would predict.
pub fn has_decayed(before: &[u8], second: &[u8]) -> bool {
    let pairs = || words(before).zip(words(second)).filter(|&(before, _)| before != 0);
    pairs().filter(|(before, now)| before == now).count() * 8 < pairs().count()
}

fn fit_second_moment(sample: &Sample) -> Option<Fit> {
    let rows = || sample.rows().filter(|&(_, v)| v >= f64::from(f32::MIN_POSITIVE));
    let [_, square, mixed, _] = regress(
        rows().map(|([old, m, before], v)| ([old, m * m, m * before, before * before], v - old, v)),
    )?;
    // Where no gradient arrives, as in unused rows of an embedding, the second moment only decays.
    let beta1 = if square == 0.0 { 0.0 } else { -mixed / (2.0 * square) };
    let [loss, gain] = regress(
        rows().map(|([old, m, before], v)| ([old, (m - beta1 * before).powi(2)], v - old, v)),
    )?;
    let gradient = [Step::Load(1), Step::Load(2), Step::AddMultiple(-beta1 as f32)];
    let added = [&gradient[..], &gradient, &[Step::Multiply, Step::Scale(gain as f32)]].concat();
    let beta2 = (1.0 + loss) as f32;
    // Kernels round the decayed moment, or fuse it into the sum, or hold beta2 in 64 bits.
    let ends = [
        vec![Step::Scale(beta2), Step::Add],
        vec![Step::AddMultiple(beta2)],
        vec![Step::AddMultiple(loss as f32), Step::Load(0), Step::Add],
    ];
    sample.best(ends.into_iter().map(|end| [&added[..], &[Step::Load(0)], &end].concat()))
}

/// The same evenly spaced elements of the inputs and the target.
struct Sample {
    inputs: [Vec<u8>; 3],
    target: Vec<u8>,
}

struct Fit {
    program: Program,
    /// The mean length of its errors on the sample.
    bits: f64,
}

impl Fit {
    fn into_program(self) -> Option<Vec<u8>> {
        (self.bits <= MOST_USEFUL_BITS).then(|| self.program.write())
    }
}

impl Sample {
    fn of(inputs: [&[u8]; 3], target: &[u8]) -> Option<Self> {
        let take = |bytes| spaced(bytes, SAMPLE).flat_map(f32::to_le_bytes).collect();
        let is_alike = inputs.iter().all(|input| input.len() == target.len());
        is_alike.then(|| Self { inputs: inputs.map(take), target: take(target) })
    }

    fn rows(&self) -> impl Iterator<Item = ([f64; 3], f64)> {
        let value =
            |bytes: &[u8], at: usize| f64::from(f32::from_le_bytes(bytes.as_chunks().0[at]));
        (0..self.target.len() / 4).map(move |at| {
            (self.inputs.each_ref().map(|input| value(input, at)), value(&self.target, at))
        })
    }

    fn best(&self, forms: impl Iterator<Item = Vec<Step>>) -> Option<Fit> {
        let fits = forms.filter_map(|steps| {
            let operands = (0..3).map(|_| Operand { dtype: F32, tiles: Vec::new() }).collect();
            let program = Program::new(F32, (self.target.len() / 4, 1), operands, steps);
            let prediction = program.run(&self.inputs.each_ref().map(Vec::as_slice)).ok()?;
            Some(Fit { program, bits: error_bits(&prediction, &self.target) })
        });
        fits.min_by(|a, b| a.bits.total_cmp(&b.bits))
    }
}

/// The mean length of the differences, as the delta codec takes them. No coded `F32` needs 28 bits.
fn error_bits(prediction: &[u8], target: &[u8]) -> f64 {
    let length = |(a, b): (u32, u32)| (u32::BITS - a.abs_diff(b).leading_zeros()).min(28);
    let total: u32 = words(prediction).zip(words(target)).map(length).sum();
    f64::from(total) / (target.len() / 4) as f64
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

/// At most `count` values from all along `bytes`. An odd stride does not stay in a few columns.
fn spaced(bytes: &[u8], count: usize) -> impl Iterator<Item = f32> {
    let words = bytes.as_chunks().0;
    words.iter().step_by((words.len() / count) | 1).take(count).map(|&it| f32::from_le_bytes(it))
}
