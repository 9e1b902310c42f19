//! Decides which files an export has, and what they are called.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use shardstore_folder::is_shard_index;
use shardstore_formats::{Format, format_by_name, limits, parse_json};

use super::standard_names::{
    is_of_other_runtime, is_of_trainer, is_safetensors, split, standard_name,
};
use super::{ExportOptions, ExportedSet};
use crate::shards::{self, Entry, Metadata};
use crate::tensor_names::{is_embedding, is_output_head};
use crate::weights::{Reading, weights_id};
use crate::{Error, FileEntry, Globs, Result, Snapshot, Tensor, Unread, WeightSet, names};

#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// Shards and shard indexes.
    pub made: Vec<Made>,
    pub copied: Vec<&'a FileEntry>,
    pub sets: Vec<ExportedSet>,
    pub left_out: Vec<String>,
}

/// A new file: some bytes, and then those of its tensors.
pub(crate) struct Made {
    pub path: String,
    pub head: Vec<u8>,
    pub tensors: Vec<Tensor>,
}

impl Made {
    pub fn size(&self) -> u64 {
        self.head.len() as u64 + self.tensors.iter().map(|tensor| tensor.bytes).sum::<u64>()
    }
}

/// Which weight sets are written anew as safetensors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rewrite {
    All,
    /// Only those whose files also hold training state. The others keep their exact files.
    Mixed,
}

impl<'a> Plan<'a> {
    pub fn new(snapshot: &'a Snapshot, options: &ExportOptions, rewrite: Rewrite) -> Result<Self> {
        let (revision, mut tensors) = (snapshot.revision(), snapshot.tensors()?);
        let reading = snapshot.with_reading(|it| Ok(it.clone_without_map()))?;
        let mixed: HashSet<String> = (tensors.iter().filter(|it| it.training_state))
            .filter_map(|it| Some(it.set.rsplit_once('#')?.0.to_owned()))
            .collect();
        // Loaders skip a shard that the index does not list, so it is left out. Renaming it would
        // only confuse.
        let unlisted = reading.findings.iter().filter(|finding| finding.code == "unlisted-shard");
        let unlisted: HashSet<&String> = unlisted.map(|finding| &finding.path).collect();
        tensors.retain(|tensor| !tensor.training_state && !unlisted.contains(&tensor.file));
        if let Some(unread) = reading
            .unread
            .iter()
            .find(|it| !options.allow_broken && is_lost_by_export(it, &tensors))
        {
            return Err(refusal("the export of", &unread.path, &unread.reason));
        }
        select(snapshot, &mut tensors, &options.tensors)?;
        let tensors_of: HashMap<&str, &[Tensor]> =
            tensors.chunk_by(|a, b| a.set == b.set).map(|set| (&*set[0].set, set)).collect();

        let mut sets: Vec<&WeightSet> = reading.sets.iter().collect();
        // If two formats want the same name, the set that was already safetensors gets it.
        sets.sort_by_key(|set| !is_safetensors(set));
        let has_main_set = sets.iter().any(|set| !set.training_state && !is_of_other_runtime(set));
        let stays = |set: &WeightSet| match rewrite {
            Rewrite::All => !set.training_state && has_main_set && is_of_other_runtime(set),
            Rewrite::Mixed => !set.training_state && !mixed.contains(&set.name),
        };
        let (mut plan, mut replaced, mut dropped) =
            (Self::default(), HashSet::new(), HashSet::new());
        let mut kept: HashSet<&String> = reading.unread.iter().map(|it| &it.path).collect();
        for set in sets {
            let paths = set.files.iter().chain(&set.shard_index);
            match tensors_of.get(&*set.name) {
                _ if stays(set) => kept.extend(paths),
                Some(tensors)
                    if plan.add_set((snapshot, &reading), set, tensors, options, &stays)? =>
                {
                    replaced.extend(paths)
                }
                _ => dropped.extend(paths),
            }
        }
        // Megatron describes the model's architecture in this file, which has none of the weights.
        replaced.retain(|path| split(path).1 != "common.pt");
        // DeepSpeed's `latest` names the folder of its own files, and would lead nowhere.
        let has_lost_state =
            replaced.iter().chain(&dropped).any(|path| path.contains("_model_states."));
        for file in revision.files() {
            let path = &file.path;
            let is_state = match rewrite {
                Rewrite::All => is_shard_index(path) || is_of_trainer(path),
                // `trainer_state.json` stays: it is the run's log, and the Trainer's sign that the
                // save is finished.
                Rewrite::Mixed => is_of_trainer(path) && !path.ends_with("trainer_state.json"),
            };
            let is_stale = has_lost_state && split(path).1 == "latest";
            if replaced.contains(path) && (rewrite == Rewrite::All || !kept.contains(path)) {
                continue;
            }
            match (dropped.contains(path) || is_state || is_stale) && !kept.contains(path) {
                true => plan.left_out.push(path.clone()),
                false => plan.copied.push(file),
            }
        }
        plan.sets.sort_by(|a, b| a.name.cmp(&b.name));
        let mut paths = HashSet::new();
        let clash = plan.paths().find(|path| !paths.insert(*path)).cloned();
        match clash {
            Some(path) => Err(refusal("the export of", &path, "two files would have this name")),
            None => Ok(plan),
        }
    }

