//! Decides what of two tensors can be compared, and cuts that into jobs along their chunks.

use std::ops::Range;

use shardstore_formats::{dtype_bits, read_values};

use super::cast::Cast;
use crate::diff::Values;
use crate::diff::contents::{Contents, Source};
use crate::diff::pairing::Pair;
use crate::read::layouts::PlacedChunk;
use crate::tensor_names::{is_embedding, is_output_head};
use crate::{Result, Tensor};

/// The length of a job that no chunks dictate, in elements.
const FREE_JOB_LEN: u64 = 1 << 18;
/// If the two sides have no common chunk boundary within this many elements, the job ends anyway,
/// and one chunk is decoded twice.
const LONG_JOB_LEN: u64 = 1 << 21;

/// What to look for in a pair besides its sums.
pub(super) struct Rules {
    /// Present if the dtype changed: from the old to the new, and back.
    pub casts: Option<[Cast; 2]>,
    pub is_quantised: bool,
    /// Present if the changed rows are to be named.
    pub row_len: Option<u64>,
}

/// The work for one new tensor. Its first `compared` elements are compared with the old ones, and
/// the rest are only searched for NaN and Inf.
pub(super) struct Task<'a> {
    /// The place of its pair.
    pub at: usize,
    /// Absent if nothing can be compared.
    pub old: Option<&'a Tensor>,
    pub new: &'a Tensor,
    pub elements: u64,
    pub compared: u64,
    pub rules: Rules,
    /// The bits per element, in the old tensor and in the new.
    pub bits: [u64; 2],
}

/// A range of a task's elements, all compared or none.
pub(super) struct Job<'a> {
    pub task: &'a Task<'a>,
    pub elements: Range<u64>,
    /// The chunks that hold these elements, on the old side and on the new. The list is empty for a
    /// folder, and for a tensor in pieces.
    pub places: [Vec<PlacedChunk>; 2],
}

impl<'a> Task<'a> {
    /// Gives the values at once where they need no reading.
    pub fn of(at: usize, pair: &Pair<'a>) -> Result<Self, Box<Values>> {
        let Some((new, new_bits)) = pair.new.and_then(numeric) else { return Err(Box::default()) };
        let elements = new.bytes * 8 / new_bits;
        if pair.old.is_some_and(|old| (&old.dtype, old.blake3) == (&new.dtype, new.blake3)) {
            return Err(Box::new(Values::of_equal(elements)));
        }
        if elements == 0 {
            return Err(Box::new(Values {
                new_nan: Some(0),
                new_inf: Some(0),
                ..Values::default()
            }));
        }
        let old = pair.old.filter(|old| old.bytes > 0 && line_up(&old.shape, &new.shape));
        let (old, old_bits) = old.and_then(numeric).unzip();
        let old_bits = old_bits.unwrap_or(new_bits);
        Ok(Self {
            at,
            old,
            new,
            elements,
            compared: old.map_or(0, |old| elements.min(old.bytes * 8 / old_bits)),
            rules: Rules {
                casts: old.and_then(|old| Cast::both_ways(&old.dtype, &new.dtype)),
                is_quantised: false,
                row_len: row_len(pair.name, new),
            },
            bits: [old_bits, new_bits],
        })
    }

    pub fn tensors(&self) -> [Option<&'a Tensor>; 2] {
        [self.old, Some(self.new)]
    }

    /// The element at or before which each chunk of a side ends.
    fn cuts(&self, side: usize, places: &[PlacedChunk]) -> Vec<u64> {
        // Four elements of any dtype fill whole bytes.
        let unit = if self.bits.iter().all(|bits| bits % 8 == 0) { 1 } else { 4 };
        places.iter().map(|place| place.range().end * 8 / self.bits[side] / unit * unit).collect()
    }

