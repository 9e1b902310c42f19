//! Which leftover files change what a loader reads.

use crate::names::{self, WeightName, is_shard_index, is_weight_file};

/// Whether a loader would read the existing file `stray` instead of, or in addition to, the weights
/// among `revision_paths`.
pub fn would_shadow(revision_paths: &[&str], stray: &str) -> bool {
    let (folder, name) = names::split(stray);
    let redirects = name == "adapter_config.json";
    if !redirects && !is_shard_index(stray) && !is_weight_file(stray) {
        return false;
    }
    let mut beside = (revision_paths.iter())
        .filter(|path| names::split(path).0 == folder)
        .filter_map(|path| model_weights(path));
    if redirects {
        // transformers then loads the base model that this config names, with the adapter on top.
        return beside.next().is_some();
    }
    model_weights(stray).is_some_and(|stray| beside.any(|ours| competes(&stray, &ours)))
}

fn model_weights(path: &str) -> Option<WeightName<'_>> {
    let weights = WeightName::of_index(path)
        .or_else(|| is_weight_file(path).then(|| WeightName::of_file(path)));
    weights.filter(|_| !names::is_training_state(path))
}

fn competes(stray: &WeightName, ours: &WeightName) -> bool {
    if stray.variant() != ours.variant() {
        return false;
    }
    if stray.extension == ours.extension {
        // One is an outdated form of the other, and loaders that glob for shards read both. vLLM
        // prefers `consolidated*` to the shards.
        return stray.stem() == ours.stem()
            || (stray.stem() == "consolidated" && ours.stem() == "model");
    }
    let same_model =
        stray.stem() == ours.stem() || (stray.stem() == "model" && ours.stem() == "pytorch_model");
    same_model && stray.extension == "safetensors" && ours.extension != "gguf"
}
