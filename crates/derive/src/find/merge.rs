//! Explains a target that is near its source but not equal: as another revision of that source, as
//! the source with an adapter added, or as a mean of two revisions.

use super::Finder;
use super::candidates::Adapter;
use super::measure::slope;
use super::target::Target;
use super::trial::{Trial, rounding_to};
use crate::dtype::{Dtype, F32};
use crate::program::{Order, Program, Step};
use crate::tensors::Window;
use crate::view::{Patch, View};

const MOST_REVISIONS: usize = 16;
const MOST_ADAPTERS: usize = 8;

/// The factor and the way of rounding of the last merge, which the next is likely to share.
#[derive(Clone, Copy)]
pub(super) struct Habit {
    factor: f64,
    way: usize,
}

/// The steps of each way in which tools compute a merge, for its factor and its working precision.
type Ways<'a> = &'a dyn Fn(f64, Option<Step>) -> Vec<Vec<Option<Step>>>;

impl Finder<'_> {
    /// Replaces `best` with any explanation that beats it.
    pub(super) fn improve(&mut self, target: &Target, best: &mut Trial) -> Option<()> {
        let found = best.derivation.views[0].clone();
        let own_set = self.candidates.list[found.patches[0].source].set;
        let wanted = best
            .derivation
            .target_values(target.sample(), &target.bytes(target.sample(), &mut self.targets)?);
        let others = self.candidates.sets.clone().into_iter().filter(|&set| set != own_set);
        let mut revisions: Vec<(View, Vec<f32>)> = Vec::new();
        for set in [own_set].into_iter().chain(others) {
            if best.is_settled()
                || revisions.len() == MOST_REVISIONS
                || !(set == own_set || self.may_guess())
            {
                break;
            }
            let Some(view) = self.in_set(&found, set) else { continue };
            let Some(values) = self.view_values(&view, target.sample()) else { continue };
            if revisions.iter().any(|(_, earlier)| *earlier == values) {
                self.try_mean_with_itself(target, &view, best);
                continue;
            }
            if set != own_set {
                keep_better(best, self.trial(target, vec![view.clone()], vec![Step::Load(0)]));
            }
            self.try_adapters(target, (&view, &values), &wanted, best);
            for (earlier, base) in &revisions {
                let direction: Vec<_> =
                    values.iter().zip(base).map(|(to, from)| to - from).collect();
                let weight = slope((base, &direction), &wanted, is_float(target));
                if let Some(weight) =
                    weight.filter(|weight| weight.abs() > 0.005 && !best.is_settled())
                {
                    let views = [earlier.clone(), view.clone()];
                    self.try_merge(
                        target,
                        &views,
                        (weight, &[3.0, 7.0, 8.0]),
                        &ways_to_average,
                        best,
                    );
                }
            }
            revisions.push((view, values));
        }
        Some(())
    }

    /// A tensor that both sides of a mean share still changes, since each product is rounded.
    fn try_mean_with_itself(&mut self, target: &Target, view: &View, best: &mut Trial) {
        let Some(rounding) = rounding_to(view.dtype).filter(|_| best.error < 1e-4) else { return };
        let habits = self.habits.iter().map(|habit| habit.factor);
        for weight in habits.chain((1..10).map(|n| f64::from(n) / 20.0)).collect::<Vec<_>>() {
            if !best.is_settled() {
                let steps = ways_to_average(weight, Some(rounding.clone())).swap_remove(1);
                let steps = steps.into_iter().flatten().collect();
                keep_better(best, self.trial(target, vec![view.clone(), view.clone()], steps));
            }
        }
    }

    /// The same view of the like-named tensors of a set.
    fn in_set(&self, view: &View, set: u32) -> Option<View> {
        let twin = |patch: &Patch| {
            Some(Patch { source: self.candidates.twin(patch.source, set)?, ..*patch })
        };
        let patches: Vec<_> = view.patches.iter().map(twin).collect::<Option<_>>()?;
        let dtype = self.candidates.dtype(patches[0].source);
        let uniform = patches.iter().all(|patch| self.candidates.dtype(patch.source) == dtype);
        uniform.then_some(View { dtype, patches })
    }

    fn try_adapters(
        &mut self,
        target: &Target,
        (base, values): (&View, &[f32]),
        wanted: &[f32],
        best: &mut Trial,
    ) -> Option<()> {
        let [patch] = base.patches[..] else { return None };
        let (rows, columns) = (target.matrix.all_rows(), target.matrix.columns);
        let mut adapters = Vec::new();
        for (transposed, (rows, columns)) in [(false, (rows, columns)), (true, (columns, rows))] {
            let found = self.candidates.adapters(patch.source, rows, columns);
            adapters.extend(found.into_iter().map(|(rank, adapter)| (rank, transposed, adapter)));
        }
        adapters.sort_by_key(|&(rank, ..)| rank);
        for (_, transposed, adapter) in adapters.into_iter().take(MOST_ADAPTERS) {
            if best.is_settled() || patch.place != target.matrix.whole() {
                break;
            }
            let (rank, [left, right]) = (adapter.rank, self.factors(patch, adapter, transposed));
            let Some(product) = self.product(&left, &right, rank, target.sample()) else {
                continue;
            };
            if let Some(scale) = slope((values, &product), wanted, is_float(target)) {
                // peft's scale is a whole number over the rank, or over its root.
                let denominators = [rank as f64, (rank as f64).sqrt()];
                let ways = |scale, rounding| ways_to_add(rank, scale, rounding);
                self.try_merge(
                    target,
                    &[base.clone(), left, right],
                    (scale, &denominators),
                    &ways,
                    best,
                );
            }
        }
        Some(())
    }

    /// The two matrices whose product is the adapter's change, laid out as `base` is.
    fn factors(&self, base: Patch, adapter: Adapter, transposed: bool) -> [View; 2] {
        let (rank, Window { rows, columns, .. }) = (adapter.rank, base.place);
        let view = |source, rows, columns, order| {
            let place = Window { top: 0, left: 0, rows, columns };
            let stride = if transposed { rows } else { columns };
            let patch = Patch { place, source, start: 0, stride, transposed, order };
            View { dtype: self.candidates.dtype(source), patches: vec![patch] }
        };
        let (left, right) = if transposed {
            (adapter.first, adapter.second)
        } else {
            (adapter.second, adapter.first)
        };
        [view(left, rows, rank, base.order), view(right, rank, columns, Order::KEPT)]
    }

    fn product(
        &mut self,
        left: &View,
        right: &View,
        rank: usize,
        window: Window,
    ) -> Option<Vec<f32>> {
        let (left, left_spans) = left.cut(Window { columns: rank, ..window });
        let (right, right_spans) = right.cut(Window { rows: rank, ..window });
        let inputs = [self.sources.gather(&left_spans)?, self.sources.gather(&right_spans)?];
        let steps = vec![Step::Product { left: 0, rank }];
        let program = Program::new(F32, (window.rows, window.columns), vec![left, right], steps);
        program.values(&[&inputs[0], &inputs[1]]).ok()
    }

    /// Tries the round numbers near an estimated factor, in each way of computing the merge.
    fn try_merge(
        &mut self,
        target: &Target,
        views: &[View],
        (estimate, denominators): (f64, &[f64]),
        ways: Ways,
        best: &mut Trial,
    ) {
        let rounding = rounding_to(target.dtype).or(rounding_to(views[0].dtype));
        let is_near = |factor: f64| (factor - estimate).abs() <= 0.1 * estimate.abs();
        let habits = self.habits.iter().copied().filter(|habit| is_near(habit.factor));
        let mut attempts: Vec<_> = habits.collect();
        let denominators = denominators.iter().chain(&[10.0, 100.0, 1000.0]);
        let mut factors: Vec<_> = denominators.map(|by| (estimate * by).round() / by).collect();
        factors.push(estimate);
        factors.dedup();
        for factor in factors.into_iter().filter(|&factor| is_near(factor)) {
            attempts.extend((0..ways(factor, None).len()).map(|way| Habit { factor, way }));
        }
        let mut winner = None;
        for habit in attempts {
            let Some(steps) = ways(habit.factor, rounding.clone()).into_iter().nth(habit.way)
            else {
                continue;
            };
            let steps = steps.into_iter().flatten().collect();
            if keep_better(best, self.trial(target, views.to_vec(), steps)) {
                winner = Some(habit);
            }
            if best.derivation.misses == 0.0 {
                break;
            }
        }
        if let Some(winner) = winner {
            self.habits.retain(|habit| habit.factor != winner.factor);
            self.habits.insert(0, winner);
            self.habits.truncate(4);
        }
    }
}