    fn split(&'a self, places: [Vec<PlacedChunk>; 2], jobs: &mut Vec<Job<'a>>) {
        let [old_cuts, new_cuts] = [0, 1].map(|side| self.cuts(side, &places[side]));
        // A job on a tensor in pieces decodes whole chunks for itself, so it should be long.
        let is_pieced = self.tensors().into_iter().flatten().any(|tensor| tensor.blob().is_none());
        let least_len = if is_pieced { LONG_JOB_LEN } else { 0 };
        let mut start = 0;
        while start < self.elements {
            let end = match start < self.compared {
                true => {
                    next_cut(start, &old_cuts, &new_cuts).max(start + least_len).min(self.compared)
                }
                false => next_cut(start, &[], &new_cuts).max(start + least_len).min(self.elements),
            };
            let mut job = Job { task: self, elements: start..end, places: Default::default() };
            for (side, range) in job.byte_ranges().into_iter().enumerate() {
                let first = places[side].partition_point(|place| place.range().end <= range.start);
                let within = places[side][first..].iter().take_while(|it| it.offset < range.end);
                job.places[side] = within.copied().collect();
            }
            jobs.push(job);
            start = end;
        }
    }
}

impl Job<'_> {
    pub fn is_compared(&self) -> bool {
        self.elements.start < self.task.compared
    }

    /// Within the old tensor and the new.
    pub fn byte_ranges(&self) -> [Range<u64>; 2] {
        let Range { start, end } = self.elements;
        let [old, new] = self.task.bits.map(|bits| start * bits / 8..(end * bits).div_ceil(8));
        [if self.is_compared() { old } else { 0..0 }, new]
    }
}

pub(super) fn jobs<'a>(sides: [&Contents; 2], tasks: Vec<&'a Task<'a>>) -> Result<Vec<Job<'a>>> {
    let mut lists = [0, 1].map(|side| match &sides[side].source {
        Source::Stored(snapshot) => {
            let blobs = tasks.iter().filter_map(|task| task.tensors()[side]?.blob());
            Some(snapshot.reader().lists(blobs.collect()))
        }
        Source::Disk(_) => None,
    });
    let mut jobs = Vec::new();
    for task in tasks {
        let mut places: [Vec<PlacedChunk>; 2] = Default::default();
        for (side, tensor) in task.tensors().into_iter().enumerate() {
            if let Some(list) =
                tensor.and_then(Tensor::blob).and_then(|_| lists[side].as_mut()?.next())
            {
                places[side] =
                    list.map_err(|it| it.reaching(&task.new.name))?.placed_at(0).collect();
            }
        }
        task.split(places, &mut jobs);
    }
    Ok(jobs)
}

/// The first cut after `start` that suits both sides. A side without cuts suits any.
fn next_cut(start: u64, old: &[u64], new: &[u64]) -> u64 {
    let [old, new] = [old, new].map(|cuts| &cuts[cuts.partition_point(|&cut| cut <= start)..]);
    let (leading, other) = if new.is_empty() { (old, new) } else { (new, old) };
    let suits = |cut: &&u64| {
        other.is_empty() || other.binary_search(cut).is_ok() || **cut - start >= LONG_JOB_LEN
    };
    leading.iter().find(suits).or(leading.last()).copied().unwrap_or(start + FREE_JOB_LEN)
}

/// The tensor with the bits of one element, if those are real numbers.
fn numeric(tensor: &Tensor) -> Option<(&Tensor, u64)> {
    let bits = dtype_bits(&tensor.dtype)?;
    read_values(&tensor.dtype, &[], &mut Vec::new()).then_some((tensor, bits.into()))
}

/// The length of a row, if the tensor has one for each token.
pub(super) fn row_len(name: &str, tensor: &Tensor) -> Option<u64> {
    match tensor.shape[..] {
        [_, len] if len > 0 && (is_embedding(name) || is_output_head(name)) => Some(len),
        _ => None,
    }
}

/// Whether elements at the same offset correspond. They do if the shapes differ only in the number
/// of rows, or in axes of length one.
pub(super) fn line_up(old: &[u64], new: &[u64]) -> bool {
    let is_axis = |extent: &&u64| **extent != 1;
    old.get(1..) == new.get(1..) || old.iter().filter(is_axis).eq(new.iter().filter(is_axis))
}
