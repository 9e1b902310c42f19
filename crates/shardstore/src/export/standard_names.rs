//! What loaders expect a weight set to be called, and what a file's name says of its part in a model.

use shardstore_folder::{is_any_weight_file, is_training_state};
use shardstore_formats::{Format, format_by_name};

use crate::WeightSet;

/// Whether the set is ONNX or NumPy. An ONNX graph is more than its tensors, and arrays beside a
/// model are seldom its weights.
pub(super) fn is_of_other_runtime(set: &WeightSet) -> bool {
    set.files.iter().any(|path| [".onnx", ".npy", ".npz"].iter().any(|it| path.ends_with(it)))
}

fn is_of_rank(path: &str) -> bool {
    path.ends_with(".distcp")
        || path.contains("_model_states.")
        || split(path).1.starts_with("shard-")
}

pub(super) fn is_safetensors(set: &WeightSet) -> bool {
    set.files.iter().all(|path| format_by_name(path) == Format::Safetensors)
}

/// Whether the file is a trainer's state. The name alone is not enough: a diffusers
/// `scheduler_config.json` looks like training state, but belongs to the model.
pub(super) fn is_of_trainer(path: &str) -> bool {
    is_training_state(path)
        && (is_any_weight_file(path)
            || path.ends_with(".pkl")
            || path.ends_with("trainer_state.json"))
}

/// The name under which loaders look for the set as safetensors.
pub(super) fn standard_name(sets: &[WeightSet], set: &WeightSet) -> String {
    let (mut folder, name) = split(&set.name);
    let models =
        || sets.iter().filter(|other| !other.training_state && !is_of_other_runtime(other));
    let is_alone = models().filter(|other| split(&other.name).0 == folder).count() <= 1;
    // Trainers put a sharded save in a folder of its own, and the config above that.
    if models().count() == 1 && set.files.iter().any(|path| is_of_rank(path)) {
        return if name.contains("adapter") { "adapter_model" } else { "model" }.into();
    }
    if split(folder).1 == "global_step" {
        folder = split(folder).0;
    }
    let name = match name.strip_prefix("pytorch_model") {
        _ if is_safetensors(set) => name.into(),
        Some(variant) => format!("model{variant}"),
        // `adapter_model` and `diffusion_pytorch_model` are the same in both formats.
        None if is_alone && !name.contains("_model") => "model".into(),
        None => name.strip_suffix(".bin").unwrap_or(name).into(),
    };
    if folder.is_empty() { name } else { format!("{folder}/{name}") }
}

pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
