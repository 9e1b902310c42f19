//! What revisions cost: each tensor is stored once, and a changed one as its change.

use serde_json::Value;
use shardstore_fixtures::{Model, Tensor, noise, write_file};

use crate::sandbox::Sandbox;

fn cost(report: &Value) -> f64 {
    report["stored_bytes"].as_f64().unwrap() / report["bytes"].as_f64().unwrap()
}

fn renamed(model: &Model, rename: impl Fn(&str) -> String) -> Model {
    model.map(|tensor| Tensor { name: rename(&tensor.name), ..tensor.clone() })
}

fn one_tensor(tensor: &Tensor) -> Model {
    Model { tensors: vec![tensor.clone(), Tensor::weights("bias", "BF16", &[4], 0)] }
}

/// Commits `next` after `first`, checks it out, and gives what it cost.
#[track_caller]
fn cost_after(first: &Model, next: &Model) -> f64 {
    let sandbox = Sandbox::new();
    sandbox.commit(first, "v1", "m");
    let report = sandbox.commit(next, "v2", "m");
    sandbox.assert_checks_out("m", "v2");
    cost(&report)
}

#[test]
fn resharding_and_renaming_store_no_tensor_again() {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 3, 256));
    assert!(cost(&sandbox.commit(&model, "v1", "m")) < 0.68);
    model.tensors.reverse();
    model.save(&sandbox.path("v2"), 5);
    let report = sandbox.json("commit v2 m");
    assert!(report["new_tensors"] == 0 && cost(&report) < 0.005, "{report}");
    let weights_id = |revision| {
        sandbox.json(&format!("show {revision}"))["weight_sets"][0]["weights_id"].clone()
    };
    assert_eq!(weights_id("m"), weights_id("m~1"));

    let report = sandbox.commit(&renamed(&model, |name| name.replace('.', "_")), "v3", "other");
    assert_eq!(report["new_tensors"], 0);
    assert_ne!(weights_id("m"), weights_id("other"));
}

#[test]
fn a_step_costs_its_change() {
    let model = Model::new(1, 2, 256);
    assert!(cost_after(&model, &model.stepped(1.0, 2)) < 0.25);
    assert!(cost_after(&model, &model.stepped(0.01, 2)) < 0.015);
}

#[test]
fn bases_are_found_across_renamings() {
    let model = renamed(&Model::new(1, 2, 256), |name| name.replace(".weight", ".gamma"));
    let renamings: [fn(&str) -> String; 5] = [
        |name| format!("module.{name}"),
        |name| format!("_orig_mod.{name}"),
        |name| format!("bert.{name}"),
        |name| name.replace("model.", ""),
        |name| name.replace(".gamma", ".weight"),
    ];
    for rename in renamings {
        assert!(
            cost_after(&model, &renamed(&model.stepped(0.01, 2), rename)) < 0.015,
            "{}",
            rename("a.gamma")
        );
    }
}

#[test]
fn a_cast_costs_next_to_nothing_either_way() {
    let wide = one_tensor(&Tensor::weights("w", "F32", &[5000, 1000], 1));
    let narrow = wide.map(|tensor| tensor.cast("BF16"));
    assert!(cost_after(&wide, &narrow) < 0.002);
    assert!(cost_after(&narrow, &narrow.map(|tensor| tensor.cast("F32"))) < 0.002);
}

#[test]
fn rows_that_an_embedding_shares_are_not_paid_for_again() {
    let embedding = Tensor::weights("embed", "BF16", &[4000, 1000], 1);
    let grown = |tensor: &Tensor, at_row: usize| {
        let mut bytes = tensor.bytes.clone();
        bytes
            .splice(at_row * 2000..at_row * 2000, Tensor::weights("", "BF16", &[8, 1000], 2).bytes);
        one_tensor(&Tensor::new("embed", "BF16", &[4008, 1000], bytes))
    };
    let first = one_tensor(&embedding);
    assert!(cost_after(&first, &grown(&embedding, 4000)) < 0.003);
    assert!(cost_after(&first, &grown(&embedding.stepped(0.01, 3), 4000)) < 0.012);
    assert!(cost_after(&first, &grown(&embedding, 3)) < 0.15);
}

