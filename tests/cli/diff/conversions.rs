//! Tensors that were renamed and also transposed, permuted, split or joined.

use serde_json::{Value, json};
use shardstore_fixtures::{Model, Tensor};

use super::{changes, model, with_both};

const WIDTH: usize = 64;

fn matrix(name: &str, rows: usize, columns: usize, at: impl Fn(usize, usize) -> f32) -> Tensor {
    let values = (0..rows * columns).map(|place| at(place / columns, place % columns));
    Tensor::of_values(name, "BF16", &[rows, columns], values)
}

fn source() -> Model {
    let parts = [("q_proj", 1), ("qkv_in", 3), ("gate", 2), ("up", 2), ("down", 4)];
    let layers = (0..2).flat_map(|layer| parts.map(|part| (layer, part)));
    model(layers.zip(1..).map(|((layer, (part, rows)), seed)| {
        Tensor::weights(
            &format!("layers.{layer}.{part}.weight"),
            "BF16",
            &[rows * WIDTH, WIDTH],
            seed,
        )
    }))
}

fn converted(source: &Model) -> Model {
    model(source.tensors.chunks(5).enumerate().flat_map(|(layer, tensors)| {
        let [q, qkv, gate, up, down] = [0, 1, 2, 3, 4].map(|at| tensors[at].values());
        let name = |part: &str| format!("blk.{layer}.{part}.weight");
        let third = |part, at: usize| {
            matrix(&name(part), WIDTH, WIDTH, |r, c| qkv[(at * WIDTH + r) * WIDTH + c])
        };
        let both = [gate, up].concat();
        [
            // As llama.cpp interleaves the two halves of each head of 16 rows.
            matrix(&name("rotary"), WIDTH, WIDTH, |r, c| {
                q[(r / 16 * 16 + r % 2 * 8 + r % 16 / 2) * WIDTH + c]
            }),
            third("a", 0),
            third("b", 1),
            third("c", 2).cast("F32"),
            matrix(&name("gate_up"), 4 * WIDTH, WIDTH, |r, c| both[r * WIDTH + c]),
            matrix(&name("out"), WIDTH, 4 * WIDTH, |r, c| down[c * WIDTH + r]),
        ]
    }))
}

fn layouts(diff: &Value) -> Vec<&str> {
    let tensors = diff["tensors"].as_array().unwrap().iter();
    tensors.map(|it| it["layout"].as_str().unwrap_or("none")).collect()
}

#[test]
fn a_lossless_conversion_is_called_so_only_after_its_values_are_read() {
    let sandbox = with_both(&source(), &converted(&source()));
    for sides in ["m@old m@new", "./old ./new", "m@old ./new"] {
        let diff = sandbox.json(&format!("diff {sides} --values"));
        let first_layer = ["split", "split", "split", "joined", "transposed", "permuted"];
        assert_eq!(layouts(&diff), first_layer.repeat(2), "{sides}");
        assert_eq!(changes(&diff)[5], "rearranged blk.0.rotary.weight from layers.0.q_proj.weight");
        assert_eq!(
            diff["tensors"][3]["sources"],
            json!(["layers.0.gate.weight", "layers.0.up.weight"])
        );
        assert!(diff["tensors"].as_array().unwrap().iter().all(|it| it["changed_elements"] == 0));
        assert_eq!(diff["same_weights"], false);
    }
    for sides in ["m@old m@new", "m@new m@old"] {
        sandbox.run(&format!("diff {sides} --values")).says("It is a lossless conversion");
        let text = sandbox.ok(&format!("diff {sides}"));
        assert!(
            text.contains("It looks like a conversion") && !text.contains("lossless"),
            "{text}"
        );
    }
    sandbox.run("diff m~1 m --values --expect-only blk.*").ends_with(1);
    sandbox.run("diff m~1 m --tensors *.1.up.* --exit-code").ends_with(1);
}

#[test]
fn one_edited_value_far_from_any_sample_stands_out() {
    let mut new = converted(&source());
    *new.tensors[11].bytes.last_mut().unwrap() ^= 0x80;
    let sandbox = with_both(&source(), &new);
    (sandbox.run("diff m~1 m --values").says("The weights differ."))
        .says("WARNING: 1 tensor changed by more than rounding explains: blk.1.out.weight.");
    let diff = sandbox.json("diff m~1 m --values --tensors blk.1.out.*");
    assert_eq!(diff["tensors"][0]["changed_elements"], 1);
}

#[test]
fn what_a_split_leaves_out_is_removed() {
    let mut new = converted(&source());
    new.tensors.retain(|tensor| tensor.name != "blk.1.b.weight");
    let sandbox = with_both(&source(), &new);
    let diff = sandbox.json("diff m~1 m --values");
    assert_eq!(changes(&diff).last().unwrap(), "removed layers.1.qkv_in.weight");
    assert_eq!(diff["tensors"][11]["in_part"], true);
    sandbox.run("diff m~1 m --values").says("The weights differ by 1 tensor on one side only.");
}

#[test]
fn added_constants_do_not_crowd_the_weights_off_the_screen() {
    let mut new = converted(&source());
    new.tensors.extend((0..40).map(|at| Tensor::weights(&format!("a{at}"), "F32", &[1], at)));
    new.tensors.push(Tensor::weights("z", "F32", &[9, 9], 99));
    let text = with_both(&source(), &new).ok("diff m~1 m --values");
    assert!(text.contains("blk.{0-1}.rotary.weight") && text.contains("F32 [9, 9]"), "{text}");
}

#[test]
fn layers_that_changed_places_are_no_conversion() {
    let mut new = converted(&source());
    new.tensors[5].name = "blk.1.out.weight".into();
    new.tensors[11].name = "blk.0.out.weight".into();
    (with_both(&source(), &new).run("diff m~1 m --values").says("The weights differ."))
        .says("WARNING: 2 tensors came from a layer of another number");
}

#[test]
fn a_transposition_under_the_same_name_is_read_only_for_values() {
    let old = model(source().tensors.into_iter().filter(|it| it.name.contains(".0.")).step_by(4));
    let new = old.map(|tensor| {
        let values = tensor.values();
        matrix(&tensor.name, WIDTH, tensor.shape[0], |r, c| values[c * WIDTH + r])
    });
    let sandbox = with_both(&old, &new);
    let plain = ["reshaped layers.0.down.weight", "modified layers.0.q_proj.weight"];
    assert_eq!(changes(&sandbox.json("diff m~1 m")), plain);
    assert_eq!(layouts(&sandbox.json("diff m~1 m --values")), ["transposed"; 2]);
    sandbox.run("diff m~1 m --values").says("lossless");
}

#[test]
fn another_model_of_the_same_shapes_is_no_conversion() {
    let other = model(
        source()
            .tensors
            .iter()
            .zip(100..)
            .map(|(it, seed)| Tensor::weights(&it.name, "BF16", &it.shape, seed)),
    );
    let sandbox = with_both(&source(), &converted(&other));
    assert!(layouts(&sandbox.json("diff m~1 m --values")).iter().all(|it| *it == "none"));
    sandbox.run("diff m~1 m").says("The weights differ.");
}
