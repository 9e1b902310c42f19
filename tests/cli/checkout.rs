//! Checkouts into folders that already hold something.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::json;
use shardstore_fixtures::{Model, assert_same_tree, copy_tree, read_tree, write_file};

use crate::sandbox::Sandbox;

/// `m@v1` in one file and with a sub-folder, `m@v2` in two shards, and `out` holding `m@v1`.
fn deployed() -> Sandbox {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 2, 64));
    model.save(&sandbox.path("v1"), 1);
    write_file(&sandbox.path("v1/extra/old.txt"), "old");
    sandbox.ok("commit v1 m --tag v1");
    sandbox.commit(&model.stepped(1.0, 2), "v2", "m --tag v2");
    sandbox.ok("checkout m@v1 out");
    sandbox
}

#[test]
fn switching_removes_the_old_layout_and_keeps_unrelated_files() {
    let sandbox = deployed();
    let inode = || sandbox.path("out/config.json").metadata().unwrap().ino();
    let config = inode();
    write_file(&sandbox.path("out/notes/mine.txt"), "mine");
    assert_eq!(
        sandbox.json("checkout m@v2 out")["removed"],
        json!(["extra/old.txt", "model.safetensors"])
    );
    assert_eq!(inode(), config);
    assert!(!sandbox.path("out/extra").exists());

    write_file(&sandbox.path("v2/notes/mine.txt"), "mine");
    assert_same_tree(&sandbox.path("v2"), &sandbox.path("out"));
    sandbox.ok("checkout m@v1 out");
    fs::remove_dir_all(sandbox.path("out/notes")).unwrap();
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("out"));
}

#[test]
fn a_folder_that_is_right_is_not_written_to() {
    let sandbox = deployed();
    let report = sandbox.json("checkout m@v1 out");
    assert_eq!((&report["changed"], &report["written_bytes"]), (&json!(false), &json!(0)));

    fs::remove_file(sandbox.path("out/extra/old.txt")).unwrap();
    fs::set_permissions(sandbox.path("out/config.json"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(sandbox.json("checkout m@v1 out")["written_bytes"], 3);
    assert_eq!(sandbox.path("out/config.json").metadata().unwrap().mode() & 0o111, 0);
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("out"));
}

#[test]
fn what_the_store_has_no_copy_of_stops_it_until_forced() {
    type Obstruct = fn(&Sandbox);
    let obstacles: [(&str, Obstruct); 5] = [
        ("config.json", |sandbox| write_file(&sandbox.path("out/config.json"), "{}")),
        // One bit of the weights, and a loader would prefer the file to the new shards.
        ("model.safetensors", |sandbox| {
            let mut bytes = fs::read(sandbox.path("out/model.safetensors")).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            write_file(&sandbox.path("out/model.safetensors"), bytes);
        }),
        ("model-00001-of-00009.safetensors", |sandbox| {
            write_file(&sandbox.path("out/model-00001-of-00009.safetensors"), "x")
        }),
        ("model.safetensors.index.json/x", |sandbox| {
            write_file(&sandbox.path("out/model.safetensors.index.json/x"), "x")
        }),
        ("model.safetensors.index.json", |sandbox| {
            symlink("../v1/config.json", sandbox.path("out/model.safetensors.index.json")).unwrap();
        }),
    ];
    for (path, obstruct) in obstacles {
        let sandbox = deployed();
        obstruct(&sandbox);
        let before = read_tree(&sandbox.path("out"));
        sandbox
            .run("checkout m@v2 out")
            .ends_with(2)
            .says(&format!("in the way: {path}\n"))
            .says("--force");
        assert!(read_tree(&sandbox.path("out")) == before, "{path}");
        sandbox.ok("checkout m@v2 out --force");
        assert_same_tree(&sandbox.path("v2"), &sandbox.path("out"));
        sandbox.assert_checks_out("m@v1", "v1");
    }
}

#[test]
fn the_files_of_another_model_are_in_the_way_and_are_said_to_be_stored() {
    let sandbox = deployed();
    sandbox.ok("commit v2 other");
    let refusal = sandbox.run("checkout other out");
    refusal.ends_with(2).says("in the way: model.safetensors").says("is stored in m@");
}

#[test]
fn a_folder_moves_on_from_a_forgotten_revision_unless_it_was_edited() {
    for (is_collected, is_edited) in [(false, false), (true, false), (true, true)] {
        let sandbox = deployed();
        sandbox.ok("untag m v1");
        sandbox.ok("forget m~1");
        if is_collected {
            sandbox.ok("gc --thorough");
        }
        if is_edited {
            let mut bytes = fs::read(sandbox.path("out/model.safetensors")).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            write_file(&sandbox.path("out/model.safetensors"), bytes);
            sandbox.run("checkout m out").ends_with(2).says("in the way: model.safetensors");
        } else {
            sandbox.ok("checkout m out");
            assert!(read_tree(&sandbox.path("out")) == read_tree(&sandbox.path("v2")));
        }
    }
}

#[test]
fn salvage_never_deletes_what_the_store_cannot_give_back() {
    let packs = read_tree(&deployed().path("store/packs")).len();
    for (number, wanted) in (0..packs).flat_map(|number| [(number, "m@v1"), (number, "m")]) {
        let sandbox = deployed();
        let mut packs = Vec::from_iter(read_tree(&sandbox.path("store/packs")));
        packs.sort_by_key(|(_, bytes)| bytes.len());
        fs::remove_file(sandbox.path("store/packs").join(&packs[number].0)).unwrap();
        let is_whole = sandbox.run(&format!("checkout {wanted} probe")).status == Some(0);
        sandbox.run(&format!("checkout {wanted} out --force --skip-damaged"));
        sandbox.run("checkout m@v1 again --skip-damaged");
        let [before, after, again] = ["v1", "out", "again"].map(|it| read_tree(&sandbox.path(it)));
        match wanted {
            "m@v1" => assert!(after == before, "pack {number}"),
            // With a whole revision to put there, `--force` does as it is told.
            _ if is_whole => {}
            _ => {
                let is_safe = |bytes| after.values().chain(again.values()).any(|it| it == bytes);
                assert!(before.values().all(is_safe), "pack {number}");
            }
        }
    }
}

#[test]
fn links_in_the_folder_are_not_followed() {
    let sandbox = deployed();
    write_file(&sandbox.path("elsewhere/old.txt"), "theirs");
    fs::remove_dir_all(sandbox.path("out/extra")).unwrap();
    symlink("../elsewhere", sandbox.path("out/extra")).unwrap();
    symlink("../elsewhere", sandbox.path("out/.shardstore-staging")).unwrap();
    sandbox.run("checkout m@v1 out").ends_with(2).says("in the way: extra");
    sandbox.ok("checkout m@v1 out --force");
    assert_eq!(
        read_tree(&sandbox.path("elsewhere")),
        [("old.txt".into(), b"theirs".into())].into()
    );
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("out"));
}

