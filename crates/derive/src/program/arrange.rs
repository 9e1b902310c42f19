//! Operands: an input's elements put in the output's order.

use std::borrow::Cow;

use shardstore_codec::vectorised;

use super::{Error, MAX_ELEMENTS};
use crate::dtype::Dtype;

const WRONG_LENGTH: Error = Error("an input has the wrong length");

/// A matrix that is made from one input.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    /// Never a block type.
    pub dtype: Dtype,
    /// Each takes the next bytes of the input. With none, the input is the matrix as it stands.
    pub tiles: Vec<Tile>,
}

/// Which line of the input each row takes.
///
/// Lines come in groups of `ways` stretches of `len` lines, and rows take from those stretches in
/// turn. llama.cpp's query and key have two stretches, which are the halves of a head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    pub ways: usize,
    pub len: usize,
}

impl Order {
    pub const KEPT: Self = Self { ways: 1, len: 1 };

    pub fn group(self) -> usize {
        self.ways * self.len
    }

    pub fn line_of(self, row: usize) -> usize {
        let within = row % self.group();
        row - within + within % self.ways * self.len + within / self.ways
    }

    fn inverse(self) -> Self {
        Self { ways: self.len, len: self.ways }
    }
}

/// A rectangle of an operand, and how the input holds it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub top: usize,
    pub left: usize,
    pub rows: usize,
    pub columns: usize,
    /// Whether the lines are the columns of the input, and not its rows.
    pub transposed: bool,
    pub order: Order,
    /// How many rows of the first group lie above the tile, and are dropped.
    pub rows_above: usize,
}

impl Tile {
    /// The most tiles in an operand.
    pub const MOST: usize = 4096;

    /// How many lines the input holds, which is whole groups.
    pub fn lines(&self) -> usize {
        (self.rows_above + self.rows).next_multiple_of(self.order.group())
    }

    /// Where a line begins in an operand of that many columns, unless it is dropped.
    fn place_of(&self, line: usize, columns: usize) -> Option<usize> {
        let row = self.order.inverse().line_of(line).checked_sub(self.rows_above)?;
        (row < self.rows).then(|| (self.top + row) * columns + self.left)
    }
}

impl Operand {
    /// The matrix's bytes, row by row. What no tile covers is zero.
    pub fn arrange<'a>(
        &self,
        mut input: &'a [u8],
        (rows, columns): (usize, usize),
    ) -> Result<Cow<'a, [u8]>, Error> {
        let width = self.dtype.block().bytes;
        if rows.saturating_mul(columns) > MAX_ELEMENTS {
            return Err(Error("an operand is too large"));
        }
        let len = rows * columns * width;
        if self.tiles.is_empty() {
            return if input.len() == len { Ok(Cow::Borrowed(input)) } else { Err(WRONG_LENGTH) };
        }
        let mut out = vec![0; len];
        for tile in &self.tiles {
            if tile.top + tile.rows > rows || tile.left + tile.columns > columns {
                return Err(Error("a tile leaves its operand"));
            }
            let tile_len = tile.lines().saturating_mul(tile.columns * width);
            let bytes = input.split_off(..tile_len).ok_or(WRONG_LENGTH)?;
            match width {
                1 => place::<1>(tile, bytes, &mut out, columns),
                2 => place::<2>(tile, bytes, &mut out, columns),
                4 => place::<4>(tile, bytes, &mut out, columns),
                _ => place::<8>(tile, bytes, &mut out, columns),
            }
        }
        if input.is_empty() { Ok(Cow::Owned(out)) } else { Err(WRONG_LENGTH) }
    }
}

fn place<const W: usize>(tile: &Tile, input: &[u8], out: &mut [u8], columns: usize) {
    let (input, out) = (input.as_chunks::<W>().0, out.as_chunks_mut::<W>().0);
    if tile.transposed {
        return vectorised(
            #[inline(always)]
            || transpose(tile, input, out, columns),
        );
    }
    for (line, elements) in input.chunks_exact(tile.columns).enumerate() {
        if let Some(at) = tile.place_of(line, columns) {
            out[at..][..tile.columns].copy_from_slice(elements);
        }
    }
}

/// Goes through a small square, since rows that lie a power of two apart evict each other from
/// the cache if they are read or written an element at a time.
#[inline(always)]
fn transpose<const W: usize>(tile: &Tile, input: &[[u8; W]], out: &mut [[u8; W]], columns: usize) {
    const SIDE: usize = 32;
    let lines = tile.lines();
    let mut square = [[[0; W]; SIDE]; SIDE];
    for first_line in (0..lines).step_by(SIDE) {
        let height = SIDE.min(lines - first_line);
        let places: [_; SIDE] = std::array::from_fn(|at| tile.place_of(first_line + at, columns));
        for first_column in (0..tile.columns).step_by(SIDE) {
            let width = SIDE.min(tile.columns - first_column);
            for (column, slots) in square[..width].iter_mut().enumerate() {
                let elements = &input[(first_column + column) * lines + first_line..];
                match elements.first_chunk() {
                    Some(whole) => *slots = *whole,
                    None => slots[..height].copy_from_slice(&elements[..height]),
                }
            }
            for (line, place) in places[..height].iter().enumerate() {
                let Some(place) = place else { continue };
                let slots = &mut out[place + first_column..][..width];
                if let Some(whole) = slots.first_chunk_mut::<SIDE>() {
                    (0..SIDE).for_each(|column| whole[column] = square[column][line]);
                } else {
                    (0..width).for_each(|column| slots[column] = square[column][line]);
                }
            }
        }
    }
}
