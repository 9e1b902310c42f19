//! Commits tensors that are in memory, as safetensors files that were never written.

use std::collections::HashSet;

use shardstore_formats::dtype_bits;

use super::draft::{Draft, MadeSource, draft};
use super::{CommitOptions, CommitReport};
use crate::shards::{self, DEFAULT_SHARD_SIZE, Entry};
use crate::source::Joined;
use crate::storage::Storage;
use crate::{Error, Result};

/// A tensor in memory, for [`Store::commit_tensors`](crate::Store::commit_tensors).
#[derive(Clone, Copy)]
pub struct TensorData<'a> {
    pub(crate) name: &'a str,
    dtype: &'a str,
    shape: &'a [u64],
    pub(crate) bytes: &'a [u8],
}

impl<'a> TensorData<'a> {
    /// `dtype` is a safetensors name, such as `BF16`, and `bytes` are little-endian and in row-major
    /// order. Fails unless they fill the shape.
    pub fn new(name: &'a str, dtype: &'a str, shape: &'a [u64], bytes: &'a [u8]) -> Result<Self> {
        let refuse = |reason: String| Error::invalid("tensor", name, reason);
        let bits =
            dtype_bits(dtype).ok_or_else(|| refuse(format!("safetensors has no dtype {dtype}")))?;
        match shape.iter().try_fold(u64::from(bits), |bits, &extent| bits.checked_mul(extent)) {
            Some(bits) if bits == bytes.len() as u64 * 8 => Ok(Self { name, dtype, shape, bytes }),
            _ => Err(refuse(format!("{} bytes are not {dtype} of shape {shape:?}", bytes.len()))),
        }
    }
}

pub(crate) fn commit_tensors(
    storage: &Storage,
    tensors: &[TensorData],
    files: &[(&str, &[u8])],
    model: &str,
    options: &CommitOptions,
) -> Result<CommitReport> {
    draft_tensors(storage, tensors, files, model, options, |_| Ok(()))
}

/// Commits them through a draft that `prepare` has seen first.
pub(crate) fn draft_tensors(
    storage: &Storage,
    tensors: &[TensorData],
    files: &[(&str, &[u8])],
    model: &str,
    options: &CommitOptions,
    prepare: impl FnOnce(&mut Draft) -> Result<()>,
) -> Result<CommitReport> {
    let mut names = HashSet::new();
    if let Some(tensor) = tensors.iter().find(|tensor| !names.insert(tensor.name)) {
        return Err(Error::invalid("tensor", tensor.name, "it is given twice"));
    }
    if tensors.is_empty() {
        return Err(Error::invalid("commit of", model, "it has no tensors"));
    }
    let entries = tensors.iter().enumerate().map(|(number, it)| Entry {
        name: it.name,
        dtype: it.dtype,
        shape: it.shape,
        bytes: it.bytes.len() as u64,
        number,
    });
    let (left_out, files): (Vec<_>, Vec<_>) =
        files.iter().copied().partition(|(path, _)| options.exclude.matches_path(path));
    let is_adapter = files.iter().any(|(path, _)| *path == "adapter_config.json");
    let name = if is_adapter { "adapter_model" } else { "model" };
    let shards = shards::lay_out(
        name,
        &Vec::from_iter(entries),
        &shards::default_metadata(),
        DEFAULT_SHARD_SIZE,
    )?;
    let sized = |bytes: &'_ [u8]| bytes.len() as u64;
    let made = shards.iter().map(|shard| {
        let parts =
            [&shard.head[..]].into_iter().chain(shard.tensors.iter().map(|&at| tensors[at].bytes));
        (shard.path.as_str(), Joined::new(parts.map(|part| (sized(part), part))))
    });
    let all: Vec<_> = made
        .chain(files.iter().map(|&(path, it)| (path, Joined::new([(sized(it), it)]))))
        .collect();
    let mut paths = HashSet::new();
    if let Some((path, _)) = all.iter().find(|(path, _)| !paths.insert(*path)) {
        return Err(Error::invalid("path", path, "the tensors or another file have that name"));
    }
    let sources: Vec<_> =
        all.iter().map(|(path, bytes)| MadeSource { path, size: bytes.size(), bytes }).collect();
    let bytes = sources.iter().map(|source| source.size).sum();
    let mut draft = draft(storage, model, options, bytes)?;
    prepare(&mut draft)?;
    storage.observer().begin("committing", bytes);
    draft.add_made(&sources, Vec::new())?;
    let left_out = left_out.into_iter().map(|(path, _)| path.to_owned()).collect();
    Ok(CommitReport { left_out, ..draft.finish()? })
}
