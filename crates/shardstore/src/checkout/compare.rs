//! Compares local files with stored ones, by hash, without decoding anything.

use std::fs::File;
use std::path::Path;

use crate::error::{IoContext, unless_damaged};
use crate::files::read_up_to;
use crate::format::segments::{Segment, content_id};
use crate::hashing::hash_spans;
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, batches};
use crate::read::Reader;
use crate::read::maps::Piece;
use crate::{FileEntry, Id, Result, Store};

/// Which of `candidates`, all of its size, the file at `path` is. It is read once, or little more,
/// however many they are.
pub(super) fn identify<'a>(
    reader: &'a Reader,
    path: &Path,
    candidates: &[&'a FileEntry],
) -> Result<Option<&'a FileEntry>> {
    let store = reader.store();
    let mut tried: Vec<Vec<u64>> = Vec::new();
    for candidate in candidates {
        let Some(table) = unless_damaged(reader.table(candidate))? else { continue };
        let lens: Vec<u64> = table.segments.iter().map(|segment| segment.blob.len).collect();
        if tried.contains(&lens) {
            continue;
        }
        let hash = |segments: &[Segment]| {
            let ranges = segments.iter().map(|it| (path, it.offset..it.offset + it.blob.len));
            hash_spans(store, ranges, |bytes| store.observer.advance(bytes))
        };
        // A file with another header has its tensors elsewhere, so reading on would be in vain.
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
    Ok(None)
}

/// Those of `pieces` that the file at `path` does not hold in their place.
pub(crate) fn missing_pieces(store: &Store, path: &Path, pieces: Vec<Piece>) -> Result<Vec<Piece>> {
    let (file, mut missing) = (File::open(path).at("read", path)?, Vec::new());
    store.pipeline(
        batches(pieces.into_iter().map(Ok), JOB_WEIGHT, |piece| {
            ITEM_WEIGHT + u64::from(piece.chunk.len)
        }),
        |pieces| {
            let mut missing = Vec::new();
            for piece in pieces {
                let bytes =
                    read_up_to(&file, piece.offset, piece.chunk.len.into()).at("read", path)?;
                match Id::of(&bytes) == piece.chunk.id {
                    true => store.observer.advance(bytes.len() as u64),
                    false => missing.push(piece),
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
