//! Decides what to fetch before it is asked for.
//!
//! Consecutive reads form a *run*. Loaders read one file from several threads, so a file may have
//! many runs. The longer a run is, the further ahead it is read. But read-ahead stops at the end of
//! the run's tensor until the reader has gone well beyond it. So reading one tensor fetches little
//! more than its bytes.

use std::ops::Range;
use std::time::{Duration, Instant};

/// A shorter run is not read ahead.
const SHORTEST_RUN: u64 = 1 << 20;
/// The kernel reads ahead too, by two requests of up to 1 MiB. Only a run that is more than this
/// beyond its tensor shows that the program itself has moved on.
const PAST_KERNEL: u64 = 3 << 20;
/// The kernel reads around a page fault, so what the program wants may lie this far into a read.
pub(crate) const READ_AROUND: u64 = 68 << 10;
/// How far a run is read ahead, for each byte of it.
const GROWTH: u64 = 2;
/// A run's window is fetched in this many parts at once.
pub(crate) const PARTS: u64 = 8;
const MOST_RUNS: usize = 128;
/// After this long, a run no longer takes a share of the budget from the others.
const ABANDONED_AFTER: Duration = Duration::from_secs(2);

pub(crate) struct ReadAhead {
    /// The bytes that all runs together may be read ahead.
    budget: u64,
    /// The one that was used last comes last.
    runs: Vec<Run>,
}

struct Run {
    file: u64,
    read: Range<u64>,
    /// Every loader reads the header first, so a run that starts there does not mean that the whole
    /// file is wanted.
    is_in_header: bool,
    /// The end of the segment in which it began.
    boundary: u64,
    planned_to: u64,
    used: Instant,
}

impl ReadAhead {
    pub fn new(budget: u64) -> Self {
        Self { budget, runs: Vec::new() }
    }

    /// Notes a `read` of a file of `size` bytes, where the program wants bytes in `segment`.
    /// Returns the ranges to fetch now.
    pub fn after(
        &mut self,
        (file, size): (u64, u64),
        read: Range<u64>,
        segment: Range<u64>,
    ) -> Vec<Range<u64>> {
        let mut run = self.take_run(file, read, segment);
        let is_rival =
            |it: &&Run| it.planned_to > it.read.end && it.used.elapsed() < ABANDONED_AFTER;
        let share = self.budget / (1 + self.runs.iter().filter(is_rival).count() as u64);
        let ranges = run.plan(size, share, self.budget / PARTS);
        if self.runs.len() == MOST_RUNS {
            self.runs.remove(0);
        }
        self.runs.push(run);
        ranges
    }

    fn take_run(&mut self, file: u64, read: Range<u64>, segment: Range<u64>) -> Run {
        let (is_in_header, boundary) = (segment.start == 0, segment.end);
        // The kernel's requests may arrive out of order.
        let leeway = (512 << 10) + 2 * (read.end - read.start);
        let goes_on = |run: &Run| {
            (run.file, run.is_in_header) == (file, is_in_header)
                && read.start.abs_diff(run.read.end) <= leeway
        };
        let used = Instant::now();
        match self.runs.iter().rposition(goes_on).map(|at| self.runs.remove(at)) {
            Some(run) => Run { read: run.read.start..run.read.end.max(read.end), used, ..run },
            None => Run { file, read, is_in_header, boundary, planned_to: 0, used },
        }
    }
}

impl Run {
    fn plan(&mut self, size: u64, share: u64, part_len: u64) -> Vec<Range<u64>> {
        let Some(len) = (self.read.end - self.read.start).checked_sub(SHORTEST_RUN) else {
            return Vec::new();
        };
        let limit = if self.read.end > self.boundary + PAST_KERNEL { size } else { self.boundary };
        let window = share.min(SHORTEST_RUN + GROWTH * len);
        let (from, to) = (self.planned_to.max(self.read.end), limit.min(self.read.end + window));
        // Wait until a whole part is due, or every read would cause a small request.
        if to <= from || (to < limit && to - from < part_len.min(window / 2)) {
            return Vec::new();
        }
        self.planned_to = to;
        let part_len = (to - from).div_ceil(((to - from) / part_len).max(1));
        (from..to).step_by(part_len as usize).map(|at| at..to.min(at + part_len)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const STEP: u64 = 128 << 10;
    const SIZE: u64 = 1002 * MIB;

    /// A header of 2 MiB, and then tensors of 100 MiB.
    fn read(plan: &mut ReadAhead, offset: u64) -> Vec<Range<u64>> {
        let wanted = offset + READ_AROUND;
        let start = wanted.checked_sub(2 * MIB).map(|it| wanted - it % (100 * MIB));
        let segment = start.map_or(0..2 * MIB, |start| start..start + 100 * MIB);
        plan.after((1, SIZE), offset..offset + STEP, segment)
    }

    fn scan(range: Range<u64>) -> Vec<Range<u64>> {
        let mut plan = ReadAhead::new(64 * MIB);
        range.step_by(STEP as usize).flat_map(|offset| read(&mut plan, offset)).collect()
    }

    #[test]
    fn one_tensor_is_read_ahead_to_its_end_and_no_further() {
        for (start, end) in [(0, 102 * MIB), (102 * MIB - STEP / 2, 202 * MIB)] {
            assert_eq!(scan(start..end + 2 * MIB).last().unwrap().end, end);
        }
    }

    #[test]
    fn a_whole_file_is_fetched_once_in_large_parts() {
        let ranges = scan(0..SIZE);
        assert!(ranges.is_sorted_by(|a, b| a.end <= b.start));
        assert!(ranges.iter().map(|it| it.end - it.start).sum::<u64>() > SIZE - 8 * MIB);
        assert!(ranges.len() < 150, "{}", ranges.len());
    }

    #[test]
    fn scattered_reads_fetch_nothing_more() {
        let mut plan = ReadAhead::new(64 * MIB);
        assert!((0..300).all(|number| read(&mut plan, number * 3 * MIB).is_empty()));
    }

    #[test]
    fn readers_of_one_file_share_the_budget() {
        let (mut plan, mut ahead) = (ReadAhead::new(64 * MIB), [0; 4]);
        for done in (0..90 * MIB).step_by(STEP as usize) {
            for (reader, ahead) in (0..).zip(&mut ahead) {
                let offset = (2 + 200 * reader) * MIB + done;
                let planned = read(&mut plan, offset).pop();
                *ahead = planned.map_or(*ahead, |it| (it.end - offset - STEP).max(*ahead));
            }
        }
        assert_eq!(ahead, [16 * MIB; 4]);
    }
}
