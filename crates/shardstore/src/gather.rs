//! Works out which bytes must be copied from which blocks to get some elements of a tensor.
//!
//! The same plan is used to read a tensor that lies in pieces, from a folder or a store, and to
//! write a recipe. In a store, the blocks are chunks.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use shardstore_formats::Piece;

use crate::format::recipe::Stretches;
use crate::{Error, Result};

/// Files that are read a block at a time.
pub(crate) trait Blocks {
    type Block: Copy + Eq + Hash;

    /// The block that holds the byte at `offset`, and the part of the file that it is.
    fn block_at(&self, path: &str, offset: u64) -> Result<(Range<u64>, Self::Block)>;

    fn load(&self, block: Self::Block) -> Result<Vec<u8>>;
}

/// Where the elements of one tensor lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pieces {
    /// The paths that the pieces refer to by number.
    pub files: Arc<[String]>,
    pub pieces: Vec<Piece>,
    pub element_len: u64,
}

impl Pieces {
    /// A tensor that is `bytes` of one file.
    pub fn in_one(path: &str, bytes: Range<u64>, element_len: u64) -> Self {
        let elements = Some((bytes.end - bytes.start) / element_len).filter(|count| *count > 0);
        let pieces =
            Vec::from_iter(elements.map(|count| Piece::of_range(0, bytes.start, 0, count)));
        Self { files: [path.to_owned()].into(), pieces, element_len }
    }

    pub fn path_of(&self, piece: &Piece) -> Result<&str> {
        let path = self.files.get(piece.file as usize).map(String::as_str);
        path.ok_or_else(|| Error::damaged("a tensor map", "it names a file that its set lacks"))
    }

    /// How many bytes to read at a time. If pieces interleave, a short read would use only a small
    /// part of each block that it touches.
    pub fn window_len(&self) -> u64 {
        if self.pieces.iter().all(|it| it.axes.len() == 1 && it.step() == 1) {
            4 << 20
        } else {
            16 << 20
        }
    }
}

/// Neighbouring elements of a tensor, and the element of the output at which they are wanted.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub in_tensor: u64,
    pub len: u64,
    pub to: u64,
}

/// The copies that fill a buffer of less than 4 GiB.
pub(crate) struct Gather<B> {
    pub len: u64,
    /// In the order of their first use.
    pub blocks: Vec<(B, Vec<Stretches>)>,
    numbers: HashMap<B, usize>,
}

impl<B: Copy + Eq + Hash> Gather<B> {
    pub fn new(len: u64) -> Self {
        Self { len, blocks: Vec::new(), numbers: HashMap::new() }
    }

    /// For `bytes` of a tensor, which begin and end at whole elements.
    pub fn of_range(
        files: &impl Blocks<Block = B>,
        tensor: &Pieces,
        bytes: Range<u64>,
    ) -> Result<Self> {
        let (mut gather, width) = (Self::new(bytes.end - bytes.start), tensor.element_len);
        let wanted = Wanted { in_tensor: bytes.start / width, len: gather.len / width, to: 0 };
        gather.add(files, tensor, &[wanted]).map(|()| gather)
    }

