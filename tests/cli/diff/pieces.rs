//! Tensors that lie in pieces, and files that are cut in more than one way.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use shardstore_fixtures::{copy_tree, write_file};

use crate::hub::mock::MockHub;
use crate::sandbox::Sandbox;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("crates/formats/tests/fixtures/checkpoints")
        .join(name)
}

/// The names and figures of the changed weights, or of the changed training state.
fn figures(diff: &Value, of_training_state: bool) -> Vec<Value> {
    let keys =
        ["name", "compared_elements", "changed_elements", "max_abs", "relative_l2", "cosine"];
    let tensors = diff["tensors"].as_array().unwrap().iter();
    let tensors = tensors.filter(|it| it["training_state"] == of_training_state);
    tensors.map(|it| json!(keys.map(|key| &it[key]))).collect()
}

#[test]
fn a_training_step_has_the_same_figures_in_pieces_as_in_whole_tensors() {
    let sandbox = Sandbox::new();
    for step in [1, 2] {
        copy_tree(&fixture(&format!("fsdp-step-{step}")), &sandbox.path(&format!("save{step}")));
        for (suffix, name) in [("", "twin"), ("-state", "state")] {
            let twin = fs::read(fixture(&format!("twins/fsdp-step-{step}{suffix}.safetensors")));
            write_file(&sandbox.path(&format!("{name}{step}/model.safetensors")), twin.unwrap());
        }
        sandbox.ok(&format!("commit save{step} m"));
    }
    let diff = |sides: &str| sandbox.json(&format!("diff {sides} --values"));
    let weights = figures(&diff("./twin1 ./twin2"), false);
    let of_state = diff("./state1 ./state2");
    let state = [figures(&of_state, false), figures(&of_state, true)].concat();
    assert!(weights.iter().chain(&state).all(|it| it[3].as_f64().unwrap() > 0.0));
    assert!(!weights.is_empty() && !state.is_empty());
    for sides in ["./save1 ./save2", "m~1 m", "m~1 ./save2"] {
        let found = diff(sides);
        assert_eq!(
            (figures(&found, false), figures(&found, true)),
            (weights.clone(), state.clone()),
            "{sides}"
        );
    }
    for sides in ["./twin1 ./save2", "m~1 ./twin2"] {
        assert_eq!(figures(&diff(sides), false), weights, "{sides}");
    }
}

#[test]
fn tensors_that_cannot_be_read_are_not_said_to_differ() {
    let sandbox = Sandbox::new();
    ["whole", "part"].iter().for_each(|it| copy_tree(&fixture("dcp-rows-2"), &sandbox.path(it)));
    fs::remove_file(sandbox.path("part/.metadata")).unwrap();
    for sides in ["./whole ./part", "./part ./whole"] {
        sandbox.run(&format!("diff {sides} --expect-only *")).ends_with(1).says("cannot be told");
    }
}

#[test]
fn an_imported_onnx_data_file_equals_the_same_bytes_from_a_folder() {
    let sandbox = Sandbox::new();
    copy_tree(&fixture("onnx-external"), &sandbox.path("repo"));
    MockHub::honest(&sandbox).import(&sandbox, "org/tiny").ends_with(0);
    sandbox.ok("commit repo m");
    for sides in ["org/tiny ./repo", "./repo org/tiny", "org/tiny m", "m org/tiny"] {
        sandbox.run(&format!("diff {sides} --exit-code")).ends_with(0).says("Identical");
    }
    let path = sandbox.path("repo/model.onnx_data");
    let mut bytes = fs::read(&path).unwrap();
    bytes[0] ^= 1;
    fs::write(path, bytes).unwrap();
    sandbox.run("diff org/tiny ./repo --exit-code").ends_with(1).says("modified model.onnx_data");
}
