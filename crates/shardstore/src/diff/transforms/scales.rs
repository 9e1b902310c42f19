//! The tensors that hold the scales and zero points of an 8-bit weight.
//!
//! They are known by name and shape alone. So no data is read to find them, and they apply even
//! where the other side has nothing like the weight.

use std::ops::Range;

use shardstore_formats::{element_len, read_values};

use crate::diff::contents::Contents;
use crate::{Result, Tensor};

/// The naming schemes. Each has the ending of a weight's name, the ending that replaces it in the
/// name of its scales, and the number by which the stored scales must be divided.
const NAMINGS: [(&str, &str, f32); 7] = [
    ("", "_scale_inv", 1.0),
    ("", "_scale", 1.0),
    (".weight", ".scale", 1.0),
    (".weight", ".scale_weight", 1.0),
    (".weight", ".SCB", 127.0),
    ("._data", "._scale", 1.0),
    (ONNX_ENDING, "_scale", 1.0),
];
const ONNX_ENDING: &str = "_quantized";

/// Zero points of varying length are read whole.
const MAX_VARINT_BYTES: u64 = 4 << 20;

/// An element's value is `(code - zero point) * scale`, with the numbers of its cell.
#[derive(Clone)]
pub(in crate::diff) struct Scales<'a> {
    scales: &'a Tensor,
    zero_points: Option<&'a Tensor>,
    naming: usize,
    /// For each axis of the weight, its length and that of a cell.
    axes: Vec<(u64, u64)>,
}

impl<'a> Scales<'a> {
    /// `set` is sorted by name.
    pub fn of(weight: &Tensor, set: &'a [Tensor]) -> Option<Self> {
        let is_integer = matches!(&*weight.dtype, "I8" | "U8");
        if weight.bytes == 0 || !(is_integer || weight.dtype.starts_with("F8_E")) {
            return None;
        }
        let named = |name: &str| {
            let found = &set[set.binary_search_by(|it| it.name.as_str().cmp(name)).ok()?];
            found.aliases.is_empty().then_some(found)
        };
        NAMINGS.iter().enumerate().find_map(|(naming, (ending, replacement, _))| {
            let stem = weight.name.strip_suffix(ending)?;
            let scales = named(&format!("{stem}{replacement}"))?;
            let zero_points = named(&format!("{stem}_zero_point"));
            // Bytes with narrow scales, or unsigned ones with no zero point, are packed 4-bit codes.
            let is_understood = match &*scales.dtype {
                "F32" | "F16" | "BF16" => weight.dtype != "U8" || zero_points.is_some(),
                dtype => dtype == "F8_E8M0" && !is_integer,
            };
            let fits = |points: &Tensor| {
                let is_short_list = is_varint(points) && points.bytes <= MAX_VARINT_BYTES;
                count(points) == count(scales) && (is_short_list || is_number(points))
            };
            let axes = cells(&weight.shape, &scales.shape, *ending == ONNX_ENDING)?;
            (is_understood && zero_points.is_none_or(fits)).then_some(Self {
                scales,
                zero_points,
                naming,
                axes,
            })
        })
    }

    pub fn tensors(&self) -> impl Iterator<Item = &'a Tensor> + use<'a> {
        [self.scales].into_iter().chain(self.zero_points)
    }

    pub fn has_cells_of(&self, other: &Self) -> bool {
        self.axes == other.axes
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let content = |it: &'a Tensor| (&it.dtype, &it.shape, it.blake3);
        self.naming == other.naming && self.tensors().map(content).eq(other.tensors().map(content))
    }

    /// Calls `apply` with the place among `elements`, the scale and the zero point of each run that
    /// lies in one cell.
    pub fn for_each_run(
        &self,
        side: &Contents,
        elements: Range<u64>,
        mut apply: impl FnMut(Range<usize>, f32, f32),
    ) -> Result<()> {
        let cells = || self.runs(elements.clone()).map(|(_, cell)| cell);
        let Some((first, last)) = cells().min().zip(cells().max()) else { return Ok(()) };
        let read = |tensor| numbers(side, tensor, first..last + 1);
        let (scales, zero_points) = (read(self.scales)?, self.zero_points.map(read).transpose()?);
        for (run, cell) in self.runs(elements.clone()) {
            let [start, end] = [run.start, run.end].map(|at| (at - elements.start) as usize);
            let cell = (cell - first) as usize;
            let zero_point = zero_points.as_ref().map_or(0.0, |points| points[cell]);
            apply(start..end, scales[cell] / NAMINGS[self.naming].2, zero_point);
        }
        Ok(())
    }

