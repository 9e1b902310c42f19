//! Which tensors, files and keys a diff names.

use serde_json::json;
use shardstore_fixtures::{Model, Tensor, write_file};

use super::{changes, model, with_both};
use crate::sandbox::Sandbox;

fn weights(name: &str, seed: u64) -> Tensor {
    Tensor::weights(name, "BF16", &[8, 4], seed)
}

#[test]
fn each_kind_of_change_is_named_alike_for_revisions_and_folders() {
    let old = model([
        weights("same.w", 1),
        weights("tuned.w", 2),
        weights("narrow.w", 3),
        weights("short.w", 4),
        weights("before.a", 5),
        weights("norm.gamma", 6),
        weights("gone.b", 7),
    ]);
    let new = model([
        weights("same.w", 1),
        weights("tuned.w", 12),
        weights("narrow.w", 3).cast("F32"),
        Tensor::weights("short.w", "BF16", &[9, 4], 4),
        weights("after.c", 5),
        weights("norm.weight", 16),
        weights("fresh.d", 17),
    ]);
    let sandbox = with_both(&old, &new);
    for sides in ["m@old m@new", "./old ./new", "m~1 ./new", "./old m"] {
        let diff = sandbox.json(&format!("diff {sides}"));
        let expected = [
            "renamed after.c from before.a",
            "added fresh.d",
            "removed gone.b",
            "cast narrow.w",
            "modified norm.weight from norm.gamma",
            "reshaped short.w",
            "modified tuned.w",
        ];
        assert_eq!(changes(&diff), expected, "{sides}");
        assert_eq!((&diff["unchanged_tensors"], &diff["same_weights"]), (&json!(1), &json!(false)));
        assert_eq!(diff["tensors"][0]["set"], "model");
    }
}

#[test]
fn tensors_pair_up_under_new_names_and_new_values_but_heads_do_not() {
    let names = [
        ("bert.layer.0.LayerNorm.beta", "layer.0.LayerNorm.bias"),
        ("bert.layer.10.attn.k.weight", "layer.10.self_attn.k.weight"),
        ("bert.layer.10.attn.q.weight", "layer.10.self_attn.q.weight"),
        ("pooler.weight", "module.pooler.weight"),
    ];
    let old = names.map(|it| it.0).into_iter().chain(["cls.seq_relationship.weight"]);
    let new = names.map(|it| it.1).into_iter().chain(["classifier.weight"]);
    let old = model(old.zip(0..).map(|(name, seed)| weights(name, seed)));
    let new = model(new.zip(10..).map(|(name, seed)| weights(name, seed)));

    let mut expected =
        vec!["added classifier.weight".to_owned(), "removed cls.seq_relationship.weight".into()];
    expected.extend(names.map(|(old, new)| format!("modified {new} from {old}")));
    assert_eq!(changes(&with_both(&old, &new).json("diff m~1 m")), expected);
}

#[test]
fn equal_tensors_keep_their_places_when_all_are_renamed() {
    let layers = |pattern: &str| {
        model((0..12).map(|layer| weights(&pattern.replace('#', &layer.to_string()), 1)))
    };
    let sandbox = with_both(&layers("h#_ln"), &layers("block#_norm"));
    let expected = (0..12).map(|layer| format!("renamed block{layer}_norm from h{layer}_ln"));
    assert_eq!(changes(&sandbox.json("diff m~1 m")), Vec::from_iter(expected));
    sandbox.run("diff m~1 m").says("Only the names differ");
}

#[test]
fn changed_files_and_config_keys_are_listed() {
    let sandbox = Sandbox::new();
    let old = r#"{"act": "gelu", "rope": {"theta": 1, "type": "a"}, "pad": null, "same": [1]}"#;
    let new = "\u{feff}{\"same\": [1],\r\n\"rope\": {\"type\": \"a\", \"theta\": 2}, \"act\": \"gelu\", \"eos\": [2]}";
    for (folder, config, extra) in [("old", old, "a.txt"), ("new", new, "b.txt")] {
        Model::new(1, 1, 8).save(&sandbox.path(folder), 1);
        write_file(&sandbox.path(folder).join("config.json"), config);
        write_file(&sandbox.path(folder).join(extra), "text");
    }
    sandbox.ok("commit old m");
    let diff = sandbox.json("diff m ./new");
    let files =
        diff["files"].as_array().unwrap().iter().map(|it| json!([it["path"], it["change"]]));
    assert_eq!(
        json!(Vec::from_iter(files)),
        json!([["a.txt", "removed"], ["b.txt", "added"], ["config.json", "modified"]])
    );
    let keys = json!([
        { "key": "eos", "change": "added", "old": null, "new": [2] },
        { "key": "pad", "change": "removed", "old": null, "new": null },
        { "key": "rope.theta", "change": "modified", "old": 1, "new": 2 },
    ]);
    assert_eq!(diff["files"][2]["keys"], keys);
    sandbox.run("diff m ./new").says("rope.theta: 1 -> 2").says("Same weights");
}

#[test]
fn two_folders_need_no_store_and_a_bare_folder_name_gets_a_hint() {
    let sandbox = Sandbox::new();
    Model::new(1, 1, 8).save(&sandbox.path("a"), 1);
    let mut homeless = sandbox.command("diff ./a ./a --values --exit-code");
    crate::sandbox::Ran::of(homeless.env_clear()).ends_with(0).says("Identical");
    sandbox.run("diff a ./a").ends_with(2).says("did you mean ./a?");
    sandbox.run("diff ./a ./absent").ends_with(2).says("absent");
    sandbox.ok("diff ./a ./a");
    assert!(!sandbox.path("store").exists());
}
