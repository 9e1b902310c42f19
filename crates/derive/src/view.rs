//! Views: parts of source tensors, laid out as a target has them.

use crate::dtype::Dtype;
use crate::program::{Operand, Order, Tile};
use crate::tensors::{Span, Window};

/// A rectangle of the target, and where one source has its elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patch {
    pub place: Window,
    pub source: usize,
    /// The source's element at the top left.
    pub start: usize,
    /// The length of the source's rows.
    pub stride: usize,
    pub transposed: bool,
    /// Its groups divide the rows.
    pub order: Order,
}

/// Patches that do not overlap, from sources of one dtype.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub dtype: Dtype,
    pub patches: Vec<Patch>,
}

impl View {
    /// The operand that is this window of the view, and the spans that make up its input.
    pub fn cut(&self, window: Window) -> (Operand, Vec<Span>) {
        let (mut tiles, mut spans) = (Vec::new(), Vec::new());
        let bytes = |elements: usize| self.dtype.bytes(elements as u64);
        for patch in &self.patches {
            let Some(part) = patch.place.overlap(window) else { continue };
            let (row, column) = (part.top - patch.place.top, part.left - patch.place.left);
            let tile = Tile {
                top: part.top - window.top,
                left: part.left - window.left,
                rows: part.rows,
                columns: part.columns,
                transposed: patch.transposed,
                order: patch.order,
                rows_above: row % patch.order.group(),
            };
            let line = row - tile.rows_above;
            let (start, len, count) = if patch.transposed {
                (column * patch.stride + line, tile.lines(), tile.columns)
            } else {
                (line * patch.stride + column, tile.columns, tile.lines())
            };
            let (start, stride) = (bytes(patch.start + start), bytes(patch.stride));
            spans.push(Span::new(patch.source, start, bytes(len), stride, count as u64));
            tiles.push(tile);
        }
        let as_it_stands = |tile: &Tile| {
            tile.columns == window.columns && !tile.transposed && tile.order == Order::KEPT
        };
        let rows: usize = tiles.iter().map(|tile| tile.rows).sum();
        if rows == window.rows && tiles.iter().all(as_it_stands) {
            tiles.clear();
        }
        (Operand { dtype: self.dtype, tiles }, spans)
    }
}
