//! From the bytes of a job to its sums, and from the sums of a tensor to its figures.

use shardstore_formats::read_values;

use super::cast::Cast;
use super::plan::{Job, Task};
use super::sums::{Sums, differ};
use crate::diff::Values;

/// The elements that are widened to `f64` at a time. Both sides then fit the fastest cache.
const BLOCK_LEN: usize = 1024;

#[derive(Default)]
pub(super) struct Tally {
    sums: Sums,
    /// Whether some element is not what a cast makes of the old one.
    is_beyond_cast: bool,
    changed_rows: Vec<[u64; 2]>,
}

impl Tally {
    pub fn of(job: &Job, old_bytes: &[u8], new_bytes: &[u8]) -> Self {
        let task = job.task;
        let [old_block, new_block] = task.bits.map(|bits| BLOCK_LEN * bits as usize / 8);
        let old_tensor = task.old.filter(|_| job.is_compared());
        let cast = task.old.and_then(|old| Cast::between(&old.dtype, &task.new.dtype));
        let wide = old_tensor.and_then(|old| wide_integer(&old.dtype));
        let wide = wide.zip(wide_integer(&task.new.dtype));

        let (mut tally, mut old, mut new) = (Self::default(), Vec::new(), Vec::new());
        let mut old_blocks = old_bytes.chunks(old_block);
        for (first, new_bytes) in
            job.elements.clone().step_by(BLOCK_LEN).zip(new_bytes.chunks(new_block))
        {
            new.clear();
            read_values(&task.new.dtype, new_bytes, &mut new);
            let Some((old_tensor, old_bytes)) = old_tensor.zip(old_blocks.next()) else {
                tally.sums.new_nan += new.iter().filter(|it| it.is_nan()).count() as u64;
                tally.sums.new_inf += new.iter().filter(|it| it.is_infinite()).count() as u64;
                continue;
            };
            old.clear();
            read_values(&old_tensor.dtype, old_bytes, &mut old);
            let sums = match wide {
                Some(readers) => wide_sums([old_bytes, new_bytes], readers),
                None => Sums::of(&old, &new),
            };
            tally.sums.add(sums);
            if sums.changed == 0 {
                continue;
            }
            if let Some(cast) = cast.filter(|_| !tally.is_beyond_cast) {
                tally.is_beyond_cast = wide.is_some() || !cast.explains(&old, &new);
            }
            match task.row_len {
                Some(row_len) if wide.is_some() => {
                    tally.note_rows(first, row_len, new.len(), |at| {
                        old_bytes[8 * at..][..8] != new_bytes[8 * at..][..8]
                    })
                }
                Some(row_len) => {
                    tally.note_rows(first, row_len, new.len(), |at| differ(old[at], new[at]));
                }
                None => {}
            }
        }
        tally
    }

    /// Looks at the `len` elements from `first`, and at each row only until it is seen to differ.
    fn note_rows(&mut self, first: u64, row_len: u64, len: usize, differs: impl Fn(usize) -> bool) {
        let mut from = 0;
        while let Some(at) = (from..len).find(|&at| differs(at)) {
            let row = (first + at as u64) / row_len;
            self.note_run([row, row]);
            from = ((row + 1) * row_len - first).min(len as u64) as usize;
        }
    }

    fn note_run(&mut self, [first, last]: [u64; 2]) {
        match self.changed_rows.last_mut() {
            Some([_, previous]) if first <= *previous + 1 => *previous = last,
            _ => self.changed_rows.push([first, last]),
        }
    }

    /// `next` is of the elements that follow.
    pub fn append(&mut self, next: Self) {
        self.sums.add(next.sums);
        self.is_beyond_cast |= next.is_beyond_cast;
        next.changed_rows.into_iter().for_each(|run| self.note_run(run));
    }

    pub fn into_values(self, task: &Task) -> Values {
        let sums = self.sums;
        let (new_nan, new_inf) = (Some(sums.new_nan), Some(sums.new_inf));
        let Some(old) = task.old else { return Values { new_nan, new_inf, ..Values::default() } };
        let finite = |figure: f64| Some(figure).filter(|figure| figure.is_finite());
        let [l2, old_l2, new_l2] = [sums.difference_squares, sums.old_squares, sums.new_squares]
            .map(|squares| finite(squares.sqrt()));
        let cosine = old_l2.zip(new_l2).and_then(|(old, new)| finite(sums.products / old / new));
        Values {
            compared_elements: task.compared,
            changed_elements: Some(sums.changed),
            max_abs: finite(sums.max_abs),
            l2,
            old_l2,
            relative_l2: match sums.changed {
                0 => Some(0.0),
                _ => l2.zip(old_l2).and_then(|(l2, old)| finite(l2 / old)),
            },
            cosine: cosine.map(|it| if sums.max_abs == 0.0 { 1.0 } else { it.clamp(-1.0, 1.0) }),
            new_nan,
            new_inf,
            exact_cast: (old.dtype != task.new.dtype).then_some(!self.is_beyond_cast),
            changed_rows: task.row_len.map(|_| self.changed_rows),
        }
    }
}

type ReadWide = fn([u8; 8]) -> i128;

/// How to read the integers that `f64` cannot tell apart.
fn wide_integer(dtype: &str) -> Option<ReadWide> {
    match dtype {
        "I64" => Some(|bytes| i64::from_le_bytes(bytes).into()),
        "U64" => Some(|bytes| u64::from_le_bytes(bytes).into()),
        _ => None,
    }
}

fn wide_sums([old, new]: [&[u8]; 2], (read_old, read_new): (ReadWide, ReadWide)) -> Sums {
    let mut sums = Sums::default();
    for (&old, &new) in old.as_chunks().0.iter().zip(new.as_chunks().0) {
        let (old, new) = (read_old(old), read_new(new));
        sums.add(Sums::of_one(old as f64, new as f64, (new - old) as f64));
    }
    sums
}