    pub fn add(
        &mut self,
        files: &impl Blocks<Block = B>,
        tensor: &Pieces,
        wanted: &[Wanted],
    ) -> Result<()> {
        let first = wanted.iter().map(|it| it.in_tensor).min().unwrap_or(0);
        let end = wanted.iter().map(|it| it.in_tensor + it.len).max().unwrap_or(0);
        let width = tensor.element_len;
        for piece in tensor.pieces.iter().filter(|it| it.start < end && first < it.end()) {
            let (path, step) = (tensor.path_of(piece)?, piece.step());
            let mut at_hand = (0..0, 0);
            for wanted in wanted {
                for run in piece.runs_at(wanted.in_tensor..wanted.in_tensor + wanted.len) {
                    let from = piece.offset + run.in_file * width;
                    let to = (wanted.to + run.in_tensor - wanted.in_tensor) * width;
                    let (len, count) =
                        if step == 1 { (run.len * width, 1) } else { (width, run.len) };
                    self.add_stretches(
                        (files, path, &mut at_hand),
                        (from, to, len),
                        (count, step * width),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Adds `count` stretches that lie `stride` apart in the file, and side by side in the output.
    fn add_stretches(
        &mut self,
        (files, path, at_hand): (&impl Blocks<Block = B>, &str, &mut (Range<u64>, usize)),
        (from, to, len): (u64, u64, u64),
        (count, stride): (u64, u64),
    ) -> Result<()> {
        let mut done = 0;
        while done < count * len {
            let from = from + done / len * stride + done % len;
            if !at_hand.0.contains(&from) {
                let (range, block) = files.block_at(path, from)?;
                let number = *self.numbers.entry(block).or_insert(self.blocks.len());
                self.blocks.extend((number == self.blocks.len()).then(|| (block, Vec::new())));
                *at_hand = (range, number);
            }
            let (range, number) = &*at_hand;
            let taken = (len - done % len).min(range.end - from);
            let fitting =
                (range.end - from - taken).checked_div(stride).map_or(count, |more| more + 1);
            let count = if taken == len { fitting.min(count - done / len) } else { 1 };
            let (from_stride, to_stride) =
                if count > 1 { (stride as u32, len as u32) } else { (0, 0) };
            let (from, to) = ((from - range.start) as u32, (to + done) as u32);
            let next = Stretches {
                from,
                to,
                len: taken as u32,
                count: count as u32,
                from_stride,
                to_stride,
            };
            let copies = &mut self.blocks[*number].1;
            if copies.last_mut().and_then(|last| extend(last, next)).is_none() {
                copies.push(next);
            }
            done += taken * count;
        }
        Ok(())
    }

    /// Fills `out`, with one block in memory at a time.
    pub fn fill(&self, out: &mut [u8], load: impl Fn(B) -> Result<Vec<u8>>) -> Result<()> {
        for (block, copies) in &self.blocks {
            let bytes = load(*block)?;
            (copies.iter().try_for_each(|stretches| stretches.copy(&bytes, out)))
                .ok_or_else(|| Error::damaged("a tensor map", "a piece lies outside its file"))?;
        }
        Ok(())
    }

    pub fn read(&self, files: &impl Blocks<Block = B>) -> Result<Vec<u8>> {
        let mut out = vec![0; self.len as usize];
        self.fill(&mut out, |block| files.load(block)).map(|()| out)
    }
}

/// Any `bytes` of a tensor, read on this thread.
pub(crate) fn read_range(
    files: &impl Blocks,
    tensor: &Pieces,
    bytes: Range<u64>,
) -> Result<Vec<u8>> {
    let start = bytes.start - bytes.start % tensor.element_len;
    let whole = start..bytes.end.next_multiple_of(tensor.element_len);
    let mut out = Gather::of_range(files, tensor, whole)?.read(files)?;
    out.truncate((bytes.end - start) as usize);
    out.drain(..(bytes.start - start) as usize);
    Ok(out)
}

/// Makes `last` copy `next` too, if that continues it.
fn extend(last: &mut Stretches, next: Stretches) -> Option<()> {
    let steps = (next.from.checked_sub(last.from)?, next.to.checked_sub(last.to)?);
    let reach = |stride: u32| stride.checked_mul(last.count);
    match (last.count, next.count) {
        (1, 1) if steps == (last.len, last.len) => last.len += next.len,
        (1, 1) if last.len == next.len => {
            (last.count, (last.from_stride, last.to_stride)) = (2, steps)
        }
        (_, 1)
            if last.len == next.len
                && steps == (reach(last.from_stride)?, reach(last.to_stride)?) =>
        {
            last.count += 1;
        }
        _ => return None,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One file whose every byte is its own offset, in blocks of this length.
    struct Counting(u64);

    impl Blocks for Counting {
        type Block = u64;

        fn block_at(&self, _: &str, offset: u64) -> Result<(Range<u64>, u64)> {
            let start = offset - offset % self.0;
            Ok((start..start + self.0, start))
        }

        fn load(&self, start: u64) -> Result<Vec<u8>> {
            Ok((start..start + self.0).map(|offset| offset as u8).collect())
        }
    }

    #[test]
    fn any_range_of_split_and_strided_pieces_is_read_in_order() {
        // Columns 0 to 2 lie by rows, 3 and 4 by columns, and 5 is one element, repeated.
        let boxes = [(1, 0, 3, [3, 1]), (101, 3, 2, [1, 4]), (200, 5, 1, [0, 0])];
        let pieces = boxes.map(|(offset, column, width, strides)| {
            Piece::of_box((0, offset), &[4, 6], &[0, column], &[4, width], Some(&strides)).unwrap()
        });
        let tensor =
            Pieces { files: ["f".to_owned()].into(), pieces: pieces.into(), element_len: 2 };
        let offsets = (0..24).map(|at| match (at / 6, at % 6) {
            (row, column @ 0..3) => 1 + 2 * (row * 3 + column),
            (row, column @ 3..5) => 101 + 2 * (row + (column - 3) * 4),
            _ => 200,
        });
        let expected: Vec<u8> = offsets.flat_map(|offset| [offset, offset + 1]).collect();
        for (block_len, start) in
            [1, 5, 16, 256].into_iter().flat_map(|it| (0..48).map(move |at| (it, at)))
        {
            for end in start..=48 {
                let found = read_range(&Counting(block_len), &tensor, start..end).unwrap();
                assert_eq!(found, expected[start as usize..end as usize]);
            }
        }
    }

    #[test]
    fn a_column_of_one_block_is_one_copy() {
        let column = (0..10).map(|row| Wanted { in_tensor: row * 8 + 2, len: 3, to: row * 3 });
        let mut gather = Gather::new(30);
        gather
            .add(&Counting(256), &Pieces::in_one("f", 0..80, 1), &Vec::from_iter(column))
            .unwrap();
        let copy = Stretches { from: 2, to: 0, len: 3, count: 10, from_stride: 8, to_stride: 3 };
        assert_eq!(gather.blocks, [(0, vec![copy])]);
    }
}
