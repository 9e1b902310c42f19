//! What is known of a revision's weights: its sets, their tensors, and what could not be read.
//!
//! A commit records this. For a revision that an earlier version wrote, it is worked out again from
//! the stored files, so that an old revision gets the same answers as a new one.

use std::collections::{HashMap, hash_map};
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardstore_folder::{CheckReport, Inspection, assess};
use shardstore_formats::{Piece, PiecedTensor, TensorSpan, element_len};

use super::{Tensor, UNHASHED, list, tie_equal_heads};
use crate::format::segments::Blob;
use crate::format::tensor_map::{MappedSet, TensorMap};
use crate::format::wire::{Cursor, Put, seal, unseal};
use crate::gather::{Blocks, Pieces};
use crate::hashing::hash_pieces;
use crate::parallel::Workers;
use crate::read::{Reader, StoredFiles};
use crate::spans::spans_of;
use crate::storage::Storage;
use crate::tensor_names::is_of_optimizer;
use crate::{FileEntry, Finding, Id, Result, Revision, Unread, WeightSet};

/// Changes whenever the readers learn something, which makes remembered readings out of date.
const CACHE_FOLDER: &str = "readings-1";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub sets: Vec<WeightSet>,
    pub unread: Vec<Unread>,
    pub findings: Vec<Finding>,
    /// The files that an earlier version cut at other places, each with the lengths that its segments
    /// would have today. Their content ids cannot be held against new ones.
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

    pub fn of_revision(reader: &Reader, revision: &Revision) -> Result<Self> {
        let (storage, recorded) = (reader.storage(), revision.manifest.reading.as_ref());
        if recorded.is_some_and(|it| it.map.is_none()) {
            return Ok(Self::of_manifest(revision));
        }
        if let Some(known) = Self::remembered(storage, revision) {
            return Ok(known);
        }
        match recorded.and_then(|it| it.map).map(|id| read_map(storage, id)).transpose()?.flatten()
        {
            Some(map) => Ok(Self { map, ..Self::of_manifest(revision) }),
            None => Self::from_files(reader, revision),
        }
    }

    /// As much as can be had without reading a file, which is enough to find bases.
    pub fn as_recorded(storage: &Storage, revision: &Revision) -> Result<Self> {
        let id = revision.manifest.reading.as_ref().and_then(|it| it.map);
        let map = id.map(|id| read_map(storage, id)).transpose()?.flatten().unwrap_or_default();
        Ok(Self { map, ..Self::of_manifest(revision) })
    }

    /// For callers that need no tensors. A reader is opened only if the files must be read.
    pub fn without_tensors(
        revision: &Revision,
        open: impl FnOnce() -> Result<Reader>,
    ) -> Result<Self> {
        match revision.manifest.reading {
            Some(_) => Ok(Self::of_manifest(revision)),
            None => Self::of_revision(&open()?, revision),
        }
    }

    fn of_manifest(revision: &Revision) -> Self {
        Self {
            sets: revision.weight_sets().to_vec(),
            unread: revision.manifest.reading.iter().flat_map(|it| it.unread.clone()).collect(),
            findings: revision.findings().to_vec(),
            ..Self::default()
        }
    }

    fn from_files(reader: &Reader, revision: &Revision) -> Result<Self> {
        let inspect = |file: &FileEntry| {
            reader.inspect(&file.path, file).map_err(|it| it.reaching(&file.path))
        };
        let inspections = reader.storage().request_each(revision.files(), inspect)?;
        let mut reading = Self::of_check(&assess_stored(reader, revision.files(), &inspections)?);
        for ((_, table), inspection) in reader.tables(revision.files()).zip(&inspections) {
            let today = || spans_of(&inspection.layout, inspection.size);
            let segments = table?.segments;
            let is_same = segments.len() == today().count()
                && segments
                    .iter()
                    .zip(today())
                    .all(|(it, span)| it.blob.len == span.len && *it == span.segment(it.blob));
            if !is_same {
                reading
                    .cut_differently
                    .push((inspection.path.clone(), today().map(|it| it.len).collect()));
            }
        }
        reading.map_sets_that_were_cut_differently(&inspections);
        // Only the commit could look at the disk, for holes and the like.
        let is_news = |old: &&Finding| {
            old.code != "opaque"
                && !reading.findings.iter().any(|it| (&it.code, &it.path) == (&old.code, &old.path))
        };
        let old: Vec<Finding> = revision.findings().iter().filter(is_news).cloned().collect();
        reading.findings.extend(old);
        reading.findings.sort_by_key(|finding| finding.severity);
        reading.remember(reader.storage(), revision);
        Ok(reading)
    }

    /// The stored tables do not show these sets' tensors, so each becomes one piece of its file.
    fn map_sets_that_were_cut_differently(&mut self, inspections: &[Inspection]) {
        let is_recut = |path: &String| self.cut_differently.iter().any(|(recut, _)| recut == path);
        for set in self.sets.iter().filter(|set| set.files.iter().any(is_recut)) {
            let of_file = |(file, path): (u32, &String)| {
                let spans =
                    inspections.iter().find(|it| it.path == *path).map(|it| &it.layout.tensors);
                spans.into_iter().flatten().map(move |span| (in_one_piece(file, span), None))
            };
            let tensors = || (0..).zip(&set.files).flat_map(of_file).collect();
            (self.map.0.entry(set.name.clone()))
                .or_insert_with(|| MappedSet { prefix: String::new(), tensors: tensors() });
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

    /// What was taken off the names in this set.
    pub fn prefix_of(&self, set: &str) -> &str {
        self.map.0.get(set).map_or("", |mapped| &mapped.prefix)
    }

    /// Gives its hash to each tensor that is just one blob. `blobs_of` gives a file's, by their offsets.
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

    /// Those tensors of a stored revision whose names are `wanted`, with their hashes.
    pub fn tensors(
        &mut self,
        files: &StoredFiles,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Tensor>> {
        let storage = files.reader.storage();
        if self.add_hashes(&storage.workers, files, wanted)? {
            self.remember(storage, &files.revision);
        }
        let mut tensors = self.outline(files)?;
        tensors.retain(|tensor| tensor.blake3 != UNHASHED && wanted(&tensor.name));
        tie_equal_heads(&mut tensors);
        Ok(tensors)
    }

    /// Keeps what took reading in this machine's cache. If that fails, it is only read again.
    fn remember(&self, storage: &Storage, revision: &Revision) {
        let mut bytes = Vec::new();
        bytes.put_text(&serde_json::to_string(self).expect("a reading is plain data"));
        bytes.extend(self.map.to_bytes());
        let _ = cache_path(storage, revision).and_then(|path| {
            fs::create_dir_all(path.parent()?).ok()?;
            let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
            file.write_all(&seal(&revision.id().to_string(), bytes)).ok()?;
            file.persist(&path).ok()
        });
    }

    fn remembered(storage: &Storage, revision: &Revision) -> Option<Self> {
        let sealed = fs::read(cache_path(storage, revision)?).ok()?;
        let mut bytes = Cursor(unseal(&revision.id().to_string(), &sealed)?);
        let reading = serde_json::from_str(&bytes.text()?).ok()?;
        Some(Self { map: TensorMap::parse(bytes.0)?, ..reading })
    }
}

/// Judges stored `files` as one folder. They and their `inspections` are sorted by path.
pub(crate) fn assess_stored(
    reader: &Reader,
    files: &[FileEntry],
    inspections: &[Inspection],
) -> Result<CheckReport> {
    let (mut tables, mut failure) = (HashMap::new(), None);
    let mut blob_of = |path: &str, offset: u64| {
        let segments = tables.entry(path.to_owned()).or_insert_with(|| {
            let table = reader.table(&files[files.partition_point(|it| it.path.as_str() < path)]);
            table.map(|it| it.segments).map_err(|error| failure = Some(error)).unwrap_or_default()
        });
        let after = segments.partition_point(|segment| segment.offset <= offset);
        segments[..after].last().map(|segment| segment.blob.id)
    };
    let report = assess(inspections, &mut |(a, in_a), (b, in_b)| {
        in_a.len == in_b.len
            && (in_a.len == 0 || blob_of(&a.path, in_a.offset) == blob_of(&b.path, in_b.offset))
    });
    failure.map_or(Ok(report), Err)
}

/// `None` if it is lost, which costs only the time to read the files' headers again.
fn read_map(storage: &Storage, id: Id) -> Result<Option<TensorMap>> {
    let object = storage.backend().read(&TensorMap::key(id), None)?;
    Ok(object.filter(|bytes| Id::of(bytes) == id).and_then(|bytes| TensorMap::parse(&bytes)))
}

fn cache_path(storage: &Storage, revision: &Revision) -> Option<PathBuf> {
    Some(storage.settings().cache_dir.as_ref()?.join(CACHE_FOLDER).join(revision.id().to_string()))
}

fn in_one_piece(file: u32, span: &TensorSpan) -> PiecedTensor {
    let elements = Some(span.len / element_len(&span.dtype)).filter(|count| *count > 0);
    PiecedTensor {
        name: span.name.clone(),
        dtype: span.dtype.clone(),
        shape: span.shape.clone(),
        aliases: span.aliases.clone(),
        training_state: is_of_optimizer(&span.name),
        pieces: Vec::from_iter(elements.map(|count| Piece::of_range(file, span.offset, 0, count))),
    }
}
