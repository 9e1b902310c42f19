//! What a file's name says about it.

mod byte_part;
mod copies;
mod rank;
mod weight_name;

use std::iter;

use shardstore_formats::{Format, format_by_name};

pub(crate) use self::byte_part::BytePart;
pub(crate) use self::copies::original_path;
pub(crate) use self::rank::RankName;
pub(crate) use self::weight_name::WeightName;

/// A file at the top of a folder whose checkout is under way.
pub const CHECKOUT_MARKER: &str = ".shardstore-checkout-unfinished";
/// A checkout's scratch folder, at the top. [`scan`](crate::scan) leaves it out.
pub const STAGING_DIR: &str = ".shardstore-staging";

/// Extensions of weights, besides those of safetensors, torch and GGUF.
const OTHER_EXTENSIONS: &[&str] = &[
    "distcp",
    "ggml",
    "h5",
    "hdf5",
    "keras",
    "llamafile",
    "mlmodel",
    "msgpack",
    "nemo",
    "npy",
    "npz",
    "onnx",
    "onnx_data",
    "ort",
    "ot",
    "pb",
    "pdiparams",
    "pdparams",
    "pte",
    "tflite",
];

/// From the Trainer, Accelerate, DeepSpeed, Megatron and verl.
const TRAINING_STATE_PHRASES: &[&str] = &[
    "distrib_optim",
    "dl_state_dict",
    "extra_state",
    "lr_scheduler",
    "optim_states",
    "random_states",
    "rng_state",
    "trainer_state",
    "training_args",
    "training_state",
];

/// What download tools append to a file that is not whole yet.
const DOWNLOAD_SUFFIXES: &[&str] = &[".incomplete", ".part", ".partial", ".crdownload", ".aria2"];

/// The extensions of files that go with a model and never hold its weights.
const COMPANION_EXTENSIONS: &[&str] = &[
    "ds_store",
    "gitattributes",
    "gitignore",
    "jinja",
    "jpg",
    "json",
    "log",
    "md",
    "png",
    "py",
    "tiktoken",
    "txt",
    "yaml",
    "yml",
];

/// Whether the name promises safetensors, a `torch.save` file or GGUF.
pub fn is_weight_file(path: &str) -> bool {
    matches!(format_by_name(path), Format::Safetensors | Format::Torch | Format::Gguf)
}

/// Whether the name is that of a shard index, such as `model.safetensors.index.fp16.json`.
pub fn is_shard_index(path: &str) -> bool {
    WeightName::of_index(path).is_some()
}

/// Weights in any format, read or not.
pub fn is_any_weight_file(path: &str) -> bool {
    let name = split(path).1;
    !is_apple_double(path)
        && name.rsplit_once('.').is_some_and(|(_, extension)| is_weight_extension(extension))
}

/// Whether this is the file of attributes that macOS writes beside another on foreign disks.
pub(crate) fn is_apple_double(path: &str) -> bool {
    split(path).1.starts_with("._")
}

fn is_weight_extension(extension: &str) -> bool {
    is_weight_file(&format!(".{extension}"))
        || OTHER_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
}

/// Whether the file is a vocabulary, not just a tokenizer's settings.
pub(crate) fn is_tokenizer(path: &str) -> bool {
    let name = split(path).1;
    let known = ["tokenizer.", "vocab", "spiece.", "sentencepiece", "tekken."];
    known.iter().any(|start| name.starts_with(start))
        || [".model", ".tiktoken", ".spm"].iter().any(|end| name.ends_with(end))
}

/// Whether the file holds what resuming a run needs, not the model.
pub fn is_training_state(path: &str) -> bool {
    let (folder, name) = split(path);
    let name = name.to_ascii_lowercase();
    let mut words = name.split(['_', '-', '.']);
    // Models have these words in their names too, but not at the start.
    let starts = ["optim", "scheduler", "scaler", "rng", "sampler", "dataloader"];
    starts.contains(&words.clone().next().unwrap_or_default())
        || words.any(|word| matches!(word, "optimizer" | "optimiser"))
        || TRAINING_STATE_PHRASES.iter().any(|phrase| name.contains(phrase))
        || without_number(split(folder).1) == "optimizer"
}

/// Whether the file is training state of a kind that never holds a model, such as a random seed.
pub(crate) fn is_bookkeeping(path: &str) -> bool {
    let name = split(path).1.to_ascii_lowercase();
    is_training_state(&name) && !name.contains("optim") && !name.contains("training_state")
}

/// Whether the file is one in which DeepSpeed or Megatron keep flat partitions of the weights.
pub(crate) fn may_hold_master_weights(path: &str) -> bool {
    ["optim_states", "distrib_optim"].iter().any(|phrase| split(path).1.contains(phrase))
}

/// Whether the file is of a kind that goes with a model and never holds its weights.
pub(crate) fn is_companion(path: &str) -> bool {
    let name = split(path).1.to_ascii_lowercase();
    let starts = ["events.out.tfevents", "license", "notice", "sentencepiece", "spiece."];
    is_apple_double(path)
        || matches!(&*name, "latest" | "tokenizer.model")
        || starts.iter().any(|start| name.starts_with(start))
        || name.rsplit_once('.').is_some_and(|(_, end)| COMPANION_EXTENSIONS.contains(&end))
}

/// Whether loaders take this file before any other format of the same model.
pub(crate) fn is_preferred(path: &str) -> bool {
    format_by_name(path) == Format::Safetensors
}

/// Whether loaders have no need of this weight file, given the folders that `have_safetensors`.
pub(crate) fn is_passed_over(path: &str, have_safetensors: impl Fn(&str) -> bool) -> bool {
    let name = WeightName::of_file(path);
    match format_by_name(path) {
        Format::Safetensors | Format::Distcp => false,
        // A torch file in a sub-folder may be a part of the model that has no other form.
        Format::Torch if name.is_standard() => have_safetensors(name.folder),
        Format::Torch if !path.contains("openvino") && !path.contains(".mlpackage/") => false,
        _ => is_any_weight_file(path) && ancestors(path).any(have_safetensors),
    }
}

/// The path that a download will have once it is finished, if this is one under way.
pub(crate) fn download_target(path: &str) -> Option<&str> {
    let target = DOWNLOAD_SUFFIXES.iter().find_map(|suffix| path.strip_suffix(suffix));
    target.filter(|_| !is_apple_double(path))
}

/// Whether the file is one of DeepSpeed's own form of a checkpoint.
pub(crate) fn is_deepspeed_state(path: &str) -> bool {
    let (folder, name) = split(path);
    without_number(split(folder).1) == "global_step" && name.contains("_states.")
}

fn without_number(name: &str) -> &str {
    name.trim_end_matches(|c: char| c == '_' || c.is_ascii_digit())
}

/// The folder, empty at the top, and the name within it.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// The folders that hold `path`, from the nearest to the top.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    iter::successors(Some(split(path).0), |folder| (!folder.is_empty()).then(|| split(folder).0))
}