    /// Gives `false` if these weights are already there, from another format.
    fn add_set(
        &mut self,
        (snapshot, reading): (&Snapshot, &Reading),
        set: &WeightSet,
        tensors: &[Tensor],
        options: &ExportOptions,
        stays: &dyn Fn(&WeightSet) -> bool,
    ) -> Result<bool> {
        let wanted = standard_name(&reading.sets, set);
        let tensors = with_needed_aliases(snapshot, split(&wanted).0, tensors)?;
        let weights_id = weights_id(&tensors);
        let name = match self.sets.iter().find(|other| other.name == wanted) {
            Some(other) if other.weights_id == weights_id => return Ok(false),
            None if !reading.sets.iter().any(|other| other.name == wanted && stays(other)) => {
                wanted
            }
            _ => set.name.clone(),
        };
        let entries = tensors.iter().enumerate().map(|(number, it)| Entry {
            name: &it.name,
            dtype: &it.dtype,
            shape: &it.shape,
            bytes: it.bytes,
            number,
        });
        let metadata = metadata_of(snapshot, &tensors[0])?;
        let shards =
            shards::lay_out(&name, &Vec::from_iter(entries), &metadata, options.max_shard_size)
                .map_err(|error| match error {
                    Error::Invalid { value, reason, .. } => {
                        refusal("the export of tensor", &value, &reason)
                    }
                    other => other,
                })?;
        let (indexes, files): (Vec<_>, _) =
            shards.iter().map(|it| it.path.clone()).partition(|it| is_shard_index(it));
        self.made.extend(shards.into_iter().map(|shard| Made {
            path: shard.path,
            head: shard.head,
            tensors: shard.tensors.iter().map(|&number| tensors[number].clone()).collect(),
        }));
        let (from, shard_index) = (set.name.clone(), indexes.into_iter().next());
        let (bytes, tensors) = (tensors.iter().map(|tensor| tensor.bytes).sum(), tensors.len());
        self.sets.push(ExportedSet { name, from, files, shard_index, tensors, bytes, weights_id });
        Ok(true)
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.made.iter().map(|file| &file.path).chain(self.copied.iter().map(|file| &file.path))
    }

    pub fn bytes(&self) -> u64 {
        self.made.iter().map(Made::size).chain(self.copied.iter().map(|file| file.size)).sum()
    }
}

/// Whether an export would silently lack these unread weights. A complete copy in another format
/// does not count, as it is simply copied.
fn is_lost_by_export(unread: &Unread, tensors: &[Tensor]) -> bool {
    !unread.alternative || tensors.is_empty()
}

/// Keeps the tensors to export, and fails unless there are some.
fn select(snapshot: &Snapshot, tensors: &mut Vec<Tensor>, globs: &Globs) -> Result<()> {
    if tensors.is_empty() {
        let name = snapshot.revision().reference().to_string();
        return Err(refusal("the export of", &name, "it has no model tensors that can be read"));
    }
    let matches = |it: &Tensor| it.aliases.iter().chain([&it.name]).any(|name| globs.matches(name));
    if !globs.is_empty() && !tensors.iter().any(matches) {
        let name = globs.to_string();
        let near = names::nearest(&name, tensors.iter().map(|tensor| tensor.name.as_str()));
        return Err(Error::UnknownTensor { name, near });
    }
    tensors.retain(|tensor| globs.is_empty() || matches(tensor));
    Ok(())
}

/// `tensors`, plus a copy for each alias, since safetensors has no aliases. An output head that
/// transformers will tie to the embedding again is left out, as transformers itself does.
fn with_needed_aliases(
    snapshot: &Snapshot,
    folder: &str,
    tensors: &[Tensor],
) -> Result<Vec<Tensor>> {
    #[derive(Deserialize)]
    struct Config {
        tie_word_embeddings: Option<bool>,
    }
    let mut all = tensors.to_vec();
    if tensors.iter().all(|tensor| tensor.aliases.is_empty()) {
        return Ok(all);
    }
    let (path, mut json) =
        ([folder, "config.json"].join(if folder.is_empty() { "" } else { "/" }), Vec::new());
    if snapshot.revision().find_file(&path).is_some() {
        snapshot.read_file(&path, ..1 << 24, &mut json)?;
    }
    let config = parse_json(&json, |json| serde_json::from_slice::<Config>(json));
    let ties_again = config.is_ok_and(|config| config.tie_word_embeddings != Some(false));
    for tensor in tensors {
        let is_tied_again =
            |alias: &str| ties_again && is_output_head(alias) && is_embedding(&tensor.name);
        let needed = tensor.aliases.iter().filter(|alias| !is_tied_again(alias));
        all.extend(needed.map(|alias| Tensor { name: alias.clone(), ..tensor.clone() }));
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

fn refusal(what: &'static str, name: &str, cause: &str) -> Error {
    Error::invalid(what, name, format!("{cause}; a checkout gives the files as they are"))
}

/// The metadata in the header of the tensor's file.
fn metadata_of(snapshot: &Snapshot, tensor: &Tensor) -> Result<Metadata> {
    #[derive(Deserialize)]
    struct Header {
        #[serde(rename = "__metadata__")]
        notes: BTreeMap<String, Value>,
    }
    let (mut metadata, path) = (shards::default_metadata(), &tensor.file);
    // The metadata of a rank's file describes its pieces, and would be wrong for the whole tensors.
    if format_by_name(path) == Format::Safetensors && tensor.blob().is_some() {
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
