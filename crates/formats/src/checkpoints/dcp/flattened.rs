//! Megatron's flattened tensors, which its distributed optimiser wrote up to version 0.14.
//!
//! A tensor is cut into a grid of equal blocks, and each block is flattened. What is saved has the
//! grid's shape and one more dimension, along which a piece is any range of a block's elements.

use crate::checkpoints::stored::Stored;
use crate::dtype::element_count;
use crate::pieces::{Piece, element_len};

/// The pieces of a tensor of `shape` that `stored` holds, which lies at `corner` of `saved_shape`.
pub(super) fn pieces(
    (file, stored): (u32, &Stored),
    shape: &[u64],
    saved_shape: &[u64],
    corner: &[u64],
) -> Option<Vec<Piece>> {
    let (&block_len, grid) = saved_shape.split_last().filter(|it| it.1.len() == shape.len())?;
    let block = shape
        .iter()
        .zip(grid)
        .map(|(extent, count)| extent.checked_div(*count).filter(|it| it * count == *extent));
    let block: Vec<u64> = block.collect::<Option<_>>()?;
    let range = stored.as_box(file, saved_shape, corner).filter(Piece::is_dense)?;
    let (first, count) = (*corner.last()?, *stored.shape.last()?);
    if !stored.is_plain() || range.elements() != count || element_count(&block)? != block_len {
        return None;
    }

    let (mut pieces, mut at) = (Vec::new(), first);
    while at < first + count {
        // The largest box that begins here and follows the block's order.
        let (mut box_corner, mut sizes) = (vec![0; block.len()], vec![1; block.len()]);
        let (mut stride, mut can_grow) = (1, true);
        for axis in (0..block.len()).rev() {
            let position = at / stride % block[axis];
            box_corner[axis] = corner[axis] * block[axis] + position;
            if can_grow {
                sizes[axis] = (block[axis] - position).min((first + count - at) / stride);
                can_grow = sizes[axis] == block[axis];
            }
            stride *= block[axis];
        }
        let offset = stored.offset + (at - first) * element_len(stored.dtype);
        pieces.push(Piece::of_box((file, offset), shape, &box_corner, &sizes, None)?);
        at += sizes.iter().product::<u64>();
    }
    Some(pieces)
}
