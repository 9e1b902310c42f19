//! Lists the weights that were not read in full, so that no command is confident about them.
//!
//! A weight file counts as read only when every byte of it is accounted for, and every shard, rank
//! or part that goes with it is there. `check`, `diff`, `export` and `forget` all use this one list
//! of the exceptions.

use std::collections::{BTreeMap, HashMap, HashSet};

use shardstore_formats::{Format, Severity};

use crate::findings::Findings;
use crate::inspect::{Content, Inspection};
use crate::names;
use crate::report::{Unread, WeightSet};
use crate::tree::Tree;

/// The errors that mean that weights are missing, with the reason to give for each.
const ERRORS: &[(&str, &str)] = &[
    ("bad-index", "the shard index cannot be read, so shards may be missing"),
    ("conflicting-tensor", "it and another shard hold different tensors under one name"),
    ("copied-shard", "it is a copy of another shard, so its own tensors are missing"),
    ("empty-weights", "its tensors are empty or flat, so the weights are elsewhere"),
    ("hub-missing", "the weights that the Hub lists are missing"),
    ("index-escapes", "it lists a shard outside the folder"),
    ("missing-component", "the weights of this part of the pipeline are missing"),
    ("missing-part", "some of its parts are missing"),
    ("missing-rank", "the weights of some ranks are missing"),
    ("missing-tensor", "it lacks a tensor that belongs in it"),
    ("split-mismatch", "the files of this split model do not belong together"),
    ("split-name", "it is one file of a split model, and the others cannot be found by its name"),
    ("stale-index", "the shards that it lists are missing"),
    ("unfinished-checkout", "a checkout into this folder did not finish"),
];

/// The lesser findings that still leave the model in doubt.
const DOUBTS: &[(&str, &str)] = &[
    ("lone-shard", "the other files of this model were not looked at"),
    ("unlisted-weights", "it has tensors that the shard index does not list"),
];

pub(crate) fn list(tree: &Tree, sets: &[WeightSet], findings: &Findings) -> Vec<Unread> {
    let known = Known::new(tree, sets, findings);
    let mut places: BTreeMap<&str, Unread> = BTreeMap::new();
    for file in tree.files() {
        if let Some(reason) = known.why_unread(file) {
            let alternative = known.is_alternative(file);
            let missing = known.is_lacking(file) && !alternative;
            let (path, reason) = (file.path.clone(), reason.to_owned());
            places.insert(&file.path, Unread { path, reason, missing, alternative });
        }
    }
    for (path, reason) in lacks(tree, findings) {
        if !known.is_only_training_state(path) {
            let place = Unread {
                path: path.into(),
                reason: reason.into(),
                missing: true,
                alternative: false,
            };
            places.insert(path, place);
        }
    }
    places.into_values().collect()
}

/// The sets of weights that were read whole, and beside which nothing is known to be missing.
pub(crate) fn whole_models<'a>(
    tree: &Tree,
    sets: &'a [WeightSet],
    findings: &Findings,
) -> Vec<&'a WeightSet> {
    let lacks = lacks(tree, findings).filter(|(path, _)| !names::is_training_state(path));
    let lacking: HashSet<&str> = lacks.map(|(path, _)| names::split(path).0).collect();
    let is_whole = |set: &&WeightSet| {
        let is_read = |file: &Inspection| {
            (file.layout.format != Format::Opaque || set.pieced.is_some())
                && file.layout.unaccounted().is_none()
        };
        !set.is_partial
            && !lacking.contains(names::split(&set.files[0]).0)
            && set.files.iter().all(|path| tree.get(path).is_some_and(is_read))
    };
    sets.iter().filter(|set| is_model(set)).filter(is_whole).collect()
}

/// One array on its own is as likely to be a table of statistics as a model.
fn is_model(set: &WeightSet) -> bool {
    !set.training_state && set.bytes > 0 && !set.files[0].ends_with(".npy")
}

/// The places where the findings say that weights are missing, each with its reason.
fn lacks<'a>(
    tree: &'a Tree,
    findings: &'a Findings,
) -> impl Iterator<Item = (&'a str, &'static str)> {
    findings.all().filter_map(|(severity, code, path)| {
        let is_error = severity == Severity::Error;
        let reasons = if is_error { ERRORS } else { DOUBTS };
        let reason = reasons.iter().find(|(listed, _)| *listed == code).map(|(_, reason)| *reason);
        // The Hub client keeps its unfinished downloads in a folder that is not listed.
        let is_absent = is_error && tree.get(path).is_none() && code != "unfinished-download";
        Some((path, reason.or(is_absent.then_some("it is missing"))?))
    })
}

/// What the weight sets have made of the folder.
struct Known<'a> {
    tree: &'a Tree<'a>,
    set_of: HashMap<&'a str, &'a WeightSet>,
    /// The folders that have a whole model, and whether it is in a format that can be exported.
    whole: HashMap<&'a str, bool>,
    /// The folders that have some of a model's tensors, in themselves or further down.
    with_tensors: HashSet<&'a str>,
    with_errors: HashSet<&'a str>,
}

