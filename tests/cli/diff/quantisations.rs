//! Quantisations from llama.cpp, transformers and torch, against `gguf.dequantize` and numpy.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use shardstore_fixtures::{Tensor, write_file};

use super::{changes, model, with_both};
use crate::sandbox::Sandbox;

const SOURCE: &str = "source.safetensors";

/// Each file's relative L2 and largest difference from the source, as numpy gives them.
const FROM_SOURCE: [(&str, f64, f64); 21] = [
    ("IQ4_NL.gguf", 7.734421e-02, 1.165199e-02),
    ("IQ4_XS.gguf", 7.800166e-02, 1.161575e-02),
    ("Q2_K.gguf", 3.021850e-01, 5.429077e-02),
    ("Q3_K.gguf", 1.559232e-01, 2.413940e-02),
    ("Q4_0.gguf", 8.864774e-02, 1.269531e-02),
    ("Q4_0-imatrix.gguf", 8.573357e-02, 1.414490e-02),
    ("Q4_1.gguf", 7.950513e-02, 9.918213e-03),
    ("Q4_K.gguf", 7.273181e-02, 1.154613e-02),
    ("Q4_K-imatrix.gguf", 7.600465e-02, 1.769066e-02),
    ("Q5_0.gguf", 4.341001e-02, 6.164551e-03),
    ("Q5_0-imatrix.gguf", 4.245015e-02, 8.911133e-03),
    ("Q5_1.gguf", 3.866254e-02, 4.760742e-03),
    ("Q5_1-imatrix.gguf", 3.677055e-02, 9.201050e-03),
    ("Q5_K.gguf", 3.671448e-02, 4.832029e-03),
    ("Q6_K.gguf", 1.830742e-02, 2.899170e-03),
    ("Q6_K-imatrix.gguf", 1.886750e-02, 5.500793e-03),
    ("Q8_0.gguf", 5.469850e-03, 7.867813e-04),
    ("fp8-block.safetensors", 2.585569e-02, 6.487161e-03),
    ("fp8-channel.safetensors", 2.680862e-02, 7.446289e-03),
    ("int8-tensor.safetensors", 1.209890e-02, 8.035451e-04),
    ("uint8-channel.safetensors", 6.748538e-03, 7.051360e-04),
];

const BETWEEN_TWO: [(&str, f64, f64); 3] = [
    ("Q8_0.gguf Q4_K.gguf", 7.272696e-02, 1.159096e-02),
    ("fp8-block.safetensors Q6_K.gguf", 3.209682e-02, 7.683069e-03),
    ("fp8-block.safetensors fp8-channel.safetensors", 3.475680e-02, 8.954734e-03),
];

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/derive/tests/fixtures");
    fs::read(folder.join(name)).unwrap()
}

fn with_fixtures<'a>(names: impl IntoIterator<Item = &'a str>) -> Sandbox {
    let sandbox = Sandbox::new();
    names.into_iter().for_each(|name| write_file(&sandbox.path(name), fixture(name)));
    sandbox
}

/// The only entry of a diff.
#[track_caller]
fn measure(sandbox: &Sandbox, old: &str, new: &str) -> Value {
    let diff = sandbox.json(&format!("diff {old} {new} --values"));
    assert_eq!(changes(&diff).len(), 1, "{diff}");
    diff["tensors"][0].clone()
}

#[track_caller]
fn assert_near(entry: &Value, key: &str, expected: f64) {
    let found = entry[key].as_f64().unwrap_or(f64::NAN);
    assert!((found / expected - 1.0).abs() < 1e-5, "{key} {expected}: {entry}");
}

#[test]
fn each_type_has_its_true_error_in_either_direction() {
    for (name, relative_l2, max_abs) in FROM_SOURCE {
        let (sandbox, path) = (with_fixtures([SOURCE, name]), format!("./{name}"));
        let forth = measure(&sandbox, "./source.safetensors", &path);
        let back = measure(&sandbox, &path, "./source.safetensors");
        assert_near(&forth, "relative_l2", relative_l2);
        for (entry, change) in [(forth, "quantised"), (back, "dequantised")] {
            assert_near(&entry, "max_abs", max_abs);
            let verdict = json!([entry["change"], entry["within_rounding"], entry["exact_cast"]]);
            assert_eq!(verdict, json!([change, true, null]), "{name}");
        }
    }
}

