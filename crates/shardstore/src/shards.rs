//! Packs tensors into shards, and writes their safetensors headers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;
use shardstore_formats::{STORAGE_SUFFIX, dtype_bits, limits};

use crate::tensor_names::{is_embedding, is_number, is_output_head, natural_key};
use crate::{Error, Result};

/// The largest shard, unless the user says otherwise.
pub(crate) const DEFAULT_SHARD_SIZE: u64 = 5_000_000_000;

/// The `__metadata__` of a header.
pub(crate) type Metadata = BTreeMap<String, String>;

/// A tensor as a header lists it.
pub(crate) struct Entry<'a> {
    pub name: &'a str,
    pub dtype: &'a str,
    pub shape: &'a [u64],
    pub bytes: u64,
    /// The caller's number for the tensor, by which it finds the bytes again.
    pub number: usize,
}

/// A new safetensors file or shard index: some bytes, and then those of its tensors.
pub(crate) struct Shard {
    pub path: String,
    pub head: Vec<u8>,
    /// Their numbers, in the order of the file.
    pub tensors: Vec<usize>,
}

/// The shards of the weight set `name`, of at most `limit` bytes, and then its shard index if it
/// needs one.
pub(crate) fn lay_out(
    name: &str,
    tensors: &[Entry],
    metadata: &Metadata,
    limit: u64,
) -> Result<Vec<Shard>> {
    for &Entry { name, dtype, .. } in tensors {
        let cause = if dtype_bits(dtype).is_none() {
            format!("safetensors has no dtype {dtype}")
        } else if name.ends_with(STORAGE_SUFFIX) {
            "it was saved as a strided or overlapping view, which safetensors cannot hold".into()
        } else if name == "__metadata__" {
            "safetensors keeps that name for itself".into()
        } else {
            continue;
        };
        return Err(Error::invalid("tensor", name, cause));
    }
    // PEFT cannot read a sharded adapter.
    let is_adapter = file_name(name).starts_with("adapter_model");
    let packed = pack(tensors, metadata, if is_adapter { u64::MAX } else { limit });
    let paths: Vec<String> = match packed.len() {
        1 => vec![format!("{name}.safetensors")],
        all => (1..=all).map(|at| format!("{name}-{at:05}-of-{all:05}.safetensors")).collect(),
    };
    let index = (paths.len() > 1).then(|| {
        let places = packed.iter().zip(&paths).flat_map(|(tensors, path)| {
            tensors.iter().map(|tensor| (tensor.name, file_name(path)))
        });
        let (weight_map, bytes): (BTreeMap<_, _>, u64) =
            (places.collect(), tensors.iter().map(|it| it.bytes).sum());
        let index = json!({ "metadata": { "total_size": bytes }, "weight_map": weight_map });
        Shard { path: index_path(name), head: format!("{index:#}\n").into(), tensors: Vec::new() }
    });
    let shards = packed.iter().zip(paths).map(|(tensors, path)| Shard {
        path,
        head: header(tensors, metadata),
        tensors: tensors.iter().map(|tensor| tensor.number).collect(),
    });
    Ok(shards.chain(index).collect())
}

/// With the `format` that transformers asks for.
pub(crate) fn default_metadata() -> Metadata {
    Metadata::from([("format".into(), "pt".into())])
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path of the shard index. A variant goes last, as in `model.safetensors.index.fp16.json`.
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

/// A number of bytes in a header, and in the whole file.
#[derive(Clone, Copy)]
struct Size {
    header: u64,
    file: u64,
}

impl Size {
    fn and(self, other: Self) -> Self {
        Self { header: self.header + other.header, file: self.file + other.file }
    }
}

/// Shards of at most `limit` bytes in the order of the layers, each with its tensors in file order.
/// A layer is split only if no shard could hold it, and a tensor never.
fn pack<'a>(tensors: &'a [Entry<'a>], metadata: &Metadata, limit: u64) -> Vec<Vec<&'a Entry<'a>>> {
    let longest_offset = limit.min(tensors.iter().map(|tensor| tensor.bytes).sum());
    let size_of = |tensor: &Entry| {
        let header = entry(tensor, longest_offset, longest_offset).len() as u64;
        Size { header, file: header + tensor.bytes }
    };
    let mut sized: Vec<(&Entry, Size)> = tensors.iter().map(|it| (it, size_of(it))).collect();
    sized.sort_by_cached_key(|(tensor, _)| (stage(tensor.name), natural_key(tensor.name)));

    // The padding is not known yet, so the most is allowed for.
    let bare = header(&[], metadata).len() as u64 + 7;
    let empty = Size { header: bare, file: bare };
    let fits = |size: Size| size.file <= limit && size.header <= limits::SAFETENSORS_HEADER_BYTES;
    let (mut shards, mut shard, mut filled) = (Vec::new(), Vec::new(), empty);
    for layer in sized.chunk_by(|a, b| layer_of(a.0.name) == layer_of(b.0.name)) {
        let add =
            |start: Size, tensors: &[(_, Size)]| tensors.iter().fold(start, |a, b| a.and(b.1));
        for unit in layer.chunks(if fits(add(empty, layer)) { layer.len() } else { 1 }) {
            if !shard.is_empty() && !fits(add(filled, unit)) {
                shards.push(std::mem::take(&mut shard));
                filled = empty;
            }
            shard.extend(unit.iter().map(|(tensor, _)| *tensor));
            filled = add(filled, unit);
        }
    }
    shards.push(shard);
    for shard in &mut shards {
        // With the widest dtypes first, every tensor is aligned for a loader that maps the file.
        shard.sort_by_key(|tensor| Reverse(dtype_bits(tensor.dtype)));
    }
    shards
}

/// Embeddings, then layers, then the rest, then the output head.
fn stage(name: &str) -> u8 {
    if name.split('.').any(is_number) {
        1
    } else if is_output_head(name) {
        3
    } else if is_embedding(name) {
        0
    } else {
        2
    }
}

/// The name up to its first number or, if it has none, the name of its module.
fn layer_of(name: &str) -> &str {
    let mut start = 0;
    for part in name.split('.') {
        if is_number(part) {
            return &name[..start + part.len()];
        }
        start += part.len() + 1;
    }
    name.rsplit_once('.').map_or(name, |(module, _)| module)
}

/// All that precedes the bytes of `tensors` in their file.
fn header(tensors: &[&Entry], metadata: &Metadata) -> Vec<u8> {
    let mut json = format!(r#"{{"__metadata__":{}"#, json!(metadata));
    let mut offset = 0;
    for tensor in tensors {
        json += &entry(tensor, offset, offset + tensor.bytes);
        offset += tensor.bytes;
    }
    json.push('}');
    let len = json.len().next_multiple_of(8);
    let mut header = [&(len as u64).to_le_bytes(), json.as_bytes()].concat();
    header.resize(8 + len, b' ');
    header
}

fn entry(tensor: &Entry, start: u64, end: u64) -> String {
    let (name, dtype, shape) = (json!(tensor.name), json!(tensor.dtype), json!(tensor.shape));
    format!(r#",{name}:{{"dtype":{dtype},"shape":{shape},"data_offsets":[{start},{end}]}}"#)
}
