//! Measures by how much tensors changed, a few chunks at a time on every core.
//!
//! A tensor whose bytes are the same is not read. In one that differs, a chunk that both sides
//! share is decoded once: it adds nothing to the difference, but the norms need it.

mod cast;
mod plan;
mod sums;
mod tally;
mod transformed;

use std::borrow::Cow;
use std::ops::Range;

use self::plan::{Job, Task};
use self::tally::Tally;
use super::Values;
use super::contents::{Contents, Source};
use super::pairing::Pair;
use crate::format::segments::ChunkRef;
use crate::parallel::{ITEM_WEIGHT, batches, flatten};
use crate::read::fetch::{Stored, fetch_each, plan_in};
use crate::read::layouts::PlacedChunk;
use crate::read::{Reader, decode_plan};
use crate::storage::Storage;
use crate::{Id, Result};

/// The tensor bytes whose chunk lists are fetched together.
const PLANNED_BYTES: u64 = 1 << 30;

/// Gives `record` the values of each pair, with its place in `pairs`.
pub(super) fn measure(
    storage: &Storage,
    sides: [&Contents; 2],
    pairs: &[Pair],
    mut record: impl FnMut(usize, Values),
) -> Result<()> {
    let (mut tasks, mut transformed) = (Vec::new(), Vec::new());
    for (at, pair) in pairs.iter().enumerate() {
        let planned = match &pair.transform {
            Some(it) => transformed::Task::of(at, pair, it).map(|task| transformed.push(task)),
            None => Task::of(at, pair).map(|task| tasks.push(task)),
        };
        planned.unwrap_or_else(|values| record(at, *values));
    }
    // Records lie in packs in the order of their files.
    tasks.sort_unstable_by_key(|task| (&task.new.file, task.new.offset));
    let read = tasks.iter().map(|task| task.new).chain(transformed.iter().map(|it| it.new.tensor));
    storage.observer().begin("comparing", read.map(|tensor| tensor.bytes).sum());
    transformed::measure(&storage.workers, sides, &transformed, &mut record)?;

    let tasks = batches(tasks.iter().map(Ok), PLANNED_BYTES, |it| it.new.bytes + 16 * ITEM_WEIGHT);
    let mut tally = Tally::default();
    fetch_each(
        storage,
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
            storage.observer().advance(done.end - done.start);
            tally.append(part);
            if job.elements.end == job.task.elements {
                record(
                    job.task.at,
                    std::mem::take(&mut tally).into_values(&job.task.rules, job.task.compared),
                );
            }
            Ok(())
        },
    )
}

fn chunks_of<'a>(
    sides: [&'a Contents; 2],
    job: &'a Job,
) -> impl Iterator<Item = (&'a Reader, ChunkRef)> {
    sides.into_iter().zip(&job.places).flat_map(|(side, places)| {
        places.iter().filter_map(|place| match &side.source {
            Source::Stored(snapshot) => Some((snapshot.reader(), place.chunk)),
            Source::Disk(_) => None,
        })
    })
}

fn run(sides: [&Contents; 2], job: &Job, stored: &[Stored]) -> Result<Tally> {
    let decoded = decode(chunks_of(sides, job), stored)?;
    let bytes_of = |side: usize| {
        let (tensor, range) = (job.task.tensors()[side], job.byte_ranges()[side].clone());
        match tensor.filter(|_| !range.is_empty() && job.places[side].is_empty()) {
            Some(tensor) => sides[side].read_tensor(tensor, range).map(Cow::Owned),
            None => Ok(join(&job.places[side], range, &decoded)),
        }
    };
    Ok(Tally::of(job, &bytes_of(0)?, &bytes_of(1)?))
}

/// Decodes each chunk once. One side is often coded on the other, and then starts from it.
fn decode<'a>(
    chunks: impl Iterator<Item = (&'a Reader, ChunkRef)>,
    stored: &[Stored],
) -> Result<Vec<(Id, Vec<u8>)>> {
    let mut wanted: Vec<_> =
        chunks.map(|(reader, it)| (reader, it, plan_in(stored, it.id))).collect();
    wanted.sort_by_key(|(_, _, plan)| plan.len());
    let mut decoded: Vec<(Id, Vec<u8>)> = Vec::new();
    for (reader, chunk, plan) in wanted {
        if find(&decoded, chunk.id).is_some_and(|bytes| bytes.len() == chunk.len as usize) {
            continue;
        }
        let bytes = resume(chunk.id, plan, &decoded)?.filter(|it| it.len() == chunk.len as usize);
        // If that failed, the reader tries the chunk's other records and reports any damage.
        decoded.push((chunk.id, bytes.map_or_else(|| reader.chunk(chunk), Ok)?));
    }
    Ok(decoded)
}

/// Decodes a plan from the last link of its chain that is at hand.
fn resume(id: Id, plan: &[Stored], decoded: &[(Id, Vec<u8>)]) -> Result<Option<Vec<u8>>> {
    let root = plan.iter().rposition(|it| it.entry.header.base.is_none()).unwrap_or(0);
    let mut links = plan.iter().enumerate().skip(root).rev();
    let known = links.find_map(|(at, it)| Some((at + 1, find(decoded, it.entry.header.id)?)));
    let (skipped, stack) = known.map_or((0, Vec::new()), |(at, bytes)| (at, vec![bytes.to_vec()]));
    decode_plan(id, &plan[skipped..], stack)
}

fn find(decoded: &[(Id, Vec<u8>)], id: Id) -> Option<&[u8]> {
    decoded.iter().find(|(found, _)| *found == id).map(|(_, bytes)| &bytes[..])
}

/// The bytes of a tensor in `range`, which `places` cover.
fn join<'a>(
    places: &[PlacedChunk],
    range: Range<u64>,
    decoded: &'a [(Id, Vec<u8>)],
) -> Cow<'a, [u8]> {
    let part = |place: &PlacedChunk| {
        let bytes = find(decoded, place.chunk.id).expect("every chunk of the job was decoded");
        let within = |offset: u64| bytes.len().min(offset.saturating_sub(place.offset) as usize);
        &bytes[within(range.start)..within(range.end)]
    };
    match places {
        [only] => part(only).into(),
        _ => places.iter().map(part).collect::<Vec<_>>().concat().into(),
    }
}
