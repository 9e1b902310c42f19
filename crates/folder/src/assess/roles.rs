//! Tells a model's weights from training state. A file's name is trusted only if its content
//! agrees.

use std::collections::HashMap;

use shardstore_formats::Format;

use super::Tree;
use super::weights::{self, Weight};
use crate::findings::Findings;
use crate::names;
use crate::report::WeightSet;
use crate::unread;

/// Where an optimiser keeps its tensors for each weight, under that weight's name.
const STATE_WORDS: &[&str] = &["exp_avg", "exp_avg_sq", "optim", "optimizer", "state"];

/// Sets `training_state`, and reports the models whose weights were never gathered.
pub(super) fn assign(tree: &Tree, sets: &mut [WeightSet], findings: &mut Findings) {
    for set in sets.iter_mut() {
        set.training_state = set.files.iter().all(|path| names::is_training_state(path))
            || names::is_deepspeed_state(&set.files[0]);
    }
    for set in sets.iter().filter(|set| !set.training_state) {
        weights::check_gathered(tree, set, findings);
    }
    // The number of elements in the largest whole model of each folder.
    let mut models: HashMap<String, u64> = HashMap::new();
    for set in unread::whole_models(tree, sets, findings) {
        let (folder, name) = names::split(&set.name);
        // An adapter is everything that its run has trained, so it counts as complete whatever its
        // size.
        let is_adapter = name.starts_with("adapter_model");
        let size = if is_adapter { u64::MAX } else { elements(&weights::of_set(tree, set)) };
        let largest = models.entry(folder.to_owned()).or_default();
        *largest = size.max(*largest);
    }
    for set in sets {
        let weights = weights::of_set(tree, set);
        let is_without_weights = weights.is_empty() && set.tensors > 0 && !set.is_partial;
        if !set.training_state || is_without_weights {
            set.training_state = is_without_weights;
            continue;
        }
        let beside = names::ancestors(&set.files[0]).take(2).filter_map(|it| models.get(it)).max();
        let is_named_so = set.files.iter().all(|path| names::is_training_state(path));
        set.training_state = match beside {
            // A save on one rank can drop most tensors, mistaking their empty placeholders for tied
            // weights. So the model beside this set must be nearly as large.
            Some(&size) => {
                is_named_so || set.pieced.is_none() || size >= elements(&weights) / 10 * 9
            }
            None => is_named_so && !set.is_partial && !has_weights(tree, set, &weights),
        };
        if !set.training_state {
            weights::check_gathered(tree, set, findings);
        }
    }
}

fn elements(weights: &[Weight]) -> u64 {
    weights.iter().fold(0, |count, weight| count.saturating_add(weight.elements()))
}

fn has_weights(tree: &Tree, set: &WeightSet, weights: &[Weight]) -> bool {
    let is_weight = |name: &str| {
        name.ends_with(".weight") && !name.split('.').any(|word| STATE_WORDS.contains(&word))
    };
    tree.get(&set.files[0]).is_some_and(|file| file.layout.format == Format::Gguf)
        || weights.iter().any(|weight| is_weight(weight.name))
}
