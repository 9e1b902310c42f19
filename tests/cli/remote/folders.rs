//! Push and pull between two folders.

use std::fs;

use serde_json::json;
use shardstore_fixtures::{Model, assert_same_tree, read_tree, tree_size, write_file};

use crate::sandbox::Sandbox;

/// A store whose model `m` has the folders `v0`, `v1` and `v2`, under tags of those names.
fn three_steps() -> Sandbox {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 1, 512));
    for step in 0..3 {
        sandbox.commit(&model, &format!("v{step}"), &format!("m --tag v{step} --meta step={step}"));
        model = model.stepped(0.005, step);
    }
    sandbox
}

#[track_caller]
fn assert_holds(sandbox: &Sandbox, store: &str, revision: &str, folder: &str) {
    sandbox.ok(&format!("--store {store} verify"));
    sandbox.assert_checks_out(&format!("{revision} --store {store}"), folder);
}

fn flip_in_largest_pack(sandbox: &Sandbox, store: &str) {
    let folder = sandbox.path(store).join("packs");
    let (name, mut bytes) = read_tree(&folder).into_iter().max_by_key(|it| it.1.len()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0x55;
    fs::remove_file(folder.join(&name)).unwrap();
    write_file(&folder.join(name), bytes);
}

#[test]
fn only_what_is_missing_moves_and_ids_stay() {
    let sandbox = three_steps();
    let first = sandbox.json("push m@v0 other");
    assert_eq!((&first["revisions"], &first["tags"]), (&json!(1), &json!(["v0"])));
    let before = tree_size(&sandbox.path("other/packs"));
    let moved =
        sandbox.json("--store other pull store m@v1")["transferred_bytes"].as_u64().unwrap();
    let grown = tree_size(&sandbox.path("other/packs")) - before;
    assert!(grown < moved && moved < grown + 4096, "{moved} reported, {grown} stored");
    assert!(moved * 50 < before, "{moved} of {before}");
    assert_eq!(sandbox.ok("--store other resolve m"), sandbox.ok("resolve m@v1"));
    assert_holds(&sandbox, "other", "m", "v1");

    let again = sandbox.json("push m@v1 other");
    assert_eq!([&again["revisions"], &again["present"], &again["transferred_bytes"]], [0, 1, 0]);
}

#[test]
fn a_late_revision_brings_its_bases_and_outlives_gc() {
    let sandbox = three_steps();
    sandbox.run("push m other").ends_with(0).says("Copied 1 revision of m to");
    assert_eq!(sandbox.json("--store other log m").as_array().unwrap().len(), 1);
    sandbox.ok("--store other gc --thorough");
    assert_holds(&sandbox, "other", "m@v2", "v2");
    sandbox.ok("push m@v0 other");
    assert_holds(&sandbox, "other", "m~1", "v0");
}

#[test]
fn all_copies_the_history_as_it_is() {
    let sandbox = three_steps();
    assert_eq!(sandbox.json("push m other --all")["revisions"], 3);
    assert_same_tree(
        &sandbox.path("store/models/m/revisions"),
        &sandbox.path("other/models/m/revisions"),
    );
    assert_eq!(sandbox.json("--store other log m"), sandbox.json("log m"));
    assert_eq!(tree_size(&sandbox.path("other/packs")), tree_size(&sandbox.path("store/packs")));
    assert_holds(&sandbox, "other", "m@step=1", "v1");
    assert_eq!(sandbox.json("push m store --all")["transferred_bytes"], 0);
}

#[test]
fn a_tag_that_disagrees_is_reported_and_stays() {
    let sandbox = three_steps();
    sandbox.ok("push m@v0 other");
    sandbox.ok("--store other tag m v2");
    sandbox.ok("tag m latest");
    sandbox.run("push m other").ends_with(1).says("The tag v2 stays at").says("New tags: latest");
    let conflict = &sandbox.run("push m other --json").ends_with(1).json()["tag_conflicts"][0];
    assert_eq!(conflict["destination"], sandbox.json("resolve m@v0")["revision"]);
    assert_holds(&sandbox, "other", "m@v2", "v0");
    assert_holds(&sandbox, "other", "m@latest", "v2");
}

#[test]
fn forgotten_revisions_stay_behind_and_a_copy_revives_them() {
    let sandbox = three_steps();
    let id = sandbox.json("resolve m@v1")["revision"].as_str().unwrap().to_owned();
    sandbox.ok("untag m v1");
    sandbox.ok(&format!("forget m@{id}"));
    sandbox.run(&format!("push m@{id} other")).ends_with(2).says("has been forgotten");
    assert!(!sandbox.path("other").exists());
    assert_eq!(sandbox.json("push m other --all")["revisions"], 2);

    sandbox.ok(&format!("forget --undo m@{id}"));
    sandbox.ok("push m other --all");
    sandbox.ok(&format!("forget m@{id}"));
    assert_eq!(sandbox.json("pull other m --all")["copied"], json!([id]));
    sandbox.ok("gc");
    assert_holds(&sandbox, "store", "m~1", "v1");
}

#[test]
fn damage_does_not_travel() {
    let sandbox = three_steps();
    flip_in_largest_pack(&sandbox, "store");
    sandbox.run("--store other pull store m").ends_with(1).says("is damaged");
    sandbox.run("--store other resolve m").ends_with(2);
    sandbox.ok("--store other verify");
}

#[test]
fn a_pull_heals_what_verify_has_found() {
    let sandbox = three_steps();
    sandbox.ok("push m other --all");
    flip_in_largest_pack(&sandbox, "store");
    sandbox.run("verify").ends_with(1);
    assert_eq!(sandbox.json("pull other m --all")["present"], 3);
    (0..3).for_each(|step| sandbox.assert_checks_out(&format!("m@v{step}"), &format!("v{step}")));
    sandbox.ok("repair");
    sandbox.ok("verify");
}

#[test]
fn a_pull_does_not_build_on_a_base_that_proves_damaged() {
    let sandbox = three_steps();
    sandbox.ok("push m@v0 other");
    flip_in_largest_pack(&sandbox, "other");
    sandbox.ok("push m other");
    sandbox.assert_checks_out("m --store other", "v2");
}

#[test]
fn a_wrong_place_is_named_and_nothing_is_made() {
    let sandbox = Sandbox::new();
    sandbox.run("pull nowhere m").ends_with(2).says("there is no store at");
    assert!(!sandbox.path("store").exists());
    sandbox.commit(&Model::new(1, 1, 8), "v0", "m");
    sandbox.run("push m v0").ends_with(2).says("neither empty nor a store");
    sandbox.run("push m ftp://host/path").ends_with(2).says("begins with s3://");
}
