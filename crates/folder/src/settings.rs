//! What a model's JSON files promise about its weights.

use serde_json::Value;

/// The classes of a pipeline's parts that have no weights end in one of these.
const WEIGHTLESS_CLASSES: &[&str] =
    &["Extractor", "Guidance", "Processor", "Scheduler", "Tokenizer"];

/// The model types of transformers whose sizes are not those of their tensors, as they reuse
/// layers, or add rows or a projection to their embedding.
const IRREGULAR_TYPES: &[&str] =
    &["dory", "efficientnet", "hrm_text", "kyutai_speech_to_text", "moshi", "neomme"];

/// A number in a config, with the key that it stands under.
pub(crate) type Setting = (&'static str, u64);

/// A `config.json`. Whatever is absent, or is not of the usual type, is not checked.
#[derive(Debug, Clone)]
pub(crate) struct ModelConfig {
    pub takes_no_text: bool,
    pub vocab_size: Option<u64>,
    /// The hidden size, then any other width that the embedding may have.
    pub widths: Vec<Setting>,
    pub layers: Option<Setting>,
    pub decoder_layers: Option<Setting>,
    /// Layers that predict further tokens, and may be saved after the last.
    pub extra_layers: u64,
    /// Whether the model has an output head that is not the embedding.
    pub has_own_head: bool,
    /// The number of ranks that TensorRT-LLM saved.
    pub world_size: Option<u64>,
}

impl ModelConfig {
    pub fn new(json: &Value) -> Self {
        let has = |keys: &[&str]| keys.iter().any(|key| !json[key].is_null());
        // A model of several modalities keeps the settings of its language model apart.
        let text = if json["text_config"].is_object() { &json["text_config"] } else { json };
        let is_irregular =
            json["model_type"].as_str().is_some_and(|it| IRREGULAR_TYPES.contains(&it));
        let text = if is_irregular { &Value::Null } else { text };
        let all = |keys: &[&'static str]| -> Vec<Setting> {
            keys.iter().filter_map(|&key| Some((key, count(&text[key])?))).collect()
        };
        let first = |keys: &[&'static str]| all(keys).first().copied();
        let mut widths = all(&["hidden_size", "n_embd", "d_model", "dim"]);
        if !widths.is_empty() {
            widths.extend(all(&[
                "embedding_size",
                "emb_dim",
                "input_embedding_size",
                "word_embed_proj_dim",
            ]));
        }
        let generates = json["architectures"][0].as_str().is_none_or(|class| {
            ["CausalLM", "LMHeadModel", "ConditionalGeneration"]
                .iter()
                .any(|it| class.ends_with(it))
        });
        let ties = [json, text].map(|part| part["tie_word_embeddings"].as_bool());
        Self {
            takes_no_text: has(&["image_size", "num_channels", "_class_name", "pretrained_cfg"])
                && !has(&["vocab_size", "text_config"]),
            vocab_size: count(&text["vocab_size"]),
            widths,
            layers: first(&[
                "num_hidden_layers",
                "n_layer",
                "n_layers",
                "num_layers",
                "encoder_layers",
            ]),
            decoder_layers: first(&["decoder_layers", "num_decoder_layers"]),
            extra_layers: first(&["num_nextn_predict_layers"]).map_or(0, |(_, layers)| layers),
            has_own_head: generates && ties.contains(&Some(false)) && !ties.contains(&Some(true)),
            world_size: count(&json["mapping"]["world_size"]),
        }
    }
}

/// A whole number, also where it was written as `70.0` or `"70"`.
fn count(value: &Value) -> Option<u64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}

/// The ranks that an `adapter_config.json` allows, with `r` first. None if it does not say.
pub(crate) fn adapter_ranks(json: &Value) -> Vec<u64> {
    // An adapter on the experts' stacked parameters has one rank for each expert.
    let is_stacked = json["target_parameters"].as_array().is_some_and(|list| !list.is_empty());
    let is_lora = json["peft_type"].as_str().is_none_or(|kind| kind == "LORA");
    let Some(rank) = count(&json["r"]).filter(|_| is_lora && !is_stacked) else {
        return Vec::new();
    };
    let exceptions = json["rank_pattern"].as_object().into_iter().flat_map(|map| map.values());
    [rank].into_iter().chain(exceptions.filter_map(count)).collect()
}

/// A sub-folder that a pipeline loads.
#[derive(Debug, Clone)]
pub(crate) struct PipelinePart {
    pub folder: String,
    pub has_weights: bool,
}

/// The parts that the `model_index.json` of diffusers names.
pub(crate) fn diffusers_parts(json: &Value) -> Vec<PipelinePart> {
    let entries = json.as_object().into_iter().flatten().filter(|(key, _)| !key.starts_with('_'));
    let part = |(folder, entry): (&String, &Value)| {
        let class = entry[0].as_str().and(entry[1].as_str()).filter(|_| entry[2].is_null())?;
        let class = class.trim_end_matches("Fast");
        let has_weights = !WEIGHTLESS_CLASSES.iter().any(|ending| class.ends_with(ending))
            && !["scheduler", "tokenizer"].iter().any(|word| folder.contains(word));
        Some(PipelinePart { folder: folder.clone(), has_weights })
    };
    entries.filter_map(part).collect()
}

/// The parts with weights that the `modules.json` of sentence-transformers names.
pub(crate) fn sentence_parts(json: &Value) -> Vec<PipelinePart> {
    let part = |module: &Value| {
        let folder = module["path"].as_str().filter(|path| !matches!(*path, "" | "."))?;
        let class = module["type"].as_str()?.rsplit('.').next()?;
        matches!(class, "Dense" | "LayerNorm" | "StaticEmbedding" | "Transformer")
            .then(|| PipelinePart { folder: folder.to_owned(), has_weights: true })
    };
    json.as_array().into_iter().flatten().filter_map(part).collect()
}
