//! Compares two tensors where they lie.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::assess::Placed;
use crate::error::FolderError;
use crate::scan::Listing;

const BLOCK_BYTES: u64 = 1 << 20;

/// Compares tensors for the assessment, which cannot handle errors. The first error is kept and
/// reported afterwards.
pub(crate) struct Comparer<'a> {
    listing: &'a Listing,
    failure: Option<FolderError>,
}

impl<'a> Comparer<'a> {
    pub fn new(listing: &'a Listing) -> Self {
        Self { listing, failure: None }
    }

    /// The tensors have the same length.
    pub fn same_bytes(&mut self, a: Placed, b: Placed) -> bool {
        self.compare(a, b).unwrap_or_else(|failure| {
            self.failure.get_or_insert(failure);
            false
        })
    }

    pub fn finish(self) -> Result<(), FolderError> {
        self.failure.map_or(Ok(()), Err)
    }

    fn compare(&self, a: Placed, b: Placed) -> Result<bool, FolderError> {
        for start in (0..a.1.len).step_by(BLOCK_BYTES as usize) {
            if self.block(a, start)? != self.block(b, start)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn block(&self, (file, span): Placed, start: u64) -> Result<Vec<u8>, FolderError> {
        let location = match self.listing.file(&file.path) {
            Some(source) => source.location.clone(),
            None => self.listing.root.join(&file.path),
        };
        let mut block = vec![0; (span.len - start).min(BLOCK_BYTES) as usize];
        File::open(&location)
            .and_then(|file| file.read_exact_at(&mut block, span.offset + start))
            .map_err(|error| FolderError::from_io(&location, error))?;
        Ok(block)
    }
}
