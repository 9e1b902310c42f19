//! Undoes what converters and quantisers do, so that tensors can be compared: separate scales,
//! blocks of codes, and tensors that were transposed, permuted, split or joined.
//!
//! Nothing here judges values. It only says what is to be compared with what.

mod coverage;
pub(super) mod rounding;
mod scales;
mod search;
mod weight;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use shardstore_derive::{Derivation, Kind, Span};

pub(super) use self::search::as_bytes;
pub(super) use self::weight::{NUMBER_LEN, Weight};
use super::contents::Contents;
use super::pairing::Pair;
use super::{Change, Layout};
use crate::parallel::Workers;
use crate::{Result, Tensor};

/// The elements that are compared at a time, unless every run of them reads a whole source.
pub(super) const RUN_LEN: u64 = 1 << 20;

/// How to read a pair whose bytes cannot be compared directly.
pub(super) struct Transform<'a> {
    /// Absent if there is no such tensor, or its values are not known.
    pub old: Option<Weight<'a>>,
    pub new: Option<Weight<'a>>,
    pub arrangement: Option<Arrangement<'a>>,
}

/// Where the old side has the elements of a new weight.
pub(super) struct Arrangement<'a> {
    pub layout: Layout,
    pub derivation: Derivation,
    /// The old weights, by their numbers in the derivation.
    pub sources: HashMap<usize, Weight<'a>>,
}

impl<'a> Transform<'a> {
    /// `None` if the tensors are plain numbers in one order.
    fn between(old: Option<Weight<'a>>, new: Option<Weight<'a>>) -> Option<Box<Self>> {
        let is_needed = old.iter().chain(&new).any(Weight::is_quantised);
        is_needed.then(|| Box::new(Self { old, new, arrangement: None }))
    }

    /// The kind of change, if it differs from what names, dtypes, shapes and bytes would suggest.
    pub fn change(&self) -> Option<Change> {
        let (old, new) = (self.old.as_ref()?, self.new.as_ref()?);
        let has_same_dtype = old.tensor.dtype == new.tensor.dtype;
        let (has_same_cells, has_same_scales) = match (&old.scales, &new.scales) {
            (Some(old), Some(new)) => (old.has_cells_of(new), old.is_same_as(new)),
            (None, None) => (true, true),
            _ => (false, false),
        };
        match self.arrangement {
            None if old.tensor.shape != new.tensor.shape => None,
            None if has_same_dtype && has_same_cells => {
                (!has_same_scales).then_some(Change::Modified)
            }
            Some(_) if has_same_dtype && old.has_blocks() => Some(Change::Rearranged),
            _ if new.is_quantised() => Some(Change::Quantised),
            _ if old.is_quantised() => Some(Change::Dequantised),
            _ => Some(Change::Rearranged),
        }
    }

    pub fn has_scales_on_one_side(&self) -> bool {
        let has_scales =
            |side: &Option<Weight>| side.as_ref().is_some_and(|it| it.scales.is_some());
        has_scales(&self.old) != has_scales(&self.new)
    }

    /// The old weights, in the order in which the new one has them.
    pub fn sources(&self) -> Vec<&Weight<'a>> {
        match &self.arrangement {
            Some(it) => it.derivation.sources().iter().map(|at| &it.sources[at]).collect(),
            None => self.old.iter().collect(),
        }
    }

    /// The tensors that hold scales and zero points, those of the new side first.
    pub fn scale_tensors(&self) -> impl Iterator<Item = &'a Tensor> {
        self.new.iter().chain(self.sources()).flat_map(Weight::scale_tensors)
    }
}

