//! What changed between two revisions or folders.
//!
//! [`Store::diff`](crate::Store::diff) takes two [`Side`]s and returns a [`Diff`]. For a revision,
//! it reads only the lists of tensors and the changed JSON files, unless [`Values`] are requested.
//! If tensors cannot be paired by name, as after a conversion, it also reads samples of them.

mod contents;
mod files;
mod json_keys;
mod pairing;
mod report;
mod sets;
mod transforms;
mod values;

use std::path::{Path, PathBuf};

use self::contents::Contents;
use self::pairing::Pair;
pub use self::report::{
    Change, Diff, FileChange, FileState, Form, KeyChange, Layout, SideSummary, TensorChange, Values,
};
use crate::history::resolve;
use crate::storage::Storage;
use crate::tensor_names::natural_key;
use crate::{Error, Globs, Result, Revision, names};

/// One of the two things to compare.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Side {
    /// A revision in the store.
    Revision(Revision),
    /// A folder or one file. All of it is read and hashed.
    Folder(PathBuf),
}

impl Side {
    /// Whether [`Store::side`](crate::Store::side) takes `text` for a path: `.`, `..`, or what begins with `/`, `./`
    /// or `../`.
    pub fn is_path(text: &str) -> bool {
        !text.is_empty() && matches!(text.split('/').next(), Some("" | "." | ".."))
    }
}

/// How closely to look, and at what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiffOptions {
    /// Read the changed tensors and measure by how much they changed.
    pub values: bool,
    /// List and measure only the tensors whose old or new name matches. Empty means all.
    pub tensors: Globs,
    /// The tensors that are allowed to change. If this is not empty, [`Diff::unexpected`] lists the
    /// other tensors that changed.
    pub expect_only: Globs,
    /// Neither list nor measure the tensors of optimisers and trainers.
    pub skip_training_state: bool,
}

pub(crate) fn side(storage: &Storage, text: &str) -> Result<Side> {
    if Side::is_path(text) {
        return Ok(Side::Folder(text.into()));
    }
    match resolve(storage, text) {
        Err(Error::NoStore { .. } | Error::UnknownModel { .. } | Error::Invalid { .. })
            if Path::new(text).exists() =>
        {
            Err(Error::UnknownModel { name: text.into(), near: vec![format!("./{text}")] })
        }
        outcome => outcome.map(Side::Revision),
    }
}

pub(crate) fn diff(
    storage: &Storage,
    old: &Side,
    new: &Side,
    options: &DiffOptions,
) -> Result<Diff> {
    let (mut old, mut new) = (Contents::load(storage, old)?, Contents::load(storage, new)?);
    sets::restore_prefixes(&mut old, &new);
    sets::restore_prefixes(&mut new, &old);
    files::equate_recut(storage, &mut old, &new)?;
    let files = files::compare(&old, &new)?;
    let unread_weights = files::unread_weights(&files, &old, &new);

    // Two downloads that both lack their weights must not pass `expect_only`.
    if !options.expect_only.is_empty() && !files::has_weights(&old) && !files::has_weights(&new) {
        return Err(Error::UnknownTensor { name: options.expect_only.to_string(), near: vec![] });
    }

    let (mut pairs, mut unexpected, mut has_changed_weights) = (Vec::new(), Vec::new(), false);
    for (old_set, new_set) in sets::pair(&old.tensors, &new.tensors) {
        storage.workers.go_on()?;
        let in_set = pairing::pair(old_set, new_set);
        // The verdicts use only names and hashes, so no sampling or filter can hide a change from
        // them.
        for pair in in_set.iter().filter(|it| !it.tensor().training_state && it.change().is_some())
        {
            has_changed_weights = true;
            if !options.expect_only.is_empty()
                && !pair.names().all(|it| options.expect_only.matches(it))
            {
                unexpected.push((&pair.tensor().set, pair.name));
            }
        }
        let (sides, sets) = ([&old, &new], [old_set, new_set]);
        pairs.extend(transforms::see_through(
            &storage.workers,
            sides,
            sets,
            in_set,
            options.values,
        )?);
    }
    let same_weights = !has_changed_weights
        && unread_weights.is_empty()
        && (files.is_empty() || files::has_weights(&new));
    unexpected.sort_by_cached_key(|&(set, name)| (set, natural_key(name)));
    let unexpected = unexpected.into_iter().map(|(_, name)| name.to_owned());
    let unexpected = (!options.expect_only.is_empty())
        .then(|| unexpected.chain(unread_weights.clone()).collect());

    pairs.retain(|pair| !(options.skip_training_state && pair.tensor().training_state));
    let selected = count_selected(&pairs, &options.tensors)?;
    pairs.retain(|pair| pair.change().is_some() && is_selected(pair, &options.tensors));
    pairs.sort_by_cached_key(|pair| (&pair.tensor().set, natural_key(pair.name)));
    let mut tensors: Vec<TensorChange> = Vec::with_capacity(pairs.len());
    tensors.extend(pairs.iter().filter_map(TensorChange::of));
    if options.values {
        values::measure(storage, [&old, &new], &pairs, |at, values| {
            tensors[at].values = Some(Box::new(values));
        })?;
    }
    Ok(Diff {
        old: old.finish()?,
        new: new.finish()?,
        identical: files.is_empty(),
        same_weights,
        files,
        unread_weights,
        unchanged_tensors: selected - tensors.len(),
        tensors,
        unexpected,
    })
}

fn is_selected(pair: &Pair, globs: &Globs) -> bool {
    globs.is_empty() || pair.names().any(|name| globs.matches(name))
}

/// Patterns that match nothing are an error, since a gate must not pass on a typing mistake.
fn count_selected(pairs: &[Pair], globs: &Globs) -> Result<usize> {
    let selected = pairs.iter().filter(|pair| is_selected(pair, globs)).count();
    if selected == 0 && !globs.is_empty() {
        let name = globs.to_string();
        let near = names::nearest(&name, pairs.iter().map(|pair| pair.name));
        return Err(Error::UnknownTensor { name, near });
    }
    Ok(selected)
}
