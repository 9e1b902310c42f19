//! What a user sees of damage, retention and a full disk, and that each step leads to the next.

use std::fs;
use std::process::Command;

use shardstore_fixtures::{Model, noise, read_tree, tree_size, write_file};

use crate::sandbox::{Ran, Sandbox};

/// Flips a bit a quarter into the largest pack, which is in the embedding of the first revision.
fn damage(sandbox: &Sandbox) {
    let packs = read_tree(&sandbox.path("store/packs"));
    let (name, mut bytes) = packs.into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let at = bytes.len() / 4;
    bytes[at] ^= 1;
    fs::write(sandbox.path("store/packs").join(name), bytes).unwrap();
}

#[test]
fn damage_is_named_worked_around_and_healed() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 1, 64));
    sandbox.commit(&model, "first", "m");
    let latest = sandbox.commit(&model.stepped(1.0, 1), "second", "m");
    sandbox.run("verify m --against second").ends_with(0).says("It can be deleted");
    sandbox.run("verify m --against first").ends_with(1).says("do not delete first");
    damage(&sandbox);

    let (shard, tensor) = ("model-00001-of-00002.safetensors", "model.embed_tokens.weight");
    let report = sandbox.run("verify --json").ends_with(1).json();
    let part = &report["damaged"][1];
    assert_eq!(part["revision"], latest["revision"]);
    assert_eq!([&part["path"], &part["tensor"]], [shard, tensor]);
    sandbox.run("verify").ends_with(1).says(&format!("{shard}: {tensor}")).says("2 of 2 revisions");
    sandbox.run("verify m --against second").ends_with(1).says("(damaged)");
    sandbox.run("gc").ends_with(1).says("might need, since it is damaged");

    sandbox.run("checkout m out").ends_with(1).says(shard).says("--skip-damaged");
    assert!(!sandbox.path("out").exists());
    sandbox.run("checkout m out --skip-damaged").ends_with(1).says(shard);
    let mut whole = read_tree(&sandbox.path("second"));
    whole.remove(shard);
    assert!(read_tree(&sandbox.path("out")) == whole);

    sandbox
        .run("repair")
        .ends_with(1)
        .says("dropping 1 damaged one")
        .says("commit or pull a good copy");
    sandbox.ok("commit first spare");
    sandbox.run("verify").ends_with(0).says("OK: 3 revisions");
    sandbox.assert_checks_out("m", "second");
}

#[test]
fn a_damaged_tag_comes_with_its_remedy() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 16), "first", "m --tag best");
    fs::write(sandbox.path("store/models/m/tags/best"), "").unwrap();
    sandbox.run("verify").ends_with(1).says("the tag m@best").says("shardstore untag m best");
    sandbox.ok("tag m best --force");
    sandbox.ok("verify");
}

#[test]
fn forget_marks_and_gc_frees() {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 1, 64));
    for step in 0..4 {
        model = model.stepped(1.0, step);
        let tag = if step == 0 { "--tag start" } else { "" };
        sandbox.commit(&model, &format!("s{step}"), &format!("m {tag}"));
    }
    sandbox.run("forget m").ends_with(2).says("say which ones to keep");
    sandbox.run("forget m@start").ends_with(2).says("shardstore untag m start");
    sandbox.run("forget m --keep-last 1").ends_with(0).says("Forgot 2 revisions; 2 kept.");
    sandbox.run("forget --undo m").ends_with(0).says("Brought back 2 revisions.");
    sandbox.ok("forget m --keep-within 1ms");

    let before = tree_size(&sandbox.path("store/packs"));
    sandbox.run("gc --dry-run").ends_with(0).says("Would remove 2 revisions");
    let freed = sandbox.json("gc")["freed_bytes"].as_u64().unwrap();
    assert!(freed > 0);
    assert_eq!(tree_size(&sandbox.path("store/packs")), before - freed);
    sandbox.assert_checks_out("m@start", "s0");
    sandbox.assert_checks_out("m", "s3");
}

/// Runs the binary where no file may grow: not in the store, the cache or the temporary folder.
fn without_room(sandbox: &Sandbox, line: &str) -> Ran {
    let (plain, mut limited) = (sandbox.command(line), Command::new("/bin/sh"));
    limited.args(["-c", r#"ulimit -f 0 && exec "$@""#, "sh"]).arg(plain.get_program());
    limited.args(plain.get_args()).current_dir(sandbox.path("")).env_clear();
    Ran::of(limited.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

#[test]
fn a_full_disk_can_be_freed() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 16), "kept", "kept");
    write_file(&sandbox.path("large/data"), noise(1, 200_000));
    sandbox.ok("commit large large");
    fs::remove_dir_all(sandbox.path("store/index")).unwrap();

    without_room(&sandbox, "commit kept other").ends_with(2).says("free some space");
    without_room(&sandbox, "forget large~0").ends_with(0);
    without_room(&sandbox, "gc").ends_with(0);
    assert!(tree_size(&sandbox.path("store/packs")) < 20_000);
    without_room(&sandbox, "verify").ends_with(0);
    sandbox.assert_checks_out("kept", "kept");
}