impl<'a> Arrangement<'a> {
    /// `None` if the new weight has the elements of one old weight in the same order.
    fn of(derivation: Derivation, candidates: &[Weight<'a>], new: &Weight) -> Option<Self> {
        let sources = derivation.sources();
        let first = &candidates[sources[0]];
        let has_same_shape = first.tensor.shape == new.tensor.shape;
        let layout = match derivation.kind() {
            Kind::Cast if has_same_shape => return None,
            _ if sources.len() > 1 => Layout::Joined,
            _ if first.len() > new.len() => Layout::Split,
            _ if derivation.transposes() => Layout::Transposed,
            _ if has_same_shape => Layout::Permuted,
            _ => Layout::Reshaped,
        };
        let sources = sources.into_iter().map(|at| (at, candidates[at].clone())).collect();
        Some(Self { layout, derivation, sources })
    }

    /// The elements of the new weight that are compared at a time.
    pub fn run_len(&self) -> u64 {
        let (row, longest) = (self.derivation.alignment(), self.derivation.max_len());
        let wanted = if self.derivation.transposes() { longest } else { RUN_LEN * NUMBER_LEN };
        wanted.next_multiple_of(row).min(longest) / NUMBER_LEN
    }

    /// What a run of the new weight's elements reads of the sources.
    pub fn spans(&self, elements: &Range<u64>) -> Vec<Span> {
        let inputs = self.derivation.inputs(elements.start * NUMBER_LEN..elements.end * NUMBER_LEN);
        inputs.expect("a run is some whole rows").concat()
    }
}

pub(super) fn runs(len: u64, run_len: u64) -> impl Iterator<Item = Range<u64>> {
    (0..len).step_by(run_len as usize).map(move |start| start..len.min(start + run_len))
}

/// Improves on the `pairs` that names and hashes gave for two weight sets.
///
/// It reads samples only if names or dtypes differ, or with `may_always_read`.
pub(super) fn see_through<'a>(
    workers: &Workers,
    sides: [&Contents; 2],
    sets: [&'a [Tensor]; 2],
    pairs: Vec<Pair<'a>>,
    may_always_read: bool,
) -> Result<Vec<Pair<'a>>> {
    let weight_of = |side: usize, tensor: Option<&'a Tensor>| Weight::of(tensor?, sets[side]);
    let with_transform = |pair: Pair<'a>| Pair {
        transform: Transform::between(weight_of(0, pair.old), weight_of(1, pair.new)),
        ..pair
    };
    let pairs = without_scales(pairs.into_iter().map(with_transform).collect(), &with_transform);

    let may_read = may_always_read || pairs.iter().any(|it| !has_same_name_and_dtype(it));
    let has_transposed = may_read && pairs.iter().any(|it| is_mirrored(it) && !is_square(it));
    let is_in_doubt = |pair: &Pair| {
        let is_alone = pair.old.is_none() || pair.new.is_none();
        let is_tied = pair.old.iter().chain(&pair.new).any(|it| !it.aliases.is_empty());
        let may_be_transposed = has_transposed && is_mirrored(pair) && !is_tied;
        (is_alone || pair.is_guess || may_be_transposed)
            && !pair.tensor().training_state
            && pair.change().is_some_and(|change| change != Change::Renamed)
    };
    let [old, new] = [0, 1].map(|side| {
        let tensors = pairs.iter().filter(|it| is_in_doubt(it)).map(|it| [it.old, it.new][side]);
        let mut weights: Vec<_> = tensors.filter_map(|it| weight_of(side, it)).collect();
        weights.sort_by_key(|it| &it.tensor.name);
        weights.dedup_by_key(|it| &it.tensor.name);
        weights
    });
    if old.is_empty() || new.is_empty() {
        return Ok(pairs);
    }
    let derivations = search::derivations(workers, sides, [&old, &new])?;
    let mut found = Found::default();
    for (weight, derivation) in new.into_iter().zip(derivations) {
        derivation.into_iter().for_each(|it| found.add(&old, weight.clone(), it));
    }
    let (doubtful, mut pairs): (Vec<_>, Vec<_>) = pairs.into_iter().partition(is_in_doubt);
    pairs.extend(doubtful.into_iter().flat_map(|pair| found.rest_of(pair)).map(with_transform));
    pairs.extend(found.pairs);
    Ok(pairs)
}

