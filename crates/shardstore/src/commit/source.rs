//! A file on its way into the store, and what its bytes mean.

use std::collections::HashMap;
use std::ops::Range;

use shardstore_folder::{CheckReport, Inspection, SourceFile, Stamp};
use shardstore_formats::{Layout, Piece, dtype_bits};

use super::likely::Form;
use crate::source::Origin;
use crate::spans::Span;

/// Names a span among those of a commit, by its file's path, its offset there and its length.
pub(super) type SpanKey<'a> = (&'a str, u64, u64);

pub(super) struct Source<'a> {
    pub path: &'a str,
    pub size: u64,
    pub executable: bool,
    pub origin: Origin<'a>,
    /// What a file on disk must still show once it has been read.
    pub stamp: Option<Stamp>,
    pub layout: &'a Layout,
    /// The name of its weight set, or its path where that is not known.
    pub set: &'a str,
    pub is_training_state: bool,
    /// Sorted by offset. Empty if the file's spans are whole tensors under their own names.
    pub pieces: Vec<NamedPiece<'a>>,
}

/// A piece of a tensor, with what it takes to find that tensor's base.
#[derive(Clone, Copy)]
pub(crate) struct NamedPiece<'a> {
    /// The name of the weight set.
    pub set: &'a str,
    pub name: &'a str,
    pub dtype: &'a str,
    pub shape: &'a [u64],
    pub piece: &'a Piece,
}

impl NamedPiece<'_> {
    /// The bytes of the whole tensor. A packed or quantised one is never split, so its piece tells.
    pub fn tensor_len(&self) -> u64 {
        match dtype_bits(self.dtype).filter(|bits| bits % 8 == 0) {
            Some(bits) => {
                self.shape.iter().fold(u64::from(bits / 8), |len, &it| len.saturating_mul(it))
            }
            None => self.piece.elements(),
        }
    }
}

impl<'a> Source<'a> {
    pub fn on_disk(file: &'a SourceFile, inspection: &'a Inspection) -> Self {
        let (origin, stamp) = (Origin::Disk(&file.location), Some(file.stamp));
        let (layout, pieces) = (&inspection.layout, Vec::new());
        Self {
            path: &file.path,
            size: file.size,
            executable: file.executable,
            origin,
            stamp,
            layout,
            set: &file.path,
            is_training_state: false,
            pieces,
        }
    }

    pub fn key_of(&self, span: Span) -> SpanKey<'a> {
        (self.path, span.offset, span.len)
    }

    /// `None` unless it holds a model's weights.
    pub fn form(&self) -> Option<Form> {
        form_of(self.path, self.layout).filter(|_| !self.is_training_state)
    }

    /// The name, dtype and shape of the tensor that `span` is, if it is all of one and in order.
    pub fn whole_tensor(&self, span: Span<'a>) -> Option<(&'a str, &'a str, &'a [u64])> {
        let tensor = span.tensor?;
        match self.pieces_in(span.range()) {
            _ if self.pieces.is_empty() => Some((&tensor.name, &tensor.dtype, &tensor.shape)),
            [only] if only.piece.is_dense() && only.tensor_len() == span.len => {
                Some((only.name, only.dtype, only.shape))
            }
            _ => None,
        }
    }

    /// The pieces that begin within `bytes`.
    pub fn pieces_in(&self, bytes: Range<u64>) -> &[NamedPiece<'a>] {
        let place_of = |offset| self.pieces.partition_point(|it| it.piece.offset < offset);
        &self.pieces[place_of(bytes.start)..place_of(bytes.end)]
    }
}

pub(super) fn form_of(path: &str, layout: &Layout) -> Option<Form> {
    Form::of(path, layout.tensors.iter().map(|it| (it.dtype.as_str(), it.len)))
}

/// Tells each source its weight set, and which pieces of the check's tensors it holds.
pub(super) fn add_sets<'a>(sources: &mut [Source<'a>], check: &'a CheckReport) {
    let numbers: HashMap<&str, usize> = sources.iter().map(|it| it.path).zip(0..).collect();
    for set in &check.weight_sets {
        for &number in set.files.iter().filter_map(|path| numbers.get(&**path)) {
            (sources[number].set, sources[number].is_training_state) =
                (&set.name, set.training_state);
        }
        for tensor in set.pieced.iter().flat_map(|tensors| tensors.iter()) {
            let (name, dtype, shape) = (&tensor.name, &tensor.dtype, &tensor.shape);
            for piece in &tensor.pieces {
                if let Some(&number) = numbers.get(&*set.files[piece.file as usize]) {
                    sources[number].pieces.push(NamedPiece {
                        set: &set.name,
                        name,
                        dtype,
                        shape,
                        piece,
                    });
                }
            }
        }
    }
    sources.iter_mut().for_each(|source| source.pieces.sort_by_key(|it| it.piece.offset));
}
