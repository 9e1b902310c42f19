//! Runs a program's steps, on as many elements at a time as stay in the first-level cache.

use std::borrow::Cow;

use shardstore_codec::vectorised;

use super::{Error, Grid, Program, Step};
use crate::blocks::RUN;
use crate::dtype::{Dtype, clamp};

const MAX_DEPTH: usize = 4;

/// A quantiser takes values of this magnitude or more as zero, so that no sum of them overflows.
const TOO_LARGE: f32 = (1u128 << 64) as f32;

/// An operand in the form that its steps read.
enum Loaded<'a> {
    Unused,
    Bytes(Cow<'a, [u8]>),
    Factor(Vec<f32>),
}

pub(super) struct Machine<'a> {
    program: &'a Program,
    operands: Vec<Loaded<'a>>,
}

impl<'a> Machine<'a> {
    /// Arranges the operands, and checks all that [`Self::run`] relies on.
    pub fn new(program: &'a Program, inputs: &[&'a [u8]]) -> Result<Self, Error> {
        if inputs.len() != program.operands.len() {
            return Err(Error("the number of inputs is wrong"));
        }
        let mut operands: Vec<_> = inputs.iter().map(|_| Loaded::Unused).collect();
        let arrange = |at: usize, shape| program.operands[at].arrange(inputs[at], shape);
        let factor = |at: usize, shape| {
            Ok(Loaded::Factor(program.operands[at].dtype.values(&arrange(at, shape)?)))
        };
        let (rows, columns) = program.shape;
        let mut depth = 0;
        for step in &program.steps {
            let (taken, given) = match *step {
                Step::Load(at) => {
                    match operands.get(at) {
                        Some(Loaded::Unused) => {
                            operands[at] = Loaded::Bytes(arrange(at, program.shape)?);
                        }
                        Some(Loaded::Bytes(_)) => {}
                        _ => return Err(Error("a step has no operand")),
                    }
                    (0, 1)
                }
                Step::Product { left, rank } => {
                    let Some([Loaded::Unused, Loaded::Unused]) = operands.get(left..left + 2)
                    else {
                        return Err(Error("a product has no operands of its own"));
                    };
                    operands[left] = factor(left, (rows, rank))?;
                    operands[left + 1] = factor(left + 1, (rank, columns))?;
                    (0, 1)
                }
                Step::Add | Step::Subtract | Step::AddMultiple(_) | Step::Multiply => (2, 1),
                _ => (1, 1),
            };
            if depth < taken || depth - taken + given > MAX_DEPTH {
                return Err(Error("the stack is too shallow or too deep"));
            }
            depth = depth - taken + given;
        }
        if depth != 1 || operands.iter().any(|operand| matches!(operand, Loaded::Unused)) {
            return Err(Error("a value or an input is left over"));
        }
        Ok(Self { program, operands })
    }

    pub fn run(&self, mut take: impl FnMut(usize, &[f32])) {
        let mut stack = [[0.0; RUN]; MAX_DEPTH];
        for start in (0..self.program.elements()).step_by(RUN) {
            let len = RUN.min(self.program.elements() - start);
            vectorised(
                #[inline(always)]
                || self.run_steps(start, len, &mut stack),
            );
            take(start, &stack[0][..len]);
        }
    }

    #[inline(always)]
    fn run_steps(&self, start: usize, len: usize, stack: &mut [[f32; RUN]; MAX_DEPTH]) {
        let columns = self.program.shape.1;
        let mut depth = 0;
        for step in &self.program.steps {
            match step {
                Step::Load(_) | Step::Product { .. } => depth += 1,
                Step::Add | Step::Subtract | Step::AddMultiple(_) | Step::Multiply => depth -= 1,
                _ => {}
            }
            let (below, above) = stack.split_at_mut(depth);
            let top = &mut below[depth - 1][..len];
            let place = (columns, start);
            match *step {
                Step::Load(at) => {
                    let dtype = self.program.operands[at].dtype;
                    let width = dtype.block().bytes;
                    if let Loaded::Bytes(bytes) = &self.operands[at] {
                        dtype.load(&bytes[start * width..][..len * width], top);
                    }
                }
                Step::Product { left, rank } => {
                    if let [Loaded::Factor(left), Loaded::Factor(right), ..] =
                        &self.operands[left..]
                    {
                        product((left, right), rank, place, top);
                    }
                }
                Step::RoundToF16 => each(top, round_to_f16),
                Step::RoundToBf16 => each(top, round_to_bf16),
                Step::Scale(factor) => each(top, |x| x * factor),
                Step::Offset(offset) => each(top, |x| x + offset),
                Step::Root => each(top, f32::sqrt),
                Step::Multiply => pairwise(top, &above[0], |x, y| x * y),
                Step::Add => pairwise(top, &above[0], |x, y| x + y),
                Step::Subtract => pairwise(top, &above[0], |x, y| x - y),
                Step::AddMultiple(factor) => pairwise(top, &above[0], |x, y| y.mul_add(factor, x)),
                Step::MultiplyBy(ref grid) => by_cell(top, grid, place, |x, y| x * y),
                Step::DivideBy(ref grid) => by_cell(top, grid, place, |x, y| x / y),
                Step::Shift(ref grid) => by_cell(top, grid, place, |x, y| x.round_ties_even() + y),
            }
        }
        // Looking first is faster, since the change compiles to masked stores.
        let values = &mut stack[0][..len];
        if matches!(self.program.dtype, Dtype::Blocks(_))
            && values.iter().fold(0, |most, x| x.abs().to_bits().max(most)) >= TOO_LARGE.to_bits()
        {
            each(values, |x| if x.abs() < TOO_LARGE { x } else { 0.0 });
        }
    }
}

