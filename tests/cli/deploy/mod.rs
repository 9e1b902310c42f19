//! Keeping a folder at a model's newest weights, on whatever filesystem it lies.

mod bare_filesystem;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use shardstore_fixtures::{Model, Tensor, assert_same_tree, read_tree, tree_size, write_file};

use self::bare_filesystem::BareFilesystem;
use crate::sandbox::{Ran, Sandbox, start};

/// Zeroes most of the largest pack, so that only a checkout that leaves it unread can succeed.
fn spoil_the_first_revision(sandbox: &Sandbox) {
    let packs = read_tree(&sandbox.path("store/packs"));
    let (name, mut bytes) = packs.into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let end = bytes.len() * 9 / 10;
    bytes[..end].fill(0);
    fs::write(sandbox.path("store/packs").join(name), bytes).unwrap();
}

#[test]
fn the_next_step_is_decoded_on_the_files_that_are_there() {
    for (shards, is_forgotten) in [(2, false), (3, false), (2, true)] {
        let (sandbox, first) = (Sandbox::new(), Model::new(1, 2, 256));
        sandbox.commit(&first, "v1", "m");
        sandbox.ok("checkout m out");
        first.stepped(0.01, 2).save(&sandbox.path("v2"), shards);
        sandbox.ok("commit v2 m");
        if is_forgotten {
            sandbox.ok("forget m~1");
        }
        spoil_the_first_revision(&sandbox);
        sandbox.ok("checkout m out");
        assert_same_tree(&sandbox.path("v2"), &sandbox.path("out"));
        sandbox.run("checkout m elsewhere").ends_with(1);
    }
}

#[test]
fn with_skip_damaged_the_last_copy_of_a_rotten_base_is_kept() {
    let (sandbox, first) = (Sandbox::new(), Model::new(1, 1, 128));
    sandbox.commit(&first, "v1", "m");
    sandbox.ok("checkout m out");
    sandbox.commit(&first.stepped(0.01, 2), "v2", "m");
    spoil_the_first_revision(&sandbox);
    let report = sandbox.run("checkout m out --skip-damaged --json").ends_with(1).json();
    let name = report["set_aside"][0].as_str().unwrap();
    let kept = fs::read(sandbox.path(&format!("out/{name}.shardstore-kept"))).unwrap();
    assert!(kept == fs::read(sandbox.path("v1").join(name)).unwrap());
}

#[test]
fn a_mirror_gets_the_shortcuts_of_a_long_run() {
    let sandbox = Sandbox::new();
    let mut model = Model { tensors: vec![Tensor::weights("w", "BF16", &[512, 512], 1)] };
    for step in 0..20 {
        model = model.stepped(0.01, step);
        model.save(&sandbox.path("v"), 1);
        sandbox.ok("commit v m");
        sandbox.ok("push m mirror");
    }
    // The mirror has the second records too, which spare a follower the larger ones.
    assert_eq!(tree_size(&sandbox.path("mirror/packs")), tree_size(&sandbox.path("store/packs")));
    sandbox.ok("--store mirror verify");
}

#[test]
fn a_file_of_a_distant_revision_is_still_recognised() {
    let sandbox = Sandbox::new();
    write_file(&sandbox.path("v0/old/only.txt"), "old");
    write_file(&sandbox.path("v0/notes.txt"), "first");
    sandbox.ok("commit v0 m");
    sandbox.ok("checkout m out");
    crate::tags::commit_revisions(&sandbox, 12);
    sandbox.ok("checkout m out");
    assert_same_tree(&sandbox.path("v"), &sandbox.path("out"));
}

