//! What a diff says in words, on a terminal and on a page alike.

use std::collections::BTreeMap;

use shardstore::diff::{
    Change, Diff, DiffOptions, FileChange, KeyChange, Layout, TensorChange, Values,
};

use super::verdict::{has_other_layer, is_beyond_rounding, is_conversion, verdict};
use crate::units::{count, figure, grouped, share, size};

/// The verdict, then the totals.
pub fn sentences(diff: &Diff, options: &DiffOptions) -> Vec<String> {
    let mut sentences = vec![verdict(diff, options)];
    if !diff.unread_weights.is_empty() {
        let paths = first_few(diff.unread_weights.iter(), 3);
        sentences
            .push(format!("These may hold changed weights, and could not be read whole: {paths}."));
    }
    let (state, model): (Vec<_>, Vec<_>) = diff.tensors.iter().partition(|it| it.training_state);
    if !diff.identical && diff.tensors.len() + diff.unchanged_tensors > 0 {
        let mut counts = count_changes(model.iter().map(|tensor| tensor.change));
        if !state.is_empty() {
            counts.push(format!("{} of training state changed", grouped(state.len() as u64)));
        }
        counts.push(format!("{} unchanged", grouped(diff.unchanged_tensors as u64)));
        let subject = match options.tensors.is_empty() {
            true => "Tensors".into(),
            false => format!("Tensors that match {}", options.tensors),
        };
        let also_renamed =
            model.iter().filter(|it| it.from.is_some() && it.change != Change::Renamed);
        let also_renamed = match also_renamed.count() as u64 {
            0 => String::new(),
            number => format!("; {} of the changed also renamed", grouped(number)),
        };
        sentences.push(format!("{subject}: {}{also_renamed}.", counts.join(", ")));
    }
    let totals = Totals::of(model);
    if totals.changed > 0 {
        sentences.push(format!(
            "In the changed tensors, {} of {} differ; relative L2 {}.",
            share(totals.changed, totals.compared),
            count(totals.compared, "element"),
            figure(totals.relative_l2())
        ));
    }
    if diff.tensors.iter().any(is_conversion) {
        let mut warn = |what: &str, fits: fn(&TensorChange) -> bool| {
            let names = Vec::from_iter(
                diff.tensors.iter().filter(|it| !it.training_state && fits(it)).map(|it| &it.name),
            );
            if !names.is_empty() {
                let number = count(names.len(), "tensor");
                sentences
                    .push(format!("WARNING: {number} {what}: {}.", first_few(names.iter(), 2)));
            }
        };
        warn("changed by more than rounding explains", is_beyond_rounding);
        warn("came from a layer of another number", has_other_layer);
    }
    let spoilt: Vec<_> = diff.tensors.iter().filter(|it| Totals::of([*it]).is_spoilt()).collect();
    if !spoilt.is_empty() {
        let totals = Totals::of(spoilt.iter().copied());
        let (nan, inf) = (grouped(totals.new_nan), grouped(totals.new_inf));
        let names = first_few(spoilt.iter().map(|tensor| &tensor.name), 2);
        sentences.push(format!("WARNING: {nan} new NaN and {inf} new Inf, in {names}."));
    }
    sentences
}

/// The outcome of `--expect-only`.
pub fn expectation(diff: &Diff, options: &DiffOptions, most: usize) -> Option<String> {
    Some(match &diff.unexpected.as_ref()?[..] {
        [] => format!("OK: no weights changed outside {}.", options.expect_only),
        names => format!(
            "FAILED: {} outside {}: {}.",
            count(names.len(), "change"),
            options.expect_only,
            first_few(names.iter(), most)
        ),
    })
}

/// As in "3 added" and "1 removed".
pub fn count_changes(changes: impl Iterator<Item = Change>) -> Vec<String> {
    let mut counts: BTreeMap<Change, u64> = BTreeMap::new();
    changes.for_each(|change| *counts.entry(change).or_default() += 1);
    counts.into_iter().map(|(change, count)| format!("{} {change}", grouped(count))).collect()
}

pub fn first_few(names: impl ExactSizeIterator<Item = impl ToString>, most: usize) -> String {
    let rest = names.len().saturating_sub(most);
    let shown = names.take(most).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    if rest == 0 { shown } else { format!("{shown} and {} more", grouped(rest as u64)) }
}

pub fn file(file: &FileChange) -> String {
    let FileChange { path, change, old, new, keys, .. } = file;
    let detail = match (old, new) {
        (Some(old), Some(new)) if old.content == new.content => {
            if new.executable { "now executable" } else { "no longer executable" }.into()
        }
        _ if keys.as_ref().is_some_and(Vec::is_empty) => "same keys and values".into(),
        _ if keys.is_some() => count(keys.iter().flatten().count(), "key"),
        (Some(old), Some(new)) if size(old.size) != size(new.size) => {
            format!("{} -> {}", size(old.size), size(new.size))
        }
        _ => size(new.or(*old).map_or(0, |file| file.size)),
    };
    format!("{change} {path} ({detail})")
}

