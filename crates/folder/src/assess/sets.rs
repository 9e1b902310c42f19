//! Turns groups of files into weight sets, each with a name of its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use shardstore_formats::checkpoints::Checkpoint;
use shardstore_formats::{Severity, quoted};

use super::{Placed, SameBytes, assembled};
use crate::findings::{Finding, Findings};
use crate::inspect::Inspection;
use crate::names::{self, WeightName};
use crate::report::WeightSet;

/// Files that are loaded together.
pub(super) struct Group<'a> {
    pub name: WeightName<'a>,
    /// Sorted by path, and never empty.
    pub files: Vec<&'a Inspection>,
    pub shard_index: Option<&'a Inspection>,
    /// A numbered file that is not loaded with the rest of its series, and is named by its number.
    pub apart: bool,
    /// Its tensors, where they are not simply the spans of its files.
    pub checkpoint: Option<Checkpoint>,
}

impl<'a> Group<'a> {
    pub fn new(name: WeightName<'a>, files: Vec<&'a Inspection>) -> Self {
        Self { name, files, shard_index: None, apart: false, checkpoint: None }
    }

    pub fn apart(file: &'a Inspection) -> Self {
        Self { apart: true, ..Self::new(WeightName::of_file(&file.path), vec![file]) }
    }
}

pub(super) fn name_and_count(
    mut groups: Vec<Group>,
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) -> Vec<WeightSet> {
    // The main weights get their names first, so that a second format or a leftover cannot take
    // those.
    groups.sort_by_key(|group| {
        let is_other_format = group.name.extension != "safetensors";
        let is_new_format = !names::is_weight_file(&group.files[0].path);
        let is_of_ranks = group.checkpoint.as_ref().is_some_and(|it| !it.name.is_empty());
        (is_of_ranks, group.apart, is_other_format, is_new_format, group.shard_index.is_none())
    });
    let mut taken = HashSet::new();
    let mut sets = Vec::new();
    for group in groups {
        let mut set = WeightSet {
            name: choose_name(&group, &mut taken),
            files: group.files.iter().map(|file| file.path.clone()).collect(),
            shard_index: group.shard_index.map(|index| index.path.clone()),
            training_state: false,
            tensors: 0,
            bytes: 0,
            pieced: None,
            prefix: String::new(),
            is_partial: false,
            defects: Vec::new(),
        };
        match group.checkpoint {
            Some(checkpoint) => {
                (set.prefix, set.defects) = (checkpoint.prefix, checkpoint.defects);
                set.is_partial = !checkpoint.is_whole;
                set.pieced = Some(Arc::new(checkpoint.tensors));
            }
            None => {
                (set.tensors, set.bytes) = count_distinct(&group.files, same_bytes, findings);
                set.pieced = assembled::viewed_shards(&group.files).map(Arc::new);
            }
        }
        if let Some(tensors) = &set.pieced {
            set.tensors = tensors.len();
            set.bytes =
                tensors.iter().fold(0, |bytes, tensor| tensor.bytes().saturating_add(bytes));
        }
        sets.push(set);
    }
    sets.sort_by(|a, b| a.name.cmp(&b.name));
    sets
}

fn choose_name(group: &Group, taken: &mut HashSet<String>) -> String {
    let path = &group.files[0].path;
    let numbered =
        path.strip_suffix(&format!(".{}", group.name.extension)).unwrap_or(path).to_owned();
    let (candidates, repeated) = match &group.checkpoint {
        // The paths of such files change with the step, and the name must not.
        Some(Checkpoint { name, .. }) if !name.is_empty() => {
            let extensions = group.files.iter().map(|it| WeightName::of_file(&it.path).extension);
            let longer = extensions.filter(|it| !it.is_empty()).map(|it| format!("{name}.{it}"));
            ([name.clone()].into_iter().chain(longer.take(1)).collect(), name)
        }
        _ if group.apart => (vec![numbered, path.clone()], path),
        _ => (vec![group.name.set_name(), group.name.unsharded(), path.clone()], path),
    };
    let mut candidates =
        candidates.into_iter().chain((2u64..).map(|copy| format!("{repeated}#{copy}")));
    candidates.find(|name| taken.insert(name.clone())).expect("the candidates never end")
}

/// Counts tensors and their bytes, and reports each name that two of the files hold.
fn count_distinct(
    files: &[&Inspection],
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) -> (usize, u64) {
    let mut latest: HashMap<&str, Placed> =
        HashMap::with_capacity(files.iter().map(|file| file.layout.tensors.len()).sum());
    for &file in files {
        for span in &file.layout.tensors {
            let Some(earlier @ (other_file, other)) = latest.insert(&span.name, (file, span))
            else {
                continue;
            };
            let alike =
                (&other.dtype, &other.shape, other.len) == (&span.dtype, &span.shape, span.len);
            let (severity, code, verdict) = if alike && same_bytes(earlier, (file, span)) {
                (Severity::Note, "duplicate-tensor", "with the same bytes, which only wastes space")
            } else {
                let verdict = "with different content, so what loads depends on the loader; get all shards from the same save";
                (Severity::Error, "conflicting-tensor", verdict)
            };
            let message = format!(
                "tensor {} is also in {}, {verdict}",
                quoted(&span.name),
                quoted(&other_file.path)
            );
            findings.push(Finding::new(severity, code, &file.path, message).about(&span.name));
        }
    }
    (latest.len(), latest.values().fold(0, |bytes, (_, span)| span.len.saturating_add(bytes)))
}
