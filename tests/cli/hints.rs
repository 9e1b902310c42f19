//! The commands that messages suggest can be pasted: they name the real model, revision and store.

use std::fs;

use shardstore_fixtures::{Model, read_tree, write_file};

use crate::help::in_bash;
use crate::sandbox::Sandbox;

/// The name needs quotes. The default store does not exist, so a command that omits this fails.
const STORE: &str = r"--store 'Ana'\''s store'";

/// Runs `line`, compares the commands that it suggests with `expected`, and runs those too.
#[track_caller]
fn assert_suggests(sandbox: &Sandbox, line: &str, expected: &[&str]) {
    let ran = in_bash(sandbox, &format!("shardstore {line} {STORE}"));
    let text = ran.stdout + &ran.stderr;
    let quoted = text.split('`').skip(1).step_by(2);
    let suggested = Vec::from_iter(quoted.filter_map(|it| it.strip_prefix("shardstore ")));
    let expected = Vec::from_iter(expected.iter().map(|it| it.replace("--store .", STORE)));
    assert_eq!(suggested, expected, "{text}");
    for command in suggested {
        let ran = in_bash(sandbox, &format!("shardstore {command}"));
        assert!(matches!(ran.status, Some(0 | 1)), "{command}: {}", ran.stderr);
    }
}

/// A store with two revisions of `org/m`, and their selectors. The first has the tag `best`.
fn with_two_revisions() -> (Sandbox, [String; 2]) {
    let sandbox = Sandbox::new();
    let selectors = [(1, "--tag best"), (2, "")].map(|(seed, flags)| {
        Model::new(seed, 1, 32).save(&sandbox.path(&format!("v{seed}")), 2);
        let line = format!("shardstore commit v{seed} org/m {flags} --json {STORE}");
        let report = in_bash(&sandbox, &line).ends_with(0).json();
        format!("org/m@{:.12}", report["revision"].as_str().unwrap())
    });
    (sandbox, selectors)
}

#[test]
fn what_is_not_found_can_be_listed() {
    let (sandbox, _) = with_two_revisions();
    let tensors = "show org/m@best --tensors --store .";
    for (line, expected) in [
        ("show zzz", "list --store ."),
        ("show org/m@key=value", "log org/m --store ."),
        ("cat org/m@best zzz", "show org/m@best --store ."),
        ("checkout org/m~1 out --include zzz", "show org/m~1 --store ."),
        ("export org/m@best out --tensors zzz", tensors),
        ("diff org/m@best ./v2 --tensors zzz", tensors),
    ] {
        assert_suggests(&sandbox, line, &[expected]);
    }
}

#[test]
fn a_tag_that_is_in_the_way_can_be_moved_or_removed() {
    let (sandbox, [first, second]) = with_two_revisions();
    let log = "log org/m --tag best --store .";
    assert_suggests(&sandbox, "tag org/m best --expect org/m", &[log]);
    assert_suggests(&sandbox, "tag org/m best", &[&format!("tag {second} best --force --store .")]);
    assert_suggests(&sandbox, "forget org/m@best", &["untag org/m best --store ."]);
    assert_suggests(&sandbox, &format!("tag {first} best"), &[]);
    assert_suggests(&sandbox, "commit v2 org/m --tag best", &["tag org/m best --force --store ."]);
}

#[test]
fn forgetting_can_be_undone_or_finished() {
    let (sandbox, [_, second]) = with_two_revisions();
    let (undo, gc) = (format!("forget --undo {second} --store ."), "gc --store .");
    let forget = || in_bash(&sandbox, &format!("shardstore forget {second} {STORE}")).ends_with(0);
    forget().says(&undo.replace("--store .", STORE)).says(&gc.replace("--store .", STORE));
    assert_suggests(&sandbox, &format!("show {second}"), &[&undo]);
    forget();
    assert_suggests(&sandbox, "stats", &[gc]);
}

#[test]
fn a_copy_names_the_store_that_has_the_problem() {
    let (sandbox, [_, second]) = with_two_revisions();
    sandbox.ok("commit v1 org/m --tag best -m other --store there");
    assert_suggests(&sandbox, "pull there zzz", &["list --store there"]);
    assert_suggests(&sandbox, "push zzz there", &["list --store ."]);
    assert_suggests(&sandbox, "tag org/m best --force", &[]);
    let force = format!("tag {second} best --force --store there");
    assert_suggests(&sandbox, "push org/m there", &["log org/m --tag best --store there", &force]);
}

#[test]
fn damage_can_be_looked_into_and_repaired() {
    let (sandbox, _) = with_two_revisions();
    let packs = sandbox.path("Ana's store/packs");
    for (path, mut bytes) in read_tree(&packs) {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::remove_file(packs.join(&path)).unwrap();
        write_file(&packs.join(path), bytes);
    }
    assert_suggests(&sandbox, "checkout org/m out", &["verify --store .", "repair --store ."]);
    assert_suggests(&sandbox, "protect", &["protect --parity 2% --store ."]);
}

#[test]
fn the_default_store_is_not_spelled_out() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 32), "v1", "m");
    sandbox.run("show m@key=value").ends_with(2).says("`shardstore log m`");
}
