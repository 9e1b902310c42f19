//! Finds which old tensor each new one continues, under whatever name.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::transforms::Transform;
use super::{Change, Form, TensorChange};
use crate::Tensor;
use crate::tensor_names::{canonical, is_number, natural_key};

/// The most parts that a wrapper puts before a name, as in `base_model.model.language_model.`.
const MAX_PREFIX_PARTS: usize = 3;

/// A tensor on one side or both.
pub(super) struct Pair<'a> {
    pub name: &'a str,
    pub from: Option<&'a str>,
    pub old: Option<&'a Tensor>,
    pub new: Option<&'a Tensor>,
    /// Whether only their shapes and their places in the model suggest the pair.
    pub is_guess: bool,
    /// Whether some of a removed tensor is in other pairs.
    pub in_part: bool,
    pub transform: Option<Box<Transform<'a>>>,
}

impl<'a> Pair<'a> {
    fn named(name: &'a str, old: Option<&'a Tensor>, new: Option<&'a Tensor>) -> Self {
        Self { name, from: None, old, new, is_guess: false, in_part: false, transform: None }
    }

    pub fn of(old: &'a Tensor, new: &'a Tensor) -> Self {
        let from = (old.name != new.name).then_some(&*old.name);
        Self { from, ..Self::named(&new.name, Some(old), Some(new)) }
    }

    pub fn added(new: &'a Tensor) -> Self {
        Self::named(&new.name, None, Some(new))
    }

    pub fn removed(old: &'a Tensor) -> Self {
        Self::named(&old.name, Some(old), None)
    }

    /// The new tensor, or the old if it was removed.
    pub fn tensor(&self) -> &'a Tensor {
        self.new.or(self.old).expect("a pair has a side")
    }

    /// The names of all tensors that this pair involves.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        let parts = self.transform.iter().flat_map(|transform| {
            transform
                .sources()
                .into_iter()
                .skip(1)
                .map(|it| it.tensor)
                .chain(transform.scale_tensors())
        });
        [self.name].into_iter().chain(self.from).chain(parts.map(|tensor| &*tensor.name))
    }

    pub fn change(&self) -> Option<Change> {
        let Some(transform) = &self.transform else { return self.change_of_bytes() };
        match transform.change().or_else(|| self.change_of_bytes()) {
            None | Some(Change::Renamed) if transform.has_scales_on_one_side() => {
                Some(Change::Modified)
            }
            change => change,
        }
    }

    fn change_of_bytes(&self) -> Option<Change> {
        match (self.old, self.new) {
            (Some(old), Some(new)) if old.shape != new.shape => Some(Change::Reshaped),
            (Some(old), Some(new)) if old.dtype != new.dtype => Some(Change::Cast),
            (Some(old), Some(new)) if old.blake3 == new.blake3 => {
                self.from.map(|_| Change::Renamed)
            }
            (old, new) => Some(Change::by_presence(old, new)),
        }
    }
}

impl TensorChange {
    pub(super) fn of(pair: &Pair) -> Option<Self> {
        let transform = pair.transform.as_deref();
        let sources = transform.map(Transform::sources).filter(|sources| sources.len() > 1);
        let scales = transform.into_iter().flat_map(Transform::scale_tensors);
        let mut scales: Vec<_> = scales.map(|tensor| tensor.name.clone()).collect();
        scales.sort();
        scales.dedup();
        Some(Self {
            change: pair.change()?,
            name: pair.name.to_owned(),
            set: pair.tensor().set.clone(),
            from: pair.from.map(str::to_owned),
            layout: transform.and_then(|it| Some(it.arrangement.as_ref()?.layout)),
            sources: sources.iter().flatten().map(|it| it.tensor.name.clone()).collect(),
            scales,
            in_part: pair.in_part,
            training_state: pair.tensor().training_state,
            old: pair.old.map(Form::of),
            new: pair.new.map(Form::of),
            values: None,
        })
    }
}

/// Every tensor of two weight sets, changed or not.
pub(super) fn pair<'a>(old: &'a [Tensor], new: &'a [Tensor]) -> Vec<Pair<'a>> {
    let in_step = |(old, new): (&Tensor, &Tensor)| {
        old.name == new.name && old.aliases.is_empty() && new.aliases.is_empty()
    };
    // Both are sorted by name, and mostly have the same names, which then need no lookup.
    if old.len() == new.len() && old.iter().zip(new).all(in_step) {
        return old.iter().zip(new).map(|(old, new)| Pair::of(old, new)).collect();
    }
    let (mut pairs, mut open) = pair_by_name(old, new);
    pair_by_wrapped_name(&mut open);
    pairs.extend(open.pairs.drain(..).map(|(old, new)| Pair::of(old, new)));
    pair_by_content_or_place(&mut open);
    let guess = |(old, new): (&'a Tensor, &'a Tensor)| Pair {
        is_guess: old.blake3 != new.blake3,
        ..Pair::of(old, new)
    };
    pairs.extend(open.pairs.into_iter().map(guess));
    pairs.extend(open.old.into_iter().map(Pair::removed));
    pairs.extend(open.new.into_iter().map(Pair::added));
    pairs
}

