//! Saves of DeepSpeed. Their twins come from its own `zero_to_fp32.py` and accessors.

use crate::folders::{Folder, assert_includes, twin};

const WHOLE_MODEL: &str = "global_step1/mp_rank_00_model_states.pt";

fn optimizer(rank: u32) -> String {
    format!("global_step1/bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt")
}

fn model(rank: u32) -> String {
    format!("global_step1/zero_pp_rank_{rank}_mp_rank_00_model_states.pt")
}

#[test]
fn every_stage_at_every_world_size_has_the_tensors_of_its_twin() {
    for name in ["zero1-2", "zero2-2", "zero2-3", "zero3-2", "zero3-3"] {
        let folder = Folder::load(name);
        assert_eq!(folder.weights(), twin(name), "{name}");
        let (state, checkpoint) = (folder.tensors(true), folder.checkpoint());
        let expected = twin(&format!("{name}-state"));
        assert_includes(&state, &expected);
        let mut others = state.iter().filter(|tensor| !expected.contains(tensor));
        assert!(others.all(|(name, ..)| name.contains(".step#rank")), "{name}");
        assert_eq!(
            (&*checkpoint.name, checkpoint.files.len()),
            ("global_step/model", folder.0.len() - 1)
        );
        let embedding = checkpoint.tensors.iter().find(|it| it.name == "embed.weight").unwrap();
        assert_eq!(embedding.aliases, ["lm_head.weight"]);
    }
}

#[test]
fn a_missing_rank_is_named() {
    for (name, path) in [
        ("zero3-3", optimizer(2)),
        ("zero3-3", optimizer(0)),
        ("zero3-3", model(1)),
        ("zero2-3", optimizer(1)),
        ("zero2-3", WHOLE_MODEL.to_owned()),
    ] {
        Folder::load(name).without(&path).assert_fault(&path, "missing-rank", "missing");
    }
}

#[test]
fn only_stage_3_needs_its_optimiser_files() {
    let thinned = |name| Folder::load(name).without(&optimizer(0)).without(&optimizer(1));
    assert_eq!(thinned("zero2-2").weights(), twin("zero2-2"));
    thinned("zero3-2").assert_fault(&optimizer(1).replace("bf16_", ""), "missing-rank", "2 ranks");
}

#[test]
fn partitions_without_shapes_are_kept_as_they_are() {
    let folder = Folder::load("zero1-2").edited(WHOLE_MODEL, b"param_shapes", b"other_shapes");
    assert_eq!(folder.weights(), twin("zero1-2"));
    // Two ranks have two groups, each with its weights, two moments and a step.
    assert_eq!(folder.tensors(true).len(), 2 * 2 * 4);
}

#[test]
fn files_of_different_saves_are_refused() {
    let (folder, other) = (Folder::load("zero3-2"), Folder::load("zero3-3"));
    for path in [optimizer(1), optimizer(2), model(1)] {
        folder.clone().with(&path, &other.0[&path]).assert_fault(&path, "mixed-saves", "same save");
    }
}

#[test]
fn shapes_that_disagree_with_the_partitions_are_refused() {
    let (old, new) = (b"K\x0bK\x07\x86", b"K\x0cK\x07\x86");
    let forged = Folder::load("zero3-2").edited(&model(0), old, new).edited(&model(1), old, new);
    forged.assert_fault(&optimizer(0), "bad-piece", "param_shapes");
}

#[test]
fn a_model_that_is_split_or_renamed_is_not_whole() {
    let folder = Folder::load("zero2-2");
    for name in [
        "mp_rank_01_model_states.pt",
        "layer_01-model_00-model_states.pt",
        "layer_0_expert_1_mp_rank_00_model_states.pt",
    ] {
        let path = format!("global_step1/{name}");
        folder.clone().with(&path, &folder.0[WHOLE_MODEL]).assert_fault(&path, "opaque", "split");
    }
    let lone = Folder::default().with("model.pt", &Folder::load("zero3-2").0[&optimizer(0)]);
    lone.assert_fault("model.pt", "opaque", "renamed");
}
