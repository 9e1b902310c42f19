//! The parts that a pipeline of diffusers or sentence-transformers names.

use std::collections::HashSet;

use shardstore_formats::quoted;

use super::Tree;
use crate::findings::Findings;
use crate::inspect::Content;
use crate::names;

pub(super) fn check(tree: &Tree, findings: &mut Findings) {
    let mut pipelines = tree.files().filter_map(|file| match &file.content {
        Content::Pipeline(parts) => Some((file, parts)),
        _ => None,
    });
    let Some(first) = pipelines.next() else {
        return;
    };
    let folders: HashSet<&str> = tree.files().flat_map(|it| names::ancestors(&it.path)).collect();
    let with_weights: HashSet<&str> = (tree.files().filter(|file| file.promises_weights()))
        .flat_map(|file| names::ancestors(&file.path))
        .collect();
    for (file, parts) in [first].into_iter().chain(pipelines) {
        let (top, name) = names::split(&file.path);
        for part in parts {
            let folder = names::join(top, part.folder.trim_end_matches('/'));
            let is_there = folders.contains(&*folder);
            let lack = match (is_there, part.has_weights) {
                (false, _) => "its folder is missing",
                (true, true) if !with_weights.contains(&*folder) => "it has no weights",
                _ => continue,
            };
            let message = format!(
                "{name} names the part {}, but {lack}; download or copy it again",
                quoted(&part.folder)
            );
            // People leave the safety checker out on purpose, and tell the loader so.
            if part.has_weights && part.folder != "safety_checker" {
                findings.error("missing-component", &folder, message);
            } else {
                findings.warning("missing-component", &folder, message);
            }
        }
    }
}