#[inline(always)]
fn each(values: &mut [f32], change: impl Fn(f32) -> f32) {
    for value in values {
        *value = change(*value);
    }
}

#[inline(always)]
fn pairwise(values: &mut [f32], others: &[f32], combine: impl Fn(f32, f32) -> f32) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value = combine(*value, other);
    }
}

#[inline(always)]
fn by_cell(
    mut values: &mut [f32],
    grid: &Grid,
    (columns, start): (usize, usize),
    combine: impl Fn(f32, f32) -> f32,
) {
    // Cells that are one column wide make a row of numbers, which is taken whole.
    let whole_rows = Grid { cell_columns: columns, numbers: Vec::new(), ..*grid };
    let by_column = grid.cell_columns == 1;
    let mut column = start % columns;
    for (len, cell) in if by_column { &whole_rows } else { grid }.runs(columns, start, values.len())
    {
        let run = values.split_off_mut(..len).unwrap_or_default();
        if by_column {
            pairwise(run, &grid.numbers[cell * columns + column..], &combine);
            column = 0;
        } else {
            let number = grid.numbers[cell];
            each(run, |value| combine(value, number));
        }
    }
}

/// Each sum runs through the rank in order with fused steps, as BLAS libraries do it.
#[inline(always)]
fn product(
    (left, right): (&[f32], &[f32]),
    rank: usize,
    (columns, start): (usize, usize),
    mut out: &mut [f32],
) {
    /// Enough sums to keep the processor busy, and few enough to stay in its registers.
    const SUMS: usize = 64;
    let (mut row, mut column) = (start / columns, start % columns);
    while !out.is_empty() {
        let factors = &left[row * rank..][..rank];
        let len = SUMS.min(out.len()).min(columns - column);
        let run = out.split_off_mut(..len).unwrap_or_default();
        if let Some(run) = run.first_chunk_mut() {
            let mut sums = [0.0; SUMS];
            for (at, factor) in factors.iter().enumerate() {
                let terms = &right[at * columns + column..][..SUMS];
                pairwise(&mut sums, terms, |sum, term| factor.mul_add(term, sum));
            }
            *run = sums;
        } else {
            run.fill(0.0);
            for (at, factor) in factors.iter().enumerate() {
                pairwise(run, &right[at * columns + column..], |sum, x| factor.mul_add(x, sum));
            }
        }
        (row, column) = if column + len == columns { (row + 1, 0) } else { (row, column + len) };
    }
}

#[inline(always)]
fn round_to_bf16(value: f32) -> f32 {
    let bits = value.to_bits();
    let rounded = f32::from_bits(bits.wrapping_add(0x7fff + (bits >> 16 & 1)) & 0xffff_0000);
    if value.is_nan() { value } else { rounded }
}

/// Adding a power of two that is 13 bits larger pushes out the bits that an `F16` lacks.
#[inline(always)]
fn round_to_f16(value: f32) -> f32 {
    let power = f32::from_bits(value.to_bits() & 0x7f80_0000);
    let larger = clamp(power, 1.0 / 16_384.0, 65_536.0) * 8192.0;
    let rounded = (value.abs() + larger) - larger;
    if rounded > 65_504.0 { f32::INFINITY } else { rounded }.copysign(value)
}

#[test]
fn rounding_equals_the_cast() {
    use shardstore_codec::{Element, cast};
    let lows = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xefff, 0xf000];
    let singles = (0..1 << 16).flat_map(|high: u32| lows.map(|low| high << 16 | low));
    let bytes: Vec<u8> = singles.clone().flat_map(u32::to_le_bytes).collect();
    for (to, round) in [(Element::F16, round_to_f16 as fn(_) -> _), (Element::BF16, round_to_bf16)]
    {
        let wanted = Dtype::Float(to).values(&cast(&bytes, Element::F32, to).unwrap());
        for (bits, wanted) in singles.clone().zip(wanted) {
            let got = round(f32::from_bits(bits));
            assert!(
                got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan(),
                "{bits:x}"
            );
        }
    }
}
