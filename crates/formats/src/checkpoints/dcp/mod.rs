//! A folder that `torch.distributed.checkpoint` wrote: `.metadata`, and `.distcp` files of pieces.

mod assembly;
mod flattened;
mod rank;

use self::assembly::Assembly;
use super::draft::{Draft, not_assembled};
use super::paths::{by_folder, find, join};
use super::stored::tensors_of;
use super::{Checkpoint, FileView};
use crate::contents::Part;
use crate::defect::{Defect, Severity};
use crate::layout::Format;
use crate::recognise::format_by_name;

const METADATA: &str = ".metadata";
/// Where Megatron keeps what all ranks have in common.
const COMMON: &str = "common.pt";

pub(super) fn read(files: &[FileView]) -> Vec<Checkpoint> {
    let folders = by_folder(files, |name, file| {
        format_by_name(name) == Format::Distcp
            || (name.ends_with(METADATA) && file.layout.format == Format::DcpMetadata)
    });
    folders.into_iter().map(|(folder, own)| read_folder(folder, own, files)).collect()
}

fn read_folder<'a>(folder: &str, mut own: Vec<FileView<'a>>, files: &[FileView<'a>]) -> Checkpoint {
    let path = join(folder, METADATA);
    let metadata_file = find(files, &path);
    let metadata = metadata_file.and_then(|file| match &file.layout.contents.part {
        Part::DcpMetadata(metadata) => Some(metadata),
        _ => None,
    });
    let has_rank_metadata = own.iter().any(|file| file.layout.format == Format::DcpMetadata);
    let common = find(files, &join(folder, COMMON));
    own.extend(metadata_file.into_iter().chain(common));
    let mut draft = Draft::new(join(folder, "model"), own);

    match (metadata, metadata_file) {
        (Some(metadata), _) => Assembly::new(&mut draft, &path, metadata).add_all(),
        (None, Some(file)) if file.layout.unaccounted().is_some() => {}
        (None, Some(_)) => {
            draft.fault(&path, Defect::bad_save("malformed", "this is not the metadata of a save"));
        }
        (None, None) if has_rank_metadata => {
            draft.fault(&path, not_assembled("each rank has written metadata of its own"));
        }
        (None, None) => {
            let message = "the file is missing, and the pieces cannot be loaded without it. It is \
                           written last, so the save is unfinished, or a copy left out hidden files";
            draft.fault(&path, Defect::new(Severity::Error, "missing-metadata", message));
        }
    }
    if let Some((file, number)) = common.and_then(|it| Some((it, draft.number_of(it.path)?))) {
        for stored in tensors_of(file.layout) {
            draft.add_stored(number, &stored);
        }
    }
    draft.finish()
}
