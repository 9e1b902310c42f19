//! What we have not read, we do not vouch for.
//!
//! A weight file counts as read only when every byte of it is accounted for, and every shard, rank
//! or part that goes with it is there. This module lists the places where that is not so. `check`,
//! `diff`, `export` and `forget` all go by that list.

use std::collections::{BTreeMap, HashMap, HashSet};

use shardstore_formats::{Format, Severity};

use crate::findings::Findings;
use crate::inspect::{Content, Inspection};
use crate::names;
use crate::report::{Unread, WeightSet};

/// The errors that mean that some weights are absent or in doubt, and the reason to give for each.
const LACKING: &[(&str, &str)] = &[
    ("bad-index", "the shard index cannot be read, so shards may be missing"),
    ("conflicting-tensor", "it and another shard hold different tensors under one name"),
    ("hub-missing", "the weights that the Hub lists are missing"),
    ("hub-size", "its size is not what the Hub listed"),
    ("index-escapes", "it lists a shard outside the folder"),
    ("missing-shard", "the shard is missing"),
    ("missing-tensor", "it lacks a tensor that the shard index puts in it"),
    ("shard-gap", "the shard is missing"),
    ("stale-index", "the shards that it lists are missing"),
    ("unfinished-checkout", "a checkout into this folder did not finish"),
];

/// The endings of files that go with a model and never hold its weights.
const COMPANION_ENDINGS: &[&str] = &[
    ".gitattributes",
    ".gitignore",
    ".jinja",
    ".jpg",
    ".json",
    ".md",
    ".png",
    ".py",
    ".txt",
    ".yaml",
    ".yml",
];

/// Parts of the names of training state that is too small to hold a model.
const BOOKKEEPING_PHRASES: &[&str] = &[
    "dataloader",
    "dl_state_dict",
    "extra_state",
    "random_states",
    "rng",
    "sampler",
    "scaler",
    "scheduler",
    "trainer_state",
    "training_args",
];

pub(crate) fn list(files: &[Inspection], sets: &[WeightSet], findings: &Findings) -> Vec<Unread> {
    let known = Known::new(files, sets);
    let mut reasons: BTreeMap<&str, &str> = BTreeMap::new();
    for (code, path) in findings.errors() {
        if let Some((_, reason)) = LACKING.iter().find(|(lacking, _)| *lacking == code)
            && !known.is_only_training_state(path)
        {
            reasons.entry(path).or_insert(reason);
        }
    }
    for file in files.iter().filter(|file| !names::is_apple_double(&file.path)) {
        if let Some(reason) = known.why_unread(file) {
            reasons.insert(&file.path, reason);
        }
    }
    let entry = |(path, reason): (&str, &str)| Unread { path: path.into(), reason: reason.into() };
    reasons.into_iter().map(entry).collect()
}

/// What the weight sets have made of the folder.
struct Known<'a> {
    set_of: HashMap<&'a str, &'a WeightSet>,
    /// The folders that hold a model whose weights are really there.
    models: HashSet<&'a str>,
}

impl<'a> Known<'a> {
    fn new(files: &'a [Inspection], sets: &'a [WeightSet]) -> Self {
        let set_of: HashMap<_, _> =
            sets.iter().flat_map(|set| set.files.iter().map(move |path| (&**path, set))).collect();
        let is_model = |file: &&Inspection| {
            set_of.get(&*file.path).is_some_and(|set| !set.training_state) && !is_hollow(file)
        };
        let models = files.iter().filter(is_model).map(|file| names::split(&file.path).0).collect();
        Self { set_of, models }
    }

    fn why_unread(&self, file: &Inspection) -> Option<&'static str> {
        let path = &*file.path;
        if self.is_only_training_state(path) {
            return None;
        }
        let is_parsed = file.layout.format != Format::Opaque;
        if names::is_training_state(path) {
            let mut tensors = file.layout.tensors.iter();
            let is_optimiser = is_parsed && tensors.all(|span| span.name.starts_with("state."));
            return (!is_optimiser && !is_companion(path))
                .then_some("it is named like training state, but may hold the only weights");
        }
        let is_named_so = names::is_any_weight_file(path) || path.contains(".onnx");
        if is_companion(path) && !is_parsed {
            None
        } else if matches!(file.content, Content::Unreadable) {
            Some("it cannot be opened")
        } else if file.is_damaged() {
            (is_named_so || self.models.is_empty()).then_some("it is damaged")
        } else if is_parsed && is_hollow(file) {
            Some("its tensors are empty, so the weights are elsewhere")
        } else if is_parsed {
            let codes = ["opaque", "gap", "trailing-bytes", "repeated-name"];
            let mut defects = file.layout.defects.iter();
            defects
                .any(|defect| defect.severity == Severity::Error || codes.contains(&defect.code))
                .then_some("some of its bytes belong to no tensor")
        } else if is_named_so {
            Some("its format is not one that is read")
        } else {
            (self.models.is_empty() && file.size > 0)
                .then_some("no weights were found elsewhere, so they may be in this file")
        }
    }

    /// A name is believed only if the model's weights are seen to be in another file.
    fn is_only_training_state(&self, path: &str) -> bool {
        let in_training_set = self.set_of.get(path).is_some_and(|set| set.training_state);
        if !in_training_set && !names::is_training_state(path) {
            return false;
        }
        let name = names::split(path).1.to_ascii_lowercase();
        BOOKKEEPING_PHRASES.iter().any(|phrase| name.contains(phrase))
            || names::ancestors(path).take(2).any(|folder| self.models.contains(folder))
    }
}

fn is_companion(path: &str) -> bool {
    COMPANION_ENDINGS.iter().any(|ending| path.ends_with(ending))
}

/// Whether the file has the empty stand-ins that ZeRO-3 leaves for its partitioned parameters.
fn is_hollow(file: &Inspection) -> bool {
    let tensors = &file.layout.tensors;
    2 * tensors.iter().filter(|span| span.shape == [0]).count() >= tensors.len().max(1)
}
