//! Measures the pairs that must be dequantised or rearranged first.

use std::ops::Range;

use super::cast::Cast;
use super::plan::{Rules, line_up, row_len};
use super::tally::{BLOCK_LEN, Tally};
use crate::Result;
use crate::diff::contents::Contents;
use crate::diff::pairing::Pair;
use crate::diff::transforms::rounding::{self, GROUP_LEN, Numbers};
use crate::diff::transforms::{
    Arrangement, NUMBER_LEN, RUN_LEN, Transform, Weight, as_bytes, runs,
};
use crate::diff::{Change, Values};
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, Workers, batches};

/// The work for one new weight. Its first `compared` elements are compared with old ones.
pub(super) struct Task<'a> {
    /// The place of its pair.
    at: usize,
    old: Option<&'a Weight<'a>>,
    pub new: &'a Weight<'a>,
    arrangement: Option<&'a Arrangement<'a>>,
    compared: u64,
    rules: Rules,
}

impl<'a> Task<'a> {
    /// Gives the values at once where they need no reading.
    pub fn of(at: usize, pair: &Pair, transform: &'a Transform) -> Result<Self, Box<Values>> {
        let Some(new) = &transform.new else { return Err(Box::default()) };
        if pair.change() == Some(Change::Renamed) {
            return Err(Box::new(Values::of_equal(new.len())));
        }
        let arrangement = transform.arrangement.as_ref();
        let old = (transform.old.as_ref())
            .filter(|old| arrangement.is_some() || line_up(&old.tensor.shape, &new.tensor.shape));
        let sources = transform.sources();
        let is_quantised = new.is_quantised() || sources.iter().any(|it| it.is_quantised());
        let other_dtype =
            sources.iter().map(|it| &it.tensor.dtype).find(|&it| *it != new.tensor.dtype);
        let rules = Rules {
            casts: other_dtype
                .filter(|_| !is_quantised)
                .and_then(|old| Cast::both_ways(old, &new.tensor.dtype)),
            is_quantised,
            row_len: row_len(pair.name, new.tensor).filter(|_| {
                pair.change() == Some(Change::Modified) || pair.change() == Some(Change::Reshaped)
            }),
        };
        let compared = match arrangement {
            Some(_) => new.len(),
            None => old.map_or(0, |old| old.len().min(new.len())),
        };
        Ok(Self { at, old, new, arrangement, compared, rules })
    }

    fn runs(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let (compared, len) = (self.compared, self.new.len());
        let rest =
            runs(len - compared, RUN_LEN).map(move |it| compared + it.start..compared + it.end);
        runs(compared, self.arrangement.map_or(RUN_LEN, Arrangement::run_len)).chain(rest)
    }

    fn tally(&self, [old_side, new_side]: [&Contents; 2], run: &Range<u64>) -> Result<Tally> {
        let (mut tally, new) = (Tally::default(), self.new.read(new_side, run.clone())?);
        let widened = |values: &[f32]| Vec::from_iter(values.iter().copied().map(f64::from));
        let Some(old) = self.old.filter(|_| run.start < self.compared) else {
            new.values.chunks(BLOCK_LEN).for_each(|new| tally.add_unpaired(&widened(new)));
            return Ok(tally);
        };
        let (old, has_old_groups) = match self.arrangement {
            Some(arrangement) => rearranged(old_side, arrangement, run)?,
            None => (old.read(old_side, run.clone())?, old.has_blocks()),
        };
        let blocks = old.values.chunks(BLOCK_LEN).zip(new.values.chunks(BLOCK_LEN));
        for (first, (old, new)) in run.clone().step_by(BLOCK_LEN).zip(blocks) {
            tally.add(&self.rules, first, &widened(old), &widened(new));
        }
        tally.is_beyond_rounding |= self.rules.is_quantised
            && !rounding::explains([(&old, has_old_groups), (&new, self.new.has_blocks())]);
        Ok(tally)
    }
}

pub(super) fn measure(
    workers: &Workers,
    sides: [&Contents; 2],
    tasks: &[Task],
    mut record: impl FnMut(usize, Values),
) -> Result<()> {
    let jobs = tasks.iter().flat_map(|task| task.runs().map(move |run| Ok((task, run))));
    let mut tally = Tally::default();
    workers.pipeline(
        batches(jobs, JOB_WEIGHT, |(_, run)| run.end - run.start + ITEM_WEIGHT),
        |jobs| {
            let tallies = jobs.into_iter().map(|(task, run)| {
                let part = task.tally(sides, &run).map_err(|it| it.reaching(&task.new.tensor.name));
                Ok((task, run, part?))
            });
            tallies.collect::<Result<Vec<_>>>()
        },
        |parts| {
            for (task, run, part) in parts {
                let share = (run.end - run.start) as f64 / task.new.len() as f64;
                workers.observer().advance((share * task.new.tensor.bytes as f64) as u64);
                tally.append(part);
                if run.end == task.new.len() {
                    record(
                        task.at,
                        std::mem::take(&mut tally).into_values(&task.rules, task.compared),
                    );
                }
            }
            Ok(())
        },
    )
}

/// The old elements in the order of a run of new ones, and whether they are still in their groups.
fn rearranged(
    side: &Contents,
    arrangement: &Arrangement,
    run: &Range<u64>,
) -> Result<(Numbers, bool)> {
    let Arrangement { derivation, sources, .. } = arrangement;
    let (spans, mut gathered) = (arrangement.spans(run), Numbers::default());
    for &span in &spans {
        sources[&span.tensor].gather(side, span, &mut gathered)?;
    }
    let bytes = run.start * NUMBER_LEN..run.end * NUMBER_LEN;
    // Only the source's half of the result is used, so the target may as well be blank.
    let blank = vec![0; (bytes.end - bytes.start) as usize];
    let arrange = |numbers: &[f32]| {
        let values = derivation.values(bytes.clone(), &[&as_bytes(numbers)], &blank);
        values.expect("the input is what the derivation asked for").source
    };
    let bounds = gathered.bounds.map(|bounds| bounds.map(|bound| arrange(&bound)));

    let is_whole = |len: u64| len.is_multiple_of(GROUP_LEN as u64 * NUMBER_LEN);
    let has_groups = !derivation.transposes()
        && is_whole(derivation.alignment())
        && spans.iter().all(|span| {
            sources[&span.tensor].has_blocks()
                && [span.start, span.len, span.stride].into_iter().all(is_whole)
        });
    Ok((Numbers { values: arrange(&gathered.values), bounds }, has_groups))
}
