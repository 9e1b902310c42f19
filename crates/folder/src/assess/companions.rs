//! Checks for files that ought to be there: some weights, a tokenizer, and the file that a Trainer
//! writes last.

use std::collections::BTreeSet;

use super::Tree;
use crate::findings::Findings;
use crate::inspect::{Content, Inspection};
use crate::names::{self, RankName, WeightName};
use crate::report::WeightSet;

pub(super) fn check(tree: &Tree, sets: &[WeightSet], findings: &mut Findings) {
    let hints_at_weights = |file: &Inspection| {
        (file.promises_weights() || names::is_shard_index(&file.path))
            && (!names::is_training_state(&file.path) || names::may_hold_master_weights(&file.path))
    };
    if sets.iter().all(|set| set.training_state) && !tree.files().any(hints_at_weights) {
        let message = "there are no weight files here; check the path, and that the download or save finished";
        findings.warning("no-weights", "", message);
    }

    let models: BTreeSet<&str> =
        sets.iter().filter(|set| is_full_model(set)).map(|set| names::split(&set.name).0).collect();
    for config in models.into_iter().filter_map(|folder| tree.named(folder, "config.json")) {
        if !matches!(&config.content, Content::ModelConfig(config) if config.takes_no_text)
            && !has_input_processor(tree, &config.path)
        {
            let message = "this model has no tokenizer, so it cannot be served as it is; \
                           copy the tokenizer files from its base model";
            findings.warning("no-tokenizer", names::split(&config.path).0, message);
        }
    }

    // The top folder's name is not known here, so the check of the disk handles that one.
    let folders: BTreeSet<&str> = tree.files().map(|file| names::split(&file.path).0).collect();
    for folder in folders.into_iter().filter(|folder| !folder.is_empty()) {
        check_trainer_checkpoint(
            folder,
            names::split(folder).1,
            &|name| tree.named(folder, name).is_some(),
            findings,
        );
    }
}

/// GGUF carries its own tokenizer, and an adapter uses that of its base.
fn is_full_model(set: &WeightSet) -> bool {
    !set.training_state
        && !names::split(&set.name).1.starts_with("adapter")
        && !set.files[0].ends_with(".gguf")
}

/// A component of a pipeline relies on a tokenizer further up or in a folder beside it.
fn has_input_processor(tree: &Tree, config: &str) -> bool {
    let stand_ins = ["model_index.json", "preprocessor_config.json", "processor_config.json"];
    names::ancestors(config).any(|folder| {
        stand_ins.iter().any(|name| tree.named(folder, name).is_some())
            || (tree.in_folder(folder).chain(tree.in_folder(&names::join(folder, "tokenizer"))))
                .any(|file| names::is_tokenizer(&file.path))
    })
}

/// The Trainer writes straight into `checkpoint-N`, and `trainer_state.json` last.
pub(crate) fn check_trainer_checkpoint(
    path: &str,
    folder_name: &str,
    holds: &dyn Fn(&str) -> bool,
    findings: &mut Findings,
) {
    let numbered =
        folder_name.strip_prefix("checkpoint-").is_some_and(|step| step.parse::<u64>().is_ok());
    let resumable = holds("training_args.bin") && holds("optimizer.pt");
    // Accelerate names its folders alike, and ends with the random states.
    if (numbered || resumable) && !holds("trainer_state.json") && !holds("random_states_0.pkl") {
        let message = "this checkpoint has no trainer_state.json, which the Trainer writes last; \
                       if it is still being saved, wait for that to finish";
        findings.warning("unfinished-checkpoint", path, message);
    }
}

pub(super) fn note_unchecked(file: &Inspection, findings: &mut Findings) {
    let is_one_of_many = WeightName::of_file(&file.path).number.is_some_and(|it| it.count > 1)
        || file.layout.split.is_some_and(|split| split.count > 1)
        || RankName::of(&file.path)
            .is_some_and(|name| name.count > Some(1) || (name.is_certain && name.ranks != [0]));
    if names::is_shard_index(&file.path) || is_one_of_many {
        let message = "this is one file of a sharded model, and the others were not looked at; \
                       give the folder instead, to include them all";
        findings.note("lone-shard", &file.path, message);
    }
}
