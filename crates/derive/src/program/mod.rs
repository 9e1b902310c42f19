//! Programs: operands that are arranged from the inputs, steps on a stack of values, and a dtype.

mod arrange;
mod machine;
mod wire;

use shardstore_codec::{MAX_CHUNK_LEN, cast_into, with_standard_floats};

pub(crate) use self::arrange::{Operand, Order, Tile};
use self::machine::Machine;
use crate::blocks::{self, Method, Side};
use crate::dtype::Dtype;

/// The most inputs that a program takes.
pub const MAX_INPUTS: usize = 4;

/// The most elements that a program makes, or reads from one input.
pub const MAX_ELEMENTS: usize = 16 << 20;

/// The longest inner dimension of a product. It bounds the time that a program takes.
pub(crate) const MAX_RANK: usize = 512;

const MAX_STEPS: usize = 16;

/// A program that no encoder wrote, or that does not fit its inputs or length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("damaged program: {0}")]
pub struct Error(pub(crate) &'static str);

/// Runs a program, which gives `len` bytes. Every processor gives the same ones.
pub fn run(program: &[u8], inputs: &[&[u8]], len: usize) -> Result<Vec<u8>, Error> {
    if len > MAX_CHUNK_LEN {
        return Err(Error("the chunk is too long"));
    }
    Program::read(program, len)?.run(inputs)
}

/// The program that casts input 0, of any length, if both dtypes are floats.
pub fn cast_program(from: &str, to: &str) -> Option<Vec<u8>> {
    let float = |name| Dtype::named(name).filter(|dtype| matches!(dtype, Dtype::Float(_)));
    let operands = vec![Operand { dtype: float(from)?, tiles: Vec::new() }];
    Some(Program::new(float(to)?, (0, 1), operands, vec![Step::Load(0)]).write())
}

/// What a program does to its stack, for each element on its own.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// Pushes an operand.
    Load(usize),
    /// Pushes the matrix product of an operand and the one after it, which share `rank`.
    Product {
        left: usize,
        rank: usize,
    },
    RoundToF16,
    RoundToBf16,
    Add,
    /// Takes the top from what is under it.
    Subtract,
    /// Adds a multiple of the top to what is under it, with one rounding.
    AddMultiple(f32),
    Scale(f32),
    MultiplyBy(Grid),
    DivideBy(Grid),
    /// Rounds to an integer, and adds the zero point.
    Shift(Grid),
    Multiply,
    /// Takes the square root.
    Root,
    /// Adds a constant.
    Offset(f32),
}

/// A number for each cell of a grid that lies over the output.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Grid {
    pub cell_rows: usize,
    pub cell_columns: usize,
    /// How many rows of the first cells lie above the output.
    pub rows_above: usize,
    pub numbers: Vec<f32>,
}

impl Grid {
    /// How many cells lie across an output of that many columns.
    pub fn across(&self, columns: usize) -> usize {
        columns.div_ceil(self.cell_columns)
    }

    /// How many lie over all of it.
    pub fn cells(&self, (rows, columns): (usize, usize)) -> usize {
        (self.rows_above + rows).div_ceil(self.cell_rows) * self.across(columns)
    }

    /// Cuts the `len` elements from `start` into runs that each lie in one cell, and gives each
    /// run's length and cell.
    #[inline(always)]
    pub fn runs(
        &self,
        columns: usize,
        start: usize,
        mut len: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        let (mut row, mut column) = (start / columns + self.rows_above, start % columns);
        let mut cell = row / self.cell_rows * self.across(columns) + column / self.cell_columns;
        let mut room = self.cell_columns - column % self.cell_columns;
        std::iter::from_fn(move || {
            let run = (room.min(columns - column).min(len), cell);
            (len, column, cell, room) = (len - run.0, column + run.0, cell + 1, self.cell_columns);
            if column == columns {
                (row, column) = (row + 1, 0);
                cell = row / self.cell_rows * self.across(columns);
            }
            (run.0 > 0).then_some(run)
        })
    }
}

pub(crate) struct Program {
    pub dtype: Dtype,
    /// The output's rows and columns.
    pub shape: (usize, usize),
    pub operands: Vec<Operand>,
    pub steps: Vec<Step>,
    /// Only block types have a use for these two.
    pub method: Method,
    pub side: Side,
}

impl Program {
    pub fn new(
        dtype: Dtype,
        shape: (usize, usize),
        operands: Vec<Operand>,
        steps: Vec<Step>,
    ) -> Self {
        Self { dtype, shape, operands, steps, method: Method::Stored, side: Side::default() }
    }

    fn elements(&self) -> usize {
        self.shape.0 * self.shape.1
    }

    pub fn run(&self, inputs: &[&[u8]]) -> Result<Vec<u8>, Error> {
        let mut out = vec![0; self.dtype.bytes(self.elements() as u64) as usize];
        if let ([Step::Load(0)], [operand], [input], Dtype::Float(to)) =
            (&self.steps[..], &self.operands[..], inputs, self.dtype)
            && let Dtype::Float(from) = operand.dtype
        {
            // With no arithmetic, a NaN can keep its payload and an F64 its low bits.
            let arranged = operand.arrange(input, self.shape)?;
            if from == to {
                return Ok(arranged.into_owned());
            }
            cast_into(&arranged, from, to, &mut out);
            return Ok(out);
        }
        self.evaluate(inputs, |start, values| {
            let bytes = &mut out[self.bytes_of(start, values.len())];
            if let Dtype::Blocks(kind) = self.dtype {
                let side = (&self.side, start / kind.elements());
                blocks::quantise((kind, self.method), values, side, bytes);
            } else {
                shardstore_codec::vectorised(
                    #[inline(always)]
                    || self.dtype.store(values, bytes),
                );
            }
        })?;
        Ok(out)
    }

    /// Fills in the side data with which a block type comes nearest to `target`.
    pub fn describe(&mut self, inputs: &[&[u8]], target: &[u8]) -> Result<(), Error> {
        let mut side = Side::default();
        if let Dtype::Blocks(kind) = self.dtype
            && self.method != Method::Again
        {
            self.evaluate(inputs, |start, values| {
                let target = &target[self.bytes_of(start, values.len())];
                blocks::describe((kind, self.method), values, target, &mut side);
            })?;
        }
        self.side = side;
        Ok(())
    }

    /// What the steps give, before it is written in the output's dtype.
    pub fn values(&self, inputs: &[&[u8]]) -> Result<Vec<f32>, Error> {
        let mut all = Vec::with_capacity(self.elements());
        self.evaluate(inputs, |_, values| all.extend_from_slice(values))?;
        Ok(all)
    }

    fn bytes_of(&self, start: usize, len: usize) -> std::ops::Range<usize> {
        self.dtype.bytes(start as u64) as usize..self.dtype.bytes((start + len) as u64) as usize
    }

    /// Hands over the values in runs of whole blocks, each with the position of its first.
    fn evaluate(&self, inputs: &[&[u8]], take: impl FnMut(usize, &[f32])) -> Result<(), Error> {
        with_standard_floats(|| Machine::new(self, inputs).map(|machine| machine.run(take)))
    }
}
