//! Checkpoints as torch.distributed, DeepSpeed and Lightning really save them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use shardstore_fixtures::{copy_tree, read_tree, write_file};

use crate::sandbox::Sandbox;

/// Each save, and the safetensors file that has the same weights.
const TWINS: [(&str, &str); 15] = [
    ("dcp-rows-2", "weights"),
    ("dcp-rows-4", "weights"),
    ("dcp-columns-3", "weights"),
    ("dcp-grid-4", "weights"),
    ("dcp-strided-1", "weights"),
    ("hf-columns-2", "weights"),
    ("single/strided.bin", "weights"),
    ("single/old.pth", "weights"),
    ("single/wrapped.pt", "weights"),
    ("single/lightning.ckpt", "lightning"),
    ("fsdp-step-1", "fsdp-step-1"),
    ("zero1-2", "zero1-2"),
    ("zero2-3", "zero2-3"),
    ("zero3-2", "zero3-2"),
    ("zero3-3", "zero3-3"),
];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("crates/formats/tests/fixtures/checkpoints")
        .join(name)
}

/// Copies a save into `folder`, with the config of a model whose head is tied.
fn put(sandbox: &Sandbox, name: &str, folder: &str) {
    let (from, to) = (fixture(name), sandbox.path(folder));
    match from.is_dir() {
        true => copy_tree(&from, &to),
        false => write_file(&to.join(from.file_name().unwrap()), fs::read(&from).unwrap()),
    }
    write_file(&to.join("config.json"), "{}");
}

/// The weights id of the one set that is no training state, and how many sets are.
fn weights_of(sandbox: &Sandbox, revision: &str) -> (Value, usize) {
    let shown = sandbox.json(&format!("show {revision}"));
    let sets = shown["weight_sets"].as_array().unwrap().iter();
    let (state, model): (Vec<_>, Vec<_>) = sets.partition(|set| set["training_state"] == true);
    assert_eq!((model.len(), &shown["unread"]), (1, &json!([])), "{shown}");
    (model[0]["weights_id"].clone(), state.len())
}

#[test]
fn each_save_is_its_safetensors_twin_to_show_diff_and_export() {
    for (name, twin) in TWINS {
        let sandbox = Sandbox::new();
        put(&sandbox, name, "save");
        put(&sandbox, &format!("twins/{twin}.safetensors"), "twin");
        sandbox.ok("commit twin twin");
        sandbox.ok("commit save m");
        sandbox.assert_checks_out("m", "save");
        let (id, _) = weights_of(&sandbox, "twin");
        assert_eq!(weights_of(&sandbox, "m").0, id, "{name}");
        assert_eq!(sandbox.json("export m out")["weight_sets"][0]["weights_id"], id, "{name}");
        assert_eq!(
            Vec::from_iter(read_tree(&sandbox.path("out")).into_keys()),
            ["config.json", "model.safetensors"],
            "{name}"
        );
        for sides in ["twin m", "./save twin", "./twin ./out"] {
            assert_eq!(
                sandbox.json(&format!("diff {sides}"))["same_weights"],
                true,
                "{name}: {sides}"
            );
        }
    }
}

#[test]
fn thinning_keeps_the_weights_wherever_they_were() {
    let with_state =
        ["fsdp-step-1", "dcp-strided-1", "zero1-2", "zero3-3", "single/lightning.ckpt"];
    for name in with_state {
        let sandbox = Sandbox::new();
        put(&sandbox, name, "checkpoint-5");
        sandbox.ok("commit --each checkpoint-5 m");
        let ((id, state), full) = (weights_of(&sandbox, "m"), sandbox.ok("resolve m"));
        assert!(state > 0, "{name}");
        sandbox.run("forget m~0 --training-state --dry-run").ends_with(0).says("of 1 revision");
        assert_eq!(sandbox.ok("resolve m"), full);

        sandbox.ok("forget m~0 --training-state");
        sandbox.ok("gc --thorough");
        assert_eq!(weights_of(&sandbox, "m@step=5"), (id, 0), "{name}");
        sandbox.run("forget m~0 --training-state").ends_with(0).says("of 0 revisions");
        sandbox.run("commit --each checkpoint-5 m").ends_with(0).says("was thinned");
        sandbox.ok("checkout m out");
        sandbox.ok("check out");
        assert_eq!(sandbox.json("diff ./checkpoint-5 ./out")["same_weights"], true, "{name}");
    }
}

#[test]
fn thinning_keeps_what_describes_a_megatron_model() {
    let sandbox = Sandbox::new();
    put(&sandbox, "megatron-4", "save");
    sandbox.ok("commit save m");
    sandbox.ok("forget m~0 --training-state");
    sandbox.ok("checkout m out");
    let kept = ["common.pt", "config.json", "metadata.json", "model.safetensors"];
    assert_eq!(Vec::from_iter(read_tree(&sandbox.path("out")).into_keys()), kept);
    sandbox.ok("check out");
}

#[test]
fn no_pattern_takes_the_only_weights() {
    let sandbox = Sandbox::new();
    for (name, is_allowed) in [("zero2-2", true), ("zero3-2", false)] {
        put(&sandbox, name, name);
        sandbox.ok(&format!("commit {name} {name}"));
        let (id, _) = weights_of(&sandbox, name);
        sandbox.run(&format!("forget {name}~0 --files *optim_states*")).ends_with(if is_allowed {
            0
        } else {
            2
        });
        assert_eq!(weights_of(&sandbox, name).0, id);
    }
    // With a rank missing, the weights are not read at all.
    fs::remove_file(sandbox.path("zero3-2/global_step1/zero_pp_rank_1_mp_rank_00_model_states.pt"))
        .unwrap();
    fs::remove_file(
        sandbox.path("zero3-2/global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt"),
    )
    .unwrap();
    sandbox.ok("commit zero3-2 part --allow-broken");
    sandbox.run("forget part~0 --files *optim_states*").ends_with(2);
    sandbox.run("forget part~0 --training-state").ends_with(2).says("tag it");
}

#[test]
fn the_log_follows_a_tensor_across_world_sizes() {
    let sandbox = Sandbox::new();
    for name in ["dcp-rows-2", "dcp-columns-3", "hf-rows-2"] {
        put(&sandbox, name, name);
        sandbox.ok(&format!("commit {name} m"));
    }
    let changes = sandbox.json("log m --tensor *embed_tokens*");
    assert_eq!(changes.as_array().unwrap().len(), 1, "{changes}");
}
