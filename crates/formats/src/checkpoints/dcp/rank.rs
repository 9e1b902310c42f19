//! The tensors of one `.distcp` file, zip by zip.

use crate::checkpoints::FileView;
use crate::checkpoints::stored::{Stored, tensors_of};
use crate::contents::{Archive, Part};

/// One `.distcp` file.
pub(super) struct Rank<'a> {
    number: u32,
    pub path: &'a str,
    pub size: u64,
    pub archives: &'a [Archive],
    /// Each with the number of its archive, and sorted by that.
    tensors: Vec<(usize, Stored<'a>)>,
    pub is_used: Vec<bool>,
}

/// The zip that holds one chunk.
pub(super) struct Chunk<'r, 'a> {
    pub file: u32,
    pub path: &'a str,
    pub is_read_whole: bool,
    pub tensors: &'r [(usize, Stored<'a>)],
}

impl<'a> Rank<'a> {
    pub fn new(number: u32, file: FileView<'a>) -> Option<Self> {
        let Part::Archives(archives) = &file.layout.contents.part else {
            return None;
        };
        let archive_of = |stored: &Stored| stored.name.split_once('.')?.0.parse().ok();
        let mut tensors: Vec<_> =
            tensors_of(file.layout).filter_map(|it| Some((archive_of(&it)?, it))).collect();
        tensors.sort_by_key(|&(archive, _)| archive);
        tensors.shrink_to_fit();
        let is_used = vec![false; archives.len()];
        Some(Self { number, path: file.path, size: file.size, archives, tensors, is_used })
    }

    pub fn chunk(&self, archive: usize) -> Chunk<'_, 'a> {
        let [start, end] =
            [archive, archive + 1].map(|it| self.tensors.partition_point(|(at, _)| *at < it));
        let is_read_whole = self.archives[archive].is_read_whole;
        Chunk {
            file: self.number,
            path: self.path,
            is_read_whole,
            tensors: &self.tensors[start..end],
        }
    }
}
