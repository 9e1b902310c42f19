//! The reading of a stored revision.
//!
//! A commit records it. For a revision that an earlier version wrote, it is worked out again from the
//! stored files, so that an old revision gets the same answers as a new one.

use std::collections::HashMap;

use shardstore_folder::{CheckReport, Inspection, assess};
use shardstore_formats::{Piece, PiecedTensor, TensorSpan, element_len};

use super::reading::{Reading, read_map};
use super::{Tensor, UNHASHED, tie_equal_heads};
use crate::format::tensor_map::MappedSet;
use crate::read::{Reader, StoredFiles};
use crate::spans::spans_of;
use crate::tensor_names::is_of_optimizer;
use crate::{Error, FileEntry, Finding, Result, Revision, Unread};

impl Reading {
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
            None => match Self::from_files(reader, revision) {
                // The tables of an old revision are still useful, but its weights must count as
                // unread.
                Err(Error::Damaged { object, .. }) if recorded.is_none() => {
                    let unread = vec![Unread::damaged(object, "its stored copy is damaged")];
                    Ok(Self { unread, ..Self::of_manifest(revision) })
                }
                outcome => outcome,
            },
        }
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
        // Keep the findings that only the commit could make, because it saw the disk, such as holes
        // in a file.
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
