//! Assembles logical tensors from the layouts of a folder's files, with no I/O.

use crate::defect::Defect;
use crate::layout::Layout;
use crate::pieces::PiecedTensor;

/// One file of a folder.
#[derive(Debug, Clone, Copy)]
pub struct FileView<'a> {
    /// Relative to the folder, with `/` between its parts.
    pub path: &'a str,
    /// In bytes.
    pub size: u64,
    /// What [`read_layout`](crate::read_layout) gave for it.
    pub layout: &'a Layout,
}

/// Files that hold one set of tensors between them, in a way that their spans alone do not show.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The same for each save of a run. Empty for a single file, which is named like any other.
    pub name: String,
    /// Sorted, and with the files that only describe the others. A piece's `file` counts in these.
    pub files: Vec<String>,
    /// The tensors that were proven complete, sorted by name.
    pub tensors: Vec<PiecedTensor>,
    /// What was taken off the front of every weight's name, such as `model.`.
    pub prefix: String,
    /// By path, which may be that of a missing file. The layouts' own defects are not repeated.
    pub defects: Vec<(String, Defect)>,
    /// Whether every part is there and was read whole, and `tensors` leaves nothing out.
    pub is_whole: bool,
}

/// Finds the checkpoints of one format.
type Reader = fn(&[FileView]) -> Vec<Checkpoint>;

const READERS: &[Reader] = &[];

/// The checkpoints among `files`, which may come in any order. No file is in two of them.
///
/// A file that is in none has the tensors that its spans show.
pub fn assemble(files: &[FileView]) -> Vec<Checkpoint> {
    READERS.iter().flat_map(|read| read(files)).collect()
}
