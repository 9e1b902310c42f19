//! The tensors of a model, by weight set, and the id that names a set's weights.

mod cache;
pub(crate) mod candidates;
mod reading;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use shardstore_formats::{PiecedTensor, element_len};

pub(crate) use self::reading::Reading;
pub(crate) use self::stored::assess_stored;
use crate::format::segments::{Blob, Segment};
use crate::format::wire::Put;
use crate::gather::Pieces;
use crate::tensor_names::{is_embedding, is_of_optimizer, is_output_head};
use crate::{Id, Result, WeightSet};

/// If a file has both weights and optimiser tensors, the optimiser's form a set whose name has this
/// ending.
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
    /// The path of the file that holds it, or its first piece.
    pub file: String,
    /// Where in that file its first element lies.
    pub offset: u64,
    /// Its size.
    pub bytes: u64,
    /// The number of pieces that it is assembled from. `None` if it is simply the `bytes` bytes at
    /// `offset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pieces: Option<usize>,
    /// The hash of its bytes, in row-major order.
    pub blake3: Id,
    /// Its other names, as tied weights have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// Whether it is an optimiser's or a trainer's, and not the model's.
    pub training_state: bool,
    #[serde(skip)]
    pub(crate) content: Content,
}

/// Where a tensor's bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    /// It is a segment of its file.
    Blob(Blob),
    Pieces(Arc<Pieces>),
}

/// Stands for a hash that nobody has worked out yet. No tensor that leaves the library has it.
const UNHASHED: Id = Id([0; 32]);

impl Tensor {
    pub(crate) fn blob(&self) -> Option<Blob> {
        match self.content {
            Content::Blob(blob) => Some(blob),
            Content::Pieces(_) => None,
        }
    }

    /// The files that hold it, some perhaps more than once.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        let pieces = match &self.content {
            Content::Blob(_) => None,
            Content::Pieces(all) => {
                Some(all.pieces.iter().filter_map(|piece| all.path_of(piece).ok()))
            }
        };
        [self.file.as_str()].into_iter().chain(pieces.into_iter().flatten())
    }

    /// Any tensor can be seen as pieces.
    pub(crate) fn as_pieces(&self) -> Arc<Pieces> {
        match &self.content {
            Content::Blob(_) => Pieces::in_one(
                &self.file,
                self.offset..self.offset + self.bytes,
                element_len(&self.dtype),
            )
            .into(),
            Content::Pieces(pieces) => pieces.clone(),
        }
    }
}

/// The tensors of `reading`, sorted by set and name. `files` gives the segments of each file in its
/// plain sets, in path order. Some tensors may lack their hash.
pub(crate) fn list<'a>(
    reading: &Reading,
    files: impl Iterator<Item = Result<(&'a str, Vec<Segment>)>>,
) -> Result<Vec<Tensor>> {
    let mut sets_of: HashMap<&str, Vec<&WeightSet>> = HashMap::new();
    for set in reading.plain_sets() {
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
    for (set, mapped) in
        reading.sets.iter().filter_map(|it| Some((it, reading.map.0.get(&it.name)?)))
    {
        let files: Arc<[String]> = set.files.clone().into();
        tensors.extend(
            mapped.tensors.iter().map(|(tensor, hash)| pieced_tensor(set, &files, tensor, *hash)),
        );
    }
    tensors.sort_by(order);
    tensors.dedup_by(|a, b| a.set == b.set && a.name == b.name);
    Ok(tensors)
}

/// Makes an output head that equals an embedding a second name of it, as it is in safetensors.
///
/// Formats that store tensors in pieces save tied weights twice, and the weights id must not depend on
/// that. `tensors` are sorted and have their hashes.
pub(crate) fn tie_equal_heads(tensors: &mut Vec<Tensor>) {
    let is_candidate = |it: &Tensor| !it.training_state && it.bytes > 0 && it.blob().is_none();
    let heads: Vec<usize> = (0..tensors.len())
        .filter(|&at| is_candidate(&tensors[at]) && is_output_head(&tensors[at].name))
        .collect();
    for at in heads.into_iter().rev() {
        let head = &tensors[at];
        let is_its_embedding = |it: &Tensor| {
            (it.blake3, &it.set, &it.dtype, &it.shape)
                == (head.blake3, &head.set, &head.dtype, &head.shape)
                && is_embedding(&it.name)
                && !is_output_head(&it.name)
        };
        if let Some(embedding) = tensors.iter().position(is_its_embedding) {
            let names: Vec<String> =
                [&head.name].into_iter().chain(&head.aliases).cloned().collect();
            tensors[embedding].aliases.extend(names);
            tensors.remove(at);
        }
    }
}

fn pieced_tensor(
    set: &WeightSet,
    files: &Arc<[String]>,
    tensor: &PiecedTensor,
    hash: Option<Id>,
) -> Tensor {
    let first = tensor.pieces.first();
    // Safetensors has no nesting that marks training state, so there the tensor's name decides.
    let is_flat = files.first().is_some_and(|path| path.ends_with(".safetensors"));
    let is_optimizers = tensor.training_state || (is_flat && is_of_optimizer(&tensor.name));
    let is_plain = matches!(&tensor.pieces[..], [only] if only.is_dense()) || first.is_none();
    let pieces = Pieces {
        files: files.clone(),
        pieces: tensor.pieces.clone(),
        element_len: element_len(&tensor.dtype),
    };
    Tensor {
        name: tensor.name.clone(),
        set: set_name(set, is_optimizers),
        dtype: tensor.dtype.clone(),
        shape: tensor.shape.clone(),
        file: files.get(first.map_or(0, |it| it.file as usize)).cloned().unwrap_or_default(),
        offset: first.map_or(0, |piece| piece.offset),
        bytes: tensor.bytes(),
        pieces: (!is_plain).then_some(tensor.pieces.len()),
        blake3: hash.unwrap_or(UNHASHED),
        aliases: tensor.aliases.clone(),
        training_state: set.training_state || is_optimizers,
        content: Content::Pieces(pieces.into()),
    }
}

fn set_name(set: &WeightSet, is_training_state: bool) -> String {
    match is_training_state && !set.training_state {
        true => format!("{}{TRAINING_STATE_SUFFIX}", set.name),
        false => set.name.clone(),
    }
}

pub(crate) fn tensor_of(set: &WeightSet, path: &str, segment: &Segment) -> Option<Tensor> {
    let info = segment.tensor.clone()?;
    let is_optimizers = is_of_optimizer(&info.name);
    Some(Tensor {
        set: set_name(set, is_optimizers),
        training_state: set.training_state || is_optimizers,
        name: info.name,
        dtype: info.dtype,
        shape: info.shape,
        aliases: info.aliases,
        file: path.to_owned(),
        offset: segment.offset,
        bytes: segment.blob.len,
        blake3: segment.blob.id,
        pieces: None,
        content: Content::Blob(segment.blob),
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
