//! What an import needs to know of a shard index before it stores any weights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use crate::error::IoContext;
use crate::{Error, Result, wire};

const MAX_SHARD_INDEX_LEN: u64 = 256 << 20;

pub(super) fn is_shard_index(path: &str, size: u64) -> bool {
    shardstore_folder::is_shard_index(path) && size <= MAX_SHARD_INDEX_LEN
}

/// Fails if only some of the shards named by the index at `path` are there. Any other fault is left
/// to the check of the whole model.
pub(super) fn check_shards(path: &str, location: &Path, has: impl Fn(&str) -> bool) -> Result<()> {
    #[derive(Deserialize)]
    struct ShardIndex {
        weight_map: BTreeMap<String, String>,
    }
    let json = std::fs::read(location).at("read", location)?;
    let Ok(ShardIndex { weight_map }) = serde_json::from_slice(&json) else { return Ok(()) };
    let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
    let shards = weight_map.values().filter(|shard| wire::is_plain_path(shard));
    let (present, mut absent): (BTreeSet<_>, BTreeSet<_>) =
        shards.map(|shard| format!("{folder}{shard}")).partition(|path| has(path));
    match absent.pop_first().filter(|_| !present.is_empty()) {
        Some(first) => Err(Error::MissingShards { index: path.into(), first, more: absent.len() }),
        None => Ok(()),
    }
}
