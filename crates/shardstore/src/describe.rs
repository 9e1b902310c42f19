//! What a revision consists of, and what a store adds up to.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use jiff::Timestamp;
use serde::Serialize;
use shardstore_folder::{Finding, Unread};

use crate::catalog::{index_homes, packs};
use crate::commit::own_records;
use crate::error::unless_damaged;
use crate::format::pack::{Entry, Place};
use crate::history::{History, tags};
use crate::read::Reader;
use crate::read::layouts::FileLayout;
use crate::snapshot::snapshot;
use crate::storage::Storage;
use crate::weights::weights_id;
use crate::{Id, Result, Revision, RevisionRef, Tensor};

/// The optional, slower parts of [`Store::describe`](crate::Store::describe).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DescribeOptions {
    /// List every tensor.
    pub tensors: bool,
    /// Decode every file, to give its SHA-256.
    pub sha256: bool,
}

/// A full description of a revision. For the fields that [`Revision`] also has, see its methods.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Description {
    pub model: String,
    pub revision: Id,
    pub time: Timestamp,
    pub author: String,
    pub message: String,
    /// The tags that pin it.
    pub tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub parent: Option<Id>,
    pub base: Option<RevisionRef>,
    pub replaces: Option<Id>,
    pub bytes: u64,
    /// Whether it was committed as standalone, so that its chunks have no bases or sources.
    pub standalone: bool,
    /// How many stored bytes a checkout must read, counting each record once. `None` if some
    /// records are known to be damaged.
    pub read_bytes: Option<u64>,
    pub files: Vec<FileDescription>,
    pub weight_sets: Vec<SetDescription>,
    pub findings: Vec<Finding>,
    /// Files that may hold weights which were not read as tensors. No weights id covers those.
    pub unread: Vec<Unread>,
    /// Every tensor, if [`DescribeOptions::tensors`] was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensors: Option<Vec<Tensor>>,
}

/// A file in a [`Description`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FileDescription {
    /// Relative, with `/` between its parts.
    pub path: String,
    /// In bytes.
    pub size: u64,
    /// Whether a checkout makes it executable.
    pub executable: bool,
    /// The stored size of the file's own chunks, which other files may share. Their bases and
    /// sources are not counted. `None` if some records are known to be damaged.
    pub stored_bytes: Option<u64>,
    /// How many stored bytes a checkout of this file must read, including bases and sources.
    pub read_bytes: Option<u64>,
    /// The file's SHA-256, if [`DescribeOptions::sha256`] was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

/// A weight set in a [`Description`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SetDescription {
    /// Unique in the revision.
    pub name: String,
    /// A hash of the set's tensors. It does not depend on sharding, headers or file format.
    pub weights_id: Id,
    /// Whether it is an optimiser's or a trainer's state.
    pub training_state: bool,
    /// How many files hold its tensors.
    pub shards: usize,
    /// How many tensors it has.
    pub tensors: usize,
    /// The total size of the tensors.
    pub bytes: u64,
    /// The number of elements, by dtype.
    pub elements: BTreeMap<String, u64>,
}

/// What a store holds, and how much space it takes.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The store's path or address.
    pub location: String,
    /// Models that have a revision.
    pub models: usize,
    /// Revisions that are not forgotten.
    pub revisions: usize,
    /// Revisions that are forgotten, and that `gc` has not deleted yet.
    pub forgotten: usize,
    /// The size of the files of every revision that is not forgotten.
    pub bytes: u64,
    /// The size of its packs, revisions and tags.
    pub stored_bytes: u64,
    /// The number of packs.
    pub packs: usize,
    /// The size of the index on this machine.
    pub index_bytes: u64,
}