impl<'a> Known<'a> {
    fn new(tree: &'a Tree<'a>, sets: &'a [WeightSet], findings: &'a Findings) -> Self {
        let files = |set: &'a WeightSet| set.files.iter().map(move |path| (&**path, set));
        let mut whole = HashMap::new();
        for set in whole_models(tree, sets, findings) {
            let is_main = tree.get(&set.files[0]).is_some_and(|file| !is_for_another_runtime(file));
            *whole.entry(names::split(&set.name).0).or_default() |= is_main;
        }
        let models = sets.iter().filter(|set| is_model(set));
        let with_tensors = models.flat_map(|set| names::ancestors(&set.files[0])).collect();
        let errors = findings.all().filter(|(severity, ..)| *severity == Severity::Error);
        let with_errors = errors.map(|(.., path)| path).collect();
        Self {
            tree,
            set_of: sets.iter().flat_map(files).collect(),
            whole,
            with_tensors,
            with_errors,
        }
    }

    fn why_unread(&self, file: &Inspection) -> Option<&'static str> {
        let (path, layout) = (&*file.path, &file.layout);
        let set = self.set_of.get(path);
        if self.is_only_training_state(path) || (set.is_none() && names::is_companion(path)) {
            return None;
        }
        let is_suspect = set.is_some()
            || file.promises_weights()
            || layout.format != Format::Opaque
            || (file.size > 0 && self.has_no_other_place_for_weights(path));
        if matches!(file.content, Content::Unreadable) {
            Some("it cannot be opened")
        } else if !is_suspect {
            None
        } else if file.is_damaged() {
            Some("it is damaged")
        } else if layout.format != Format::Opaque && layout.unaccounted().is_some() {
            Some("some of its bytes belong to no tensor")
        } else if set.is_some_and(|set| set.is_partial) {
            Some("the checkpoint that it is a part of could not be put together")
        } else if set.is_some_and(|set| set.training_state) || names::is_training_state(path) {
            (!is_plain_optimiser(file) && set.is_none_or(|set| set.training_state))
                .then_some("it is named like training state, but may hold the only weights")
        } else if layout.format != Format::Opaque || set.is_some_and(|set| set.pieced.is_some()) {
            None
        } else if matches!(file.content, Content::BytePart { .. }) {
            Some("it is a part of a file that has not been joined")
        } else if file.promises_weights() {
            Some("its format is not one that shardstore reads")
        } else {
            Some("no weights were found elsewhere, so they may be in this file")
        }
    }

    /// Whether there are no tensors at all, or none for the config beside this file.
    fn has_no_other_place_for_weights(&self, path: &str) -> bool {
        let folder = names::split(path).0;
        self.with_tensors.is_empty()
            || (self.tree.config(folder).is_some() && !self.with_tensors.contains(folder))
    }

    /// Whether the file is certainly just training state. Its name is trusted if such files never
    /// hold a model, or if a complete model is beside it.
    fn is_only_training_state(&self, path: &str) -> bool {
        let set = self.set_of.get(path);
        if set.is_some_and(|set| set.training_state && set.pieced.is_some() && !set.is_partial) {
            return !names::may_hold_master_weights(path) || self.has_model_beside(path);
        }
        set.map_or_else(|| names::is_training_state(path), |set| set.training_state)
            && (names::is_bookkeeping(path) || self.has_model_beside(path))
    }

    fn has_model_beside(&self, path: &str) -> bool {
        names::ancestors(path).take(2).any(|folder| self.whole.contains_key(folder))
    }

    /// An unread file that is empty or has an error is damaged, and not merely in an unknown form.
    fn is_lacking(&self, file: &Inspection) -> bool {
        file.size == 0 || self.with_errors.contains(&*file.path)
    }

    fn is_alternative(&self, file: &Inspection) -> bool {
        let is_loaded_alone = is_for_another_runtime(file)
            || (file.layout.format == Format::Opaque
                && self.set_of.get(&*file.path).is_none_or(|set| set.tensors == 0));
        let has_model = |folder: &str| self.whole.get(folder) == Some(&true);
        let is_sound = !file.is_damaged()
            || (file.is_lfs_pointer() && names::is_passed_over(&file.path, has_model));
        is_loaded_alone
            && is_sound
            && names::download_target(&file.path).is_none()
            && names::ancestors(&file.path).any(has_model)
    }
}

fn is_for_another_runtime(file: &Inspection) -> bool {
    matches!(file.layout.format, Format::Onnx | Format::Numpy)
}

/// Whether the file was read, and is not of a kind that keeps a flat copy of the weights.
fn is_plain_optimiser(file: &Inspection) -> bool {
    file.layout.format != Format::Opaque && !names::may_hold_master_weights(&file.path)
}
