//! Assembles logical tensors from the layouts of a folder's files, with no I/O.
//!
//! Each format has a reader, which picks its files and fills a `Draft` with tensors under the keys
//! that they were saved with. The draft names them, and decides whether the checkpoint is whole.

mod dcp;
mod draft;
mod naming;
mod onnx;
mod paths;
mod rank_safetensors;
mod single;
mod stored;
mod tiling;
mod zero;

use std::collections::HashSet;

pub use self::onnx::external_layouts;
pub use self::single::viewed_tensors;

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
    /// A name that is the same for each save of a run. It is empty for a single file, which is
    /// named like any other file.
    pub name: String,
    /// Sorted, and with the files that only describe the others. A piece's `file` counts in these.
    pub files: Vec<String>,
    /// The tensors that were proven complete, weights first and then by name.
    pub tensors: Vec<PiecedTensor>,
    /// The keys of the containers that held the weights, such as `app.model.` or `state_dict.`.
    /// They were taken off the front of those weights' names.
    pub wrapper: String,
    /// The attributes, such as `model.`, that all those names began with after the wrapper. They
    /// were removed too.
    pub prefix: String,
    /// By path, which may be that of a missing file. The layouts' own defects are not repeated.
    pub defects: Vec<(String, Defect)>,
    /// Whether every part is there and was read whole, and `tensors` leaves nothing out.
    pub is_whole: bool,
}

/// Finds the checkpoints of one format among files that are sorted by path.
type Reader = fn(&[FileView]) -> Vec<Checkpoint>;

/// Each sees only the files that those before it have left.
const READERS: &[Reader] =
    &[dcp::read, zero::read, onnx::read, rank_safetensors::read, single::read];

/// The checkpoints among `files`, which may come in any order. No file is in two of them.
///
/// A file that is in none has the tensors that its spans show.
pub fn assemble(files: &[FileView]) -> Vec<Checkpoint> {
    let mut files = files.to_vec();
    files.sort_by_key(|file| file.path);
    let mut checkpoints = Vec::new();
    for read in READERS {
        let found = read(&files);
        let taken: HashSet<&str> = found.iter().flat_map(|it| &it.files).map(|it| &**it).collect();
        files.retain(|file| !taken.contains(file.path));
        checkpoints.extend(found);
    }
    paths::drop_steps(&mut checkpoints);
    checkpoints
}