fn is_float(target: &Target) -> bool {
    matches!(target.dtype, Dtype::Float(_)) && target.scalings.is_empty()
}

fn keep_better(best: &mut Trial, other: Option<Trial>) -> bool {
    other.filter(|other| other.beats(best)).map(|other| *best = other).is_some()
}

/// peft rounds the product, the scaled product or neither, and may have narrowed the base first.
fn ways_to_add(rank: usize, scale: f64, rounding: Option<Step>) -> Vec<Vec<Option<Step>>> {
    let round = |wanted: bool| rounding.clone().filter(|_| wanted);
    let way = |base, roundings: usize| {
        let (product, scale) = (Step::Product { left: 1, rank }, Step::Scale(scale as f32));
        let change = [Some(product), round(roundings > 1), Some(scale), round(roundings > 0)];
        [&[Some(Step::Load(0)), round(base)][..], &change, &[Some(Step::Add)]].concat()
    };
    [false, true].into_iter().flat_map(|base| (0..3).map(move |count| way(base, count))).collect()
}

/// A sum of two products, half a sum, or a step from either end towards the other.
fn ways_to_average(weight: f64, rounding: Option<Step>) -> Vec<Vec<Option<Step>>> {
    let [first, second, add, subtract] =
        [Step::Load(0), Step::Load(1), Step::Add, Step::Subtract].map(Some);
    let times = |factor: f64| Some(Step::Scale(factor as f32));
    let fused = |factor: f64| Some(Step::AddMultiple(factor as f32));
    let (round, rest) = (&rounding, 1.0 - weight);
    let ways: [&[&Option<Step>]; 7] = [
        &[&first, &times(rest), &second, &times(weight), &add],
        &[&first, &times(rest), round, &second, &times(weight), round, &add],
        &[&first, &second, &add, round, &times(0.5)],
        &[&first, &second, &first, &subtract, &fused(weight)],
        &[&second, &first, &second, &subtract, &fused(rest)],
        &[&first, &second, &first, &subtract, round, &times(weight), round, &add],
        &[&second, &first, &second, &subtract, round, &times(rest), round, &add],
    ];
    ways.iter().map(|way| way.iter().copied().cloned().collect()).collect()
}
