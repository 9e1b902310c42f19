//! Tensors that are made of pieces: the ranks' parts of a sharded save, or one strided view.
//!
//! Positions and strides count elements of [`element_len`] bytes. A position in a tensor is an
//! index into its elements in row-major order.

use std::ops::Range;

use crate::dtype::dtype_bits;

/// The bytes that pieces count as one element. Packed, quantised and unknown types go by the byte.
pub fn element_len(dtype: &str) -> u64 {
    dtype_bits(dtype).filter(|bits| bits % 8 == 0).map_or(1, |bits| u64::from(bits) / 8)
}

/// A tensor as a loader sees it, wherever its elements lie.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PiecedTensor {
    /// Unique among the weights of its set, and among the set's training state.
    pub name: String,
    /// The safetensors name where there is one.
    pub dtype: String,
    /// Of the whole tensor, outermost dimension first.
    pub shape: Vec<u64>,
    /// Further names of the very same tensor.
    pub aliases: Vec<String>,
    /// Whether it is an optimiser's or a trainer's, and not the model's.
    pub training_state: bool,
    /// They hold each element once, lie inside their files, and are sorted by `start`.
    pub pieces: Vec<Piece>,
}

impl PiecedTensor {
    /// The size of the whole tensor.
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(Piece::elements).sum::<u64>() * element_len(&self.dtype)
    }
}

/// Some elements of a tensor, and where a file holds them. Never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    /// The file's place among those of its weight set.
    pub file: u32,
    /// The byte of the file at which the first element lies.
    pub offset: u64,
    /// The position of that element in the tensor.
    pub start: u64,
    /// Outermost first. The last has a `tensor_stride` of 1, and no row reaches into the next.
    pub axes: Vec<Axis>,
}

/// One direction in which a piece extends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    /// The number of steps.
    pub len: u64,
    /// The elements that one step passes in the file.
    pub file_stride: u64,
    /// The elements that one step passes in the tensor.
    pub tensor_stride: u64,
}

/// Elements of a piece that are neighbours in the tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    /// The position of the first in the tensor.
    pub in_tensor: u64,
    /// How many elements after the piece's `offset` it lies in the file.
    pub in_file: u64,
    /// How many there are.
    pub len: u64,
}

impl Piece {
    /// The `len` elements from `start`, one after another in the file. `len` is not zero.
    pub fn of_range(file: u32, offset: u64, start: u64, len: u64) -> Self {
        Self { file, offset, start, axes: vec![Axis { len, file_stride: 1, tensor_stride: 1 }] }
    }

    /// The box of `sizes` at `corner` of a tensor of `shape`. Without `file_strides`, the file has
    /// it in row-major order. `None` if the box is empty, leaves the tensor or overflows.
    pub fn of_box(
        (file, offset): (u32, u64),
        shape: &[u64],
        corner: &[u64],
        sizes: &[u64],
        file_strides: Option<&[u64]>,
    ) -> Option<Self> {
        let ranks = [corner.len(), sizes.len(), file_strides.map_or(shape.len(), <[_]>::len)];
        if ranks != [shape.len(); 3] {
            return None;
        }
        // Built innermost first, from one element.
        let mut axes = vec![Axis { len: 1, file_stride: 1, tensor_stride: 1 }];
        let (mut start, mut tensor_stride, mut dense_stride) = (0u64, 1u64, 1u64);
        for at in (0..shape.len()).rev() {
            let len = sizes[at];
            if len == 0 || corner[at].checked_add(len)? > shape[at] {
                return None;
            }
            let next_stride = tensor_stride.checked_mul(shape[at])?;
            let file_stride = file_strides.map_or(dense_stride, |strides| strides[at]);
            let inner = axes.last_mut()?;
            let continues = inner.tensor_stride * inner.len == tensor_stride;
            if len > 1 && continues && inner.len == 1 {
                (inner.len, inner.file_stride) = (len, file_stride);
            } else if continues && inner.file_stride.checked_mul(inner.len) == Some(file_stride) {
                inner.len *= len;
            } else if len > 1 {
                axes.push(Axis { len, file_stride, tensor_stride });
            }
            start += corner[at] * tensor_stride;
            (tensor_stride, dense_stride) = (next_stride, dense_stride * len);
        }
        axes.reverse();
        let piece = Self { file, offset, start, axes };
        piece.file_extent().map(|_| piece)
    }

