//! Shard indexes and shards that may be left over from an earlier save.

use std::collections::HashSet;

use shardstore_formats::{STORAGE_SUFFIX, Severity, ShardIndex, quoted};

use super::Tree;
use super::indexed::Listed;
use super::sets::Group;
use crate::findings::{Finding, Findings, first_few};
use crate::inspect::Inspection;
use crate::names::{self, WeightName};

/// Reports an index none of whose shards is there as stale, if other weights are there instead.
pub(super) fn report_if_stale(listed: &Listed, tree: &Tree, findings: &mut Findings) -> bool {
    let Listed { name, paths, .. } = listed;
    // Meta and OpenAI publish a second form of a model in this folder, which few people download.
    let (above, folder) = names::split(name.folder);
    let is_unwanted =
        folder == "original" && !tree.in_folder(name.folder).any(|it| it.promises_weights());
    let others: Vec<&str> = (tree.in_folder(if is_unwanted { above } else { name.folder }))
        .map(|file| file.path.as_str())
        .filter(|path| names::is_weight_file(path) && !names::is_training_state(path))
        .collect();
    if others.is_empty() {
        return false;
    }
    let whole = tree.get(&name.unsharded()).filter(|_| prefers_one_file(name));
    let is_harmless = match whole {
        Some(whole) => !is_one_shard_of(whole, listed.index),
        // Downloading `*.json` with one format or variant brings the indexes of the others too.
        None => {
            let is_default = name.extension == "safetensors" && name.variant().is_empty();
            let replaces = |path: &&str| WeightName::of_file(path).unsharded() == name.unsharded();
            is_unwanted || !(is_default || others.iter().any(replaces))
        }
    };
    let (severity, advice) = match whole {
        Some(_) if !is_harmless => (
            Severity::Error,
            "that file has the tensors of only one shard, so download all the shards again",
        ),
        _ if is_harmless => (Severity::Warning, "delete it, unless you need those shards"),
        _ => (Severity::Error, "delete it, or replace it with the shard index for those weights"),
    };
    let message = format!(
        "the shard index is stale: nothing that it lists is here ({}), but other weights are ({}); {advice}",
        first_few(paths.keys(), paths.len() as u64),
        first_few(others.iter(), others.len() as u64),
    );
    findings.push(Finding::new(severity, "stale-index", listed.index_path, message));
    true
}

/// Whether the loader prefers a single file to a shard index. transformers does, and diffusers does
/// not.
fn prefers_one_file(name: &WeightName) -> bool {
    matches!(name.stem(), "model" | "pytorch_model")
}

/// Whether the file has exactly the tensors that the index assigns to one of its several shards.
fn is_one_shard_of(file: &Inspection, index: &ShardIndex) -> bool {
    let held: HashSet<&str> = tensor_names(file).collect();
    let (mut inside, mut outside) = (HashSet::new(), HashSet::new());
    let mut count = 0;
    for (name, shard) in &index.weight_map {
        if held.contains(&**name) {
            inside.insert(shard);
            count += 1;
        } else if !name.ends_with("lm_head.weight") {
            // A head that is tied may be listed, and yet be left out of the one file.
            outside.insert(shard);
        }
    }
    count == held.len() && inside.len() == 1 && !outside.is_empty() && inside.is_disjoint(&outside)
}

pub(super) fn check_unsharded(listed: &Listed, tree: &Tree, findings: &mut Findings) {
    let path = listed.name.unsharded();
    let is_listed = listed.paths.contains_key(&path);
    let Some(file) = tree.get(&path).filter(|_| !is_listed || listed.paths.len() > 1) else {
        return;
    };
    let index = quoted(listed.index_path);
    let known = || listed.index.weight_map.iter().map(|(name, _)| &**name).collect();
    match (prefers_one_file(listed.name), is_listed) {
        (false, true) => {}
        (false, false) => report_unlisted(file, listed.index_path, &known(), findings),
        (true, true) => {
            let message = format!(
                "transformers would load only this file, without the other shards of {index}; \
                 if they are needed, rename this file and its entries in the shard index"
            );
            findings.warning("shadowed-index", &path, message);
        }
        (true, false) => {
            let advice = match own_tensor(file, &known()) {
                Some(_) => {
                    "it has tensors that they lack, so rename it and list it in the shard index"
                }
                None => "delete whichever is left over from an earlier save",
            };
            let message = format!(
                "transformers would load this file instead of the shards of {index}; {advice}"
            );
            findings.error("shadowed-index", &path, message);
        }
    }
}

/// The names of the tensors that the shards of a group have.
pub(super) fn tensors_of<'a>(group: &Group<'a>) -> HashSet<&'a str> {
    group.files.iter().flat_map(|file| tensor_names(file)).collect()
}

/// `known` are the tensors that loaders get without this file.
pub(super) fn report_unlisted(
    file: &Inspection,
    index_path: &str,
    known: &HashSet<&str>,
    findings: &mut Findings,
) {
    let index = quoted(index_path);
    if let Some(tensor) = own_tensor(file, known) {
        let message = format!(
            "{index} does not list this file, so loaders that follow it skip the only copy of tensor {}; \
             add the file's tensors to the shard index, or get the one that belongs to this file",
            quoted(tensor)
        );
        findings.push(
            Finding::new(Severity::Warning, "unlisted-weights", &file.path, message).about(tensor),
        );
    } else {
        let advice = match file.layout.unaccounted() {
            Some(_) => "see whether the model needs it",
            None => "delete it if it is left over from an earlier save",
        };
        let message = format!(
            "{index} does not list this shard, so some loaders skip the file and others \
             mix it in; {advice}"
        );
        findings.warning("unlisted-shard", &file.path, message);
    }
}

fn own_tensor<'a>(file: &'a Inspection, known: &HashSet<&str>) -> Option<&'a str> {
    tensor_names(file).find(|name| !known.contains(name))
}

fn tensor_names(file: &Inspection) -> impl Iterator<Item = &str> {
    let spans = file.layout.tensors.iter().filter(|span| !span.name.ends_with(STORAGE_SUFFIX));
    let all = spans.flat_map(|span| span.aliases.iter().chain([&span.name]));
    all.chain(&file.layout.views).map(String::as_str)
}
