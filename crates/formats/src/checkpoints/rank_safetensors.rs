//! The safetensors files that DCP's `HuggingFaceStorageWriter` writes, one or more for each rank.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{Draft, missing_file, not_assembled};
use super::paths::{by_folder, join, split};
use super::stored::{Stored, new_tensor, tensors_of};
use super::tiling::Tiling;
use super::{Checkpoint, FileView};
use crate::contents::Part;
use crate::defect::{Defect, Severity, quoted};
use crate::pieces::PiecedTensor;

/// One file's part of a tensor.
struct Share<'a> {
    file: u32,
    stored: Stored<'a>,
    corner: &'a [u64],
}

pub(super) fn read(files: &[FileView]) -> Vec<Checkpoint> {
    // A save that is not distributed records corners too, but they are all zero, and its files have
    // the usual names.
    let folders = by_folder(files, |name, file| {
        let is_offset =
            |corners: &BTreeMap<_, Vec<u64>>| corners.values().flatten().any(|&it| it > 0);
        numbers(name).is_some() || corners(file).is_some_and(is_offset)
    });
    let saves = folders.into_iter().filter(|(_, own)| own.iter().any(|it| corners(it).is_some()));
    saves.map(|(folder, own)| read_folder(folder, own)).collect()
}

fn corners<'a>(file: &FileView<'a>) -> Option<&'a BTreeMap<String, Vec<u64>>> {
    match &file.layout.contents.part {
        Part::Corners(corners) => Some(corners),
        _ => None,
    }
}

/// The rank, part and number of parts in `shard-00002-model-00001-of-00003.safetensors`.
fn numbers(name: &str) -> Option<[u64; 3]> {
    let (rank, rest) = name.strip_prefix("shard-")?.split_once("-model-")?;
    let (part, parts) = rest.strip_suffix(".safetensors")?.split_once("-of-")?;
    Some([rank.parse().ok()?, part.parse().ok()?, parts.parse().ok()?])
}

fn read_folder(folder: &str, own: Vec<FileView>) -> Checkpoint {
    let mut draft = Draft::new(join(folder, "model"), own);
    let files = draft.files.clone();
    check_numbering(&mut draft, folder);
    let mut tensors: BTreeMap<&str, Vec<Share>> = BTreeMap::new();
    for (file, view) in (0..).zip(&files) {
        for stored in tensors_of(view.layout) {
            let corner = corners(view).and_then(|corners| corners.get(stored.name));
            if let Some(corner) = corner.filter(|corner| corner.len() == stored.shape.len()) {
                tensors.entry(stored.name).or_default().push(Share { file, stored, corner });
            } else {
                let cause = format!(
                    "the header does not say where its piece of {} belongs",
                    quoted(stored.name)
                );
                draft.fault(view.path, Defect::bad_save("bad-piece", &cause).about(stored.name));
            }
        }
    }
    // With a file lost, the shapes that the others add up to may be too small.
    let is_trusted = draft.is_whole;
    for (name, shares) in tensors {
        match put_together(name, &shares) {
            Ok(tensor) if is_trusted => draft.add_as_named(tensor),
            Ok(_) => {}
            Err(defect) => draft.fault(files[shares[0].file as usize].path, defect),
        }
    }
    if draft.is_whole {
        let message = "these files record neither the number of ranks nor the whole shapes, so the \
                       loss of the last ranks' files cannot be seen; compare their count with the run's";
        draft.remark(files[0].path, Defect::new(Severity::Note, "unknown-world-size", message));
    }
    draft.finish()
}

/// Ranks and parts count from 1. A rank writes only the parts that it has tensors of.
fn check_numbering(draft: &mut Draft, folder: &str) {
    let found: Vec<_> = draft.files.iter().filter_map(|file| numbers(split(file.path).1)).collect();
    let [ranks, parts, counts] =
        [0, 1, 2].map(|at| found.iter().map(|it| it[at]).collect::<BTreeSet<_>>());
    let Some(&count) = counts.last() else {
        let cause = "this is one rank's part of a save, and no file has the name that the first rank gave it";
        return draft.fault(draft.files[0].path, Defect::bad_save("missing-rank", cause));
    };
    let absent = |present: &BTreeSet<u64>, last| (1..=last).find(|it| !present.contains(it));
    let (rank, part) = (absent(&ranks, ranks.last().copied().unwrap_or(1)), absent(&parts, count));
    if rank.or(part).is_some() {
        let (rank, part) = (rank.unwrap_or(1), part.unwrap_or(1));
        let path =
            join(folder, &format!("shard-{rank:05}-model-{part:05}-of-{count:05}.safetensors"));
        draft.fault(&path, missing_file("missing-rank", "the other files' names count on it"));
    } else if ranks.len() == 1 {
        let cause =
            "only the first rank's files are here, and they do not say whether there were others";
        draft.fault(draft.files[0].path, not_assembled(cause));
    }
}

/// The whole shape is not recorded, so it is taken to end where the furthest piece does.
fn put_together(name: &str, shares: &[Share]) -> Result<PiecedTensor, Defect> {
    let first = &shares[0].stored;
    let disagree = || {
        let cause =
            format!("the pieces of tensor {} differ in dtype or in dimensions", quoted(name));
        Defect::bad_save("bad-piece", &cause).about(name)
    };
    let mut shape = vec![0; first.shape.len()];
    for Share { stored, corner, .. } in shares {
        if stored.dtype != first.dtype || corner.len() != shape.len() {
            return Err(disagree());
        }
        for ((extent, start), size) in shape.iter_mut().zip(*corner).zip(stored.shape) {
            *extent = start.saturating_add(*size).max(*extent);
        }
    }
    let (mut tiling, mut pieces) = (Tiling::new(&shape), Vec::new());
    for Share { file, stored, corner } in shares.iter().filter(|it| !it.stored.is_empty()) {
        pieces.push(stored.as_box(*file, &shape, corner).ok_or_else(disagree)?);
        tiling.add(corner, stored.shape);
    }
    tiling.prove(name)?;
    Ok(new_tensor(name, first.dtype, &shape, pieces))
}
