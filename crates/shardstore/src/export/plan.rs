//! Decides which files an export has, and what they are called.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};
use shardstore_folder::{is_any_weight_file, is_shard_index, is_training_state};
use shardstore_formats::{Format, STORAGE_SUFFIX, dtype_bits, format_by_name, limits};

use super::shards::{self, Metadata};
use super::{ExportOptions, ExportedSet};
use crate::weights::weights_id;
use crate::{Error, FileEntry, Globs, Result, Revision, Snapshot, Tensor, WeightSet, names};

#[derive(Default)]
pub(super) struct Plan<'a> {
    /// Shards and shard indexes.
    pub made: Vec<Made<'a>>,
    pub copied: Vec<&'a FileEntry>,
    pub sets: Vec<ExportedSet>,
    pub left_out: Vec<String>,
}

/// A new file: some bytes, and then those of its tensors.
pub(super) struct Made<'a> {
    pub path: String,
    pub head: Vec<u8>,
    pub tensors: Vec<&'a Tensor>,
}

impl<'a> Plan<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        tensors: &'a mut Vec<Tensor>,
        options: &ExportOptions,
    ) -> Result<Self> {
        let revision = snapshot.revision();
        let has_tensors: HashSet<&String> = tensors.iter().map(|tensor| &tensor.file).collect();
        let has_tensors: HashSet<String> = has_tensors.into_iter().cloned().collect();
        select(revision, tensors, &options.tensors)?;
        let tensors_of: HashMap<&str, &[Tensor]> =
            tensors.chunk_by(|a, b| a.set == b.set).map(|set| (&*set[0].set, set)).collect();

        let mut sets: Vec<&WeightSet> = revision.weight_sets().iter().collect();
        // Where two formats want one name, what was safetensors keeps it.
        sets.sort_by_key(|set| !is_safetensors(set));
        let (mut plan, mut replaced, mut unread) =
            (Self::default(), HashSet::new(), HashSet::new());
        let mut dropped = HashSet::new();
        for set in sets {
            let paths = set.files.iter().chain(&set.shard_index);
            match tensors_of.get(&*set.name) {
                Some(tensors) if plan.add_set(snapshot, set, tensors, options)? => {
                    replaced.extend(paths)
                }
                None if !set.training_state
                    && !set.files.iter().any(|it| has_tensors.contains(it)) =>
                {
                    unread.extend(paths)
                }
                _ => dropped.extend(paths),
            }
        }
        for file in revision.files().iter().filter(|file| !replaced.contains(&file.path)) {
            let path = &file.path;
            let is_dropped = dropped.contains(path) || is_shard_index(path) || is_of_trainer(path);
            match is_dropped && !unread.contains(path) {
                true => plan.left_out.push(path.clone()),
                false => plan.copied.push(file),
            }
        }
        plan.sets.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(plan)
    }

    /// Gives `false` if these weights are already there, from another format.
    fn add_set(
        &mut self,
        snapshot: &Snapshot,
        set: &WeightSet,
        tensors: &'a [Tensor],
        options: &ExportOptions,
    ) -> Result<bool> {
        if !options.allow_broken {
            ensure_understood(snapshot.revision(), set)?;
        }
        let (weights_id, wanted) = (weights_id(tensors), standard_name(snapshot.revision(), set));
        let holder = |name: &str| self.sets.iter().find(|other| other.name == name);
        let name = match holder(&wanted) {
            Some(other) if other.weights_id == weights_id => return Ok(false),
            Some(_) => set.name.clone(),
            None => wanted,
        };
        let is_adapter = split(&name).1.starts_with("adapter_model");
        let limit = if is_adapter { u64::MAX } else { options.max_shard_size };
        let metadata = metadata_of(snapshot, &tensors[0].file)?;
        let shards = shards::pack(tensors, &metadata, limit);
        let files: Vec<String> = match shards.len() {
            1 => vec![format!("{name}.safetensors")],
            all => (1..=all).map(|at| format!("{name}-{at:05}-of-{all:05}.safetensors")).collect(),
        };

        let bytes = tensors.iter().map(|tensor| tensor.bytes).sum();
        let shard_index = (files.len() > 1).then(|| index_path(&name));
        if let Some(path) = shard_index.clone() {
            let places = shards.iter().zip(&files).flat_map(|(tensors, path)| {
                tensors.iter().map(|tensor| (&tensor.name, split(path).1))
            });
            let weight_map: BTreeMap<_, _> = places.collect();
            let index = json!({ "metadata": { "total_size": bytes }, "weight_map": weight_map });
            self.made.push(Made { path, head: format!("{index:#}\n").into(), tensors: Vec::new() });
        }
        self.made.extend(shards.into_iter().zip(&files).map(|(tensors, path)| Made {
            path: path.clone(),
            head: shards::header(&tensors, &metadata),
            tensors,
        }));
        let (from, tensors) = (set.name.clone(), tensors.len());
        self.sets.push(ExportedSet { name, from, files, shard_index, tensors, bytes, weights_id });
        Ok(true)
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.made.iter().map(|file| &file.path).chain(self.copied.iter().map(|file| &file.path))
    }

    pub fn bytes(&self) -> u64 {
        let heads = self.made.iter().map(|file| file.head.len() as u64);
        let copies = self.copied.iter().map(|file| file.size);
        heads.chain(copies).chain(self.sets.iter().map(|set| set.bytes)).sum()
    }
}

