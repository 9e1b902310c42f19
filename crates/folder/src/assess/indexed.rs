//! Weight sets that have a shard index. The index says which shards exist, and the file names do
//! not.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use shardstore_formats::{Format, ShardIndex, format_by_name, quoted};

use super::sets::Group;
use super::{Tree, index_tensors, leftovers};
use crate::findings::{Findings, counted};
use crate::inspect::{Content, Inspection};
use crate::names::WeightName;

/// One group for each shard index that has a shard. A shard that two list goes to the first.
pub(super) fn group<'a>(tree: &Tree<'a>, findings: &mut Findings) -> Vec<Group<'a>> {
    let mut claimed = HashSet::new();
    let mut groups = Vec::new();
    for file in tree.files() {
        let (Content::ShardIndex(Ok(index)), Some(name)) =
            (&file.content, WeightName::of_index(&file.path))
        else {
            continue;
        };
        let mut files = Listed::new(file, index, &name, findings).check(tree, findings);
        files.retain(|shard| claimed.insert(&shard.path));
        if !files.is_empty() {
            groups.push(Group { shard_index: Some(file), ..Group::new(name, files) });
        }
    }
    groups
}

/// The shards that one index lists.
pub(super) struct Listed<'a> {
    pub index_path: &'a str,
    pub index: &'a ShardIndex,
    pub name: &'a WeightName<'a>,
    /// The path of each of the index's shards, unless it leads out of the folder.
    resolved: Vec<Option<String>>,
    /// The number of tensors listed for each path.
    pub paths: BTreeMap<String, u64>,
}

impl<'a> Listed<'a> {
    fn new(
        file: &'a Inspection,
        index: &'a ShardIndex,
        name: &'a WeightName,
        findings: &mut Findings,
    ) -> Self {
        let mut tensors = vec![0; index.shards.len()];
        for (_, shard) in &index.weight_map {
            tensors[*shard] += 1;
        }
        let resolved: Vec<_> =
            index.shards.iter().map(|shard| resolve(name.folder, shard)).collect();
        let mut paths = BTreeMap::new();
        for ((spelling, path), tensors) in index.shards.iter().zip(&resolved).zip(tensors) {
            if let Some(path) = path {
                *paths.entry(path.clone()).or_default() += tensors;
            } else {
                let message = format!(
                    "the shard index names {}, which is not a file inside the folder; \
                     do not load it, and get the model from a source that you trust",
                    quoted(spelling)
                );
                findings.error("index-escapes", &file.path, message);
            }
        }
        Self { index_path: &file.path, index, name, resolved, paths }
    }

    /// Returns the listed shards that are there.
    fn check<'t>(&self, tree: &Tree<'t>, findings: &mut Findings) -> Vec<&'t Inspection> {
        if self.index.weight_map.is_empty() {
            let message = "the shard index lists no tensors; download or save it again";
            findings.error("bad-index", self.index_path, message);
        }
        let present: Vec<_> = self.paths.keys().filter_map(|path| tree.get(path)).collect();
        let is_stale = |findings: &mut _| leftovers::report_if_stale(self, tree, findings);
        if self.paths.is_empty() || (present.is_empty() && is_stale(findings)) {
            return present;
        }
        for (path, &tensors) in &self.paths {
            self.check_shard(path, tensors, tree.get(path), findings);
        }
        leftovers::check_unsharded(self, tree, findings);
        if present.len() == self.paths.len() {
            self.explain_odd_names(findings);
        }
        let shards: Vec<_> = self.resolved.iter().map(|path| tree.get(path.as_ref()?)).collect();
        index_tensors::check(self.index_path, self.index, &shards, findings);
        present
    }

    fn check_shard(
        &self,
        path: &str,
        tensors: u64,
        shard: Option<&Inspection>,
        findings: &mut Findings,
    ) {
        let listed = || {
            format!("{} lists {} in this file", quoted(self.index_path), counted(tensors, "tensor"))
        };
        match shard {
            None => {
                let message = format!("{}, but it is missing; download or copy it again", listed());
                findings.error("missing-shard", path, message);
            }
            Some(shard) if shard.is_damaged() => {}
            Some(shard) if shard.size == 0 => {
                let message = format!("{}, but it is empty; download or save it again", listed());
                findings.error("empty-file", path, message);
            }
            Some(shard)
                if shard.layout.format == Format::Opaque
                    && self.name.extension == "safetensors" =>
            {
                let message =
                    format!("{}, but it is not safetensors; download or save it again", listed());
                findings.error("malformed", path, message);
            }
            Some(_) => {}
        }
    }

    fn explain_odd_names(&self, findings: &mut Findings) {
        let count = self.paths.len() as u64;
        let numbers: Vec<_> =
            self.paths.keys().map(|path| WeightName::of_file(path).number).collect();
        let usual = numbers.iter().zip(1..).all(|(number, position)| {
            number.is_some_and(|number| {
                let [before, digits, after] = number.spelling;
                (number.position, number.count) == (Some(position), count)
                    && digits.len() == 5
                    && after.starts_with(&format!("-of-{count:05}"))
                    && format_by_name(before.trim_end_matches('-')) == Format::Opaque
            })
        });
        if usual || numbers == [None] {
            return;
        }
        let claimed: BTreeSet<u64> = numbers.iter().flatten().map(|number| number.count).collect();
        let from_zero = numbers.iter().flatten().any(|number| number.position == Some(0));
        let oddity = match (claimed.iter().find(|&&claimed| claimed != count), from_zero) {
            (Some(claimed), true) => {
                format!("the file names count from 0 and say \"of {claimed}\"")
            }
            (Some(claimed), false) => format!("the file names say \"of {claimed}\""),
            (None, true) => "the file names count from 0".to_owned(),
            (None, false) => "the files are not numbered in the usual way".to_owned(),
        };
        let message = format!(
            "{oddity}, but loaders go by the shard index, which lists {}, and none is missing",
            counted(count, "shard")
        );
        findings.note("shard-names", self.index_path, message);
    }
}

/// The path that an index in `folder` means by `shard`, if it stays under the top.
fn resolve(folder: &str, shard: &str) -> Option<String> {
    let drive_or_url = shard.split(['/', '\\']).next().is_some_and(|first| first.ends_with(':'));
    if shard.is_empty() || shard.starts_with(['/', '\\']) || shard.contains("..\\") || drive_or_url
    {
        return None;
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(shard.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    (!parts.is_empty()).then(|| parts.join("/"))
}
