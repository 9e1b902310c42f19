//! When weights count as the same, and the exit status that CI relies on.

use std::fs;

use shardstore_fixtures::{Model, write_file};

use super::{changes, tuned, with_both};
use crate::sandbox::Sandbox;

const TIED_TORCH: &[u8] = include_bytes!("../../../crates/formats/tests/fixtures/tied.bin");
const TIED: &[u8] = include_bytes!("../../../crates/formats/tests/fixtures/tied.safetensors");
const OPTIMIZER: &[u8] = include_bytes!("../../../crates/formats/tests/fixtures/optimizer.pt");

/// `identical` and `same_weights`.
fn verdict(sandbox: &Sandbox, arguments: &str) -> (bool, bool) {
    let diff = sandbox.json(&format!("diff {arguments}"));
    (diff["identical"].as_bool().unwrap(), diff["same_weights"].as_bool().unwrap())
}

fn with_files(files: &[(&str, &[u8])]) -> Sandbox {
    let sandbox = Sandbox::new();
    files.iter().for_each(|(path, bytes)| write_file(&sandbox.path(path), bytes));
    sandbox
}

#[test]
fn a_new_sharding_is_the_same_weights() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 3, 16));
    sandbox.commit(&model, "two", "m");
    model.save(&sandbox.path("five"), 5);
    assert_eq!(verdict(&sandbox, "m ./two"), (true, true));
    assert_eq!(verdict(&sandbox, "m ./five"), (false, true));
    sandbox.run("diff m ./two --exit-code").ends_with(0);
    sandbox.run("diff m ./five --exit-code").ends_with(1).says("Same weights: only the sharding");
}

#[test]
fn formats_ties_and_training_state_do_not_change_the_weights() {
    let sandbox = with_files(&[
        ("safe/model.safetensors", TIED),
        ("torch/pytorch_model.bin", TIED_TORCH),
        ("both/model.safetensors", TIED),
        ("both/pytorch_model.bin", TIED_TORCH),
        ("run/model.safetensors", TIED),
        ("run/optimizer.pt", OPTIMIZER),
        ("copy.safetensors", TIED),
    ]);
    for (a, b) in [("safe", "torch"), ("both", "safe"), ("both", "torch"), ("run", "torch")] {
        assert_eq!(verdict(&sandbox, &format!("./{a} ./{b}")), (false, true), "{a} to {b}");
        assert_eq!(verdict(&sandbox, &format!("./{b} ./{a}")), (false, true), "{b} to {a}");
    }
    let diff = sandbox.json("diff ./safe ./run --expect-only nothing");
    assert_eq!(diff["tensors"][0]["training_state"], true);
    assert_eq!(verdict(&sandbox, "./copy.safetensors ./safe/model.safetensors"), (true, true));
    assert_eq!(verdict(&sandbox, "./copy.safetensors ./torch/pytorch_model.bin"), (false, true));
}

#[test]
fn weights_that_cannot_be_read_are_the_same_only_if_their_files_are() {
    for name in ["model.onnx", "model.onnx.data", "weights.dat"] {
        let sandbox = Sandbox::new();
        for (folder, weights, card) in [("a", "1", "x"), ("b", "2", "x"), ("c", "1", "y")] {
            write_file(&sandbox.path(folder).join(name), weights);
            write_file(&sandbox.path(folder).join("README.md"), card);
        }
        assert_eq!(verdict(&sandbox, "./a ./b"), (false, false), "{name}");
        assert_eq!(verdict(&sandbox, "./a ./c"), (false, true), "{name}");
        sandbox.run("diff ./a ./b --expect-only *").ends_with(1).says("cannot be told").says(name);
    }
    let sandbox = with_files(&[
        ("a/model.safetensors", TIED),
        ("a/model.onnx", b"1"),
        ("b/model.safetensors", TIED),
        ("b/model.onnx", b"2"),
        ("x/notes.txt", b"1"),
        ("y/notes.txt", b"2"),
    ]);
    assert_eq!(verdict(&sandbox, "./a ./b"), (false, false));
    assert_eq!(verdict(&sandbox, "./x ./y"), (false, false));
    sandbox.run("diff ./x ./x --expect-only *").ends_with(2).says("no tensor");
}

#[test]
fn sets_in_sub_folders_are_kept_apart() {
    let [one, two] = [1, 2].map(|seed| Model::new(seed, 1, 8).to_safetensors());
    let sandbox = with_files(&[
        ("a/unet/model.safetensors", &one),
        ("a/vae/model.safetensors", &two),
        ("b/unet/model.safetensors", &one),
        ("b/vae/model.safetensors", &one),
    ]);
    let diff = sandbox.json("diff ./a ./b");
    assert!(diff["tensors"].as_array().unwrap().iter().all(|it| it["set"] == "vae/model"));
    assert_eq!((changes(&diff).len(), &diff["unchanged_tensors"]), (5, &5.into()));
}

#[test]
fn a_filter_narrows_the_list_and_not_the_verdict() {
    let old = Model::new(1, 2, 16);
    let sandbox = with_both(&old, &tuned(&old, "q_proj"));
    assert_eq!(verdict(&sandbox, "m~1 m --tensors *v_proj*"), (false, false));
    let ran = sandbox.run("diff m~1 m --tensors *v_proj* --exit-code").ends_with(0);
    ran.says("The weights differ.").says("Tensors that match *v_proj*: 2 unchanged.");
    let ran = sandbox.run("diff m~1 m --tensors *.1.* --exit-code --json").ends_with(1);
    assert_eq!(changes(&ran.json()), ["modified model.layers.1.self_attn.q_proj.weight"]);
    sandbox.run("diff m~1 m --tensors q_proj").ends_with(2).says("did you mean");
}

#[test]
fn expect_only_fails_on_any_other_change() {
    let old = Model::new(1, 1, 16);
    let sandbox = with_both(&old, &tuned(&old, "self_attn"));
    sandbox.run("diff m~1 m --expect-only *.{q,v}_proj.*").ends_with(0).says("OK");
    sandbox.run("diff m~1 m --expect-only *q_proj* --expect-only *v_proj*").ends_with(0);
    let ran = sandbox.run("diff m~1 m --expect-only *q_proj* --tensors *q_proj* --json");
    assert_eq!(ran.ends_with(1).json()["unexpected"][0], "model.layers.0.self_attn.v_proj.weight");
}

#[test]
fn a_side_that_is_not_whole_is_warned_of() {
    let old = Model::new(1, 2, 16);
    let sandbox = with_both(&old, &old);
    fs::write(sandbox.path("new/model-00002-of-00002.safetensors"), "").unwrap();
    sandbox.run("diff m ./new").says("warning: ./new is not a whole model");
    assert_eq!(verdict(&sandbox, "m ./new"), (false, false));
}
