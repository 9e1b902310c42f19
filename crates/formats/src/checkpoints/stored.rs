//! The tensors of one file as its loader would give them, whether they have spans or are strided.

use std::iter;

use crate::contents::Strided;
use crate::layout::{Layout, TensorSpan};
use crate::pieces::{Piece, PiecedTensor, element_len};

#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub name: &'a str,
    pub aliases: &'a [String],
    pub dtype: &'a str,
    pub shape: &'a [u64],
    /// The byte of the file at which the first element lies.
    pub offset: u64,
    form: Form<'a>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Span { len: u64 },
    View { strides: &'a [u64] },
}

/// Spans first, by offset.
pub(super) fn tensors_of(layout: &Layout) -> impl Iterator<Item = Stored<'_>> {
    let spans = layout.tensors.iter().filter(|span| !layout.contents.storages.contains(&span.name));
    spans.map(Stored::of_span).chain(layout.contents.strided.iter().map(Stored::of_view))
}

impl<'a> Stored<'a> {
    pub fn of_span(span: &'a TensorSpan) -> Self {
        let TensorSpan { name, dtype, shape, offset, len, aliases } = span;
        Self { name, aliases, dtype, shape, offset: *offset, form: Form::Span { len: *len } }
    }

    fn of_view(view: &'a Strided) -> Self {
        let Strided { names, dtype, shape, offset, strides } = view;
        let form = Form::View { strides };
        Self { name: &names[0], aliases: &names[1..], dtype, shape, offset: *offset, form }
    }

    pub fn names(self) -> impl Iterator<Item = &'a str> {
        iter::once(self.name).chain(self.aliases.iter().map(String::as_str))
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The number of elements, if it has one dimension and they follow each other in the file.
    pub fn flat_len(&self) -> Option<u64> {
        let is_dense = matches!(self.form, Form::Span { .. } | Form::View { strides: [] });
        match self.shape {
            [len] if is_dense && self.is_plain() => Some(*len),
            _ => None,
        }
    }

    /// Whether pieces count its elements as its shape does.
    pub fn is_plain(&self) -> bool {
        crate::dtype_bits(self.dtype).is_some_and(|bits| bits % 8 == 0)
    }

    /// All of it as a tensor, in the file of this number.
    pub fn whole(&self, file: u32) -> PiecedTensor {
        let piece = match self.form {
            Form::Span { len: 0 } => None,
            Form::Span { len } => {
                Some(Piece::of_range(file, self.offset, 0, len / element_len(self.dtype)))
            }
            Form::View { .. } => self.as_box(file, self.shape, &vec![0; self.shape.len()]),
        };
        let mut tensor = new_tensor(self.name, self.dtype, self.shape, Vec::from_iter(piece));
        tensor.aliases = self.aliases.to_vec();
        tensor
    }

    /// As the box at `corner` of a tensor of `shape`. `None` if it is empty or does not fit there.
    pub fn as_box(&self, file: u32, shape: &[u64], corner: &[u64]) -> Option<Piece> {
        let strides = match self.form {
            Form::View { strides: strides @ [_, ..] } => Some(strides),
            _ => None,
        };
        let place = (file, self.offset);
        // Pieces count the other types by the byte.
        let width = match self.dtype {
            _ if self.is_plain() => {
                return Piece::of_box(place, shape, corner, self.shape, strides);
            }
            "F4" => 1,
            "C32" => 4,
            "C128" => 16,
            _ => return None,
        };
        let in_bytes = |numbers: &[u64], last| {
            let mut numbers = numbers.to_vec();
            if self.dtype == "F4" {
                *numbers.last_mut().filter(|it| it.is_multiple_of(2))? /= 2;
            }
            numbers.push(last);
            Some(numbers)
        };
        let strides: Option<Vec<u64>> = strides
            .map(|it| it.iter().map(|stride| stride.saturating_mul(width)).chain([1]).collect());
        let (shape, sizes) = (in_bytes(shape, width)?, in_bytes(self.shape, width)?);
        Piece::of_box(place, &shape, &in_bytes(corner, 0)?, &sizes, strides.as_deref())
    }
}

/// A weight without aliases.
pub(super) fn new_tensor(
    name: &str,
    dtype: &str,
    shape: &[u64],
    mut pieces: Vec<Piece>,
) -> PiecedTensor {
    pieces.sort_unstable_by_key(|piece| piece.start);
    let (name, dtype, shape) = (name.to_owned(), dtype.to_owned(), shape.to_vec());
    PiecedTensor { name, dtype, shape, aliases: Vec::new(), training_state: false, pieces }
}
