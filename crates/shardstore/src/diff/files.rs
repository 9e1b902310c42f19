//! The files that differ, and which of them may hide a change of weights.

use std::collections::{BTreeSet, HashMap, HashSet};

use shardstore_folder::is_shard_index;

use super::contents::Contents;
use super::{Change, FileChange, FileState, json_keys};
use crate::Result;
use crate::storage::Storage;

/// Larger JSON files are vocabularies and logs, not settings.
const MAX_JSON_LEN: u64 = 1 << 20;

/// Gives the new side's content id to each old ONNX data file that has the same bytes.
///
/// Only the graph knows where the tensors in its data file lie. So that file is split at its
/// tensors if it was committed with the graph, and not if it came alone. The content id depends on
/// that split.
pub(super) fn equate_recut(storage: &Storage, old: &mut Contents, new: &Contents) -> Result<()> {
    let is_graph = |path: &String| path.to_ascii_lowercase().ends_with(".onnx");
    let sets = old.reading.sets.iter().chain(&new.reading.sets);
    let files = sets.filter(|set| set.files.iter().any(is_graph)).flat_map(|set| &set.files);
    let is_in_doubt = |path: &&String| {
        let states = old.files.get(*path).zip(new.files.get(*path));
        !is_graph(path) && states.is_some_and(|(a, b)| a.size == b.size && a.content != b.content)
    };
    let mut paths: BTreeSet<String> = files.filter(is_in_doubt).cloned().collect();
    if paths.is_empty() {
        return Ok(());
    }
    // If a tensor at the same offset has another hash, the files differ, and need not be read.
    let [before, after] = [&*old, new].map(|side| {
        let tensors = side.tensors.iter().filter(|it| it.pieces.is_none());
        HashMap::<_, _>::from_iter(tensors.map(|it| ((&it.file, it.offset, it.bytes), it.blake3)))
    });
    for (place, hash) in after {
        if before.get(&place).is_some_and(|other| *other != hash) {
            paths.remove(place.0);
        }
    }
    for path in paths {
        if old.hash_file(storage, &path)? == new.hash_file(storage, &path)? {
            let content = new.files[&path].content;
            old.files.entry(path).and_modify(|file| file.content = content);
        }
    }
    Ok(())
}

pub(super) fn compare(old: &Contents, new: &Contents) -> Result<Vec<FileChange>> {
    let paths: BTreeSet<(&String, &String)> = match old.is_lone_file() && new.is_lone_file() {
        true => old.files.keys().zip(new.files.keys()).collect(),
        false => old.files.keys().chain(new.files.keys()).map(|path| (path, path)).collect(),
    };
    let sets = old.reading.sets.iter().chain(&new.reading.sets);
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

/// The files that were not read in full, and may hide a change of weights. A file with the same
/// bytes on both sides cannot hide one, but a missing file always can.
pub(super) fn unread_weights(
    changes: &[FileChange],
    old: &Contents,
    new: &Contents,
) -> Vec<String> {
    let has_other_bytes =
        |file: &FileChange| file.old.map(|it| it.content) != file.new.map(|it| it.content);
    let changed: HashSet<&String> =
        changes.iter().filter(|it| has_other_bytes(it)).map(|it| &it.path).collect();
    // Two lone files are compared whatever they are called.
    let is_changed = |path: &String| {
        changed.contains(path) || (old.is_lone_file() && new.is_lone_file() && !changed.is_empty())
    };
    let paths = [old, new].into_iter().flat_map(|side| {
        side.reading
            .unread
            .iter()
            .filter(|it| it.missing || is_changed(&it.path))
            .map(|it| &it.path)
    });
    paths.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

pub(super) fn has_weights(side: &Contents) -> bool {
    side.tensors.iter().any(|tensor| !tensor.training_state) || !side.reading.unread.is_empty()
}