/// Takes out the tensors that count as part of their weight.
fn without_scales<'a>(
    pairs: Vec<Pair<'a>>,
    with_transform: &impl Fn(Pair<'a>) -> Pair<'a>,
) -> Vec<Pair<'a>> {
    let transforms = pairs.iter().filter_map(|pair| pair.transform.as_ref());
    let scales: HashSet<*const Tensor> =
        transforms.flat_map(|it| it.scale_tensors()).map(std::ptr::from_ref).collect();
    if scales.is_empty() {
        return pairs;
    }
    let is_scale = |it: Option<&Tensor>| it.is_some_and(|it| scales.contains(&(it as *const _)));
    let rest = |pair: Pair<'a>| match (is_scale(pair.old), is_scale(pair.new)) {
        (false, false) => Some(pair),
        (true, false) => pair.new.map(Pair::added).map(with_transform),
        (false, true) => pair.old.map(Pair::removed).map(with_transform),
        (true, true) => None,
    };
    pairs.into_iter().filter_map(rest).collect()
}

fn has_same_name_and_dtype(pair: &Pair) -> bool {
    pair.from.is_none() && pair.old.zip(pair.new).is_some_and(|(old, new)| old.dtype == new.dtype)
}

fn is_mirrored(pair: &Pair) -> bool {
    let shapes = pair.old.zip(pair.new).map(|(old, new)| (&old.shape[..], &new.shape[..]));
    matches!(shapes, Some(([old @ .., a, b], [new @ .., c, d])) if (old, a, b) == (new, d, c))
}

fn is_square(pair: &Pair) -> bool {
    pair.old.map(|it| &it.shape) == pair.new.map(|it| &it.shape)
}

/// The pairs that samples gave, and what they use of the old side.
#[derive(Default)]
struct Found<'a> {
    pairs: Vec<Pair<'a>>,
    new_names: HashSet<&'a str>,
    /// By an old weight's name: its length, and the parts of it that some new one has.
    used: HashMap<&'a str, (u64, Vec<Span>)>,
}

impl<'a> Found<'a> {
    fn add(&mut self, candidates: &[Weight<'a>], new: Weight<'a>, derivation: Derivation) {
        let first = derivation.sources()[0];
        let (old, tensor) = (candidates[first].clone(), new.tensor);
        let arrangement = Arrangement::of(derivation, candidates, &new);
        let len = new.len() * NUMBER_LEN;
        let spans = match &arrangement {
            Some(it) => runs(new.len(), it.run_len()).flat_map(|run| it.spans(&run)).collect(),
            None => vec![Span { tensor: first, start: 0, len, stride: len, count: 1 }],
        };
        for span in spans {
            let source = &candidates[span.tensor];
            let unused = (source.len() * NUMBER_LEN, Vec::new());
            self.used.entry(&source.tensor.name).or_insert(unused).1.push(span);
        }
        self.new_names.insert(&tensor.name);
        let pair = Pair::of(old.tensor, tensor);
        let transform = match arrangement {
            Some(_) => Some(Box::new(Transform { old: Some(old), new: Some(new), arrangement })),
            None => Transform::between(Some(old), Some(new)),
        };
        self.pairs.push(Pair { transform, ..pair });
    }

    /// What remains of a doubtful pair after the search. Its old tensor counts as removed unless
    /// all of it was found in new ones.
    fn rest_of(&self, pair: Pair<'a>) -> Vec<Pair<'a>> {
        let used = pair.old.and_then(|old| self.used.get(&*old.name));
        let is_found = pair.new.is_some_and(|new| self.new_names.contains(&*new.name));
        if used.is_none() && !is_found {
            return vec![pair];
        }
        let is_gone = !used.is_some_and(|(len, spans)| coverage::is_covered(*len, spans));
        let removed = pair.old.filter(|_| is_gone).map(Pair::removed);
        let removed = removed.map(|pair| Pair { in_part: used.is_some(), ..pair });
        removed.into_iter().chain(pair.new.filter(|_| !is_found).map(Pair::added)).collect()
    }
}