/// Any name of a tied tensor will do, since one format keeps them all and another keeps one.
fn pair_by_name<'a>(old: &'a [Tensor], new: &'a [Tensor]) -> (Vec<Pair<'a>>, Open<&'a Tensor>) {
    let names = |tensor: &'a Tensor| [&tensor.name].into_iter().chain(&tensor.aliases);
    let mut places = HashMap::with_capacity(old.len());
    for (at, tensor) in old.iter().enumerate() {
        places.extend(names(tensor).map(|name| (name, at)));
    }
    let (mut pairs, mut added, mut is_paired) = (Vec::new(), Vec::new(), vec![false; old.len()]);
    let mut partners = HashSet::new();
    for tensor in new {
        partners.clear();
        for (name, &at) in names(tensor).filter_map(|name| Some((name, places.get(name)?))) {
            if partners.insert(at) {
                is_paired[at] = true;
                pairs.push(Pair::named(name, Some(&old[at]), Some(tensor)));
            }
        }
        if partners.is_empty() {
            added.push(tensor);
        }
    }
    let removed = old.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired);
    (pairs, Open::new(removed.map(|(tensor, _)| tensor).collect(), added))
}

fn pair_by_wrapped_name(open: &mut Open<&Tensor>) {
    let without = |parts: usize| {
        move |tensor: &Tensor| {
            let name = canonical(&tensor.name);
            let rest = name.splitn(parts + 1, '.').nth(parts)?;
            (parts == 0 || rest.contains('.')).then(|| digest(rest))
        }
    };
    open.pair_unique(without(0));
    for parts in 1..=MAX_PREFIX_PARTS {
        open.pair_across(without(parts), without(0), Twins::Skip);
        open.pair_across(without(0), without(parts), Twins::Skip);
    }
}

/// Tries the surest signs first.
fn pair_by_content_or_place(open: &mut Open<&Tensor>) {
    let content = |tensor: &Tensor| Some(digest((tensor.blake3, &tensor.dtype, &tensor.shape)));
    open.pair_unique(content);

    // The same place in the model: shape, layer and expert numbers, and the end of the name.
    for last_parts in [3, 2, 1] {
        open.pair_unique(|tensor: &Tensor| {
            let name = canonical(&tensor.name);
            let (numbers, words): (Vec<_>, Vec<_>) = name.split('.').partition(|it| is_number(it));
            let ending = &words[words.len().checked_sub(last_parts)?..];
            (last_parts > 1 || !numbers.is_empty())
                .then(|| digest((&tensor.shape, numbers, ending)))
        });
    }

    if !open.is_done() {
        open.old.sort_by_cached_key(|tensor| natural_key(&tensor.name));
        open.new.sort_by_cached_key(|tensor| natural_key(&tensor.name));
        open.pair_across(content, content, Twins::InOrder);
    }
}

/// A short hash of a key. A collision can suggest a wrong rename, but cannot hide a change.
pub(super) fn digest(key: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

/// What to do where several items of one side have the same key.
#[derive(PartialEq)]
enum Twins {
    Skip,
    InOrder,
}

/// The items of two sides that have no partner yet, and the pairs so far.
pub(super) struct Open<T> {
    pub old: Vec<T>,
    pub new: Vec<T>,
    pub pairs: Vec<(T, T)>,
}

impl<T: Copy> Open<T> {
    pub fn new(old: Vec<T>, new: Vec<T>) -> Self {
        Self { old, new, pairs: Vec::new() }
    }

    fn is_done(&self) -> bool {
        self.old.is_empty() || self.new.is_empty()
    }

    /// Pairs the items whose key occurs once on each side.
    pub fn pair_unique(&mut self, key: impl Fn(T) -> Option<u64>) {
        self.pair_across(&key, &key, Twins::Skip);
    }

    fn pair_across(
        &mut self,
        old_key: impl Fn(T) -> Option<u64>,
        new_key: impl Fn(T) -> Option<u64>,
        twins: Twins,
    ) {
        if self.is_done() {
            return;
        }
        let (old_keys, new_keys) =
            (sorted_keys(&self.old, old_key), sorted_keys(&self.new, new_key));
        let mut old: Vec<Option<T>> = self.old.drain(..).map(Some).collect();
        let mut new: Vec<Option<T>> = self.new.drain(..).map(Some).collect();
        let mut old_runs = old_keys.chunk_by(|a, b| a.0 == b.0).peekable();
        for new_run in new_keys.chunk_by(|a, b| a.0 == b.0) {
            while old_runs.next_if(|run| run[0].0 < new_run[0].0).is_some() {}
            let Some(old_run) = old_runs.next_if(|run| run[0].0 == new_run[0].0) else { continue };
            if twins == Twins::InOrder || (old_run.len(), new_run.len()) == (1, 1) {
                let places = old_run.iter().zip(new_run);
                self.pairs.extend(places.filter_map(|(a, b)| old[a.1].take().zip(new[b.1].take())));
            }
        }
        self.old.extend(old.into_iter().flatten());
        self.new.extend(new.into_iter().flatten());
    }
}

/// Each key with the place of its item.
fn sorted_keys<T: Copy>(items: &[T], key: impl Fn(T) -> Option<u64>) -> Vec<(u64, usize)> {
    let keys = items.iter().enumerate().filter_map(|(at, &item)| Some((key(item)?, at)));
    let mut keys: Vec<_> = keys.collect();
    keys.sort_unstable();
    keys
}