/// Keeps the tensors to export, and fails unless there are some and safetensors can hold them.
fn select(revision: &Revision, tensors: &mut Vec<Tensor>, globs: &Globs) -> Result<()> {
    // Loaders skip a shard that its index does not list, and under a new name it would be a puzzle.
    let unlisted = revision.findings().iter().filter(|finding| finding.code == "unlisted-shard");
    let unlisted: HashSet<&String> = unlisted.map(|finding| &finding.path).collect();
    tensors.retain(|tensor| !tensor.training_state && !unlisted.contains(&tensor.file));
    if tensors.is_empty() {
        let name = revision.reference().to_string();
        return Err(refusal("the export of", &name, "it has no model tensors that can be read"));
    }
    let matches = |it: &Tensor| it.aliases.iter().chain([&it.name]).any(|name| globs.matches(name));
    if !globs.is_empty() && !tensors.iter().any(matches) {
        let name = globs.to_string();
        let near = names::nearest(&name, tensors.iter().map(|tensor| tensor.name.as_str()));
        return Err(Error::UnknownTensor { name, near });
    }
    tensors.retain(|tensor| globs.is_empty() || matches(tensor));
    for Tensor { name, dtype, .. } in tensors {
        let cause = if dtype_bits(dtype).is_none() {
            format!("safetensors has no dtype {dtype}")
        } else if name.ends_with(STORAGE_SUFFIX) {
            "it was saved as a strided or overlapping view, which safetensors cannot hold".into()
        } else if name == "__metadata__" {
            "safetensors keeps that name for itself".into()
        } else {
            continue;
        };
        return Err(refusal("the export of tensor", name, &cause));
    }
    Ok(())
}

/// Fails if the set has data that is no tensor to us, since the export would lack it.
fn ensure_understood(revision: &Revision, set: &WeightSet) -> Result<()> {
    let mut opaque = revision.findings().iter().filter(|finding| finding.code == "opaque");
    opaque
        .find(|finding| set.files.contains(&finding.path))
        .map_or(Ok(()), |finding| Err(refusal("the export of", &finding.path, &finding.message)))
}

fn refusal(what: &'static str, name: &str, cause: &str) -> Error {
    Error::invalid(what, name, format!("{cause}; a checkout gives the files as they are"))
}

fn is_safetensors(set: &WeightSet) -> bool {
    set.files.iter().all(|path| format_by_name(path) == Format::Safetensors)
}

/// A diffusers `scheduler_config.json` has the name of training state too, but belongs to the model.
fn is_of_trainer(path: &str) -> bool {
    is_training_state(path)
        && (is_any_weight_file(path)
            || path.ends_with(".pkl")
            || path.ends_with("trainer_state.json"))
}

/// The name under which loaders look for the set as safetensors.
fn standard_name(revision: &Revision, set: &WeightSet) -> String {
    let (folder, name) = split(&set.name);
    let is_neighbour = |other: &&WeightSet| !other.training_state && split(&other.name).0 == folder;
    let is_alone = revision.weight_sets().iter().filter(is_neighbour).count() == 1;
    let name = match name.strip_prefix("pytorch_model") {
        _ if is_safetensors(set) => name.into(),
        Some(variant) => format!("model{variant}"),
        // `adapter_model` and `diffusion_pytorch_model` are the same in both formats.
        None if is_alone && !name.contains("_model") => "model".into(),
        None => name.strip_suffix(".bin").unwrap_or(name).into(),
    };
    if folder.is_empty() { name } else { format!("{folder}/{name}") }
}

/// A variant goes last, as in `model.safetensors.index.fp16.json`.
fn index_path(name: &str) -> String {
    let is_variant = |part: &str| {
        part.starts_with(char::is_alphabetic)
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    match name.rsplit_once('.').filter(|(_, last)| is_variant(last)) {
        Some((stem, variant)) => format!("{stem}.safetensors.index.{variant}.json"),
        None => format!("{name}.safetensors.index.json"),
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// What the header of the file at `path` notes, with the `format` that transformers asks for.
fn metadata_of(snapshot: &Snapshot, path: &str) -> Result<Metadata> {
    #[derive(Deserialize)]
    struct Header {
        #[serde(rename = "__metadata__")]
        notes: BTreeMap<String, Value>,
    }
    let mut metadata = Metadata::from([("format".into(), "pt".into())]);
    if format_by_name(path) == Format::Safetensors {
        let (mut len, mut json) = ([0; 8], Vec::new());
        snapshot.read_file(path, ..8, &mut &mut len[..])?;
        let len = u64::from_le_bytes(len).min(limits::SAFETENSORS_HEADER_BYTES);
        snapshot.read_file(path, 8..8 + len, &mut json)?;
        let notes = serde_json::from_slice::<Header>(&json).into_iter().flat_map(|it| it.notes);
        // Some writers put numbers here, and the format's own reader takes only text.
        metadata.extend(notes.map(|(key, value)| match value {
            Value::String(text) => (key, text),
            other => (key, other.to_string()),
        }));
    }
    Ok(metadata)
}
