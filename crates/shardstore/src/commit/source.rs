//! A file on its way into the store, and what its bytes mean.

use std::collections::HashMap;
use std::ops::Range;

use shardstore_folder::{CheckReport, Inspection, SourceFile, Stamp};
use shardstore_formats::{Layout, Piece};

use crate::source::Origin;

pub(super) struct Source<'a> {
    pub path: &'a str,
    pub size: u64,
    pub executable: bool,
    pub origin: Origin<'a>,
    /// What a file on disk must still show once it has been read.
    pub stamp: Option<Stamp>,
    pub layout: &'a Layout,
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
            pieces,
        }
    }

    /// The pieces that begin within `bytes`.
    pub fn pieces_in(&self, bytes: Range<u64>) -> &[NamedPiece<'a>] {
        let place_of = |offset| self.pieces.partition_point(|it| it.piece.offset < offset);
        &self.pieces[place_of(bytes.start)..place_of(bytes.end)]
    }
}

/// Tells each source which pieces of the check's tensors it holds.
pub(super) fn add_pieces<'a>(sources: &mut [Source<'a>], check: &'a CheckReport) {
    let numbers: HashMap<&str, usize> = sources.iter().map(|it| it.path).zip(0..).collect();
    for set in &check.weight_sets {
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
