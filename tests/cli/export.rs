//! The same tensors in a new shard layout.

use std::fs;

use serde_json::{Value, json};
use shardstore_fixtures::{Model, Tensor, read_tree, write_file};

use crate::sandbox::Sandbox;

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/crates/formats/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn committed(files: &[(&str, Vec<u8>)]) -> Sandbox {
    let sandbox = Sandbox::new();
    files.iter().for_each(|(path, bytes)| write_file(&sandbox.path("in").join(path), bytes));
    sandbox.ok("commit in m");
    sandbox
}

fn paths(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    read_tree(&sandbox.path(folder)).into_keys().collect()
}

/// The header of a safetensors file, and the bytes after it.
fn parse(file: &[u8]) -> (Value, &[u8]) {
    let len = u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    assert_eq!(len % 8, 0);
    (serde_json::from_slice(&file[8..8 + len]).unwrap(), &file[8 + len..])
}

fn assert_nothing_is_staged(sandbox: &Sandbox) {
    for entry in fs::read_dir(sandbox.path("")).unwrap() {
        assert!(!entry.unwrap().file_name().to_string_lossy().starts_with('.'));
    }
}

#[test]
fn shards_hold_whole_layers_in_order_and_the_weights_id_stays() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 12, 32));
    sandbox.commit(&model, "in", "m");
    // A layer has 8,256 bytes, and the embedding nearly as many.
    let report = sandbox.json("export m out --max-shard-size 30kB");
    sandbox.ok("check out --strict --deep");

    let tree = read_tree(&sandbox.path("out"));
    let index: Value = serde_json::from_slice(&tree["model.safetensors.index.json"]).unwrap();
    assert_eq!(index["metadata"]["total_size"], model.bytes());
    for tensor in &model.tensors {
        let layer = tensor.name.split('.').nth(2).unwrap().parse::<usize>();
        let shard = layer.map_or(0, |layer| (layer + 1) / 3) + 1;
        let path = format!("model-{shard:05}-of-00005.safetensors");
        assert_eq!(index["weight_map"][&tensor.name], path);
        assert!(tree[&path].len() <= 30_000);
        let (header, data) = parse(&tree[&path]);
        let entry = &header[&tensor.name];
        let [start, end] = [0, 1].map(|at| entry["data_offsets"][at].as_u64().unwrap() as usize);
        assert_eq!((&entry["dtype"], &entry["shape"]), (&json!("BF16"), &json!(tensor.shape)));
        assert_eq!(data[start..end], tensor.bytes);
    }
    assert_eq!(tree["config.json"], fs::read(sandbox.path("in/config.json")).unwrap());
    assert_eq!((tree.len(), &report["files"]), (8, &json!(8)));
    assert_eq!(report["bytes"], tree.values().map(Vec::len).sum::<usize>());

    sandbox.ok("commit out again");
    for model in ["m", "again"] {
        let shown = sandbox.json(&format!("show {model}"));
        assert_eq!(shown["weight_sets"][0]["weights_id"], report["weight_sets"][0]["weights_id"]);
    }
    assert_nothing_is_staged(&sandbox);
}

#[test]
fn what_fits_is_one_file_and_a_tensor_is_never_split() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 2, 16));
    sandbox.commit(&model, "in", "m");
    sandbox.ok("export m one");
    assert_eq!(paths(&sandbox, "one"), ["config.json", "model.safetensors", "tokenizer.json"]);
    sandbox.ok("export m deep/er/each --max-shard-size 1");
    assert_eq!(sandbox.json("check deep/er/each --strict")["shards"], model.tensors.len());
    sandbox.ok("export m some --tensors *q_proj*");
    assert_eq!(sandbox.json("check some")["tensors"], 2);
    sandbox.run("export m none --tensors k_proj").ends_with(2).says("no tensor `k_proj`");
    sandbox.run("export m none --max-shard-size 5XB").ends_with(2).says("5GB, 60MB or 1GiB");
    assert!(!sandbox.path("none").exists());
}

#[test]
fn tensors_are_aligned_and_the_header_keeps_its_notes() {
    let header = br#"{"__metadata__":{"format":"mlx","rank":8},
        "a\"":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},
        "b":{"dtype":"F32","shape":[],"data_offsets":[3,7]},
        "c":{"dtype":"F16","shape":[0,2],"data_offsets":[7,7]}}"#;
    let file = [&(header.len() as u64).to_le_bytes()[..], header, b"aaabbbb"].concat();
    let sandbox = committed(&[("model.safetensors", file)]);
    sandbox.ok("export m out");
    let file = fs::read(sandbox.path("out/model.safetensors")).unwrap();
    let (header, data) = parse(&file);
    assert_eq!(header["__metadata__"], json!({ "format": "mlx", "rank": "8" }));
    assert_eq!(data, b"bbbbaaa");
    assert_eq!(sandbox.json("diff m ./out")["same_weights"], true);
}

