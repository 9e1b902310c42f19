//! What a file's name says about it.

use std::iter;

use shardstore_formats::{Format, format_by_name};

/// A file at the top of a folder whose checkout is under way.
pub const CHECKOUT_MARKER: &str = ".shardstore-checkout-unfinished";
/// A checkout's scratch folder, at the top. [`scan`](crate::scan) leaves it out.
pub const STAGING_DIR: &str = ".shardstore-staging";

/// Extensions of weights whose format is not read.
const FOREIGN_EXTENSIONS: &[&str] = &[
    "distcp",
    "ggml",
    "h5",
    "keras",
    "mlmodel",
    "msgpack",
    "nemo",
    "npz",
    "onnx",
    "onnx_data",
    "ot",
    "pb",
    "pdparams",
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

/// Whether the name promises safetensors, a `torch.save` file or GGUF.
pub fn is_weight_file(path: &str) -> bool {
    format_by_name(path) != Format::Opaque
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
        || FOREIGN_EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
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

/// Whether the file is in the folder where DeepSpeed keeps its own form of a checkpoint.
pub(crate) fn is_deepspeed_state(path: &str) -> bool {
    without_number(split(split(path).0).1) == "global_step"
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

/// The name of a weight file or shard index, taken apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct WeightName<'a> {
    pub folder: &'a str,
    /// Stem and variant, such as `diffusion_pytorch_model.fp16`.
    pub base: String,
    /// Empty if it is not one that weights have.
    pub extension: &'a str,
    pub number: Option<ShardNumber<'a>>,
}

/// The `-00003-of-00008` of a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShardNumber<'a> {
    /// `None` where a word stands in its place, as in `model-mtp-of-00005`.
    pub position: Option<u64>,
    pub count: u64,
    /// The file name before the position, the position as spelled, and the rest.
    pub spelling: [&'a str; 3],
}

impl<'a> WeightName<'a> {
    pub fn of_file(path: &'a str) -> Self {
        let (folder, name) = split(path);
        let (stem, extension) = match name.rsplit_once('.') {
            Some((stem, extension)) if !stem.is_empty() && is_weight_extension(extension) => {
                (stem, extension)
            }
            _ => (name, ""),
        };
        let Some((number, after)) = ShardNumber::find(name, stem.len()) else {
            return Self { folder, base: stem.to_owned(), extension, number: None };
        };
        let before = number.spelling[0].trim_end_matches(['-', '_', '.']);
        // Some writers repeat the extension: `model.safetensors-00001-of-00002.safetensors`.
        let before = before.strip_suffix(&format!(".{extension}")).unwrap_or(before);
        let before = if before.is_empty() { "model" } else { before };
        Self { folder, base: format!("{before}{after}"), extension, number: Some(number) }
    }

    pub fn of_index(path: &'a str) -> Option<Self> {
        let (folder, name) = split(path);
        let mut parts: Vec<&str> = name.strip_suffix(".json")?.split('.').collect();
        let marker = parts.iter().rposition(|&part| part == "index")?;
        let extension = parts[..marker].iter().rposition(|part| is_weight_extension(part))?;
        if extension == 0 || name.starts_with("._") {
            return None;
        }
        parts.remove(marker);
        let extension = parts.remove(extension);
        Some(Self { folder, base: parts.join("."), extension, number: None })
    }

    /// The base without its variant.
    pub fn stem(&self) -> &str {
        self.base.split_once('.').map_or(&self.base, |(stem, _)| stem)
    }

    /// The variant with its dot, such as `.fp16`, or nothing.
    pub fn variant(&self) -> &str {
        &self.base[self.stem().len()..]
    }

    pub fn set_name(&self) -> String {
        join(self.folder, &self.base)
    }

    /// The path of the same weights in one file.
    pub fn unsharded(&self) -> String {
        match self.extension {
            "" => self.set_name(),
            extension => format!("{}.{extension}", self.set_name()),
        }
    }
}

impl<'a> ShardNumber<'a> {
    /// Also returns what follows the count in the first `stem_len` bytes of `name`.
    fn find(name: &'a str, stem_len: usize) -> Option<(Self, &'a str)> {
        let stem = &name[..stem_len];
        let of = stem.rfind("-of-").or_else(|| stem.rfind("_of_"))?;
        let after = stem[of + 4..].trim_start_matches(|c: char| c.is_ascii_digit());
        let count = &stem[of + 4..stem.len() - after.len()];
        let start = stem[..of].rfind(['-', '_', '.']).map_or(0, |separator| separator + 1);
        let position = stem[start..of].parse().ok();
        // `best-of-3` and `mix-1-of-8b` number nothing.
        if (position.is_none() && !count.starts_with('0')) || after.starts_with(char::is_alphabetic)
        {
            return None;
        }
        let spelling = [&name[..start], &name[start..of], &name[of..]];
        Some((Self { position, count: count.parse().ok()?, spelling }, after))
    }

    /// The file name of another shard of the same series.
    pub fn sibling(&self, position: u64) -> String {
        let [before, digits, after] = self.spelling;
        let width = if digits.starts_with('0') { digits.len() } else { 0 };
        format!("{before}{position:0width$}{after}")
    }
}
