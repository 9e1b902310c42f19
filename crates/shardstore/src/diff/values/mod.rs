//! Measures by how much tensors changed, a few chunks at a time on every core.
//!
//! A tensor whose bytes are the same is not read. In one that differs, a chunk that both sides
//! share is decoded once: it adds nothing to the difference, but the norms need it.

mod cast;
mod plan;
mod sums;
mod tally;

use std::borrow::Cow;
use std::ops::Range;

use self::plan::{Job, Task};
use self::tally::Tally;
use super::Values;
use super::contents::{Contents, Source, listed};
use super::pairing::Pair;
use crate::files::SourceReader;
use crate::format::segments::ChunkRef;
use crate::parallel::{ITEM_WEIGHT, batches, flatten};
use crate::read::Reader;
use crate::read::fetch::{Stored, fetch_each};
use crate::read::maps::Piece;
use crate::{Id, Result, Store};

/// The tensor bytes whose chunk lists are fetched together.
const PLANNED_BYTES: u64 = 1 << 30;

/// Gives `record` the values of each pair, with its place in `pairs`.
pub(super) fn measure(
    store: &Store,
    sides: [&Contents; 2],
    pairs: &[Pair],
    mut record: impl FnMut(usize, Values),
) -> Result<()> {
    let mut tasks = Vec::new();
    for (at, pair) in pairs.iter().enumerate() {
        match Task::of(at, pair) {
            Ok(task) => tasks.push(task),
            Err(values) => record(at, *values),
        }
    }
    // Records lie in packs in the order of their files.
    tasks.sort_unstable_by_key(|task| (&task.new.file, task.new.offset));
    store.observer.begin("comparing", tasks.iter().map(|task| task.new.bytes).sum());

    let tasks = batches(tasks.iter().map(Ok), PLANNED_BYTES, |it| it.new.bytes + 16 * ITEM_WEIGHT);
    let mut tally = Tally::default();
    fetch_each(
        store,
        flatten(tasks.map(|tasks| plan::jobs(sides, tasks?))),
        |job| job.byte_ranges().iter().map(|range| range.end - range.start).sum(),
        |job| {
            let routes = chunks_of(sides, job).map(|(reader, chunk)| reader.route(chunk.id));
            Ok(routes.collect::<Result<Vec<_>>>()?.concat())
        },
        |job, stored| {
            let part = run(sides, &job, &stored).map_err(|it| it.reaching(&job.task.new.name))?;
            Ok((job, part))
        },
        |(job, part)| {
            let [_, done] = job.byte_ranges();
            store.observer.advance(done.end - done.start);
            tally.append(part);
            if job.elements.end == job.task.elements {
                record(job.task.at, std::mem::take(&mut tally).into_values(job.task));
            }
            Ok(())
        },
    )
}

fn chunks_of<'a>(
    sides: [&'a Contents; 2],
    job: &'a Job,
) -> impl Iterator<Item = (&'a Reader, ChunkRef)> {
    sides.into_iter().zip(&job.pieces).flat_map(|(side, pieces)| {
        pieces.iter().filter_map(|piece| match &side.source {
            Source::Stored(snapshot) => Some((&snapshot.reader, piece.chunk)),
            Source::Disk(_) => None,
        })
    })
}

fn run(sides: [&Contents; 2], job: &Job, stored: &[Stored]) -> Result<Tally> {
    let decoded = decode(chunks_of(sides, job), stored)?;
    let bytes_of = |side: usize| {
        let (tensor, range) = (job.task.tensors()[side], job.byte_ranges()[side].clone());
        match (&sides[side].source, tensor) {
            (Source::Disk(listing), Some(tensor)) if !range.is_empty() => {
                let (path, len) =
                    (&listed(listing, &tensor.file).location, range.end - range.start);
                SourceReader::default().read(path, tensor.offset + range.start, len).map(Cow::Owned)
            }
            _ => Ok(join(&job.pieces[side], range, &decoded)),
        }
    };
    Ok(Tally::of(job, &bytes_of(0)?, &bytes_of(1)?))
}

/// Decodes each chunk once. One side is often coded on the other, and then starts from it.
fn decode<'a>(
    chunks: impl Iterator<Item = (&'a Reader, ChunkRef)>,
    stored: &[Stored],
) -> Result<Vec<(Id, Vec<u8>)>> {
    let chain_of = |id| {
        let mut chains = stored.chunk_by(|_, next| next.entry.header.base.is_some());
        chains.find(|chain| chain[chain.len() - 1].entry.header.id == id).unwrap_or_default()
    };
    let mut wanted: Vec<_> = chunks.map(|(reader, it)| (reader, it, chain_of(it.id))).collect();
    wanted.sort_by_key(|(_, _, chain)| chain.len());
    let mut decoded: Vec<(Id, Vec<u8>)> = Vec::new();
    for (reader, chunk, chain) in wanted {
        let bytes = match find(&decoded, chunk.id) {
            Some(bytes) if bytes.len() == chunk.len as usize => continue,
            _ => resume(chain, &decoded)?,
        };
        let is_right = bytes.len() == chunk.len as usize && Id::of(&bytes) == chunk.id;
        // The reader knows the other ways to a chunk, and what to say if there is none.
        decoded.push((chunk.id, if is_right { bytes } else { reader.chunk(chunk)? }));
    }
    Ok(decoded)
}

/// Decodes a chain from its last link that is at hand. The result is unchecked.
fn resume(chain: &[Stored], decoded: &[(Id, Vec<u8>)]) -> Result<Vec<u8>> {
    let mut links = chain.iter().enumerate().rev();
    let known = links.find_map(|(at, it)| Some((at + 1, find(decoded, it.entry.header.id)?)));
    let (skipped, mut bytes) = known.map_or((0, Vec::new()), |(at, bytes)| (at, bytes.to_vec()));
    for link in &chain[skipped..] {
        if link.payload()?.and_then(|it| link.entry.header.decode(&it, &mut bytes)).is_none() {
            return Ok(Vec::new());
        }
    }
    Ok(bytes)
}

fn find(decoded: &[(Id, Vec<u8>)], id: Id) -> Option<&[u8]> {
    decoded.iter().find(|(found, _)| *found == id).map(|(_, bytes)| &bytes[..])
}

/// The bytes of a tensor in `range`, which `pieces` cover.
fn join<'a>(pieces: &[Piece], range: Range<u64>, decoded: &'a [(Id, Vec<u8>)]) -> Cow<'a, [u8]> {
    let part = |piece: &Piece| {
        let bytes = find(decoded, piece.chunk.id).expect("every piece of the job was decoded");
        let within = |offset: u64| bytes.len().min(offset.saturating_sub(piece.offset) as usize);
        &bytes[within(range.start)..within(range.end)]
    };
    match pieces {
        [only] => part(only).into(),
        _ => pieces.iter().map(part).collect::<Vec<_>>().concat().into(),
    }
}
