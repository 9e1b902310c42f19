//! Finds what a tensor was made from, by content and from small samples.
//!
//! Guesses are paid for from a credit that starts as a small share of the targets' size, and that
//! only success fills again. So the search for an unrelated model's sources ends after a few reads.

mod candidates;
mod locate;
mod measure;
mod merge;
mod names;
mod pages;
mod target;
mod trial;

use std::collections::HashMap;

use self::candidates::Candidates;
use self::merge::Habit;
use self::names::{are_same, numbers, renumbered};
use self::pages::Pages;
use self::target::Target;
use self::trial::Trial;
use crate::derivation::{Derivation, Kind};
use crate::dtype::Dtype;
use crate::program::Step;
use crate::tensors::{Matrix, Tensors};
use crate::view::Patch;

const MIB: u64 = 1 << 20;

/// The greatest squared error of a lossy copy, as a share of its square. `Q2_K` has about 0.1.
const GREATEST_ERROR: f64 = 0.3;

/// Smaller tensors are alike by chance too often to vouch for their set.
const TELLING_ELEMENTS: usize = 4096;

/// What derivations are wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// To predict bytes. It reads little, and passes over tiny tensors, types that no program
    /// makes, and tensors that are only a later version of one with the same name.
    Storing,
    /// To compare values. It pairs all that it can, and may read as much as the targets' size.
    Comparing,
}

/// Finds the sources of one revision's tensors, and learns from each for the next.
pub struct Finder<'a> {
    purpose: Purpose,
    candidates: Candidates<'a>,
    sources: Pages<'a>,
    targets: Pages<'a>,
    targets_by_name: Vec<usize>,
    /// For a target's name without its numbers, the patches that were found last.
    lessons: HashMap<String, Vec<Patch>>,
    habits: Vec<Habit>,
    /// How many searches in a row have had a source that was not exact, and found no better one.
    unimproved: u32,
    /// For a target's name without its numbers, how many such targets in a row had no source.
    failures: HashMap<String, u32>,
    /// What computing has cost. This and the next two count bytes decoded.
    comparing: u64,
    /// For small targets and for large ones, so that many scales or biases cannot use it all up.
    credits: [u64; 2],
    /// The total cost at which guessing stops for the present target.
    allowance: u64,
}

impl<'a> Finder<'a> {
    /// Reads nothing yet. Among sets that fit equally well, earlier ones are tried first.
    pub fn new(purpose: Purpose, candidates: &'a dyn Tensors, targets: &'a dyn Tensors) -> Self {
        let list = targets.list();
        let mut targets_by_name: Vec<_> = (0..list.len()).collect();
        targets_by_name.sort_by_key(|&at| (list[at].set, &list[at].name));
        let sizes = list.iter().filter_map(|tensor| {
            Some(Dtype::named(&tensor.dtype)?.bytes(Matrix::of(&tensor.shape)?.count() as u64))
        });
        let size = sizes.fold(0, u64::saturating_add).min(1 << 50);
        Self {
            purpose,
            candidates: Candidates::new(candidates.list(), list),
            sources: Pages::new(candidates),
            targets: Pages::new(targets),
            targets_by_name,
            lessons: HashMap::new(),
            habits: Vec::new(),
            unimproved: 0,
            comparing: 0,
            failures: HashMap::new(),
            credits: match purpose {
                Purpose::Storing => [MIB, (size / 32).clamp(6 * MIB, 64 * MIB)],
                Purpose::Comparing => [size + 256 * MIB; 2],
            },
            allowance: 0,
        }
    }

    /// Says that a set is known to be related, as one that shares a tensor with the targets is.
    pub fn prefer(&mut self, set: u32) {
        self.candidates.prefer(set);
        self.credits = self.credits.map(|credit| credit + 16 * MIB);
    }