#[test]
fn quantised_tensors_take_a_byte_delta() {
    let before = noise(1, 600_000);
    let after =
        before.iter().zip(noise(2, 600_000)).map(|(byte, dice)| byte.wrapping_add(dice % 3));
    let model = |bytes| one_tensor(&Tensor::new("q", "I8", &[600_000], bytes));
    assert!(cost_after(&model(before.clone()), &model(after.collect())) < 0.25);
}

#[test]
fn an_insertion_into_another_file_costs_about_one_chunk() {
    let (sandbox, mut bytes) = (Sandbox::new(), noise(1, 4_000_000));
    write_file(&sandbox.path("v1/data"), &bytes);
    sandbox.ok("commit v1 m");
    bytes.splice(1000..1000, *b"inserted");
    write_file(&sandbox.path("v1/data"), &bytes);
    assert!(cost(&sandbox.json("commit v1 m")) < 0.08);
}

#[test]
fn tied_copies_in_one_commit_are_stored_once() {
    let embedding = Tensor::new("embed", "U8", &[5 << 20], noise(1, 5 << 20));
    let model =
        Model { tensors: vec![Tensor { name: "head".into(), ..embedding.clone() }, embedding] };
    let sandbox = Sandbox::new();
    assert!(cost(&sandbox.commit(&model, "v1", "m")) < 0.51);
    let other = model.map(|tensor| Tensor { bytes: noise(2, 5 << 20), ..tensor.clone() });
    assert!(cost(&sandbox.commit(&other, "v2", "m")) < 0.51);
    sandbox.assert_checks_out("m", "v2");
}

#[test]
fn a_new_model_finds_the_closest_and_base_overrides_that() {
    let sandbox = Sandbox::new();
    let models = [1, 2, 3].map(|seed| Model::new(seed, 1, 256));
    for (model, name) in models.iter().zip(["a", "b", "c"]) {
        assert_eq!(sandbox.commit(model, name, name)["base"], Value::Null);
    }
    assert!(cost(&sandbox.commit(&models[1].stepped(1.0, 4), "v", "tuned")) < 0.25);
    assert_eq!(sandbox.json("show tuned")["base"]["model"], "b");
    assert!(sandbox.ok("show tuned").contains("base      b@"));

    assert!(cost(&sandbox.commit(&models[2].stepped(1.0, 5), "v", "tuned --base c")) < 0.25);
    let shard = &sandbox.json("show tuned")["files"][1];
    assert!(shard["stored_bytes"].as_f64().unwrap() < 0.25 * shard["size"].as_f64().unwrap());
    sandbox.assert_checks_out("tuned", "v");
}

#[test]
fn an_unrelated_model_of_the_same_shapes_costs_what_it_does_alone() {
    let unrelated = Model::new(2, 2, 256);
    let alone = cost(&Sandbox::new().commit(&unrelated, "v", "m"));
    assert!(cost_after(&Model::new(1, 2, 256), &unrelated) <= alone);
}

#[test]
fn a_long_series_stays_cheap_and_exact() {
    let (sandbox, mut model) =
        (Sandbox::new(), one_tensor(&Tensor::weights("w", "BF16", &[200_000], 1)));
    let mut total = 0.0;
    for step in 0..40 {
        model = model.stepped(if step < 20 { 0.01 } else { 1.0 }, step);
        total +=
            cost(&sandbox.commit(&model, &format!("v{step}"), &format!("m --meta step={step}")));
    }
    assert!(total < 0.67 + 20.0 * 0.02 + 20.0 * 0.3, "{total}");
    (0..40)
        .for_each(|step| sandbox.assert_checks_out(&format!("m@step={step}"), &format!("v{step}")));
}
