//! Weight sets whose tensors are made of pieces: the saves of many ranks, and wrapped torch files.

use std::collections::HashSet;

use shardstore_formats::Severity;
use shardstore_formats::checkpoints::{self, Checkpoint};

use super::Tree;
use super::sets::Group;
use crate::findings::{Finding, Findings};
use crate::names::WeightName;
use crate::report::WeightSet;

/// One group for each checkpoint. A shard index, and a shard's number, go before it.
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

/// Training state that is not whole costs a resume and not the model, so it is no error.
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
