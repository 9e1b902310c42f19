//! Weight sets that no shard index lists: single files, numbered series and leftovers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use shardstore_formats::quoted;

use super::sets::Group;
use super::{SameBytes, Scope, Tree, leftovers, parts, ranks};
use crate::findings::{Findings, counted, first_few};
use crate::inspect::Inspection;
use crate::names::{self, WeightName};

/// Groups the files that are in none of the `earlier` groups.
pub(super) fn group<'a>(
    tree: &Tree<'a>,
    earlier: &[Group<'a>],
    scope: Scope,
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) -> Vec<Group<'a>> {
    let claimed = super::paths_in(earlier);
    // The index that a shard of each name would be expected in, and the shards that it has.
    let mut index_of: HashMap<String, (&str, &Group)> = HashMap::new();
    for (index, group) in earlier.iter().filter_map(|it| Some((&*it.shard_index?.path, it))) {
        let names = group.files.iter().map(|file| WeightName::of_file(&file.path).unsharded());
        index_of.extend(names.chain([group.name.unsharded()]).map(|name| (name, (index, group))));
    }
    let mut tensors_of = HashMap::new();

    let mut groups = Vec::new();
    let mut series: BTreeMap<(String, u64), Group> = BTreeMap::new();
    for file in tree.files().filter(|file| !claimed.contains(&*file.path)) {
        if file.layout.tensors.is_empty() && !names::is_any_weight_file(&file.path) {
            continue;
        }
        let name = WeightName::of_file(&file.path);
        let unsharded = name.unsharded();
        match (name.number, index_of.get(&unsharded)) {
            (None, _) => groups.push(Group::new(name, vec![file])),
            (Some(_), Some(&(index, listed))) => {
                let known =
                    tensors_of.entry(index).or_insert_with(|| leftovers::tensors_of(listed));
                leftovers::report_unlisted(file, index, known, findings);
                groups.push(Group::apart(file));
            }
            (Some(number), None) => {
                let group = series.entry((unsharded, number.count));
                group.or_insert_with(|| Group::new(name, Vec::new())).files.push(file);
            }
        }
    }

    let has_index: HashSet<String> = tree
        .files()
        .filter_map(|file| Some(WeightName::of_index(&file.path)?.unsharded()))
        .collect();
    for ((unsharded, _), group) in series {
        // Each rank saves its own part of an optimiser, under the same tensor names.
        let is_optimiser = names::is_training_state(&unsharded) && group.name.extension != "gguf";
        let is_of_ranks = is_optimiser || are_ranks(&group.files, same_bytes, findings);
        if scope == Scope::Folder {
            check_series(&group, !is_of_ranks && !has_index.contains(&unsharded), findings);
        }
        match is_of_ranks {
            true => groups.extend(group.files.iter().map(|file| Group::apart(file))),
            false => groups.push(group),
        }
    }
    groups.retain(|group| group.files.iter().any(|file| !file.layout.tensors.is_empty()));
    groups
}

/// Whether all files have the same tensors with different values, as tensor-parallel ranks do. Also
/// reports a file that is just a copy of the previous one's tensors.
fn are_ranks(files: &[&Inspection], same_bytes: &mut SameBytes, findings: &mut Findings) -> bool {
    let position = |file: &Inspection| WeightName::of_file(&file.path).number?.position;
    let mut are_ranks = files.len() > 1;
    for (&a, &b) in files.iter().zip(&files[1..]) {
        let pairs = || a.layout.tensors.iter().zip(&b.layout.tensors);
        let is_alike = position(a) != position(b)
            && !a.layout.tensors.is_empty()
            && a.layout.tensors.len() == b.layout.tensors.len()
            && pairs().all(|(x, y)| (&x.name, &x.dtype) == (&y.name, &y.dtype));
        let is_copy =
            is_alike && pairs().all(|(x, y)| x.len == y.len && same_bytes((a, x), (b, y)));
        if is_copy {
            let message = format!(
                "this shard has exactly the same tensors as {}, so one of the two was saved under the wrong name; \
                 download them again",
                quoted(&a.path)
            );
            findings.error("copied-shard", &b.path, message);
        }
        are_ranks &= is_alike && !is_copy && a.layout.tensors.len() > 1;
    }
    if are_ranks {
        ranks::note_parts(files[0], files.len() as u64, findings);
    }
    are_ranks
}

/// With no usable index, only the numbers can say whether the shards are all there.
fn check_series(group: &Group, needs_index: bool, findings: &mut Findings) {
    let numbers: Vec<_> =
        group.files.iter().filter_map(|file| WeightName::of_file(&file.path).number).collect();
    // The shortest name is that of a shard that was not renamed.
    let numbered = numbers.iter().filter(|number| number.position.is_some());
    let Some(pattern) = numbered.min_by_key(|number| number.spelling[2].len()) else {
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
        findings.extend_error("shard-gap", paths);
        let path = names::join(group.name.folder, absent.peek().map_or("", String::as_str));
        let message = format!(
            "the file names promise {}, there is no usable shard index, and {missing} cannot be found: {}; \
             download or copy what is missing",
            counted(pattern.count, "shard"),
            first_few(absent, missing)
        );
        findings.error("shard-gap", &path, message);
    } else if group.name.extension == "gguf" {
        parts::check_split_tensors(&group.files, findings);
    } else if needs_index && names::is_weight_file(&group.files[0].path) {
        let message = format!(
            "the numbered shards are all here, but not the shard index that most loaders need; \
             download or save {}",
            quoted(&format!("{}.index.json", group.name.unsharded()))
        );
        findings.warning("missing-index", &group.files[0].path, message);
    }
}
