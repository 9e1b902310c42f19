//! Tells weights from training state by the keys that lead to them. If in doubt, a tensor counts as
//! a weight.

/// A key that has one of these as a word holds training state.
const STATE_WORDS: &[&str] = &[
    "callbacks",
    "chained",
    "dataloader",
    "dataloaders",
    "loops",
    "opt",
    "optim",
    "optimiser",
    "optimisers",
    "optimizer",
    "optimizers",
    "rng",
    "scheduler",
    "schedulers",
];
const STATE_KEYS: &[&str] = &[
    "amp",
    "amp_scaler",
    "common_state",
    "data_sampler",
    "epoch",
    "global_step",
    "grad_scaler",
    "iteration",
    "loss_scaler",
    "param_groups",
    "random_state",
    "random_states",
    "rerun_state_machine_state",
    "scaler",
    "step",
    "train_state",
    "trainer_state",
];
/// Words for a running average of the weights, which callbacks and optimisers may keep.
const AVERAGE_WORDS: &[&str] = &["average", "averaged", "ema", "shadow", "swa"];
/// These endings mark an optimiser's own state, even if the parameter's name has one of the words
/// for an average.
const MOMENTS: &[&str] = &[".exp_avg", ".exp_avg_sq", ".momentum_buffer", ".step"];

/// Whether the tensor called `name`, which lies under the outer `key`, is training state.
pub(crate) fn is_training_state(key: &str, name: &str) -> bool {
    let key = key.to_ascii_lowercase();
    // OPT is also a family of models.
    let is_state = |word: &str| STATE_WORDS.contains(&word) && (word != "opt" || key == "opt");
    let is_state = STATE_KEYS.contains(&&*key) || words(&key).any(is_state);
    // A dotted key is a parameter's name, whatever words it has.
    is_state && !key.contains('.') && !is_average(name)
}

fn is_average(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // Class names run their words together, as `EMACallback` and `ModelEma` do.
    let has =
        |word: &str| AVERAGE_WORDS.iter().any(|it| word.starts_with(it) || word.ends_with(it));
    (words(&name).any(has) || name.contains("averaging"))
        && !MOMENTS.iter().any(|moment| name.ends_with(moment))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_ascii_alphabetic())
}