#[test]
fn a_follower_switches_with_its_tag_and_outlasts_failures() {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(1, 1, 32));
    let mut held = sandbox.commit(&model, "v", "m --tag live")["revision"].clone();
    let mut command = sandbox.command("checkout m@live out --follow --interval 10ms --json --exec");
    // With --json this output goes to stderr. The command fails, which must not end the follower.
    command.arg(r#"cd "$SHARDSTORE_FOLDER" && echo "ran $SHARDSTORE_PREVIOUS $SHARDSTORE_REVISION"; exit 3"#);
    let mut follower = start(command);
    let mut reports = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut remarks = BufReader::new(follower.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut next_remark = |text: &str| {
        let line = remarks.next().unwrap();
        assert!(line.contains(text), "no {text:?} in {line}");
    };
    let mut previous = String::new();
    for step in 1..5 {
        let report: Value = serde_json::from_str(&reports.next().unwrap()).unwrap();
        assert_eq!(report["revision"], held);
        next_remark(&format!("ran {previous} {}", held.as_str().unwrap()));
        next_remark("--exec failed");
        assert_same_tree(&sandbox.path("v"), &sandbox.path("out"));
        previous = held.as_str().unwrap().into();

        model = model.stepped(0.01, step);
        held = sandbox.commit(&model, "v", "m")["revision"].clone();
        if step == 1 {
            let config = fs::read(sandbox.path("out/config.json")).unwrap();
            fs::write(sandbox.path("out/config.json"), "edited").unwrap();
            sandbox.ok("tag m live --force");
            next_remark("in the way: config.json; will try again");
            next_remark("hint");
            write_file(&sandbox.path("config.json"), config);
            fs::rename(sandbox.path("config.json"), sandbox.path("out/config.json")).unwrap();
        } else {
            // The follower is so slow that the revision in its folder is forgotten, or even gone.
            kill_process(Pid::from_child(&follower), Signal::STOP).unwrap();
            let lines = ["tag m live --force", "forget m~1", "gc --thorough"];
            lines[..step as usize - 1].iter().for_each(|line| _ = sandbox.ok(line));
            kill_process(Pid::from_child(&follower), Signal::CONT).unwrap();
        }
    }
    reports.next().unwrap();
    kill_process(Pid::from_child(&follower), Signal::TERM).unwrap();
    assert!(follower.wait().unwrap().success());
    sandbox.run("checkout m@absent out --follow").ends_with(2).says("no revision");
    sandbox.run("checkout m out --exec true").ends_with(2).says("--follow");
}

#[test]
#[ignore = "needs the mounts of scripts/test-filesystems"]
fn a_filesystem_without_links_or_careful_renames_takes_checkouts_and_exports() {
    let (sandbox, model) = (Sandbox::new(), Model::new(1, 2, 64));
    let _mounted = BareFilesystem::mount(&sandbox.path("backing"), &sandbox.path("bare"));
    write_file(&sandbox.path("bare/probe"), "");
    assert!(fs::hard_link(sandbox.path("bare/probe"), sandbox.path("bare/link")).is_err());
    let (cwd, flags) = (rustix::fs::CWD, rustix::fs::RenameFlags::NOREPLACE);
    let (from, to) = (sandbox.path("bare/probe"), sandbox.path("bare/moved"));
    assert!(rustix::fs::renameat_with(cwd, &from, cwd, &to, flags).is_err());
    fs::remove_file(from).unwrap();

    write_file(&sandbox.path("v1/extra/notes.txt"), "notes");
    sandbox.commit(&model, "v1", "m --tag v1");
    sandbox.commit(&model.stepped(0.01, 2), "v2", "m --tag v2");
    for version in ["v1", "v2", "v1"] {
        sandbox.ok(&format!("checkout m@{version} bare/out"));
        assert_same_tree(&sandbox.path(version), &sandbox.path("backing/out"));
    }
    fs::create_dir(sandbox.path("bare/empty")).unwrap();
    sandbox.ok("export m exported");
    for folder in ["new", "empty"] {
        sandbox.ok(&format!("export m bare/{folder}"));
        assert_same_tree(&sandbox.path("exported"), &sandbox.path("backing").join(folder));
    }
    assert_eq!(fs::read_dir(sandbox.path("backing")).unwrap().count(), 3);
}

#[test]
#[ignore = "needs the mounts of scripts/test-filesystems"]
fn unchanged_tensors_share_their_blocks_where_the_filesystem_can() {
    let mounts =
        std::env::var("SHARDSTORE_TEST_REFLINK").expect("scripts/test-filesystems sets it");
    for mount in mounts.split(':') {
        let (sandbox, first) = (Sandbox::new(), Model::new(1, 4, 512));
        let mut second = first.clone();
        second.tensors[3] = first.tensors[3].stepped(1.0, 2);
        for (model, name) in [(&first, "v1"), (&second, "v2")] {
            model.save(&sandbox.path(name), 1);
            sandbox.ok(&format!("commit {name} m --tag {name}"));
        }
        let scratch = tempfile::TempDir::new_in(mount).unwrap();
        let (out, kept) = (scratch.path().join("out"), scratch.path().join("kept"));
        let check_out = |line| Ran::of(sandbox.command(line).arg(&out)).ends_with(0).json();
        let free = || {
            Ran::of(Command::new("sync").arg("-f").arg(mount)).ends_with(0);
            rustix::fs::statvfs(mount).map(|it| it.f_bfree * it.f_frsize).unwrap()
        };
        check_out("checkout --json m@v1");
        // This stands for a server that keeps the old file open.
        fs::hard_link(out.join("model.safetensors"), &kept).unwrap();
        let (free_before, report) = (free(), check_out("checkout --json m@v2"));
        assert_same_tree(&sandbox.path("v2"), &out);
        assert_eq!(
            fs::read(kept).unwrap(),
            fs::read(sandbox.path("v1/model.safetensors")).unwrap()
        );
        let changed = second.tensors[3].bytes.len() as u64;
        assert_eq!(report["written_bytes"], changed);
        assert!(report["shared_bytes"].as_u64().unwrap() >= first.bytes() - changed);
        assert!(free_before.saturating_sub(free()) < first.bytes() / 4, "{mount}");
    }
}
