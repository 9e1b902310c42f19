//! A chunk and its base as arrays of one element type, ready for the array codecs.

use std::ops::Deref;

use crate::cast::cast_into;
use crate::scratch::Scratch;
use crate::{Base, Element};

/// Bytes as they were given, or a cast of them.
pub(crate) enum Bytes<'a> {
    Given(&'a [u8]),
    Cast(Scratch<u8>),
}

impl Deref for Bytes<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Given(bytes) => bytes,
            Self::Cast(bytes) => bytes,
        }
    }
}

pub(crate) struct Array<'a> {
    /// The chunk's own type.
    pub element: Element,
    /// The narrowest type that holds the chunk exactly, and the type of `data`.
    pub coded: Element,
    pub data: Bytes<'a>,
    /// The bytes after the last whole element.
    pub trailing: &'a [u8],
}

impl<'a> Array<'a> {
    pub fn new(chunk: &'a [u8], element: Element) -> Self {
        let element = element.or_byte();
        let (data, trailing) = chunk.split_at(chunk.len() - chunk.len() % element.width());
        let narrower: &[Element] = match element {
            Element::F32 => &[Element::BF16, Element::F16],
            Element::F64 => &[Element::BF16, Element::F16, Element::F32],
            _ => &[],
        };
        let narrowed = narrower.iter().find_map(|&to| Some((to, narrow(data, element, to)?)));
        let (coded, data) =
            narrowed.map_or((element, Bytes::Given(data)), |(to, cast)| (to, Bytes::Cast(cast)));
        Self { element, coded, data, trailing }
    }

    /// The base's elements that have a counterpart here, in the coded type.
    pub fn shared_part<'b>(&self, base: Base<'b>) -> Bytes<'b> {
        let from = self.element.reading_of(base.element);
        let count = (base.bytes.len() / from.width()).min(self.data.len() / self.coded.width());
        let shared = &base.bytes[..count * from.width()];
        if from == self.coded {
            return Bytes::Given(shared);
        }
        let mut cast = Scratch::new(count * self.coded.width());
        cast_into(shared, from, self.coded, &mut cast);
        Bytes::Cast(cast)
    }
}

/// `data` in a narrower type, if casting that back restores every bit.
fn narrow(data: &[u8], from: Element, to: Element) -> Option<Scratch<u8>> {
    // Most data fails in the first block, so blocks are short.
    const BLOCK: usize = 256;
    let mut narrowed = Scratch::new(data.len() / from.width() * to.width());
    let mut restored = [0; BLOCK * 8];
    let blocks = data.chunks(BLOCK * from.width()).zip(narrowed.chunks_mut(BLOCK * to.width()));
    for (original, narrowed) in blocks {
        let restored = &mut restored[..original.len()];
        cast_into(original, from, to, narrowed);
        cast_into(narrowed, to, from, restored);
        if restored != original {
            return None;
        }
    }
    Some(narrowed)
}
