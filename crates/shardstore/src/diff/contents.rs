//! A revision or a folder, brought into one form: files and tensors with their hashes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use shardstore_folder::{Listing, SourceFile, Stamp, scan, survey};

use super::{FileState, Side, SideSummary};
use crate::commit::spans::spans_of;
use crate::error::IoContext;
use crate::files::{SourceReader, resolved};
use crate::format::segments::{Blob, content_id};
use crate::hashing::hash_spans;
use crate::{
    Error, Finding, Result, Revision, Severity, Snapshot, Store, Tensor, WeightSet, weights,
};

pub(super) struct Contents {
    pub source: Source,
    pub files: BTreeMap<String, FileState>,
    pub sets: Vec<WeightSet>,
    /// Sorted by set and name. Those of a folder have no chunk lists.
    pub tensors: Vec<Tensor>,
    pub findings: Vec<Finding>,
}

pub(super) enum Source {
    Stored(Box<Snapshot>),
    Disk(Listing),
}

impl Contents {
    pub fn load(store: &Store, side: &Side) -> Result<Self> {
        match side {
            Side::Revision(revision) => Self::of_revision(store, revision),
            Side::Folder(path) => Self::of_folder(store, path),
        }
    }

    fn of_revision(store: &Store, revision: &Revision) -> Result<Self> {
        let snapshot = store.snapshot(revision)?;
        let files = revision.files().iter().map(|file| {
            let (size, executable, content) = (file.size, file.executable, file.content);
            (file.path.clone(), FileState { size, executable, content })
        });
        Ok(Self {
            files: files.collect(),
            sets: revision.weight_sets().to_vec(),
            tensors: snapshot.tensors()?,
            findings: revision.findings().to_vec(),
            source: Source::Stored(Box::new(snapshot)),
        })
    }

    fn of_folder(store: &Store, path: &Path) -> Result<Self> {
        let folder = resolved(path)?;
        let store_within = store.root().and_then(|root| root.strip_prefix(&folder).ok());
        let listing = scan(path, &|path| store_within == Some(path.as_ref()))?;
        let (inspections, check) = store.pool().install(|| survey(&listing))?;
        let sets = check.weight_sets.into_iter().map(|set| WeightSet {
            name: set.name,
            files: set.files,
            shard_index: set.shard_index,
            training_state: set.training_state,
        });
        let sets: Vec<WeightSet> = sets.collect();

        store.observer.begin("hashing", listing.files.iter().map(|file| file.size).sum());
        let spans = listing.files.iter().zip(&inspections).flat_map(|(file, inspection)| {
            spans_of(&inspection.layout, file.size).map(|span| (&*file.location, span.range()))
        });
        let mut ids = hash_spans(store, spans, |bytes| store.observer.advance(bytes))?.into_iter();

        let mut files = BTreeMap::new();
        let segments = listing.files.iter().zip(inspections).map(|(file, inspection)| {
            let segments: Vec<_> = (spans_of(&inspection.layout, file.size).zip(&mut ids))
                .map(|(span, id)| span.segment(Blob { id, len: span.len, list: None }))
                .collect();
            let content = content_id(segments.iter().map(|it| (it.blob.len, it.blob.id)));
            let state = FileState { size: file.size, executable: file.executable, content };
            files.insert(file.path.clone(), state);
            Ok((file.path.as_str(), segments))
        });
        let tensors = weights::gather(&sets, segments)?;
        Ok(Self { source: Source::Disk(listing), files, sets, tensors, findings: check.findings })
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
                SourceReader::default().read(&file.location, 0, file.size)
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
            whole: self.findings.iter().all(|finding| finding.severity != Severity::Error),
        })
    }
}

/// `path` is one that came from `listing`.
pub(super) fn listed<'a>(listing: &'a Listing, path: &str) -> &'a SourceFile {
    &listing.files[listing.files.partition_point(|file| file.path.as_str() < path)]
}
