//! One file whose tensors are not its spans: they are strided, or lie in a trainer's dictionary.

use super::draft::Draft;
use super::stored::tensors_of;
use super::{Checkpoint, FileView};
use crate::layout::{Format, Layout};
use crate::pieces::PiecedTensor;

pub(super) fn read(files: &[FileView]) -> Vec<Checkpoint> {
    files.iter().filter_map(read_file).collect()
}

fn read_file(file: &FileView) -> Option<Checkpoint> {
    if !matches!(file.layout.format, Format::Torch | Format::Numpy) {
        return None;
    }
    let mut draft = Draft::new(String::new(), vec![*file]);
    for stored in tensors_of(file.layout) {
        draft.add_stored(0, &stored);
    }
    let checkpoint = draft.finish();
    let differs = !file.layout.contents.strided.is_empty()
        || !checkpoint.wrapper.is_empty()
        || checkpoint.tensors.iter().any(|tensor| tensor.training_state);
    differs.then_some(checkpoint)
}

/// All tensors of a file that has strided or overlapping views, sorted by the names that they were
/// saved with. Their pieces refer to it as `file`. `None` if its spans are its tensors.
pub fn viewed_tensors(layout: &Layout, file: u32) -> Option<Vec<PiecedTensor>> {
    (!layout.contents.strided.is_empty()).then(|| {
        let mut tensors: Vec<_> = tensors_of(layout).map(|stored| stored.whole(file)).collect();
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        tensors
    })
}