    /// The number of its elements.
    pub fn elements(&self) -> u64 {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// How many elements of the file lie from its first to its last. `None` if that overflows.
    pub fn file_extent(&self) -> Option<u64> {
        self.axes.iter().try_fold(1u64, |extent, axis| {
            extent.checked_add(axis.len.checked_sub(1)?.checked_mul(axis.file_stride)?)
        })
    }

    /// The position in the tensor that follows its last element.
    pub fn end(&self) -> u64 {
        let reach = self.axes.iter().map(|axis| (axis.len - 1) * axis.tensor_stride);
        self.start + reach.sum::<u64>() + 1
    }

    /// Whether the file has its elements in the tensor's order, with nothing between them.
    pub fn is_dense(&self) -> bool {
        let mut stride = 1;
        self.axes.iter().rev().all(|axis| {
            let follows = axis.len == 1 || axis.file_stride == stride;
            stride *= axis.len;
            follows
        })
    }

    /// How far apart the elements of a [`Run`] lie in the file.
    pub fn step(&self) -> u64 {
        self.axes.last().map_or(1, |axis| axis.file_stride)
    }

    /// How many of its elements come before `position` in the tensor.
    pub fn count_before(&self, position: u64) -> u64 {
        let (mut rest, mut count, mut inner) =
            (position.saturating_sub(self.start), 0, self.elements());
        for axis in &self.axes {
            let steps = rest / axis.tensor_stride;
            if steps >= axis.len {
                return count + inner;
            }
            inner /= axis.len;
            count += steps * inner;
            rest -= steps * axis.tensor_stride;
        }
        count
    }

    /// Its elements that lie at `positions` of the tensor, in order.
    pub fn runs_at(&self, positions: Range<u64>) -> impl Iterator<Item = Run> + '_ {
        self.runs(self.count_before(positions.start)..self.count_before(positions.end))
    }

    /// Its elements of these `numbers`, where they are counted in the tensor's order.
    pub fn runs(&self, mut numbers: Range<u64>) -> impl Iterator<Item = Run> + '_ {
        let row_len = self.axes.last().map_or(1, |axis| axis.len);
        std::iter::from_fn(move || {
            let mut rest = (!numbers.is_empty()).then_some(numbers.start)?;
            let len = (row_len - rest % row_len).min(numbers.end - rest);
            let mut run = Run { in_tensor: self.start, in_file: 0, len };
            for axis in self.axes.iter().rev() {
                run.in_tensor += rest % axis.len * axis.tensor_stride;
                run.in_file += rest % axis.len * axis.file_stride;
                rest /= axis.len;
            }
            numbers.start += len;
            Some(run)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_box_of_a_small_tensor_agrees_with_plain_indexing() {
        let shape = [3, 2, 4];
        let spans =
            |extent: u64| (0..extent).flat_map(move |a| (a + 1..=extent).map(move |b| a..b));
        for (x, y) in spans(3).flat_map(|x| spans(2).map(move |y| (x.clone(), y))) {
            for (z, is_reversed) in spans(4).flat_map(|z| [(z.clone(), false), (z, true)]) {
                let corner = [x.start, y.start, z.start];
                let sizes @ [a, b, c] = [x.end - x.start, y.end - y.start, z.end - z.start];
                let strides = if is_reversed { [1, a, a * b] } else { [b * c, c, 1] };
                let piece = Piece::of_box((0, 0), &shape, &corner, &sizes, Some(&strides)).unwrap();
                let all = (0..a * b * c).map(|number| {
                    let (i, j, k) = (number / c / b, number / c % b, number % c);
                    let in_file = i * strides[0] + j * strides[1] + k * strides[2];
                    ((x.start + i) * 8 + (y.start + j) * 4 + z.start + k, in_file)
                });
                assert!(is_reversed || piece.is_dense());
                for wanted in spans(24) {
                    let step = piece.step();
                    let found = piece.runs_at(wanted.clone()).flat_map(|run| {
                        (0..run.len).map(move |at| (run.in_tensor + at, run.in_file + at * step))
                    });
                    assert!(found.eq(all.clone().filter(|it| wanted.contains(&it.0))), "{piece:?}");
                }
            }
        }
    }

    #[test]
    fn whole_rows_are_one_run() {
        let piece = Piece::of_box((1, 64), &[8, 1, 5], &[2, 0, 0], &[3, 1, 5], None);
        assert_eq!(piece, Some(Piece::of_range(1, 64, 10, 15)));
    }
}
