//! Weights that are empty, or that disagree with their config.

use serde_json::{Value, json};

use crate::model::Model;

const FILE: &str = "model.safetensors";
const LLAMA: [(&str, &[usize]); 4] = [
    ("model.embed_tokens.weight", &[64, 16]),
    ("model.layers.0.mlp.up_proj.weight", &[64, 16]),
    ("model.layers.1.mlp.up_proj.weight", &[64, 16]),
    ("lm_head.weight", &[64, 16]),
];

fn llama(changes: Value) -> Model {
    let mut config = json!({
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 2, "tie_word_embeddings": false,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let model = Model::empty();
    model.write("config.json", config.to_string()).write("tokenizer.json", "{}");
    model.shaped(FILE, 1, &LLAMA);
    model
}

#[test]
fn each_size_that_disagrees_is_named() {
    let sizes = [
        ("vocab_size", 70),
        ("hidden_size", 32),
        ("num_hidden_layers", 3),
        ("num_hidden_layers", 1),
    ];
    for (key, value) in sizes {
        let phrase = format!("{key} is {value}");
        for spelled in [json!(f64::from(value)), json!(value.to_string())] {
            llama(json!({key: spelled})).expect_one("warning config-mismatch", FILE, &phrase);
        }
        llama(json!({key: value})).expect_one("warning config-mismatch", FILE, &phrase);
        llama(json!({"text_config": {key: value}})).expect_one(
            "warning config-mismatch",
            FILE,
            &phrase,
        );
    }
}

#[test]
fn what_real_models_do_is_no_disagreement() {
    for changes in [
        json!({}),
        json!({"vocab_size": 59}),
        json!({"model_type": "moshi", "vocab_size": 65}),
        json!({"hidden_size": 32, "embedding_size": 16}),
        json!({"num_hidden_layers": 1, "num_nextn_predict_layers": 1}),
        json!({"vocab_size": null, "hidden_size": [16, 32], "num_hidden_layers": "2"}),
    ] {
        llama(changes).expect(&[]);
    }
}

#[test]
fn an_encoder_and_a_decoder_have_their_own_counts() {
    let model = llama(json!({"num_hidden_layers": 1, "decoder_layers": 2}));
    let names = ["encoder.layers.0.w", "decoder.layers.0.w", "decoder.layers.1.w"];
    model.shard(FILE, &names).expect(&[]);
    model.shard(FILE, &names[..2]).expect_one(
        "warning config-mismatch",
        FILE,
        "decoder_layers is 2",
    );
}

#[test]
fn a_head_that_is_not_tied_must_be_there() {
    let headless = |changes| {
        let model = llama(changes);
        model.shaped(FILE, 1, &LLAMA[..3]);
        model
    };
    headless(json!({})).expect_one("warning missing-head", FILE, "tie_word_embeddings");
    headless(json!({"tie_word_embeddings": true})).expect(&[]);
    headless(json!({"architectures": ["LlamaModel"]})).expect(&[]);
}

#[test]
fn weights_that_were_never_gathered_are_an_error() {
    let norm: (&str, &[usize]) = ("model.norm.weight", &[16]);
    for tensors in [
        &[("model.embed_tokens.weight", &[0][..]), norm][..],
        &[("model.embed_tokens.weight", &[512]), norm],
        &[("_fsdp_wrapped_module._flat_param", &[512])],
        &[("w", &[0]), ("v", &[0]), norm],
        &[("w", &[0, 16])],
        &[],
    ] {
        let model = llama(json!({}));
        model.shaped(FILE, 1, tensors).expect(&["error empty-weights model.safetensors"]);
        model.expect_unread(&["model.safetensors missing"]);
    }
    let state = [&LLAMA[..], &[("model.layers.0.mlp._extra_state", &[0])]].concat();
    llama(json!({})).shaped(FILE, 1, &state).expect(&[]);
}

#[test]
fn an_adapter_needs_tensors_of_its_rank() {
    const ADAPTER: &str = "adapter_model.safetensors";
    let model = Model::empty();
    model.write("adapter_config.json", r#"{"peft_type": "LORA", "r": 8}"#);
    model.shaped(ADAPTER, 1, &[]).expect_one("error empty-weights", ADAPTER, "no weights");
    model
        .shaped(ADAPTER, 1, &[("q.lora_A.weight", &[8, 16]), ("q.lora_B.weight", &[16, 8])])
        .expect(&[]);
    model.shaped(ADAPTER, 1, &[("q.lora_A.weight", &[4, 16])]);
    model.expect_one("warning config-mismatch", ADAPTER, "rank r is 8");
    model.write("adapter_config.json", r#"{"r": 8, "rank_pattern": {"q": 4}}"#).expect(&[]);
}

#[test]
fn each_part_of_a_pipeline_needs_its_weights() {
    let model = Model::empty();
    let parts = json!({
        "_class_name": "StableDiffusionPipeline",
        "safety_checker": [null, null],
        "scheduler": ["diffusers", "PNDMScheduler"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    });
    model.write("model_index.json", parts.to_string());
    model.write("scheduler/scheduler_config.json", "{}");
    model.shard("unet/diffusion_pytorch_model.safetensors", &["a"]);
    model.expect_one("error missing-component", "vae", "folder is missing");
    model.write("vae/config.json", "{}").expect_one("error missing-component", "vae", "no weights");
    model.expect_unread(&["vae missing"]);
    model.shard("vae/diffusion_pytorch_model.fp16.safetensors", &["a"]).expect(&[]);
    model
        .remove("scheduler/scheduler_config.json")
        .expect(&["warning missing-component scheduler"]);

    let modules = json!([
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "2_Dense", "type": "sentence_transformers.models.Dense"},
        {"path": "3_Normalize", "type": "sentence_transformers.models.Normalize"},
    ]);
    let model = Model::sharded();
    model.write("modules.json", modules.to_string()).expect(&["error missing-component 2_Dense"]);
    model.shard("2_Dense/model.safetensors", &["a"]).expect(&[]);
}