    /// How the target at this place in its list was made, if that is found.
    pub fn find(&mut self, target: usize) -> Option<Derivation> {
        let tensor = self.targets.tensors.list().get(target)?;
        let (dtype, count) = (Dtype::named(&tensor.dtype)?, Matrix::of(&tensor.shape)?.count());
        if self.purpose == Purpose::Storing && (count < 128 || !dtype.is_predictable()) {
            return None;
        }
        let (size, large) = (dtype.bytes(count as u64), count >= TELLING_ELEMENTS);
        let (before, purse) = (self.cost(), usize::from(large));
        self.credits[purse] += size / 128;
        // A tensor with no source must leave something for the others.
        let credit = self.credits[purse];
        self.allowance = before + credit / 2;
        let kind = renumbered(&tensor.name, &[]);
        let lesson = self.lessons.remove(&kind).unwrap_or_default();
        let failures = self.failures.entry(kind.clone()).or_default();
        *failures += 1;
        let due = failures.is_power_of_two() || self.purpose == Purpose::Comparing;
        if lesson.is_empty() && (!due || credit < if large { 3 * MIB } else { MIB / 4 }) {
            return None;
        }
        let found = self.examine(target, &lesson);
        self.credits[purse] = credit.saturating_sub(self.cost() - before);
        let (found, varied) = found?;

        let telling = large && varied;
        for source in found.derivation.sources().into_iter().rev() {
            self.candidates.note_used(source);
            if telling {
                self.candidates.prefer(self.candidates.list[source].set);
            }
        }
        if found.is_settled() {
            self.credits[purse] = credit;
        }
        let rewards = if telling { [MIB, 4 * MIB + size / 4] } else { [MIB / 4, 0] };
        for (credit, reward) in self.credits.iter_mut().zip(rewards) {
            *credit += if *credit < 256 * MIB { reward } else { 0 };
        }
        self.failures.remove(&kind);
        self.lessons.insert(kind, found.derivation.views[0].patches.clone());
        Some(found.derivation)
    }

    /// Also says whether the target's sample holds more than one value.
    fn examine(&mut self, target: usize, lesson: &[Patch]) -> Option<(Trial, bool)> {
        let target = Target::new(target, &mut self.targets, &self.targets_by_name)?;
        let found = self.search(&target, lesson).filter(|found| self.serves(&target, found))?;
        let sample = target.values(target.sample(), 0, &mut self.targets)?;
        Some((found, !measure::is_constant(&sample)))
    }

    fn cost(&self) -> u64 {
        self.sources.cost + self.targets.cost + self.comparing
    }

    fn may_guess(&self) -> bool {
        self.cost() < self.allowance
    }

    fn search(&mut self, target: &Target, lesson: &[Patch]) -> Option<Trial> {
        let own = numbers(target.name);
        let taught =
            lesson.first().and_then(|patch| self.candidates.renumbered(patch.source, &own));
        let mut best = taught.and_then(|candidate| self.guess(target, candidate, lesson));
        // Vectors of different layers are alike, so the first that is near may not be the nearest.
        let is_enough = |best: &Option<Trial>| {
            best.as_ref().is_some_and(|best| best.is_settled() || target.matrix.columns > 1)
        };
        if !is_enough(&best) && (lesson.is_empty() || self.may_guess()) {
            let guesses = self.candidates.guesses(target.name, target.matrix);
            self.comparing += 1024 * (self.candidates.sets.len() * 16 + guesses.len()) as u64;
            for candidate in guesses.into_iter().filter(|&candidate| Some(candidate) != taught) {
                let trial = self.guess(target, candidate, &[]);
                if trial.as_ref().is_some_and(|new| best.as_ref().is_none_or(|old| new.beats(old)))
                {
                    best = trial;
                }
                if is_enough(&best) || !self.may_guess() {
                    break;
                }
            }
        }
        let mut best = best?;
        if !best.is_settled() {
            // Where no better source was found, one is sought ever more rarely.
            self.unimproved += 1;
            if self.unimproved <= 4 || self.unimproved.is_power_of_two() {
                let before = (best.derivation.misses, best.error);
                self.improve(target, &mut best);
                if before != (best.derivation.misses, best.error) {
                    self.unimproved = 0;
                }
            }
        }
        Some(best)
    }

    fn guess(&mut self, target: &Target, candidate: usize, lesson: &[Patch]) -> Option<Trial> {
        let view = self.locate(target, candidate, lesson)?;
        // Either half of a mean of two strangers has an error of 1.
        self.trial(target, vec![view], vec![Step::Load(0)]).filter(|trial| trial.error < 2.0)
    }

    fn serves(&self, target: &Target, found: &Trial) -> bool {
        let source = &self.candidates.list[found.derivation.views[0].patches[0].source];
        let later_version = found.derivation.kind() == Kind::Cast
            && !found.is_settled()
            && are_same(target.name, &source.name);
        found.error < GREATEST_ERROR && !(later_version && self.purpose == Purpose::Storing)
    }
}
