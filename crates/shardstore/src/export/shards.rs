//! Packs tensors into shards, and writes their safetensors headers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::json;
use shardstore_formats::{dtype_bits, limits};

use crate::Tensor;
use crate::tensor_names::{is_embedding, is_number, is_output_head, natural_key};

/// The `__metadata__` of a header.
pub(super) type Metadata = BTreeMap<String, String>;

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
pub(super) fn pack<'a>(
    tensors: &'a [Tensor],
    metadata: &Metadata,
    limit: u64,
) -> Vec<Vec<&'a Tensor>> {
    let longest_offset = limit.min(tensors.iter().map(|tensor| tensor.bytes).sum());
    let size_of = |tensor: &Tensor| {
        let header = entry(tensor, longest_offset, longest_offset).len() as u64;
        Size { header, file: header + tensor.bytes }
    };
    let mut sized: Vec<(&Tensor, Size)> = tensors.iter().map(|it| (it, size_of(it))).collect();
    sized.sort_by_cached_key(|(tensor, _)| (stage(&tensor.name), natural_key(&tensor.name)));

    // The padding is not known yet, so the most is allowed for.
    let bare = header(&[], metadata).len() as u64 + 7;
    let empty = Size { header: bare, file: bare };
    let fits = |size: Size| size.file <= limit && size.header <= limits::SAFETENSORS_HEADER_BYTES;
    let (mut shards, mut shard, mut filled) = (Vec::new(), Vec::new(), empty);
    for layer in sized.chunk_by(|a, b| layer_of(&a.0.name) == layer_of(&b.0.name)) {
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
        shard.sort_by_key(|tensor| Reverse(dtype_bits(&tensor.dtype)));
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
pub(super) fn header(tensors: &[&Tensor], metadata: &Metadata) -> Vec<u8> {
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

fn entry(tensor: &Tensor, start: u64, end: u64) -> String {
    let (name, dtype, shape) = (json!(tensor.name), json!(tensor.dtype), json!(tensor.shape));
    format!(r#",{name}:{{"dtype":{dtype},"shape":{shape},"data_offsets":[{start},{end}]}}"#)
}
