//! Tries a guess in full on a sample, and settles how the target was rounded.

use std::cmp::Ordering;

use super::Finder;
use super::measure::error;
use super::target::Target;
use crate::blocks::Method;
use crate::derivation::{Derivation, Kind};
use crate::dtype::{BF16, Dtype, F16};
use crate::program::{Order, Step};
use crate::tensors::Window;
use crate::view::View;

/// What one run on a sample is counted as, in bytes decoded.
const RUN_COST: u64 = 64 << 10;

/// A derivation, and how it did on the sample.
pub(super) struct Trial {
    pub derivation: Derivation,
    /// The squared error of the values, as a share of the target's square.
    pub error: f64,
}

impl Trial {
    /// Whether a better source is not worth looking for.
    pub fn is_settled(&self) -> bool {
        let allowed = match self.derivation.kind() {
            Kind::Cast | Kind::Rearranged => 0.0,
            Kind::Quantised => 0.002,
            Kind::Merged => 0.02,
        };
        self.derivation.misses <= allowed
    }

    pub fn beats(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.derivation, &other.derivation);
        // A merge reads more, so it must earn that.
        let handicap = if ours.views.len() > theirs.views.len() { 2.0 } else { 1.0 };
        match (handicap * ours.misses).total_cmp(&theirs.misses) {
            _ if ours.misses.min(theirs.misses) > 0.5 => handicap * self.error < other.error,
            Ordering::Equal => handicap * self.error < other.error,
            order => order.is_lt(),
        }
    }
}

/// The step that rounds to a 16-bit type.
pub(super) fn rounding_to(dtype: Dtype) -> Option<Step> {
    match dtype {
        F16 => Some(Step::RoundToF16),
        BF16 => Some(Step::RoundToBf16),
        _ => None,
    }
}

impl Target<'_> {
    /// As wide as the longest block, and no wider, since each column may be a row of the source.
    pub fn sample(&self) -> Window {
        self.matrix.whole().corner(256, 8192)
    }
}

impl Finder<'_> {
    /// Tries the values that `steps` make of `views`.
    pub(super) fn trial(
        &mut self,
        target: &Target,
        views: Vec<View>,
        steps: Vec<Step>,
    ) -> Option<Trial> {
        let first = views[0].patches[0];
        let whole = first.place.count() == self.candidates.matrix(first.source).count()
            && first.place == target.matrix.whole();
        let mut derivation = Derivation {
            dtype: target.dtype,
            matrix: target.matrix,
            views,
            steps,
            rounding: None,
            scaling: None,
            scaled_rounding: None,
            method: Method::Stored,
            rearranged: !whole || first.transposed || first.order != Order::KEPT,
            misses: 1.0,
        };
        let window = target.sample();
        let bytes = target.bytes(window, &mut self.targets)?;
        let inputs = derivation.cut(window).map(|(_, spans)| self.sources.gather(&spans));
        let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
        let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
        let source = derivation.source_values(window, &inputs).ok()?;

        let mut best = (error(&source, &derivation.target_values(window, &bytes)), None);
        for scaling in &target.scalings {
            derivation.scaling = Some(scaling.clone());
            let error = error(&source, &derivation.target_values(window, &bytes));
            if error < best.0 {
                best = (error, Some(scaling.clone()));
            }
        }
        derivation.scaling = best.1;
        if target.dtype.is_predictable() && best.0 < 1.0 {
            self.comparing += RUN_COST * settle(&mut derivation, window, &inputs, &bytes)?;
        }
        Some(Trial { derivation, error: best.0 })
    }
}

/// Takes the method and roundings that miss least, and returns how many were tried.
fn settle(best: &mut Derivation, window: Window, inputs: &[&[u8]], target: &[u8]) -> Option<u64> {
    let (source, scaled) = (best.views[0].dtype, best.scaling.is_some());
    let merged = best.views.len() > 1;
    let narrower =
        [F16, BF16].into_iter().filter(|&to| to != best.dtype && (merged || to != source));
    let roundings: Vec<_> = [None].into_iter().chain(narrower.map(rounding_to)).collect();
    let after_scale = [None, rounding_to(BF16), rounding_to(F16)];
    let (methods, width) = match best.dtype {
        Dtype::Blocks(kind) => (Method::ALL.into_iter().filter(|way| way.suits(kind)).collect(), 1),
        plain => (vec![Method::Stored], plain.block().bytes),
    };
    let (mut attempt, mut runs) = (best.clone(), 0);
    for method in methods {
        for rounding in &roundings {
            for scaled_rounding in &after_scale[..if scaled { 3 } else { 1 }] {
                (attempt.method, attempt.rounding) = (method, rounding.clone());
                attempt.scaled_rounding = scaled_rounding.clone();
                let prediction = attempt.draft(window, inputs, target).ok()?.run(inputs).ok()?;
                let words = prediction.chunks(width).zip(target.chunks(width));
                let misses = words.filter(|(a, b)| a.iter().ne(*b)).count();
                attempt.misses = (misses * width) as f64 / target.len() as f64;
                runs += 1;
                if attempt.misses < best.misses {
                    best.clone_from(&attempt);
                }
                if misses == 0 {
                    return Some(runs);
                }
            }
        }
        // The next method's side data would cost more than these misses.
        if best.misses < 0.015 {
            break;
        }
    }
    Some(runs)
}