#[test]
fn include_takes_some_files_and_never_leaves_two_revisions_mixed() {
    let sandbox = deployed();
    let names = |folder: &str| Vec::from_iter(read_tree(&sandbox.path(folder)).into_keys());
    sandbox.ok("checkout m@v2 part --include *.json --exclude *.index.json");
    assert_eq!(names("part"), ["config.json", "tokenizer.json"]);
    assert_eq!(sandbox.json("checkout m@v1 out --include config.json")["changed"], false);
    sandbox.ok("checkout m@v2 out --include *.index.json");
    assert_eq!(names("out"), ["config.json", "model.safetensors.index.json", "tokenizer.json"]);
    sandbox
        .run("checkout m@v2 part --include confg.json")
        .ends_with(2)
        .says("did you mean config.json");
}

#[test]
fn an_unfinished_switch_is_refused_by_check_and_finished_by_checkout() {
    let sandbox = deployed();
    write_file(&sandbox.path("out/.shardstore-checkout-unfinished"), "");
    sandbox.run("check out").ends_with(1);
    sandbox.run("commit out m").ends_with(1);
    assert_eq!(sandbox.json("checkout m@v1 out")["changed"], true);
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("out"));
}

#[test]
fn a_checkout_that_ran_out_of_room_goes_on_where_it_stopped() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 3, 512));
    model.save(&sandbox.path("v1"), 1);
    sandbox.ok("commit v1 m");
    sandbox.run_with_file_limit("checkout m out", 6 << 20).ends_with(2).says("free some space");
    assert!(!sandbox.path("out").exists());

    // What it left is not trusted.
    let staged = read_tree(&sandbox.path(".out.shardstore-staging"));
    let (name, bytes) = staged.iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    write_file(
        &sandbox.path(".out.shardstore-staging").join(name),
        [b"wrong", &bytes[5..]].concat(),
    );
    let written = sandbox.json("checkout m out")["written_bytes"].as_u64().unwrap();
    assert!(written < model.bytes() - (4 << 20), "{written}");
    assert_same_tree(&sandbox.path("v1"), &sandbox.path("out"));
    assert!(!sandbox.path(".out.shardstore-staging").exists());
}

#[test]
fn a_revision_larger_than_the_disk_is_refused_before_any_write() {
    let sandbox = deployed();
    sandbox.forge_revision("m", |revision| revision["files"][0]["size"] = json!(1u64 << 59));
    let refused = sandbox.run("checkout m big --json").ends_with(2).says("hint: free 576 PB");
    assert_eq!(refused.json()["error"]["code"], "no_space");
    assert!(!sandbox.path("big").exists() && !sandbox.path(".big.shardstore-staging").exists());
}

#[test]
fn a_stored_path_cannot_leave_the_folder() {
    for path in
        ["../escaped", "/escaped", "a/../../escaped", ".git/config", ".shardstore-staging/x"]
    {
        let sandbox = deployed();
        sandbox.forge_revision("m", |revision| revision["files"][0]["path"] = json!(path));
        sandbox.run("checkout m deep/new --force").ends_with(1).says("is not allowed");
        assert!(!sandbox.path("deep").exists());
    }
}

#[test]
fn the_store_itself_is_never_a_target() {
    let sandbox = deployed();
    copy_tree(&sandbox.path("v1/extra"), &sandbox.path("odd/store"));
    sandbox.ok("commit odd odd");
    sandbox.run("checkout m store/packs --force").ends_with(2).says("one inside the other");
    sandbox.run("checkout odd . --force").ends_with(2).says("one inside the other");
    sandbox.run("checkout m v1/config.json").ends_with(2).says("no folder");
    sandbox.ok("verify");
}

#[test]
fn checkouts_into_one_folder_take_turns() {
    let sandbox = deployed();
    let start =
        |turn| sandbox.command(&format!("checkout m@v{} shared", 1 + turn % 2)).output().unwrap();
    std::thread::scope(|scope| {
        let runs: Vec<_> = (0..6).map(|turn| scope.spawn(move || start(turn))).collect();
        runs.into_iter()
            .for_each(|run| _ = crate::sandbox::Ran::from(run.join().unwrap()).ends_with(0));
    });
    let result = read_tree(&sandbox.path("shared"));
    assert!(["v1", "v2"].iter().any(|source| read_tree(&sandbox.path(source)) == result));
}
