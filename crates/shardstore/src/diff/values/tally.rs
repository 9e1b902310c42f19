//! From the bytes of a job to its sums, and from the sums of a tensor to its figures.

use shardstore_formats::read_values;

use super::plan::{Job, Rules};
use super::sums::{Sums, differ};
use crate::diff::Values;

/// The elements that are widened to `f64` at a time. Both sides then fit the fastest cache.
pub(super) const BLOCK_LEN: usize = 1024;

#[derive(Default)]
pub(super) struct Tally {
    sums: Sums,
    /// Whether some new element is not the cast of the old one, and whether some old element is not
    /// the cast of the new one.
    is_beyond_casts: [bool; 2],
    /// Whether some element is not what a quantiser makes of the other side's.
    pub is_beyond_rounding: bool,
    changed_rows: Vec<[u64; 2]>,
}

impl Tally {
    pub fn of(job: &Job, old_bytes: &[u8], new_bytes: &[u8]) -> Self {
        let task = job.task;
        let [old_block, new_block] = task.bits.map(|bits| BLOCK_LEN * bits as usize / 8);
        let old_tensor = task.old.filter(|_| job.is_compared());
        let wide = old_tensor.and_then(|old| wide_integer(&old.dtype));
        let wide = wide.zip(wide_integer(&task.new.dtype));

        let (mut tally, mut old, mut new) = (Self::default(), Vec::new(), Vec::new());
        let mut old_blocks = old_bytes.chunks(old_block);
        for (first, new_bytes) in
            job.elements.clone().step_by(BLOCK_LEN).zip(new_bytes.chunks(new_block))
        {
            new.clear();
            read_values(&task.new.dtype, new_bytes, &mut new);
            match (old_tensor.zip(old_blocks.next()), wide) {
                (None, _) => tally.add_unpaired(&new),
                (Some((_, old_bytes)), Some(readers)) => {
                    tally.add_wide(&task.rules, first, [old_bytes, new_bytes], readers);
                }
                (Some((old_tensor, old_bytes)), None) => {
                    old.clear();
                    read_values(&old_tensor.dtype, old_bytes, &mut old);
                    tally.add(&task.rules, first, &old, &new);
                }
            }
        }
        tally
    }

    /// Takes in the elements from `first` on.
    pub fn add(&mut self, rules: &Rules, first: u64, old: &[f64], new: &[f64]) {
        let sums = Sums::of(old, new);
        self.sums.add(sums);
        if sums.changed == 0 {
            return;
        }
        if let Some([forth, back]) = rules.casts {
            let [is_beyond_forth, is_beyond_back] = self.is_beyond_casts;
            self.is_beyond_casts = [
                is_beyond_forth || !forth.explains(old, new),
                is_beyond_back || !back.explains(new, old),
            ];
        }
        if let Some(row_len) = rules.row_len {
            self.note_rows(first, row_len, new.len(), |at| differ(old[at], new[at]));
        }
    }

    fn add_wide(
        &mut self,
        rules: &Rules,
        first: u64,
        bytes: [&[u8]; 2],
        readers: (ReadWide, ReadWide),
    ) {
        let (sums, [old, new]) = (wide_sums(bytes, readers), bytes.map(|it| it.as_chunks::<8>().0));
        self.sums.add(sums);
        if sums.changed == 0 {
            return;
        }
        self.is_beyond_casts = [true; 2];
        if let Some(row_len) = rules.row_len {
            self.note_rows(first, row_len, new.len(), |at| old[at] != new[at]);
        }
    }

    /// Takes in new elements that have no old ones.
    pub fn add_unpaired(&mut self, new: &[f64]) {
        self.sums.new_nan += new.iter().filter(|it| it.is_nan()).count() as u64;
        self.sums.new_inf += new.iter().filter(|it| it.is_infinite()).count() as u64;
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
        self.is_beyond_casts =
            [0, 1].map(|way| self.is_beyond_casts[way] || next.is_beyond_casts[way]);
        self.is_beyond_rounding |= next.is_beyond_rounding;
        next.changed_rows.into_iter().for_each(|run| self.note_run(run));
    }

    pub fn into_values(self, rules: &Rules, compared: u64) -> Values {
        let sums = self.sums;
        let (new_nan, new_inf) = (Some(sums.new_nan), Some(sums.new_inf));
        if compared == 0 {
            return Values { new_nan, new_inf, ..Values::default() };
        }
        let finite = |figure: f64| Some(figure).filter(|figure| figure.is_finite());
        let [l2, old_l2, new_l2] = [sums.difference_squares, sums.old_squares, sums.new_squares]
            .map(|squares| finite(squares.sqrt()));
        let cosine = old_l2.zip(new_l2).and_then(|(old, new)| finite(sums.products / old / new));
        Values {
            compared_elements: compared,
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
            exact_cast: rules.casts.map(|_| !self.is_beyond_casts[0]),
            within_rounding: match rules.is_quantised {
                true => Some(!self.is_beyond_rounding),
                false => rules.casts.map(|_| self.is_beyond_casts != [true; 2]),
            },
            changed_rows: rules.row_len.map(|_| self.changed_rows),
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
