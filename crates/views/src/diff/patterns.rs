//! Folds the tensors that differ only in their layer and expert numbers into one line.

use std::collections::{BTreeSet, HashMap};

use shardstore::diff::TensorChange;

use super::summary::{form, span};
use super::verdict::has_other_layer;

/// Tensors whose names differ only in their numbers, and that changed in the same way.
pub struct Pattern<'a> {
    pub tensors: Vec<&'a TensorChange>,
}

/// In the order of their first tensors.
pub fn fold(tensors: &[TensorChange]) -> Vec<Pattern<'_>> {
    let (mut patterns, mut places) = (Vec::new(), HashMap::new());
    for tensor in tensors {
        let from = tensor.from.as_deref().map(|from| (starred(from), has_other_layer(tensor)));
        let key = (&tensor.set, starred(&tensor.name), from, tensor.change, form(tensor));
        let at = *places.entry(key).or_insert(patterns.len());
        if at == patterns.len() {
            patterns.push(Pattern { tensors: Vec::new() });
        }
        patterns[at].tensors.push(tensor);
    }
    patterns
}

impl Pattern<'_> {
    /// As in `layers.{3-59}.experts.{0-255}.weight`.
    pub fn name(&self) -> String {
        with_ranges(self.tensors.iter().map(|tensor| tensor.name.as_str()))
    }

    pub fn bytes(&self) -> u64 {
        let forms = self.tensors.iter().filter_map(|it| it.new.as_ref().or(it.old.as_ref()));
        forms.map(|form| form.bytes).sum()
    }

    pub fn old_name(&self) -> Option<String> {
        let names = self.tensors.iter().filter_map(|tensor| tensor.from.as_deref());
        self.tensors[0].from.is_some().then(|| with_ranges(names))
    }
}

/// The value of a part of a name that counts layers or experts.
pub fn number(part: &str) -> Option<u64> {
    part.starts_with(|c: char| c.is_ascii_digit()).then(|| part.parse().ok()).flatten()
}

/// `name` with a star for each number.
pub fn starred(name: &str) -> String {
    let parts = name.split('.').map(|part| if number(part).is_some() { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}

fn with_ranges<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names = names.peekable();
    let first = names.peek().copied().unwrap_or_default();
    let mut parts: Vec<_> = first.split('.').map(|part| (part, BTreeSet::new())).collect();
    for name in names {
        for ((_, numbers), part) in parts.iter_mut().zip(name.split('.')) {
            numbers.extend(number(part));
        }
    }
    let show = |(part, numbers): (&str, BTreeSet<u64>)| {
        let numbers = Vec::from_iter(numbers);
        let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).collect();
        match numbers[..] {
            [] | [_] => part.to_owned(),
            [first, .., last] if runs.len() > 3 => {
                format!("{{{} of {first}-{last}}}", numbers.len())
            }
            _ => {
                let runs: Vec<_> =
                    runs.iter().map(|run| span(run[0], run[run.len() - 1])).collect();
                format!("{{{}}}", runs.join(","))
            }
        }
    };
    parts.into_iter().map(show).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_become_ranges() {
        let folded = |layers: &[u64]| {
            let names: Vec<_> = layers.iter().map(|layer| format!("h.{layer}.fc.0.w")).collect();
            with_ranges(names.iter().map(String::as_str))
        };
        assert_eq!(folded(&[7]), "h.7.fc.0.w");
        assert_eq!(folded(&[0, 1, 2, 10]), "h.{0-2,10}.fc.0.w");
        assert_eq!(folded(&[1, 3, 5, 7, 9]), "h.{5 of 1-9}.fc.0.w");
    }
}
