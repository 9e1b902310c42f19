//! The tensors of one `.distcp` file, zip by zip.

use std::ops::Range;

use crate::checkpoints::FileView;
use crate::checkpoints::stored::{Stored, tensors_of};
use crate::contents::{Archive, Part};

/// One `.distcp` file.
pub(super) struct Rank<'a> {
    number: u32,
    pub path: &'a str,
    pub size: u64,
    pub archives: &'a [Archive],
    /// Sorted by archive.
    tensors: Vec<Stored<'a>>,
    /// Where each archive's tensors begin among those, and then their number.
    starts: Vec<u32>,
    pub is_used: Vec<bool>,
    /// The archive after the one that was found last.
    next: usize,
}

/// The zip that holds one chunk.
pub(super) struct Chunk<'r, 'a> {
    pub file: u32,
    pub path: &'a str,
    pub is_read_whole: bool,
    pub tensors: &'r [Stored<'a>],
}

impl<'a> Rank<'a> {
    pub fn new(number: u32, file: FileView<'a>) -> Option<Self> {
        let Part::Archives(archives) = &file.layout.contents.part else {
            return None;
        };
        let archive_of = |stored: &Stored| stored.name.split_once('.')?.0.parse::<usize>().ok();
        let mut numbered: Vec<_> =
            tensors_of(file.layout).filter_map(|it| Some((archive_of(&it)?, it))).collect();
        numbered.sort_by_key(|&(archive, _)| archive);
        let start = |archive| numbered.partition_point(|&(at, _)| at < archive) as u32;
        let starts = (0..=archives.len()).map(start).collect();
        let tensors = numbered.iter().map(|&(_, stored)| stored).collect();
        let (FileView { path, size, .. }, is_used) = (file, vec![false; archives.len()]);
        Some(Self { number, path, size, archives, tensors, starts, is_used, next: 0 })
    }

    /// The archive that takes up exactly `place`. They are mostly asked for in order.
    pub fn find(&mut self, place: Range<u64>) -> Option<usize> {
        let at = match self.archives.get(self.next) {
            Some(next) if next.place == place => self.next,
            _ => self.archives.binary_search_by_key(&place.start, |it| it.place.start).ok()?,
        };
        self.next = at + 1;
        (self.archives[at].place == place).then_some(at)
    }

    pub fn chunk(&self, archive: usize) -> Chunk<'_, 'a> {
        let tensors =
            &self.tensors[self.starts[archive] as usize..self.starts[archive + 1] as usize];
        let is_read_whole = self.archives[archive].is_read_whole;
        Chunk { file: self.number, path: self.path, is_read_whole, tensors }
    }
}
