//! Compares local files with stored ones, by hash, without decoding anything.

use std::fs::File;
use std::path::Path;

use shardstore_formats::{Layout, read_layout};

use crate::error::{IoContext, unless_damaged};
use crate::files::read_up_to;
use crate::format::segments::{Segment, content_id};
use crate::hashing::hash_spans;
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, Workers, batches};
use crate::read::Reader;
use crate::read::layouts::PlacedChunk;
use crate::spans::spans_of;
use crate::{FileEntry, Id, Result};

/// Finds which of `candidates` equals the file at `path`. They all have its size. The file is read
/// about once, however many candidates there are.
pub(crate) fn identify<'a>(
    reader: &'a Reader,
    path: &Path,
    candidates: &[&'a FileEntry],
) -> Result<Option<&'a FileEntry>> {
    let storage = reader.storage();
    let mut tried: Vec<Vec<u64>> = Vec::new();
    let mut without_table = None;
    for candidate in candidates {
        let Some(table) = unless_damaged(reader.table(candidate))? else {
            without_table = Some(candidate);
            continue;
        };
        let lens: Vec<u64> = table.segments.iter().map(|segment| segment.blob.len).collect();
        if tried.contains(&lens) {
            continue;
        }
        let hash = |segments: &[Segment]| {
            let ranges = segments.iter().map(|it| (path, it.offset..it.offset + it.blob.len));
            hash_spans(&storage.workers, ranges, |bytes| storage.observer().advance(bytes))
        };
        // If the header differs, the file is not this candidate, so the rest need not be read.
        if let [header, _, ..] = &table.segments[..]
            && hash(&table.segments[..1])? != [header.blob.id]
        {
            continue;
        }
        let content = content_id(lens.iter().copied().zip(hash(&table.segments)?));
        if let Some(found) = candidates.iter().find(|other| other.content == content) {
            return Ok(Some(found));
        }
        tried.push(lens);
    }
    let Some(candidate) = without_table else { return Ok(None) };
    let content = content_of(&storage.workers, &candidate.path, path)?;
    Ok(candidates.iter().copied().find(|other| other.content == content))
}

/// The content id that a commit would give the file at `location`, under `path`. It needs no store.
pub(crate) fn content_of(workers: &Workers, path: &str, location: &Path) -> Result<Id> {
    let mut file = File::open(location).at("read", location)?;
    let size = file.metadata().at("read", location)?.len();
    let layout = read_layout(path, &mut file, size).at("read", location)?;
    content_by_layout(workers, location, &layout, size)
}

pub(crate) fn content_by_layout(
    workers: &Workers,
    location: &Path,
    layout: &Layout,
    size: u64,
) -> Result<Id> {
    let spans = || spans_of(layout, size);
    let ids = hash_spans(workers, spans().map(|span| (location, span.range())), drop)?;
    Ok(content_id(spans().map(|span| span.len).zip(ids)))
}

/// The chunks among `places` that the file at `path` does not have at their offsets.
pub(crate) fn missing_chunks(
    workers: &Workers,
    path: &Path,
    places: Vec<PlacedChunk>,
) -> Result<Vec<PlacedChunk>> {
    let (file, mut missing) = (File::open(path).at("read", path)?, Vec::new());
    workers.pipeline(
        batches(places.into_iter().map(Ok), JOB_WEIGHT, |place| {
            ITEM_WEIGHT + u64::from(place.chunk.len)
        }),
        |places| {
            let mut missing = Vec::new();
            for place in places {
                let bytes =
                    read_up_to(&file, place.offset, place.chunk.len.into()).at("read", path)?;
                match Id::of(&bytes) == place.chunk.id {
                    true => workers.observer().advance(bytes.len() as u64),
                    false => missing.push(place),
                }
            }
            Ok(missing)
        },
        |found| {
            missing.extend(found);
            Ok(())
        },
    )?;
    Ok(missing)
}
