//! The tensor whose source is sought, and the scales that its siblings may hold for it.

use std::sync::Arc;

use super::names::stem;
use super::pages::Pages;
use crate::dtype::Dtype;
use crate::scaling::Scaling;
use crate::tensors::{Matrix, Span, Tensor, Tensors, Window};

/// Scales are held in memory, so there is a limit to them.
const MOST_SCALES: usize = 16 << 20;

const MOST_SIBLINGS: usize = 32;

pub(super) struct Target<'a> {
    pub index: usize,
    pub name: &'a str,
    pub dtype: Dtype,
    pub matrix: Matrix,
    /// The ways in which its siblings can be read as scales, the likeliest first.
    pub scalings: Vec<Arc<Scaling>>,
}

impl<'a> Target<'a> {
    /// `by_name` lists all targets by set and name.
    pub fn new(index: usize, pages: &mut Pages<'a>, by_name: &[usize]) -> Option<Self> {
        let list = pages.tensors.list();
        let tensor = list.get(index)?;
        let (dtype, matrix) = (Dtype::named(&tensor.dtype)?, Matrix::of(&tensor.shape)?);
        if !matrix.columns.is_multiple_of(dtype.block().elements) {
            return None;
        }
        let mut target = Self { index, name: &tensor.name, dtype, matrix, scalings: Vec::new() };
        if dtype.is_scaled() {
            let stem = stem(target.name);
            let first =
                by_name.partition_point(|&at| (list[at].set, &*list[at].name) < (tensor.set, stem));
            let siblings = by_name[first..].iter().copied().take(MOST_SIBLINGS).filter(|&at| {
                at != index && list[at].set == tensor.set && list[at].name.starts_with(stem)
            });
            target.read_scalings(&siblings.collect::<Vec<_>>(), pages);
        }
        (matches!(dtype, Dtype::Float(_) | Dtype::Blocks(_)) || !target.scalings.is_empty())
            .then_some(target)
    }

    fn read_scalings(&mut self, siblings: &[usize], pages: &mut Pages) {
        let list = pages.tensors.list();
        let own_stem = stem(self.name).len();
        let says = |at: usize, word: &str| list[at].name[own_stem..].contains(word);
        let mut scales: Vec<_> = siblings.to_vec();
        scales.retain(|&at| matches!(Dtype::named(&list[at].dtype), Some(Dtype::Float(_))));
        scales.retain(|&at| !says(at, "bias") && !says(at, "zero"));
        scales.sort_by_key(|&at| (!says(at, "scale"), !says(at, "weight")));
        for at in scales.into_iter().take(2) {
            let cells = self.cell_sizes(&list[at]);
            let Some(scales) = cells.first().and_then(|_| read_all(at, pages)) else { continue };
            let is_zero_point =
                |&&other: &&usize| says(other, "zero") && list[other].shape == list[at].shape;
            let zero_tensor = siblings.iter().find(is_zero_point).copied();
            let zero_points = (zero_tensor.and_then(|at| read_all(at, pages)))
                .filter(|points| points.iter().any(|&point| point != 0.0));
            // Most store the step between codes, some its inverse, and some the largest value.
            let readings: [fn(f32) -> f32; 3] = [|x| x, f32::recip, |x| x / 127.0];
            for reading in readings {
                for &(cell_rows, cell_columns) in &cells {
                    self.scalings.push(Arc::new(Scaling {
                        cell_rows,
                        cell_columns,
                        across: self.matrix.columns.div_ceil(cell_columns),
                        scales: scales.iter().copied().map(reading).collect(),
                        zero_points: zero_points.clone(),
                        tensors: [at].into_iter().chain(zero_tensor).collect(),
                    }));
                }
            }
        }
    }

    /// The rows and columns of the cells for which a tensor could have a number each.
    fn cell_sizes(&self, scales: &Tensor) -> Vec<(usize, usize)> {
        let Some(count) = Matrix::of(&scales.shape).map(Matrix::count) else { return Vec::new() };
        let grids = match scales.shape[..] {
            [] | [_] => vec![(count, 1), (1, count)],
            [.., across] => vec![(count / across as usize, across as usize)],
        };
        // Blocks are mostly a power of two long, and the last may be cut short. Two cells over 192
        // rows may be 128 or 96 long, and only the values can tell.
        let lens = |len: usize, cells: usize| {
            let even = len.div_ceil(cells);
            let mut lens = vec![even.next_power_of_two().min(len), even];
            lens.dedup();
            lens.retain(|&cell| len.div_ceil(cell) == cells);
            lens
        };
        let mut sizes: Vec<_> = (grids.into_iter())
            .flat_map(|(down, across)| {
                let widths = lens(self.matrix.columns, across);
                (lens(self.matrix.all_rows(), down).into_iter())
                    .flat_map(move |rows| widths.clone().into_iter().map(move |it| (rows, it)))
            })
            .filter(|&(rows, columns)| count <= MOST_SCALES && rows * columns >= 16)
            .collect();
        sizes.dedup();
        sizes
    }

    /// The bytes of a window whose sides lie between blocks.
    pub fn bytes(&self, window: Window, pages: &mut Pages) -> Option<Vec<u8>> {
        let bytes = |elements: usize| self.dtype.bytes(elements as u64);
        let start = bytes(window.top * self.matrix.columns + window.left);
        let (len, stride) = (bytes(window.columns), bytes(self.matrix.columns));
        pages.gather(&[Span::new(self.index, start, len, stride, window.rows as u64)])
    }

    /// The values of any window, under one of the scalings if there are any.
    pub fn values(&self, window: Window, scaling: usize, pages: &mut Pages) -> Option<Vec<f32>> {
        let block = self.dtype.block().elements;
        let before = window.left % block;
        let columns = (before + window.columns).next_multiple_of(block);
        let blocks = self.bytes(Window { left: window.left - before, columns, ..window }, pages)?;
        let rows = self.dtype.values(&blocks);
        let rows = rows.chunks(columns).map(|row| &row[before..][..window.columns]);
        let mut values = rows.collect::<Vec<_>>().concat();
        if let Some(scaling) = self.scalings.get(scaling) {
            scaling.apply(window, &mut values);
        }
        Some(values)
    }
}

fn read_all(tensor: usize, pages: &mut Pages) -> Option<Vec<f32>> {
    let about = &pages.tensors.list()[tensor];
    let count = Matrix::of(&about.shape)?.count();
    if about.dtype.ends_with("8_VARINT") {
        return read_varints(tensor, count, pages.tensors);
    }
    let dtype = Dtype::named(&about.dtype)?;
    let len = dtype.bytes(count as u64);
    let values = dtype.values(&pages.gather(&[Span::new(tensor, 0, len, len, 1)])?);
    (values.len() == count).then_some(values)
}

/// ONNX keeps zero points as protobuf's varints, of one to ten bytes each.
fn read_varints(tensor: usize, count: usize, tensors: &dyn Tensors) -> Option<Vec<f32>> {
    let (mut values, mut number, mut shift, mut start) = (Vec::new(), 0u64, 0, 0);
    while values.len() < count {
        // The length is not known, but each missing value has at least one more byte.
        let end = start + (count - values.len()) as u64;
        let bytes = tensors.read(tensor, start..end)?;
        for &byte in bytes.get(..(end - start) as usize)? {
            number |= u64::from(byte & 0x7f).checked_shl(shift)?;
            shift += 7;
            if byte < 0x80 {
                values.push(number as i32 as f32);
                (number, shift) = (0, 0);
            }
        }
        start = end;
    }
    Some(values)
}
