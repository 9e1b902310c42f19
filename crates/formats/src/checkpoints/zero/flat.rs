//! Flat tensors laid end to end, from which ranges are cut.

use std::ops::Range;

use crate::pieces::{Piece, element_len};

pub(super) struct Flat<'a> {
    pub dtype: &'a str,
    /// None is empty.
    segments: Vec<Segment>,
}

struct Segment {
    file: u32,
    offset: u64,
    /// Its elements, counted from the start of the first segment.
    positions: Range<u64>,
}

impl<'a> Flat<'a> {
    pub fn new(dtype: &'a str) -> Self {
        Self { dtype, segments: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.positions.end)
    }

    /// Appends `len` elements that lie at byte `offset` of a file.
    pub fn push(&mut self, file: u32, offset: u64, len: u64) {
        if len > 0 {
            self.segments.push(Segment { file, offset, positions: self.len()..self.len() + len });
        }
    }

    /// Its elements at `positions`, as pieces of a tensor in which the first lies at `start`.
    pub fn cut(&self, positions: Range<u64>, start: u64) -> impl Iterator<Item = Piece> {
        let first = self.segments.partition_point(|it| it.positions.end <= positions.start);
        self.segments[first..].iter().map_while(move |segment| {
            let from = positions.start.max(segment.positions.start);
            let len =
                positions.end.min(segment.positions.end).checked_sub(from).filter(|&it| it > 0)?;
            let offset =
                segment.offset + (from - segment.positions.start) * element_len(self.dtype);
            Some(Piece::of_range(segment.file, offset, start + from - positions.start, len))
        })
    }
}
