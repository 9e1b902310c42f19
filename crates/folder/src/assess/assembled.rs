//! Weight sets whose tensors are made of pieces: the saves of many ranks, and wrapped torch files.

use std::collections::{BTreeMap, HashSet};

use shardstore_formats::checkpoints::{self, Checkpoint};
use shardstore_formats::{Piece, PiecedTensor, Severity, TensorSpan, element_len};

use super::Tree;
use super::sets::Group;
use crate::findings::{Finding, Findings};
use crate::inspect::Inspection;
use crate::names::WeightName;
use crate::report::WeightSet;

/// One group for each checkpoint. Files that are in a shard index, or are numbered as shards, are
/// left to be grouped that way.
pub(super) fn group<'a>(tree: &Tree<'a>, indexed: &HashSet<&str>) -> Vec<Group<'a>> {
    let views: Vec<_> = tree.files().map(|file| file.view()).collect();
    let group = |checkpoint: Checkpoint| {
        let files: Vec<_> =
            checkpoint.files.iter().map(|it| tree.get(it)).collect::<Option<_>>()?;
        let name = WeightName::of_file(&files.first()?.path);
        let is_shard = checkpoint.name.is_empty() && name.number.is_some();
        let is_listed = files.iter().any(|file| indexed.contains(&*file.path));
        (!is_shard && !is_listed)
            .then(|| Group { checkpoint: Some(checkpoint), ..Group::new(name, files) })
    };
    checkpoints::assemble(&views).into_iter().filter_map(group).collect()
}

/// The tensors of a model's shards, if any of them is a strided or overlapping view.
pub(super) fn viewed_shards(files: &[&Inspection]) -> Option<Vec<PiecedTensor>> {
    let viewed = (0..).zip(files).map(|(at, file)| checkpoints::viewed_tensors(&file.layout, at));
    let viewed: Vec<_> = viewed.collect();
    if viewed.iter().all(Option::is_none) {
        return None;
    }
    // Where two shards have one name, loaders take the later.
    let mut by_name = BTreeMap::new();
    for ((at, file), tensors) in (0..).zip(files).zip(viewed) {
        let plain = || file.layout.tensors.iter().map(|span| whole_span(at, span)).collect();
        by_name.extend(tensors.unwrap_or_else(plain).into_iter().map(|it| (it.name.clone(), it)));
    }
    Some(by_name.into_values().collect())
}

fn whole_span(file: u32, span: &TensorSpan) -> PiecedTensor {
    let TensorSpan { name, dtype, shape, offset, len, aliases } = span.clone();
    let piece = (len > 0).then(|| Piece::of_range(file, offset, 0, len / element_len(&dtype)));
    PiecedTensor {
        name,
        dtype,
        shape,
        aliases,
        training_state: false,
        pieces: Vec::from_iter(piece),
    }
}

/// Incomplete training state prevents resuming but does not harm the model, so it is only a
/// warning.
pub(super) fn report_defects(sets: &mut [WeightSet], findings: &mut Findings) {
    for set in sets {
        let worst = if set.training_state { Severity::Warning } else { Severity::Error };
        for (path, defect) in std::mem::take(&mut set.defects) {
            let finding =
                Finding::new(defect.severity.max(worst), defect.code, path, defect.message);
            findings.push(Finding { tensor: defect.tensor, ..finding });
        }
    }
}
