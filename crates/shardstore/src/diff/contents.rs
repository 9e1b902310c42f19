//! A revision or a folder, brought into one form: files and tensors with their hashes.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use shardstore_folder::{Listing, SourceFile, Stamp, scan, survey};

use super::{FileState, Side, SideSummary};
use crate::error::IoContext;
use crate::files::resolved;
use crate::format::segments::{Blob, Segment, content_id};
use crate::gather::read_range;
use crate::hashing::hash_spans;
use crate::snapshot::snapshot;
use crate::source::{LocalFiles, Origin, SourceReader};
use crate::spans::spans_of;
use crate::storage::Storage;
use crate::weights::{self, Reading};
use crate::{Error, Id, Result, Revision, Severity, Snapshot, Tensor};

pub(super) struct Contents {
    pub source: Source,
    pub files: BTreeMap<String, FileState>,
    pub reading: Reading,
    /// Sorted by set and name. Those of a folder have no chunk lists.
    pub tensors: Vec<Tensor>,
}

pub(super) enum Source {
    Stored(Box<Snapshot>),
    Disk(Listing),
}

impl Contents {
    pub fn load(storage: &Storage, side: &Side) -> Result<Self> {
        match side {
            Side::Revision(revision) => Self::of_revision(storage, revision),
            Side::Folder(path) => Self::of_folder(storage, path),
        }
    }

    fn of_revision(storage: &Storage, revision: &Revision) -> Result<Self> {
        let snapshot = snapshot(storage, revision)?;
        let tensors = snapshot.tensors()?;
        let reading = snapshot.with_reading(|reading| Ok(std::mem::take(reading)))?;
        let mut files = BTreeMap::new();
        for file in revision.files() {
            let (size, executable, mut content) = (file.size, file.executable, file.content);
            if let Some((_, lens)) = reading.cut_differently.iter().find(|it| it.0 == file.path) {
                content = content_when_cut(&snapshot, &file.path, lens)?;
            }
            files.insert(file.path.clone(), FileState { size, executable, content });
        }
        Ok(Self { files, reading, tensors, source: Source::Stored(Box::new(snapshot)) })
    }

    fn of_folder(storage: &Storage, path: &Path) -> Result<Self> {
        let folder = resolved(path)?;
        let store_within = storage.root().and_then(|root| root.strip_prefix(&folder).ok());
        let listing = scan(path, &|path| store_within == Some(path.as_ref()))?;
        let (inspections, check) = storage.workers.install(|| survey(&listing))?;
        let mut reading = Reading::of_check(&check);

        storage.observer().begin("hashing", listing.files.iter().map(|file| file.size).sum());
        let spans = listing.files.iter().zip(&inspections).flat_map(|(file, inspection)| {
            spans_of(&inspection.layout, file.size).map(|span| (&*file.location, span.range()))
        });
        let mut ids =
            hash_spans(&storage.workers, spans, |bytes| storage.observer().advance(bytes))?
                .into_iter();

        let (mut files, mut segments_of) = (BTreeMap::new(), BTreeMap::new());
        for (file, inspection) in listing.files.iter().zip(inspections) {
            let segments: Vec<Segment> = (spans_of(&inspection.layout, file.size).zip(&mut ids))
                .map(|(span, id)| span.segment(Blob { id, len: span.len, list: None }))
                .collect();
            let content = content_id(segments.iter().map(|it| (it.blob.len, it.blob.id)));
            let state = FileState { size: file.size, executable: file.executable, content };
            files.insert(file.path.clone(), state);
            segments_of.insert(file.path.as_str(), segments);
        }
        reading.add_hashes_of_blobs(|path| {
            Ok(segments_of[path].iter().map(|it| (it.offset, it.blob)).collect())
        })?;
        reading.add_hashes(&storage.workers, &local_files(&listing), &|_| true)?;
        let mut tensors = weights::list(&reading, segments_of.into_iter().map(Ok))?;
        weights::tie_equal_heads(&mut tensors);
        Ok(Self { source: Source::Disk(listing), files, reading, tensors })
    }

    /// Any bytes of a tensor, read on this thread.
    pub fn read_tensor(&self, tensor: &Tensor, bytes: Range<u64>) -> Result<Vec<u8>> {
        match &self.source {
            Source::Stored(snapshot) => read_range(&snapshot.files, &tensor.as_pieces(), bytes),
            Source::Disk(listing) if tensor.blob().is_some() => {
                let origin = Origin::Disk(&listed(listing, &tensor.file).location);
                SourceReader::default().read(
                    origin,
                    tensor.offset + bytes.start,
                    bytes.end - bytes.start,
                )
            }
            Source::Disk(listing) => read_range(&local_files(listing), &tensor.as_pieces(), bytes),
        }
    }

    /// The hash of all of a file's bytes.
    pub fn hash_file(&self, storage: &Storage, path: &str) -> Result<Id> {
        match &self.source {
            Source::Stored(snapshot) => {
                let mut hasher = blake3::Hasher::new();
                snapshot.read_file(path, .., &mut hasher).map(|()| Id(hasher.finalize().into()))
            }
            Source::Disk(listing) => {
                let file = listed(listing, path);
                let whole = [(&*file.location, 0..file.size)].into_iter();
                Ok(hash_spans(&storage.workers, whole, |_| ())?[0])
            }
        }
    }

    pub fn is_lone_file(&self) -> bool {
        matches!(&self.source, Source::Disk(listing) if listing.is_lone_file())
    }

    pub fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        match &self.source {
            Source::Stored(snapshot) => {
                let mut bytes = Vec::new();
                snapshot.read_file(path, .., &mut bytes).map(|()| bytes)
            }
            Source::Disk(listing) => {
                let file = listed(listing, path);
                SourceReader::default().read(Origin::Disk(&file.location), 0, file.size)
            }
        }
    }

    /// Fails if a file was written to meanwhile, as the diff would then describe no version of it.
    pub fn finish(&self) -> Result<SideSummary> {
        let (name, revision) = match &self.source {
            Source::Stored(snapshot) => {
                (snapshot.revision().reference().to_string(), Some(snapshot.revision().id()))
            }
            Source::Disk(listing) => {
                for SourceFile { location, stamp, .. } in &listing.files {
                    if Stamp::of(&fs::metadata(location).at("read", location)?) != *stamp {
                        return Err(Error::SourceChanged { path: location.clone() });
                    }
                }
                (listing.root.display().to_string(), None)
            }
        };
        Ok(SideSummary {
            name,
            revision,
            files: self.files.len(),
            bytes: self.files.values().map(|file| file.size).sum(),
            tensors: self.tensors.len(),
            whole: self.reading.findings.iter().all(|finding| finding.severity != Severity::Error),
        })
    }
}

/// The content id of a stored file, if its segments had these lengths.
fn content_when_cut(snapshot: &Snapshot, path: &str, lens: &[u64]) -> Result<Id> {
    let (mut offset, mut blobs) = (0, Vec::new());
    for &len in lens {
        let mut hasher = blake3::Hasher::new();
        snapshot.read_file(path, offset..offset + len, &mut hasher)?;
        blobs.push((len, Id(hasher.finalize().into())));
        offset += len;
    }
    Ok(content_id(blobs))
}

fn local_files(listing: &Listing) -> LocalFiles<'_> {
    LocalFiles::new(listing.files.iter().map(|it| (&*it.path, Origin::Disk(&it.location), it.size)))
}

/// `path` is one that came from `listing`.
fn listed<'a>(listing: &'a Listing, path: &str) -> &'a SourceFile {
    &listing.files[listing.files.partition_point(|file| file.path.as_str() < path)]
}
