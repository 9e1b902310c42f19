//! Weight sets that no shard index lists: single files, numbered series and leftovers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use shardstore_formats::quoted;

use super::sets::Group;
use super::{Scope, Tree};
use crate::findings::{Findings, counted, first_few};
use crate::inspect::Inspection;
use crate::names::{self, WeightName};

pub(super) fn group<'a>(
    tree: &Tree<'a>,
    indexed: &[Group<'a>],
    scope: Scope,
    findings: &mut Findings,
) -> Vec<Group<'a>> {
    let mut claimed = HashSet::new();
    // The index that a shard of each name would be expected in.
    let mut index_of: HashMap<String, &Inspection> = HashMap::new();
    for group in indexed {
        claimed.extend(group.files.iter().map(|file| &file.path));
        let names = group.files.iter().map(|file| WeightName::of_file(&file.path).unsharded());
        index_of.extend(
            names
                .chain([group.name.unsharded()])
                .filter_map(|name| Some((name, group.shard_index?))),
        );
    }

    let mut groups = Vec::new();
    let mut series: BTreeMap<(String, u64), Group> = BTreeMap::new();
    for file in tree.files().filter(|file| !claimed.contains(&file.path)) {
        if file.layout.tensors.is_empty() && !names::is_weight_file(&file.path) {
            continue;
        }
        let name = WeightName::of_file(&file.path);
        let unsharded = name.unsharded();
        let mut alone = Group { name, files: vec![file], shard_index: None, apart: false };
        match (alone.name.number, index_of.get(&unsharded)) {
            (None, _) => groups.push(alone),
            (Some(_), Some(index)) => {
                let message = format!(
                    "{} does not list this shard, so loaders that follow it skip the file and others \
                     mix it in; delete it if it is left over from an earlier save",
                    quoted(&index.path)
                );
                findings.warning("unlisted-shard", &file.path, message);
                alone.apart = true;
                groups.push(alone);
            }
            (Some(number), None) => {
                series
                    .entry((unsharded, number.count))
                    .and_modify(|group| group.files.push(file))
                    .or_insert(alone);
            }
        }
    }

    let has_index: HashSet<String> = tree
        .files()
        .filter_map(|file| Some(WeightName::of_index(&file.path)?.unsharded()))
        .collect();
    for ((unsharded, _), group) in series {
        if scope == Scope::Folder {
            check_series(&group, has_index.contains(&unsharded), findings);
        }
        if names::is_training_state(&unsharded) {
            // Each rank saves its own part of an optimiser, under the same tensor names.
            groups.extend(group.files.iter().map(|&file| Group {
                name: group.name.clone(),
                files: vec![file],
                shard_index: None,
                apart: true,
            }));
        } else {
            groups.push(group);
        }
    }
    groups.retain(|group| group.files.iter().any(|file| !file.layout.tensors.is_empty()));
    groups
}

/// With no usable index, only the numbers can say whether the shards are all there.
fn check_series(group: &Group, has_unusable_index: bool, findings: &mut Findings) {
    let numbers: Vec<_> =
        group.files.iter().filter_map(|file| WeightName::of_file(&file.path).number).collect();
    let Some(pattern) = numbers.iter().find(|number| number.position.is_some()) else {
        return;
    };
    let present: BTreeSet<u64> = numbers.iter().filter_map(|number| number.position).collect();
    let first = u64::from(!present.contains(&0));
    let expected = first..first.saturating_add(pattern.count);
    let missing = expected.end - first - present.range(expected.clone()).count() as u64;

    if missing > 0 {
        let mut absent = expected
            .filter(|position| !present.contains(position))
            .map(|position| pattern.sibling(position))
            .peekable();
        let paths = absent.clone().map(|name| names::join(group.name.folder, &name));
        findings.extend_error("shard-gap", paths.take(4096));
        let path = names::join(group.name.folder, absent.peek().map_or("", String::as_str));
        let message = format!(
            "the file names promise {}, there is no usable shard index, and {missing} cannot be found: {}; \
             download or copy what is missing",
            counted(pattern.count, "shard"),
            first_few(absent, missing)
        );
        findings.error("shard-gap", &path, message);
    } else if !has_unusable_index
        && group.name.extension != "gguf"
        && !names::is_training_state(&group.files[0].path)
    {
        let message = format!(
            "the numbered shards are all here, but not the shard index that most loaders need; \
             download or save {}",
            quoted(&format!("{}.index.json", group.name.unsharded()))
        );
        findings.warning("missing-index", &group.files[0].path, message);
    }
}