#[test]
fn two_quantisations_of_one_model_are_compared_as_numbers_in_a_store_too() {
    for (names, relative_l2, max_abs) in BETWEEN_TWO {
        let sandbox = with_fixtures(names.split(' '));
        names.split(' ').for_each(|name| drop(sandbox.ok(&format!("commit {name} m"))));
        let entry = measure(&sandbox, "m~1", "m");
        assert_near(&entry, "relative_l2", relative_l2);
        assert_near(&entry, "max_abs", max_abs);
        sandbox
            .run("diff m~1 m --values")
            .says("It is a quantisation: the values differ by no more");
        sandbox.run("diff m~1 m").says("It looks like a quantisation");
    }
}

#[test]
fn an_edit_after_quantising_stands_out() {
    type Edit = fn(&mut [u8]);
    // Each file ends with its codes. Counted from the end, a `Q4_0` block has its scale at 18.
    let edits: [(&str, Edit); 5] = [
        ("Q4_0.gguf", |from_end| from_end[16..18].fill(0)),
        ("Q4_0.gguf", |from_end| from_end[16] += 4),
        ("Q4_K.gguf", |from_end| from_end[..8].iter_mut().for_each(|code| *code ^= 1)),
        ("Q8_0.gguf", |from_end| from_end[5] ^= 8),
        ("fp8-block.safetensors", |from_end| from_end[5] ^= 2),
    ];
    for (at, (name, edit)) in edits.into_iter().enumerate() {
        let (sandbox, mut bytes) = (with_fixtures([SOURCE]), fixture(name));
        bytes.reverse();
        edit(&mut bytes);
        bytes.reverse();
        write_file(&sandbox.path(name), bytes);
        let entry = measure(&sandbox, "./source.safetensors", &format!("./{name}"));
        assert_eq!(entry["within_rounding"], false, "edit {at}");
        (sandbox.run(&format!("diff ./{SOURCE} ./{name} --values")).says("The weights differ."))
            .says("WARNING: 1 tensor changed by more than rounding explains");
    }
}

#[test]
fn the_quantisation_of_a_later_version_is_not_taken_for_one_of_this() {
    let sandbox = with_fixtures(["lora-bf16.safetensors", "Q4_K.gguf"]);
    let entry = measure(&sandbox, "./lora-bf16.safetensors", "./Q4_K.gguf");
    assert_eq!(json!([entry["change"], entry["within_rounding"]]), json!(["quantised", false]));
}

#[test]
fn scales_count_as_part_of_their_weight_and_no_change_of_them_is_lost() {
    let codes = || Tensor::new("w.weight", "I8", &[2, 2], vec![3, 0, 0, 4]);
    let scales = |scales: [f32; 2]| Tensor::of_values("w.weight_scale", "F32", &[2, 1], scales);
    let old = model([codes(), scales([1.0, 1.0])]);
    let sandbox = with_both(&old, &model([codes(), scales([1.0, 2.0])]));
    assert_eq!(changes(&sandbox.json("diff m~1 m")), ["modified w.weight"]);
    let entry = measure(&sandbox, "m~1", "m");
    assert_near(&entry, "relative_l2", 0.8);
    assert_eq!(entry["scales"], json!(["w.weight_scale"]));
    sandbox.run("diff m~1 m --expect-only w.weight").ends_with(1).says("w.weight_scale");

    model([codes()]).save(&sandbox.path("bare"), 1);
    for (sides, glob) in
        [("m~1 m", "*scale"), ("m~1 m", "*weight"), ("m ./bare", "*"), ("./bare m", "*")]
    {
        sandbox.run(&format!("diff {sides} --tensors {glob} --exit-code")).ends_with(1);
    }
}
