//! Finds which weight set of the old side each one of the new side continues.

use super::contents::Contents;
use super::pairing::{Open, digest};
use crate::Tensor;
use crate::weights::weights_id;

/// The tensors of each pair of sets. A set that has no partner is paired with no tensors.
pub(super) fn pair<'a>(old: &'a [Tensor], new: &'a [Tensor]) -> Vec<(&'a [Tensor], &'a [Tensor])> {
    let sets_of = |tensors: &'a [Tensor]| tensors.chunk_by(|a, b| a.set == b.set).collect();
    let mut open: Open<&[Tensor]> = Open::new(sets_of(old), sets_of(new));
    open.pair_unique(|set| Some(digest((&set[0].set, set[0].training_state))));
    open.pair_unique(|set| Some(digest((formatless_name(set), set[0].training_state))));

    // A second copy of the same weights in another format is a change of files, but not of weights.
    let is_copy = |set: &[Tensor], of: &[Tensor]| {
        formatless_name(set) == formatless_name(of) && weights_id(set) == weights_id(of)
    };
    open.old.retain(|set| !open.pairs.iter().any(|(paired, _)| is_copy(set, paired)));
    open.new.retain(|set| !open.pairs.iter().any(|(_, paired)| is_copy(set, paired)));

    open.pair_unique(|set| Some(digest((split(&set[0].set).0, set[0].training_state))));
    if open.pairs.iter().all(|(set, _)| set[0].training_state) {
        open.pair_unique(|set| Some(digest(set[0].training_state)));
    }
    let removed = open.old.into_iter().map(|set| (set, &[][..]));
    let added = open.new.into_iter().map(|set| (&[][..], set));
    open.pairs.into_iter().chain(removed).chain(added).collect()
}

/// Puts back what a wrapper had put before the names of a set, if the other side still has that.
pub(super) fn restore_prefixes(side: &mut Contents, other: &Contents) {
    for set in side.tensors.chunk_by_mut(|a, b| a.set == b.set) {
        let prefix = side.reading.prefix_of(&set[0].set);
        let is_there = |name: &str| {
            other.tensors.iter().any(|it| it.name == name || it.aliases.iter().any(|it| it == name))
        };
        if !prefix.is_empty()
            && !is_there(&set[0].name)
            && is_there(&format!("{prefix}{}", set[0].name))
        {
            let names =
                set.iter_mut().flat_map(|it| [&mut it.name].into_iter().chain(&mut it.aliases));
            names.for_each(|name| name.insert_str(0, prefix));
        }
    }
}

/// The folder, and the name that the set would have as safetensors.
fn formatless_name(set: &[Tensor]) -> (&str, &str) {
    let (folder, name) = split(&set[0].set);
    let name = name.strip_prefix("pytorch_").unwrap_or(name);
    let bare =
        [".bin", ".pt", ".pth", ".ckpt", ".gguf"].iter().find_map(|it| name.strip_suffix(it));
    (folder, bare.unwrap_or(name))
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}