pub(crate) fn describe(
    storage: &Storage,
    revision: &Revision,
    options: &DescribeOptions,
) -> Result<Description> {
    let snapshot = snapshot(storage, revision)?;
    let reader = snapshot.reader();
    if options.sha256 {
        storage.observer().begin("hashing", revision.bytes());
    }
    let mut read_for_all = Records::default();
    let files = reader.layouts_of(revision.files()).map(|(file, map)| {
        let sizes = unless_damaged(own_and_read_bytes(reader, map, &mut read_for_all))?.flatten();
        let (stored_bytes, read_bytes) = sizes.unzip();
        Ok(FileDescription {
            path: file.path.clone(),
            size: file.size,
            executable: file.executable,
            stored_bytes,
            read_bytes,
            sha256: options.sha256.then(|| snapshot.sha256(&file.path)).transpose()?,
        })
    });
    let files: Vec<FileDescription> = files.collect::<Result<_>>()?;
    let tensors = snapshot.tensors()?;
    let tags = tags::pins(storage, revision.model())?.into_iter();
    Ok(Description {
        model: revision.model().into(),
        revision: revision.id(),
        time: revision.time(),
        author: revision.author().into(),
        message: revision.message().into(),
        tags: tags.filter(|(_, id)| *id == Some(revision.id())).map(|(name, _)| name).collect(),
        meta: revision.meta().clone(),
        parent: revision.parent(),
        base: revision.base().cloned(),
        replaces: revision.replaces(),
        bytes: revision.bytes(),
        standalone: revision.manifest.standalone,
        read_bytes: files.iter().all(|it| it.read_bytes.is_some()).then_some(read_for_all.bytes),
        files,
        weight_sets: tensors.chunk_by(|a, b| a.set == b.set).map(describe_set).collect(),
        findings: snapshot.with_reading(|reading| Ok(reading.findings.clone()))?,
        unread: snapshot.unread()?,
        tensors: options.tensors.then_some(tensors),
    })
}

pub(crate) fn stats(storage: &Storage) -> Result<Stats> {
    let mut stats = Stats { location: storage.location().into(), ..Stats::default() };
    for history in History::of_all_models(storage)? {
        let live = history.live();
        stats.models += usize::from(!live.is_empty());
        stats.revisions += live.len();
        stats.forgotten += history.slots.len() - live.len();
        stats.stored_bytes += history.stored_bytes;
        for slots in live.chunks(256) {
            let sizes = history.readable(slots)?.into_iter().map(|it| it.bytes());
            stats.bytes = sizes.fold(stats.bytes, u64::saturating_add);
        }
    }
    let packs = packs::list(storage)?;
    stats.packs = packs.len();
    stats.stored_bytes += packs.values().sum::<u64>();
    let index =
        index_homes(storage)?.into_iter().find_map(|home| fs::read_dir(home.join("index")).ok());
    stats.index_bytes =
        index.into_iter().flatten().filter_map(|it| Some(it.ok()?.metadata().ok()?.len())).sum();
    Ok(stats)
}

/// Adds up the sizes of records, each once.
#[derive(Default)]
struct Records {
    places: HashSet<Place>,
    bytes: u64,
}

impl Records {
    fn add(&mut self, entries: &[Entry]) {
        let new = entries.iter().filter(|entry| self.places.insert(entry.place()));
        self.bytes += new.map(|entry| entry.header.stored_len()).sum::<u64>();
    }
}

fn own_and_read_bytes(
    reader: &Reader,
    map: Result<FileLayout>,
    read_for_all: &mut Records,
) -> Result<Option<(u64, u64)>> {
    let (mut own, mut read) = (Records::default(), Records::default());
    for placed in map?.into_chunks()? {
        let plan = reader.route(placed.chunk.id)?;
        if plan.is_empty() {
            return Ok(None);
        }
        own.add(own_records(&plan));
        read.add(&plan);
        read_for_all.add(&plan);
    }
    Ok(Some((own.bytes, read.bytes)))
}

fn describe_set(tensors: &[Tensor]) -> SetDescription {
    let mut elements = BTreeMap::<String, u64>::new();
    for tensor in tensors {
        let count = tensor.shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent));
        let total = elements.entry(tensor.dtype.clone()).or_default();
        *total = total.saturating_add(count);
    }
    SetDescription {
        name: tensors[0].set.clone(),
        weights_id: weights_id(tensors),
        training_state: tensors[0].training_state,
        shards: tensors.iter().flat_map(Tensor::paths).collect::<HashSet<_>>().len(),
        tensors: tensors.len(),
        bytes: tensors.iter().map(|tensor| tensor.bytes).sum(),
        elements,
    }
}
