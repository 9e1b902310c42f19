//! The tensors of a model, by weight set, and the id that names a set's weights.

use std::collections::HashMap;

use serde::Serialize;

use crate::format::segments::{Blob, Segment};
use crate::format::wire::Put;
use crate::read::Reader;
use crate::{Id, Result, Revision, WeightSet};

/// Ends the name of the set that takes the optimiser's tensors out of a file that has both kinds.
const TRAINING_STATE_SUFFIX: &str = "#optimizer";

/// One tensor of a revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tensor {
    /// Unique in its weight set.
    pub name: String,
    /// The name of its weight set.
    pub set: String,
    /// The safetensors name where there is one, such as `BF16`.
    pub dtype: String,
    /// Outermost dimension first.
    pub shape: Vec<u64>,
    /// The path of the file that holds it.
    pub file: String,
    /// Where in that file it begins.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
    /// The hash of its bytes.
    pub blake3: Id,
    /// Its other names, as tied weights have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Whether it is an optimiser's or a trainer's, and not the model's.
    pub training_state: bool,
    #[serde(skip)]
    pub(crate) blob: Blob,
}

pub(crate) fn of_revision(reader: &Reader, revision: &Revision) -> Result<Vec<Tensor>> {
    let sets = revision.weight_sets();
    let files = sets.iter().flat_map(|set| &set.files).filter_map(|path| revision.find_file(path));
    let mut paths: Vec<_> = files.collect();
    paths.sort_by_key(|file| &file.path);
    paths.dedup();
    gather(
        sets,
        reader.tables(paths).map(|(file, table)| Ok((file.path.as_str(), table?.segments))),
    )
}

/// The tensors of `sets`, sorted by set and name, from the segments of their files in path order.
pub(crate) fn gather<'a>(
    sets: &[WeightSet],
    files: impl Iterator<Item = Result<(&'a str, Vec<Segment>)>>,
) -> Result<Vec<Tensor>> {
    let mut sets_of: HashMap<&str, Vec<&WeightSet>> = HashMap::new();
    for set in sets {
        set.files.iter().for_each(|path| sets_of.entry(path).or_default().push(set));
    }
    // Of two with one name, loaders take the later.
    let order =
        |a: &Tensor, b: &Tensor| (&a.set, &a.name, &b.file).cmp(&(&b.set, &b.name, &a.file));
    let mut tensors = Vec::new();
    for file in files {
        let (path, segments) = file?;
        let start = tensors.len();
        for set in sets_of.get(path).into_iter().flatten() {
            tensors.extend(segments.iter().filter_map(|segment| tensor_of(set, path, segment)));
        }
        // Sorted while they are in the processor's cache, which leaves only runs to merge.
        tensors[start..].sort_unstable_by(order);
    }
    tensors.sort_by(order);
    tensors.dedup_by(|a, b| a.set == b.set && a.name == b.name);
    Ok(tensors)
}

fn tensor_of(set: &WeightSet, path: &str, segment: &Segment) -> Option<Tensor> {
    let info = segment.tensor.clone()?;
    let top = info.name.split('.').next().unwrap_or_default();
    let is_optimizers = matches!(
        top,
        "optimizer"
            | "optimizers"
            | "optimizer_states"
            | "optimizer_state"
            | "optimizer_state_dict"
    );
    Some(Tensor {
        set: match is_optimizers && !set.training_state {
            true => format!("{}{TRAINING_STATE_SUFFIX}", set.name),
            false => set.name.clone(),
        },
        training_state: set.training_state || is_optimizers,
        name: info.name,
        dtype: info.dtype,
        shape: info.shape,
        aliases: info.aliases,
        file: path.to_owned(),
        offset: segment.offset,
        bytes: segment.blob.len,
        blake3: segment.blob.id,
        blob: segment.blob,
    })
}

/// Names the weights of one set, given sorted by name, whatever their sharding and format.
pub(crate) fn weights_id(tensors: &[Tensor]) -> Id {
    let mut hasher = blake3::Hasher::new_derive_key("shardstore weights id 1");
    let mut item = Vec::new();
    for tensor in tensors {
        item.clear();
        item.put_text(&tensor.name);
        item.put_text(&tensor.dtype);
        item.put_number(tensor.shape.len() as u64);
        tensor.shape.iter().for_each(|&dimension| item.put_number(dimension));
        hasher.update(&item).update(&tensor.blake3.0);
    }
    Id(hasher.finalize().into())
}
