//! What a pickle may keep weights in, other than plain tensors.

use crate::pickle::{Graph, Item};

/// A shorter string of bytes is taken for a setting, and not for weights.
const LARGE_BYTES: usize = 1 << 10;

/// What `item` is, if it may hold weights in a form that spans cannot describe.
pub(super) fn unread_kind(graph: &Graph, item: Item) -> Option<&'static str> {
    let (callee, first) = match item {
        Item::Bytes(bytes) => {
            return (bytes.len() >= LARGE_BYTES).then_some("a string of bytes");
        }
        Item::Object(object) => (object.callee, graph.elements(object.arguments).first()),
        _ => return None,
    };
    match (callee, first.map(|&first| graph.get(first))) {
        // Protocol 2 spells bytes as text to be encoded.
        (b"encode", Some(Item::Text(text))) if text.len() >= LARGE_BYTES => {
            Some("a string of bytes")
        }
        (b"_reconstruct" | b"_frombuffer", _) => Some("a numpy array"),
        (b"_rebuild_sparse_tensor", _) => Some("a sparse tensor"),
        (b"_rebuild_meta_tensor_no_storage", _) => Some("a tensor without data"),
        _ if callee.starts_with(b"_rebuild_") || callee.ends_with(b"ShardedTensor") => {
            Some("a special kind of tensor, such as one rank's part of a DTensor")
        }
        _ => None,
    }
}
