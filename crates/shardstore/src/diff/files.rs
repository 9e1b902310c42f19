//! The files that differ, and which of them may hide a change of weights.

use std::collections::{BTreeSet, HashSet};

use shardstore_folder::{is_any_weight_file, is_shard_index, is_training_state};

use super::contents::Contents;
use super::{Change, FileChange, FileState, json_keys};
use crate::Result;

/// Larger JSON files are vocabularies and logs, not settings.
const MAX_JSON_LEN: u64 = 1 << 20;

/// The endings of files that go with a model and never hold its weights.
const COMPANION_ENDINGS: [&str; 10] =
    [".json", ".md", ".txt", ".yaml", ".yml", ".jinja", ".py", ".png", ".jpg", ".gitattributes"];

pub(super) fn compare(old: &Contents, new: &Contents) -> Result<Vec<FileChange>> {
    let paths: BTreeSet<(&String, &String)> = match old.is_lone_file() && new.is_lone_file() {
        true => old.files.keys().zip(new.files.keys()).collect(),
        false => old.files.keys().chain(new.files.keys()).map(|path| (path, path)).collect(),
    };
    let sets = old.sets.iter().chain(&new.sets);
    let in_sets: HashSet<&String> =
        sets.flat_map(|set| set.files.iter().chain(&set.shard_index)).collect();
    let mut changes = Vec::new();
    for (old_path, path) in paths {
        let (before, after) = (old.files.get(old_path).copied(), new.files.get(path).copied());
        if before == after {
            continue;
        }
        let is_small = |file: Option<FileState>| file.is_some_and(|it| it.size <= MAX_JSON_LEN);
        let is_config = path.ends_with(".json") && !is_shard_index(path);
        let keys = match is_config && is_small(before) && is_small(after) {
            true => json_keys::compare(&old.read_file(old_path)?, &new.read_file(path)?),
            false => None,
        };
        changes.push(FileChange {
            path: path.clone(),
            change: Change::by_presence(before, after),
            in_weight_set: in_sets.contains(path),
            old: before,
            new: after,
            keys,
        });
    }
    Ok(changes)
}

/// The changed files that may hold weights, other than as tensors that were read.
pub(super) fn unread_weights(
    changes: &[FileChange],
    old: &Contents,
    new: &Contents,
) -> Vec<String> {
    let unread: HashSet<&str> = unread_files(old).chain(unread_files(new)).collect();
    let has_other_bytes =
        |file: &&FileChange| file.old.map(|it| it.content) != file.new.map(|it| it.content);
    let paths = changes.iter().filter(has_other_bytes).map(|file| &file.path);
    paths.filter(|path| unread.contains(path.as_str())).cloned().collect()
}

pub(super) fn has_weights(side: &Contents) -> bool {
    has_model_tensors(side) || unread_files(side).next().is_some()
}

fn has_model_tensors(side: &Contents) -> bool {
    side.tensors.iter().any(|tensor| !tensor.training_state)
}

fn unread_files(side: &Contents) -> impl Iterator<Item = &str> {
    let training_sets = side.sets.iter().filter(|set| set.training_state);
    let training_files = training_sets.flat_map(|set| &set.files);
    let mut known: HashSet<&String> = side.tensors.iter().map(|tensor| &tensor.file).collect();
    // A torch file may have tensors, and also data that no name leads to.
    for finding in side.findings.iter().filter(|finding| finding.code == "opaque") {
        known.remove(&finding.path);
    }
    known.extend(training_files);
    // Where no tensors were found, the weights may be in a file of any name.
    let suspects_all = !has_model_tensors(side);
    let may_hold_weights = move |path: &&str| {
        let is_companion = COMPANION_ENDINGS.iter().any(|ending| path.ends_with(ending));
        let is_named_so = is_any_weight_file(path) || path.contains(".onnx");
        (is_named_so || suspects_all) && !is_companion && !is_training_state(path)
    };
    let unknown = side.files.keys().filter(move |path| !known.contains(path));
    unknown.map(String::as_str).filter(may_hold_weights)
}
