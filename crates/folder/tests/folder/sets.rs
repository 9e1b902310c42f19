//! Several weight sets in one folder, and their names.

use crate::model::{FIRST, INDEX, Model, SECOND};

#[test]
fn a_diffusers_pipeline_with_variants_is_fine() {
    let model = Model::empty();
    model.write("model_index.json", "{}").write("tokenizer/vocab.json", "{}");
    model.write("text_encoder/config.json", r#"{"vocab_size": 8}"#);
    model.shard("text_encoder/model.safetensors", &["a"]);
    model.shard("text_encoder/model.fp16.safetensors", &["a"]);
    for (folder, index, shard) in [
        ("unet", "index.fp16", "diffusion_pytorch_model.fp16-00001-of-00001.safetensors"),
        ("vae", "fp16.index", "diffusion_pytorch_model-00001-of-00001.fp16.safetensors"),
    ] {
        let stem = format!("{folder}/diffusion_pytorch_model.safetensors");
        model.write(&format!("{folder}/config.json"), "{}").shard(&stem, &["a"]);
        model.shard(&format!("{folder}/{shard}"), &["a"]);
        model.index(&format!("{stem}.{index}.json"), &[("a", shard)]);
    }
    model.expect(&[]);
    assert_eq!(
        model.set_names(),
        [
            "text_encoder/model",
            "text_encoder/model.fp16",
            "unet/diffusion_pytorch_model",
            "unet/diffusion_pytorch_model.fp16",
            "vae/diffusion_pytorch_model",
            "vae/diffusion_pytorch_model.fp16",
        ]
    );
}

#[test]
fn other_forms_beside_the_shards_are_sets_of_their_own() {
    let model = Model::sharded();
    model.shard("consolidated.safetensors", &["a", "b"]);
    model.fixture("pytorch_model.bin", "tied.bin").fixture("model.gguf", "model.gguf");
    model.write("tf/model.h5", "other").write("._model.safetensors", "attributes").expect(&[]);
    assert_eq!(model.set_names(), ["consolidated", "model", "model.gguf", "pytorch_model"]);
    assert_eq!(model.check().weight_sets[1].files, [FIRST, SECOND]);
}

#[test]
fn an_adapter_or_a_gguf_needs_no_tokenizer() {
    let adapter = Model::empty();
    adapter.write("adapter_config.json", "{}").write("config.json", "{}");
    adapter.shard("adapter_model.safetensors", &["a"]).expect(&[]);
    Model::empty().write("config.json", "{}").fixture("tiny.Q4_K.gguf", "model.gguf").expect(&[]);
}

#[test]
fn a_set_keeps_its_name_however_it_is_sharded() {
    let model = Model::sharded();
    assert_eq!(model.set_names(), ["model"]);
    assert_eq!(model.remove(INDEX).set_names(), ["model"]);
    model.remove(FIRST).remove(SECOND).shard("model.safetensors", &["a", "b"]);
    assert_eq!(model.set_names(), ["model"]);
}

#[test]
fn the_index_of_a_torch_model_may_list_tied_names_and_views() {
    const SHARD: &str = "pytorch_model-00001-of-00001.bin";
    for fixture in ["tied.bin", "checkpoints/single/strided.bin"] {
        let model = Model::empty();
        let file = model.fixture(SHARD, fixture).read(SHARD);
        let len = file.len() as u64;
        let layout = shardstore_formats::read_layout(SHARD, &mut std::io::Cursor::new(file), len);
        let layout = layout.unwrap();
        let names = layout.tensors.iter().flat_map(|span| span.aliases.iter().chain([&span.name]));
        let map: serde_json::Map<_, _> = (names.chain(&layout.views))
            .filter(|name| !name.ends_with("#storage"))
            .map(|name| (name.clone(), SHARD.into()))
            .collect();
        let index = serde_json::json!({"weight_map": &map});
        model.write("pytorch_model.bin.index.json", index.to_string()).expect(&[]);
        assert_eq!(model.set_names(), ["pytorch_model"]);
        let set = model.check().weight_sets.remove(0);
        assert_eq!(set.pieced.is_some(), fixture != "tied.bin");
        let mut tensors = set.pieced.iter().flat_map(|tensors| tensors.iter());
        assert!(tensors.all(|tensor| map.contains_key(&tensor.name)));
    }
}

#[test]
fn a_split_gguf_needs_all_its_parts_and_no_index() {
    let model = Model::empty();
    let no_tensors = [&b"GGUF\x03"[..], &[0; 19]].concat();
    model.fixture("tiny-00002-of-00002.gguf", "model.gguf");
    model.expect(&["error shard-gap tiny-00001-of-00002.gguf"]);
    model.write("tiny-00001-of-00002.gguf", no_tensors).expect(&[]);
    assert_eq!(model.set_names(), ["tiny"]);
}

#[test]
fn a_cut_off_zip_or_gguf_is_an_error() {
    for (path, fixture) in [("pytorch_model.bin", "tied.bin"), ("model.gguf", "model.gguf")] {
        let model = Model::empty();
        model.write(path, &model.fixture(path, fixture).read(path)[..4000]);
        model.expect_one("error truncated", path, "download or save");
    }
}

#[test]
fn a_folder_without_weights_gets_a_warning() {
    let model = Model::empty();
    model.expect_one("warning no-weights", ".", "no weight files");
    model.write("training_args.bin", b"\x80\x02}q\0.");
    model.expect(&["warning no-weights ."]);
    model.remove("training_args.bin").write("pytorch_model.bin", b"\x80\x02}q\0.");
    model.expect(&["note opaque pytorch_model.bin"]);
}
