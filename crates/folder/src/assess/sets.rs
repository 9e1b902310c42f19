//! Turns groups of files into weight sets, each with a name of its own.

use std::collections::{HashMap, HashSet};

use shardstore_formats::{Severity, quoted};

use super::{Placed, SameBytes};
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
}

pub(super) fn name_and_count(
    mut groups: Vec<Group>,
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) -> Vec<WeightSet> {
    // The main weights choose first, so that a second format or a leftover does not rename them.
    groups.sort_by_key(|group| {
        (group.apart, group.name.extension != "safetensors", group.shard_index.is_none())
    });
    let mut taken = HashSet::new();
    let mut sets = Vec::new();
    for group in &groups {
        let (tensors, bytes) = count_distinct(&group.files, same_bytes, findings);
        sets.push(WeightSet {
            name: choose_name(group, &mut taken),
            files: group.files.iter().map(|file| file.path.clone()).collect(),
            shard_index: group.shard_index.map(|index| index.path.clone()),
            training_state: names::is_training_state(&group.name.unsharded()),
            tensors,
            bytes,
            pieced: None,
            prefix: String::new(),
        });
    }
    mark_deepspeed_copies(&mut sets);
    sets.sort_by(|a, b| a.name.cmp(&b.name));
    sets
}

/// DeepSpeed's `model_states` are the model, unless it was also saved in the folder above them.
fn mark_deepspeed_copies(sets: &mut [WeightSet]) {
    let models: HashSet<String> = (sets.iter().filter(|set| !set.training_state))
        .map(|set| names::split(&set.name).0.to_owned())
        .collect();
    for set in sets.iter_mut().filter(|set| names::is_deepspeed_state(&set.name)) {
        set.training_state |=
            names::ancestors(&set.name).nth(1).is_some_and(|above| models.contains(above));
    }
}

fn choose_name(group: &Group, taken: &mut HashSet<String>) -> String {
    let path = &group.files[0].path;
    let numbered =
        path.strip_suffix(&format!(".{}", group.name.extension)).unwrap_or(path).to_owned();
    let candidates = match group.apart {
        true => vec![numbered, path.clone()],
        false => vec![group.name.set_name(), group.name.unsharded(), path.clone()],
    };
    let mut candidates =
        candidates.into_iter().chain((2u64..).map(|copy| format!("{path}#{copy}")));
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