    fn runs(&self, mut elements: Range<u64>) -> impl Iterator<Item = (Range<u64>, u64)> {
        std::iter::from_fn(move || {
            let start = Some(elements.start).filter(|_| !elements.is_empty())?;
            let (mut rest, mut cell, mut cells_within) = (start, 0, 1);
            for &(len, cell_len) in self.axes.iter().rev() {
                cell += rest % len / cell_len * cells_within;
                (rest, cells_within) = (rest / len, cells_within * len.div_ceil(cell_len));
            }
            let (len, cell_len) = self.axes.last().copied().unwrap_or((1, 1));
            let column = start % len;
            elements.start += (cell_len - column % cell_len).min(len - column);
            Some((start..elements.start.min(elements.end), cell))
        })
    }
}

/// The length of each axis and of a cell along it. A one-dimensional list has a scale for each row,
/// or for each column in ONNX, whose matrices are transposed.
fn cells(weight: &[u64], scales: &[u64], prefers_columns: bool) -> Option<Vec<(u64, u64)>> {
    let mut counts = vec![1; weight.len()];
    match *scales {
        _ if scales.iter().all(|&len| len == 1) => {}
        _ if scales.len() == weight.len() => counts = scales.to_vec(),
        [len] => {
            let ends = [0, weight.len().checked_sub(1)?];
            let ends = if prefers_columns { [ends[1], ends[0]] } else { ends };
            counts[ends.into_iter().find(|&axis| weight[axis] == len)?] = len;
        }
        _ => return None,
    }
    let cell = |(&len, count): (&u64, u64)| {
        // Blocks are mostly a power of two long, and the last may be cut short.
        let even = len.checked_div(count)?.max(1);
        let lens = [len.div_ceil(count).checked_next_power_of_two()?, even];
        Some((len, lens.into_iter().find(|&cell| len.div_ceil(cell) == count)?))
    };
    weight.iter().zip(counts).map(cell).collect()
}

fn count(tensor: &Tensor) -> Option<u64> {
    tensor.shape.iter().try_fold(1u64, |count, &len| count.checked_mul(len))
}

fn is_varint(tensor: &Tensor) -> bool {
    matches!(&*tensor.dtype, "I8_VARINT" | "U8_VARINT")
}

fn is_number(tensor: &Tensor) -> bool {
    matches!(&*tensor.dtype, "I8" | "U8" | "I32" | "F32" | "F16" | "BF16" | "F8_E4M3")
}

fn numbers(side: &Contents, tensor: &Tensor, elements: Range<u64>) -> Result<Vec<f32>> {
    let len = (elements.end - elements.start) as usize;
    if is_varint(tensor) {
        let bytes = side.read_tensor(tensor, 0..tensor.bytes)?;
        // Each number has 8 bits, which lie in the first two of its bytes.
        let numbers = bytes.split_inclusive(|&byte| byte < 0x80).map(|bytes| {
            let low = bytes[0] & 0x7f | bytes.get(1).map_or(0, |next| next << 7);
            if tensor.dtype.starts_with('I') { f32::from(low as i8) } else { f32::from(low) }
        });
        let missing = std::iter::repeat(f32::NAN);
        return Ok(numbers.skip(elements.start as usize).chain(missing).take(len).collect());
    }
    let (width, mut values) = (element_len(&tensor.dtype), Vec::with_capacity(len));
    let bytes = side.read_tensor(tensor, elements.start * width..elements.end * width)?;
    read_values(&tensor.dtype, &bytes, &mut values);
    Ok(values.into_iter().map(|value| value as f32).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_follow_from_the_two_shapes() {
        let lens = |weight: &[u64], scales: &[u64], onnx| {
            cells(weight, scales, onnx).map(|axes| Vec::from_iter(axes.iter().map(|it| it.1)))
        };
        assert_eq!(lens(&[192, 576], &[2, 5], false), Some(vec![128, 128]));
        assert_eq!(lens(&[3, 8, 480], &[3, 8, 5], false), Some(vec![1, 1, 96]));
        assert_eq!(lens(&[8, 8], &[8], false), Some(vec![1, 8]));
        assert_eq!(lens(&[8, 8], &[8], true), Some(vec![8, 1]));
        assert_eq!(lens(&[8, 16], &[], false), Some(vec![8, 16]));
        for scales in [&[3][..], &[9, 1], &[0, 1], &[2, 2, 2]] {
            assert_eq!(lens(&[8, 16], scales, false), None, "{scales:?}");
        }
    }
}
