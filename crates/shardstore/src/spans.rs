//! Splits a file at tensor boundaries, and each part into chunks.

use std::ops::Range;

use fastcdc::v2020::FastCDC;
use shardstore_codec::Element;
use shardstore_formats::{Layout, TensorSpan};

use crate::format::segments::{Blob, Segment, TensorInfo, element_of};
use crate::hashing::Window;

/// Bytes that are no tensor are split at this length, which bounds their chunk lists.
const MAX_OPAQUE_LEN: u64 = 4 << 30;

/// The part of a file that becomes one blob.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub offset: u64,
    pub len: u64,
    pub tensor: Option<&'a TensorSpan>,
}

/// Spans that cover a file of `size` bytes, each byte once.
pub(crate) fn spans_of(layout: &Layout, size: u64) -> impl Iterator<Item = Span<'_>> {
    let (mut tensors, mut offset) = (layout.tensors.iter().peekable(), 0);
    std::iter::from_fn(move || {
        let tensor = tensors.next_if(|tensor| tensor.offset == offset);
        let len = match tensor {
            Some(tensor) => tensor.len,
            None => (tensors.peek().map_or(size, |next| next.offset) - offset).min(MAX_OPAQUE_LEN),
        };
        offset += len;
        (len > 0 || tensor.is_some()).then_some(Span { offset: offset - len, len, tensor })
    })
}

impl Span<'_> {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.len
    }

    pub fn element(&self) -> Element {
        self.tensor.map_or(Element::Byte, |tensor| element_of(&tensor.dtype))
    }

    pub fn segment(&self, blob: Blob) -> Segment {
        let tensor = self.tensor.map(|tensor| TensorInfo {
            name: tensor.name.clone(),
            dtype: tensor.dtype.clone(),
            shape: tensor.shape.clone(),
            aliases: tensor.aliases.clone(),
        });
        Segment { offset: self.offset, blob, tensor }
    }

    /// The parts of the span that are read and cut independently. They have the same number of
    /// elements in most dtypes, so a base of another dtype can be cut at the same elements.
    pub fn windows(&self) -> impl Iterator<Item = Window> + use<> {
        Window::all(self.len, self.window_len())
    }

    pub fn has_many_windows(&self) -> bool {
        self.len > self.window_len()
    }

    fn window_len(&self) -> u64 {
        const LONGEST: u64 = 16 << 20;
        self.tensor.map_or(LONGEST, |_| ((self.element().width() as u64) << 22).min(LONGEST))
    }

    /// Whether the blob is stored as a single chunk. This does not depend on the store, so a later
    /// commit of the same bytes makes exactly the chunk that a damaged revision lacks.
    pub fn is_one_chunk(&self) -> bool {
        self.len <= self.tensor.map_or(64 << 10, |_| (self.element().width() as u64) << 19)
    }

    /// The content-defined chunks of `bytes[start..]`, cut at whole elements.
    pub fn cut(&self, bytes: &[u8], mut start: usize) -> Vec<Range<usize>> {
        let average = if self.tensor.is_some() { 512 << 10 } else { 64 << 10 };
        let chunker = FastCDC::new(bytes, average / 2, average, average * 4);
        let mut chunks = Vec::new();
        while start < bytes.len() {
            let (_, mut end) = chunker.cut(start, bytes.len() - start);
            end -= end % self.element().width();
            // A short last chunk would not be worth its entropy tables, so it is merged into this
            // one.
            if bytes.len() - end < average / 4 {
                end = bytes.len();
            }
            chunks.push(start..end);
            start = end;
        }
        chunks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_are_pinned_and_survive_an_insertion() {
        let mut bytes = vec![0; 1 << 19];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        let span = Span { offset: 0, len: bytes.len() as u64, tensor: None };
        let ends =
            |bytes: &[u8]| -> Vec<usize> { span.cut(bytes, 0).iter().map(|it| it.end).collect() };
        let before = ends(&bytes);
        assert_eq!(before, [133_710, 173_959, 242_370, 394_374, 469_902, 524_288]);

        bytes.splice(100..100, [1, 2, 3]);
        assert_eq!(ends(&bytes), before.iter().map(|end| end + 3).collect::<Vec<_>>());
    }
}
