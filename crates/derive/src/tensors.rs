//! The tensors that a store offers, and the parts of them that are asked for.

use std::ops::Range;

/// What is known of a tensor without reading it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// Unique within its set.
    pub name: String,
    /// As `shardstore-formats` names it.
    pub dtype: String,
    /// Outermost dimension first.
    pub shape: Vec<u64>,
    /// Any number that it shares with the rest of its weight set, and with no other tensor.
    pub set: u32,
}

/// Tensors that can be read.
pub trait Tensors: Sync {
    /// The same list every time. A tensor is known by its place in it.
    fn list(&self) -> &[Tensor];

    /// Some of a tensor's bytes in row-major order, or `None` if they cannot be read.
    fn read(&self, tensor: usize, bytes: Range<u64>) -> Option<Vec<u8>>;
}

/// `count` runs of `len` bytes of a tensor. The first is at `start`, and they begin `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The tensor's place in its list.
    pub tensor: usize,
    /// Counted from the tensor's first byte.
    pub start: u64,
    /// Never zero.
    pub len: u64,
    /// At least `len`, and more unless there is only one run.
    pub stride: u64,
    /// Never zero.
    pub count: u64,
}

impl Span {
    pub(crate) fn new(tensor: usize, start: u64, len: u64, stride: u64, count: u64) -> Self {
        if stride == len || count == 1 {
            Self { tensor, start, len: len * count, stride: len * count, count: 1 }
        } else {
            Self { tensor, start, len, stride, count }
        }
    }

    /// The runs, in order.
    pub fn runs(self) -> impl Iterator<Item = Range<u64>> {
        (0..self.count)
            .map(move |run| self.start + run * self.stride)
            .map(move |at| at..at + self.len)
    }

    /// From the start of the first run to the end of the last.
    pub fn extent(self) -> Range<u64> {
        self.start..self.start + (self.count - 1) * self.stride + self.len
    }
}

/// A tensor seen as a stack of matrices. A vector is one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrix {
    pub stack: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Matrix {
    /// `None` if the tensor is empty, impossibly large, or has rows too long for a chunk.
    pub fn of(shape: &[u64]) -> Option<Self> {
        let count = shape.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent))?;
        let count = usize::try_from(count).ok().filter(|&count| count > 0 && count < 1 << 48)?;
        let extents: Vec<_> = shape.iter().filter(|&&n| n > 1).map(|&n| n as usize).collect();
        let matrix = match extents[..] {
            // Experts are stacked like this. A convolution's small kernels are not matrices.
            [stack, rows, columns] if columns >= 16 => Self { stack, rows, columns },
            [rows, ..] => Self { stack: 1, rows, columns: count / rows },
            [] => Self { stack: 1, rows: 1, columns: 1 },
        };
        (matrix.columns <= 1 << 20).then_some(matrix)
    }

    pub fn all_rows(self) -> usize {
        self.stack * self.rows
    }

    pub fn count(self) -> usize {
        self.all_rows() * self.columns
    }

    pub fn whole(self) -> Window {
        Window { top: 0, left: 0, rows: self.all_rows(), columns: self.columns }
    }
}

/// A rectangle of a tensor, whose rows are counted through the whole stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub top: usize,
    pub left: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Window {
    pub fn count(self) -> usize {
        self.rows * self.columns
    }

    /// Its top left part, of at most that many columns and about that many elements.
    pub fn corner(self, columns: usize, elements: usize) -> Self {
        let columns = columns.min(self.columns);
        Self { rows: self.rows.min(elements.div_ceil(columns)), columns, ..self }
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let (top, left) = (self.top.max(other.top), self.left.max(other.left));
        let bottom = (self.top + self.rows).min(other.top + other.rows);
        let right = (self.left + self.columns).min(other.left + other.columns);
        (top < bottom && left < right).then(|| Self {
            top,
            left,
            rows: bottom - top,
            columns: right - left,
        })
    }
}
