//! Compares a model's weights with its config.
//!
//! A disagreement is only a warning, since a model with code of its own may read its config another way.

use std::collections::{BTreeMap, BTreeSet};

use shardstore_formats::{Severity, quoted};

use super::Tree;
use super::weights::{self, Weight};
use crate::findings::{Findings, counted};
use crate::inspect::Content;
use crate::names::{self, WeightName};
use crate::report::WeightSet;
use crate::settings::{ModelConfig, Setting};

const EMBEDDINGS: &[&str] =
    &["embed_in", "embed_tokens", "shared", "tok_embeddings", "word_embeddings", "wte"];
const HEADS: &[&str] = &["embed_out", "head", "lm_head", "output_layer", "proj_out"];
/// What the lists of a model's layers are called.
const STACKS: &[&str] = &["block", "blocks", "h", "layer", "layers"];
/// Vocabularies are padded to a multiple of 8 or more, and by fewer rows than this.
const PADDING_ROWS: u64 = 1024;
const ADVICE: &str = "get the config and the weights from the same save";

pub(super) fn is_embedding(tensor: &str) -> bool {
    let module = tensor.strip_suffix(".weight").and_then(|path| path.rsplit('.').next());
    module.is_some_and(|module| EMBEDDINGS.contains(&module))
}

/// `set` is complete. Only the sets that a loader uses with a config are compared with it.
pub(super) fn check(tree: &Tree, set: &WeightSet, findings: &mut Findings) {
    let name = WeightName::of_file(&set.name);
    if name.stem() == "adapter_model" {
        let config = tree.named(name.folder, "adapter_config.json").map(|file| &file.content);
        if let Some(Content::AdapterRanks(ranks)) = config {
            check_adapter(ranks, &weights::of_set(tree, set), findings);
        }
    } else if matches!(name.stem(), "model" | "pytorch_model")
        && names::is_weight_file(&set.files[0])
        && !set.files[0].ends_with(".gguf")
        && let Some(config) = tree.config(name.folder)
    {
        let weights = weights::of_set(tree, set);
        if findings.has(Severity::Note, "unknown-world-size", &set.files[0]) {
            check_last_rank(config, &weights, findings);
        }
        check_embedding(config, &weights, findings);
        check_layers(config, &weights, findings);
    }
}

/// If the ranks' files do not record the full shapes, only the config can show that the last rank
/// is missing.
fn check_last_rank(config: &ModelConfig, weights: &[Weight], findings: &mut Findings) {
    let least_width = config.widths.iter().map(|&(_, width)| width).min();
    let is_short = |weight: &&Weight| {
        Some(weight.shape[0]) < config.vocab_size || Some(weight.shape[1]) < least_width
    };
    let embeddings = weights.iter().filter(|it| it.shape.len() == 2 && is_embedding(it.name));
    if let Some(embedding) = embeddings.max_by_key(|it| it.elements()).filter(is_short) {
        let message = format!(
            "the pieces of tensor {} add up to less than config.json says, so the files of the last ranks \
             are missing; copy them from the machines that saved them",
            quoted(embedding.name)
        );
        findings.push(embedding.finding(Severity::Error, "missing-rank", message));
    }
}