pub fn key(key: &KeyChange, widest_value: usize) -> String {
    let [old, new] = [&key.old, &key.new].map(|value| clip(&value.to_string(), widest_value));
    match key.change {
        Change::Added => format!("{}: added, {new}", key.key),
        Change::Removed => format!("{}: removed, was {old}", key.key),
        _ => format!("{}: {old} -> {new}", key.key),
    }
}

/// Takes characters out of the middle, since names differ at their ends.
pub fn clip(text: &str, width: usize) -> String {
    let len = text.chars().count();
    if len <= width {
        return text.into();
    }
    let (head, tail) = (width / 3, width - width / 3 - 1);
    text.chars().take(head).chain(['…']).chain(text.chars().skip(len - tail)).collect()
}

/// How the dtype and the shape changed, or what they are if the tensor is on one side only.
pub fn form(tensor: &TensorChange) -> String {
    let (old, new) = match (&tensor.old, &tensor.new) {
        (Some(old), Some(new)) => (old, new),
        (Some(only), None) | (None, Some(only)) => {
            let part = if tensor.in_part { ", in part" } else { "" };
            return format!("{} {:?}{part}", only.dtype, only.shape);
        }
        (None, None) => return String::new(),
    };
    let mut parts = Vec::new();
    match tensor.layout {
        Some(Layout::Joined) => parts.push(format!("joined from {}", tensor.sources.len())),
        Some(layout) if layout != Layout::Reshaped => parts.push(layout.to_string()),
        _ if old.shape != new.shape => parts.push(format!("{:?} -> {:?}", old.shape, new.shape)),
        _ => {}
    }
    if old.dtype != new.dtype || tensor.change == Change::Quantised {
        let verdict = match tensor.values.as_ref().map(|it| (it.exact_cast, it.within_rounding)) {
            Some((Some(true), _)) => " exactly",
            Some((_, Some(false))) => " and changed",
            _ => "",
        };
        parts.push(format!("{} -> {}{verdict}", old.dtype, new.dtype));
    } else if tensor.change == Change::Rearranged && is_beyond_rounding(tensor) {
        parts.push("changed".into());
    }
    parts.join(", ")
}

/// Which rows of an embedding changed, came or went.
pub fn rows(tensor: &TensorChange, most: usize) -> Option<String> {
    let runs = tensor.values.as_ref()?.changed_rows.as_ref()?;
    let (old, new) = (*tensor.old.as_ref()?.shape.first()?, *tensor.new.as_ref()?.shape.first()?);
    let changed: u64 = runs.iter().map(|[first, last]| last - first + 1).sum();
    let mut text = format!("{} of {} changed", grouped(changed), count(old.min(new), "row"));
    if (1..old.min(new)).contains(&changed) {
        let shown: Vec<_> =
            runs.iter().take(most).map(|&[first, last]| span(first, last)).collect();
        text += &format!(" ({}{})", shown.join(", "), if runs.len() > most { ", …" } else { "" });
    }
    if old != new {
        let (fewer, more) = (old.min(new), old.max(new));
        let change = if old < new { Change::Added } else { Change::Removed };
        text += &format!(", {} {change} ({})", grouped(more - fewer), span(fewer, more - 1));
    }
    Some(text)
}

pub fn span(first: u64, last: u64) -> String {
    if first == last { first.to_string() } else { format!("{first}-{last}") }
}

/// The figures of several tensors, taken as one.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub compared: u64,
    pub changed: u64,
    pub max_abs: Option<f64>,
    pub new_nan: u64,
    pub new_inf: u64,
    difference_squares: f64,
    old_squares: f64,
}

impl Totals {
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a TensorChange>) -> Self {
        let mut totals = Self::default();
        tensors.into_iter().flat_map(|it| &it.values).for_each(|values| totals.add(values));
        totals
    }

    pub fn add(&mut self, values: &Values) {
        self.compared += values.compared_elements;
        self.changed += values.changed_elements.unwrap_or(0);
        self.max_abs = self.max_abs.into_iter().chain(values.max_abs).reduce(f64::max);
        self.new_nan += values.new_nan.unwrap_or(0);
        self.new_inf += values.new_inf.unwrap_or(0);
        if let Some((l2, old_l2)) = values.l2.zip(values.old_l2) {
            self.difference_squares += l2 * l2;
            self.old_squares += old_l2 * old_l2;
        }
    }

    pub fn relative_l2(&self) -> Option<f64> {
        if self.compared > 0 && self.changed == 0 {
            return Some(0.0);
        }
        Some((self.difference_squares / self.old_squares).sqrt()).filter(|it| it.is_finite())
    }

    pub fn is_spoilt(&self) -> bool {
        self.new_nan + self.new_inf > 0
    }
}
