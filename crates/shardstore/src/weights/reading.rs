//! What is known of the weights of a folder or a revision: their sets, the tensors that lie in pieces,
//! and what could not be read.

use std::collections::{HashMap, hash_map};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardstore_folder::CheckReport;
use shardstore_formats::element_len;

use super::{Tensor, list};
use crate::format::segments::Blob;
use crate::format::tensor_map::{MappedSet, TensorMap};
use crate::gather::{Blocks, Pieces};
use crate::hashing::hash_pieces;
use crate::parallel::Workers;
use crate::read::StoredFiles;
use crate::storage::Storage;
use crate::{Finding, Id, Result, Revision, Unread, WeightSet};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub sets: Vec<WeightSet>,
    pub unread: Vec<Unread>,
    pub findings: Vec<Finding>,
    /// The files that an earlier version split into other segments, each with the segment lengths
    /// that it would have today. Their content ids cannot be compared with new ones.
    pub cut_differently: Vec<(String, Vec<u64>)>,
    #[serde(skip)]
    pub map: TensorMap,
}

impl Reading {
    pub fn of_check(check: &CheckReport) -> Self {
        let mapped = check.weight_sets.iter().filter_map(|set| {
            let tensors =
                set.pieced.as_ref()?.iter().map(|tensor| (tensor.clone(), None)).collect();
            Some((set.name.clone(), MappedSet { prefix: set.prefix.clone(), tensors }))
        });
        Self {
            sets: check.weight_sets.iter().map(WeightSet::from).collect(),
            unread: check.unread.clone(),
            findings: check.findings.clone(),
            cut_differently: Vec::new(),
            map: TensorMap(mapped.collect()),
        }
    }

    /// As much as can be had without reading a file, which is enough to find bases.
    pub fn as_recorded(storage: &Storage, revision: &Revision) -> Result<Self> {
        let id = revision.manifest.reading.as_ref().and_then(|it| it.map);
        let map = id.map(|id| read_map(storage, id)).transpose()?.flatten().unwrap_or_default();
        Ok(Self { map, ..Self::of_manifest(revision) })
    }

    pub(super) fn of_manifest(revision: &Revision) -> Self {
        Self {
            sets: revision.weight_sets().to_vec(),
            unread: revision.manifest.reading.iter().flat_map(|it| it.unread.clone()).collect(),
            findings: revision.findings().to_vec(),
            ..Self::default()
        }
    }

    pub fn clone_without_map(&self) -> Self {
        let (sets, unread, findings) =
            (self.sets.clone(), self.unread.clone(), self.findings.clone());
        Self {
            sets,
            unread,
            findings,
            cut_differently: self.cut_differently.clone(),
            map: TensorMap::default(),
        }
    }

    /// The sets whose tensors are the segments of their files.
    pub fn plain_sets(&self) -> impl Iterator<Item = &WeightSet> {
        self.sets.iter().filter(|set| !self.map.0.contains_key(&set.name))
    }

    /// The wrapper's prefix that was removed from the names in this set.
    pub fn prefix_of(&self, set: &str) -> &str {
        self.map.0.get(set).map_or("", |mapped| &mapped.prefix)
    }

    /// Fills in the hash of each mapped tensor that is exactly one blob. `blobs_of` returns a
    /// file's blobs by offset.
    pub fn add_hashes_of_blobs(
        &mut self,
        mut blobs_of: impl FnMut(&str) -> Result<HashMap<u64, Blob>>,
    ) -> Result<()> {
        for set in &self.sets {
            let mut blobs = HashMap::new();
            for (tensor, hash) in
                self.map.0.get_mut(&set.name).into_iter().flat_map(|it| &mut it.tensors)
            {
                let [piece] = &tensor.pieces[..] else { continue };
                if let hash_map::Entry::Vacant(slot) = blobs.entry(piece.file) {
                    slot.insert(blobs_of(&set.files[piece.file as usize])?);
                }
                let blob = blobs[&piece.file].get(&piece.offset);
                *hash =
                    blob.filter(|it| piece.is_dense() && it.len == tensor.bytes()).map(|it| it.id);
            }
        }
        Ok(())
    }

    /// Reads the pieces of each tensor that lacks its hash and is `wanted`. Says whether there was one.
    pub fn add_hashes(
        &mut self,
        workers: &Workers,
        files: &(impl Blocks + Sync),
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<bool> {
        let mut lacking = Vec::new();
        for (name, mapped) in &mut self.map.0 {
            let Some(set) = self.sets.iter().find(|set| set.name == *name) else { continue };
            let paths: Arc<[String]> = set.files.clone().into();
            for (tensor, hash) in
                mapped.tensors.iter_mut().filter(|(it, hash)| hash.is_none() && wanted(&it.name))
            {
                let (pieces, element_len) = (tensor.pieces.clone(), element_len(&tensor.dtype));
                lacking.push((
                    Pieces { files: paths.clone(), pieces, element_len },
                    tensor.bytes(),
                    hash,
                ));
            }
        }
        if lacking.is_empty() {
            return Ok(false);
        }
        workers.observer().begin("hashing tensors", lacking.iter().map(|it| it.1).sum());
        let ids = hash_pieces(workers, files, lacking.iter().map(|it| (&it.0, it.1)))?;
        lacking.into_iter().zip(ids).for_each(|((_, _, hash), id)| *hash = Some(id));
        Ok(true)
    }

    /// The tensors of a stored revision, of which some may lack their hash.
    pub fn outline(&self, files: &StoredFiles) -> Result<Vec<Tensor>> {
        let paths = self.plain_sets().flat_map(|set| &set.files);
        let mut entries: Vec<_> = paths.filter_map(|path| files.revision.find_file(path)).collect();
        entries.sort_by_key(|file| &file.path);
        entries.dedup();
        let tables = files.reader.tables(entries);
        list(self, tables.map(|(file, table)| Ok((file.path.as_str(), table?.segments))))
    }
}

/// `None` if it is lost, which costs only the time to read the files' headers again.
pub(super) fn read_map(storage: &Storage, id: Id) -> Result<Option<TensorMap>> {
    let object = storage.backend().read(&TensorMap::key(id), None)?;
    Ok(object.filter(|bytes| Id::of(bytes) == id).and_then(|bytes| TensorMap::parse(&bytes)))
}
