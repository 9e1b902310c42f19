//! Which leftover files change what a loader reads.

use crate::names::{self, WeightName, is_shard_index, is_weight_file};

/// Given the paths that a revision will write, would a loader pick up `stray`, an existing path
/// that is not among them, instead of or on top of the revision's weights?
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
        // Either is the other's stale form, and loaders that glob for shards read both.
        // vLLM takes `consolidated*` over the shards where it finds them.
        return stray.stem() == ours.stem()
            || (stray.stem() == "consolidated" && ours.stem() == "model");
    }
    let same_model =
        stray.stem() == ours.stem() || (stray.stem() == "model" && ours.stem() == "pytorch_model");
    same_model && stray.extension == "safetensors" && ours.extension != "gguf"
}