#[test]
fn torch_files_become_safetensors_and_training_state_stays_behind() {
    let sandbox = committed(&[
        ("pytorch_model.bin", fixture("tied.bin")),
        ("optimizer.pt", fixture("optimizer.pt")),
        ("trainer_state.json", "{}".into()),
        ("scheduler/scheduler_config.json", "{}".into()),
        ("both/config.json", "{}".into()),
        ("both/model.safetensors", fixture("tied.safetensors")),
        ("both/pytorch_model.bin", fixture("tied.bin")),
        ("lone/last.ckpt", fixture("tied.bin")),
        ("onnx/model.onnx", "graph".into()),
    ]);
    let report = sandbox.json("export m out");
    let expected = [
        "both/config.json",
        "both/model.safetensors",
        "lone/model.safetensors",
        "model.safetensors",
        "onnx/model.onnx",
        "scheduler/scheduler_config.json",
    ];
    assert_eq!(paths(&sandbox, "out"), expected);
    assert_eq!(
        report["left_out"],
        json!(["both/pytorch_model.bin", "optimizer.pt", "trainer_state.json"])
    );
    assert_eq!(sandbox.json("diff m ./out")["same_weights"], true);
    sandbox.ok("check out");
}

#[test]
fn every_set_keeps_its_folder_and_variant() {
    let two = |seed| {
        let tensors = ["a", "b"].map(|name| Tensor::weights(name, "F16", &[500], seed)).into();
        Model { tensors }.to_safetensors()
    };
    let sandbox = committed(&[
        ("adapter_model.safetensors", two(1)),
        ("unet/diffusion_pytorch_model.fp16.safetensors", two(2)),
        ("unet/diffusion_pytorch_model.safetensors", two(3)),
    ]);
    sandbox.ok("export m out --max-shard-size 1.5kB");
    let expected = [
        "adapter_model.safetensors",
        "unet/diffusion_pytorch_model-00001-of-00002.safetensors",
        "unet/diffusion_pytorch_model-00002-of-00002.safetensors",
        "unet/diffusion_pytorch_model.fp16-00001-of-00002.safetensors",
        "unet/diffusion_pytorch_model.fp16-00002-of-00002.safetensors",
        "unet/diffusion_pytorch_model.safetensors.index.fp16.json",
        "unet/diffusion_pytorch_model.safetensors.index.json",
    ];
    assert_eq!(paths(&sandbox, "out"), expected);
    assert_eq!(sandbox.json("diff m ./out")["same_weights"], true);
    sandbox.ok("check out");
}

#[test]
fn what_safetensors_cannot_hold_is_refused() {
    let cases = [
        ("model.gguf", fixture("model.gguf"), "safetensors has no dtype"),
        ("pytorch_model.bin", fixture("views.pt"), "belong to no tensor"),
        ("model.onnx", "graph".into(), "model.onnx"),
    ];
    for (path, bytes, cause) in cases {
        let sandbox = committed(&[(path, bytes)]);
        sandbox.run("export m out").ends_with(2).says(cause).says("a checkout gives the files");
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn a_shard_that_cannot_be_read_is_not_dropped_in_silence() {
    let sandbox = committed(&[
        ("pytorch_model-00001-of-00002.bin", fixture("tied.bin")),
        ("pytorch_model-00002-of-00002.bin", fixture("deflated.pt")),
    ]);
    sandbox.run("export m out").ends_with(2).says("pytorch_model-00002-of-00002.bin");
}

#[test]
fn a_broken_revision_is_not_passed_off_as_whole() {
    let sandbox = Sandbox::new();
    Model::new(1, 2, 16).save(&sandbox.path("in"), 2);
    fs::remove_file(sandbox.path("in/model-00002-of-00002.safetensors")).unwrap();
    sandbox.ok("commit in m --allow-broken");
    sandbox.run("export m out").ends_with(1).says("not whole").says("--allow-broken");
    sandbox.ok("export m out --allow-broken");
    assert_eq!(sandbox.json("check out")["tensors"], 4);
}

#[test]
fn only_an_absent_or_empty_folder_is_written() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 2, 16), "in", "m");
    let before = read_tree(&sandbox.path("in"));
    sandbox.run("export m in").ends_with(2).says("new or empty folder");
    sandbox.run("export m in/config.json").ends_with(2).says("no folder");
    sandbox.run("export m store/out").ends_with(2).says("outside the store");
    assert_eq!(read_tree(&sandbox.path("in")), before);

    // What a killed export leaves is no obstacle.
    write_file(&sandbox.path("empty/.shardstore-staging/export/config.json"), "{");
    write_file(&sandbox.path(".new.shardstore-staging/export/config.json"), "{");
    for folder in ["empty", "new"] {
        sandbox.ok(&format!("export m {folder}"));
        assert_eq!(paths(&sandbox, folder), ["config.json", "model.safetensors", "tokenizer.json"]);
    }
    assert_nothing_is_staged(&sandbox);
}

#[test]
fn damage_leaves_no_folder_behind() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 2, 64), "in", "m");
    let packs = read_tree(&sandbox.path("store/packs"));
    let (path, mut bytes) = packs.into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    let path = sandbox.path("store/packs").join(path);
    fs::remove_file(&path).unwrap();
    fs::write(path, bytes).unwrap();

    sandbox.run("export m out").ends_with(1).says("is damaged");
    assert!(!sandbox.path("out").exists());
    assert_nothing_is_staged(&sandbox);
}
