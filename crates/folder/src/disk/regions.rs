//! Says which bytes of a file belong to which tensor, under the name that a loader gives it.

use std::collections::HashMap;
use std::ops::Range;

use shardstore_formats::{Piece, PiecedTensor, element_len};

use crate::inspect::Inspection;
use crate::names;
use crate::report::WeightSet;

/// Some or all of the elements of one tensor, with nothing else between them.
pub(super) struct Region<'a> {
    pub bytes: Range<u64>,
    pub tensor: &'a str,
    pub dtype: &'a str,
    pub training_state: bool,
}

/// What the weight sets say about one of their files.
struct Share<'a> {
    set: &'a WeightSet,
    pieces: Vec<(&'a PiecedTensor, &'a Piece)>,
}

pub(super) struct Regions<'a> {
    shares: HashMap<&'a str, Share<'a>>,
}

impl<'a> Regions<'a> {
    pub fn new(sets: &'a [WeightSet]) -> Self {
        let mut shares = HashMap::new();
        for set in sets {
            let mut by_file = vec![Vec::new(); set.files.len()];
            for tensor in set.pieced.iter().flat_map(|tensors| tensors.iter()) {
                for piece in &tensor.pieces {
                    by_file[piece.file as usize].push((tensor, piece));
                }
            }
            let files = set.files.iter().zip(by_file);
            shares.extend(files.map(|(path, pieces)| (&**path, Share { set, pieces })));
        }
        Self { shares }
    }

    /// Sorted, and never overlapping. A span whose pieces are interleaved keeps its own name.
    pub fn of_file(&self, file: &'a Inspection) -> Vec<Region<'a>> {
        let share = self.shares.get(&*file.path);
        let is_state =
            share.map_or_else(|| names::is_training_state(&file.path), |it| it.set.training_state);
        // In a whole checkpoint, what no tensor refers to is padding or a replica.
        let is_all_placed = share.is_some_and(|it| it.set.pieced.is_some() && !it.set.is_partial);
        let place = |&(tensor, piece): &(&'a PiecedTensor, &Piece)| {
            let extent = piece.file_extent().unwrap_or(0);
            let region = Region {
                bytes: piece.offset..piece.offset + extent * element_len(&tensor.dtype),
                tensor: &tensor.name,
                dtype: &tensor.dtype,
                training_state: is_state || tensor.training_state,
            };
            (region, extent <= piece.elements())
        };
        let mut pieces: Vec<_> = share.iter().flat_map(|it| &it.pieces).map(place).collect();
        pieces.sort_by_key(|(region, _)| region.bytes.start);

        let mut pieces = pieces.into_iter().peekable();
        let mut regions = Vec::new();
        for span in file.layout.tensors.iter().filter(|span| span.len > 0) {
            let bytes = span.offset..span.offset + span.len;
            let (first, mut end, mut is_tidy) = (regions.len(), bytes.start, true);
            while let Some((region, is_solid)) = pieces.next_if(|it| it.0.bytes.start < bytes.end) {
                is_tidy &= is_solid && region.bytes.start >= end && region.bytes.end <= bytes.end;
                end = region.bytes.end;
                regions.push(region);
            }
            if !is_tidy || regions.len() == first {
                let are_state =
                    regions.drain(first..).fold(true, |all, it| all & it.training_state);
                let training_state = is_state || (is_all_placed && are_state);
                regions.push(Region {
                    bytes,
                    tensor: &span.name,
                    dtype: &span.dtype,
                    training_state,
                });
            }
        }
        regions
    }
}