/// A model may have several embeddings, so it is enough that one of them fits.
fn check_embedding(config: &ModelConfig, weights: &[Weight], findings: &mut Findings) {
    let embeddings: Vec<&Weight> =
        weights.iter().filter(|it| it.shape.len() == 2 && is_embedding(it.name)).collect();
    let Some(&largest) = embeddings.iter().max_by_key(|it| it.elements()) else {
        return;
    };
    let mut disagree = |(key, value): Setting| {
        let message = format!(
            "config.json says that {key} is {value}, but tensor {} has the shape {:?}; {ADVICE}",
            quoted(largest.name),
            largest.shape
        );
        findings.push(largest.finding(Severity::Warning, "config-mismatch", message));
    };
    if let Some(size) = config.vocab_size {
        let is_padded =
            |rows: u64| rows > size && rows - size < PADDING_ROWS && rows.is_multiple_of(8);
        if !embeddings.iter().any(|it| it.shape[0] == size || is_padded(it.shape[0])) {
            disagree(("vocab_size", size));
        }
    }
    let is_as_wide = |weight: &&Weight| {
        // A quantised embedding packs several columns into one.
        let is_packed = !matches!(weight.dtype, "F64" | "F32" | "F16" | "BF16");
        is_packed || config.widths.iter().any(|&(_, width)| width == weight.shape[1])
    };
    if let Some(&width) = config.widths.first().filter(|_| !embeddings.iter().any(is_as_wide)) {
        disagree(width);
    }

    let is_head = |weight: &Weight| {
        let mut all_names = weight.aliases.iter().map(String::as_str).chain([weight.name]);
        all_names.any(|name| name.split('.').any(|module| HEADS.contains(&module)))
            || (weight.shape.len() == 2
                && weight.shape[0] == largest.shape[0]
                && !is_embedding(weight.name)
                && stack_of(weight.name).is_none())
    };
    if config.has_own_head && !weights.iter().any(is_head) {
        let message = "config.json says that tie_word_embeddings is false, but there is no output head \
                       such as lm_head.weight, so a loader makes a random one; \
                       save the head too, or correct the config if it is tied";
        findings.warning("missing-head", largest.path, message);
    }
}

/// The name of the list of layers that a tensor is in, and its layer's number.
fn stack_of(tensor: &str) -> Option<(&str, u64)> {
    tensor.match_indices('.').find_map(|(at, _)| {
        let (stack, rest) = (&tensor[..at], &tensor[at + 1..]);
        let number = rest.split('.').next()?.parse().ok()?;
        STACKS.contains(&stack.rsplit('.').next()?).then_some((stack, number))
    })
}

/// A model may have several lists of layers, so it is enough that one of them fits.
fn check_layers(config: &ModelConfig, weights: &[Weight], findings: &mut Findings) {
    let mut stacks: BTreeMap<&str, BTreeSet<u64>> = BTreeMap::new();
    for (stack, number) in weights.iter().filter_map(|weight| stack_of(weight.name)) {
        stacks.entry(stack).or_default().insert(number);
    }
    // Where the decoder has a count of its own, the other count is the encoder's.
    let (decoders, others): (Vec<_>, Vec<_>) = (stacks.iter())
        .partition(|(stack, _)| config.decoder_layers.is_some() && stack.contains("decoder"));
    for (setting, stacks) in [(config.layers, others), (config.decoder_layers, decoders)] {
        let (Some((key, count)), Some((stack, found))) =
            (setting, stacks.iter().max_by_key(|(_, layers)| layers.len()))
        else {
            continue;
        };
        let allowed = count..=count.saturating_add(config.extra_layers);
        if !stacks.iter().any(|(_, layers)| allowed.contains(&(layers.len() as u64))) {
            let message = format!(
                "config.json says that {key} is {count}, but {} has {}; {ADVICE}",
                quoted(stack),
                counted(found.len() as u64, "layer")
            );
            findings.warning("config-mismatch", weights[0].path, message);
        }
    }
}

fn check_adapter(ranks: &[u64], weights: &[Weight], findings: &mut Findings) {
    let is_first_factor =
        |name: &str| name.split('.').any(|module| matches!(module, "lora_A" | "lora_embedding_A"));
    let mut factors = weights.iter().filter(|it| it.shape.len() > 1 && is_first_factor(it.name));
    if let Some(rank) = ranks.first()
        && let Some(factor) = factors.find(|factor| !ranks.contains(&factor.shape[0]))
    {
        let message = format!(
            "adapter_config.json says that the rank r is {rank}, but tensor {} has the shape {:?}; {ADVICE}",
            quoted(factor.name),
            factor.shape
        );
        findings.push(factor.finding(Severity::Warning, "config-mismatch", message));
    }
}
