//! Each mistake gets a message that names the cause and the next step, and leaves the store whole.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use shardstore_fixtures::{Model, noise, read_tree, write_file};

use crate::sandbox::{Ran, Sandbox, end_of, start};

type Change = fn(&Path);

/// A store that holds `v1` as `m`, and another model in `v2`.
fn with_one_revision() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 32), "v1", "m");
    Model::new(2, 1, 256).save(&sandbox.path("v2"), 2);
    sandbox
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox) {
    assert_eq!(sandbox.json("verify")["revisions"], 1);
    sandbox.assert_checks_out("m", "v1");
}

/// Starts a commit of `v2` that has listed its files and waits for the lock that is returned.
fn stalled_commit(sandbox: &Sandbox) -> (Child, File) {
    let lock = File::open(sandbox.path("store/locks/store")).unwrap();
    lock.lock().unwrap();
    let mut child = start(sandbox.command("commit v2 m"));
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("waiting for"), "{line}");
    (child, lock)
}

#[test]
fn what_is_no_plain_file_is_named() {
    let oddities: [(&str, Change); 4] = [
        ("link", |folder| symlink("nowhere", folder.join("odd")).unwrap()),
        ("loop", |folder| symlink(".", folder.join("odd")).unwrap()),
        ("FIFO", |folder| {
            rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("odd"), 0o600.into()).unwrap()
        }),
        ("UTF-8", |folder| write_file(&folder.join(OsStr::from_bytes(b"odd\xff")), "")),
    ];
    for (cause, add) in oddities {
        let sandbox = with_one_revision();
        add(&sandbox.path("v2"));
        sandbox.run("commit v2 m --allow-broken").ends_with(2).says("v2/odd").says(cause);
        assert_untouched(&sandbox);
        sandbox.ok("commit v2 m --exclude odd*");
    }
}

#[test]
fn a_missing_or_empty_source_creates_no_store() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.run("commit absent m").ends_with(2).says("absent");
    sandbox.run("commit empty m").ends_with(2).says("holds no files");
    sandbox.run("list").ends_with(2).says("there is no store").says("its first commit");
    assert!(!sandbox.path("store").exists());
}

#[test]
fn an_unreadable_file_is_named() {
    let sandbox = with_one_revision();
    fs::set_permissions(sandbox.path("v2/config.json"), fs::Permissions::from_mode(0o000)).unwrap();
    Ran::of(&mut sandbox.unprivileged("commit v2 m"))
        .ends_with(2)
        .says("v2/config.json")
        .says("ermission");
    assert_untouched(&sandbox);
}

#[test]
fn a_store_inside_the_source_is_refused_unless_it_is_excluded() {
    let sandbox = with_one_revision();
    sandbox
        .run("commit v2 m --store v2/keep/store")
        .ends_with(2)
        .says("one inside the other")
        .says("--exclude");
    assert!(!sandbox.path("v2/keep").exists());
    sandbox.ok("commit v2 m --store v2/keep/store --exclude keep");
    sandbox.run("commit store/packs m").ends_with(2).says("one inside the other");
}

#[test]
fn a_store_is_made_only_in_an_absent_or_empty_place() {
    let sandbox = with_one_revision();
    write_file(&sandbox.path("mine/config"), "[core]");
    for place in ["v2", "mine", "v2/config.json"] {
        sandbox
            .run(&format!("commit v1 m --store {place}"))
            .ends_with(2)
            .says("neither empty nor a store");
    }
    assert_eq!(read_tree(&sandbox.path("mine")).len(), 1);
    Ran::of(sandbox.command("list").env("SHARDSTORE_STORE", "")).ends_with(2).says("it is empty");
    Ran::of(sandbox.command("list --store").arg("")).ends_with(2).says("it is empty");
    Ran::of(sandbox.command("commit v1 m").env_remove("SHARDSTORE_STORE"))
        .ends_with(0)
        .says("home/.local/share/shardstore");
}

#[test]
fn a_newer_store_is_left_alone() {
    for (old, new) in
        [(r#""format":1"#, r#""format":2"#), (r#""features":["#, r#""features":["x","#)]
    {
        let sandbox = with_one_revision();
        let config = fs::read_to_string(sandbox.path("store/config")).unwrap();
        write_file(&sandbox.path("store/config"), config.replace(old, new));
        let before = read_tree(&sandbox.path("store"));
        for line in ["commit v2 m", "checkout m out", "list", "gc", "repair"] {
            sandbox.run(line).ends_with(2).says("upgrade shardstore");
        }
        assert!(read_tree(&sandbox.path("store")) == before);
    }
}

#[test]
fn a_full_disk_fails_the_commit_and_nothing_else() {
    let sandbox = with_one_revision();
    sandbox.run_with_file_limit("commit v2 m", 100 << 10).ends_with(2).says("free some space");
    assert_untouched(&sandbox);
    sandbox.ok("commit v2 m");
    sandbox.assert_checks_out("m", "v2");
    let full = File::create("/dev/full").unwrap();
    Ran::of(sandbox.command("cat m config.json").stdout(full)).ends_with(2).says("free some space");
}

#[test]
fn ctrl_c_ends_a_commit_cleanly() {
    let sandbox = with_one_revision();
    let (child, lock) = stalled_commit(&sandbox);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    end_of(child).ends_with(2).says("interrupted").says("run the same command again");
    lock.unlock().unwrap();
    assert_untouched(&sandbox);
}

#[test]
fn a_folder_that_changes_fails_the_commit() {
    let changes: [Change; 4] = [
        |folder| write_file(&folder.join("late"), "x"),
        |folder| write_file(&folder.join("model-00001-of-00002.safetensors"), "cut"),
        |folder| fs::remove_file(folder.join("config.json")).unwrap(),
        |folder| {
            write_file(
                &folder.join("config.json"),
                fs::read(folder.join("config.json")).unwrap().to_ascii_uppercase(),
            )
        },
    ];
    for change in changes {
        let sandbox = with_one_revision();
        let (child, lock) = stalled_commit(&sandbox);
        change(&sandbox.path("v2"));
        lock.unlock().unwrap();
        end_of(child).ends_with(2).says("changed while it was being read");
        assert_untouched(&sandbox);
    }
}

#[test]
fn with_json_every_failure_is_one_document() {
    let sandbox = with_one_revision();
    let failures = [
        ("show nope", "unknown_model"),
        ("commit v2 a/b/c", "invalid_argument"),
        ("commit v2 m --exclude [", "invalid_argument"),
        ("commit v2 m --base nope", "unknown_model"),
        ("commit v2 m --meta step", "usage"),
        ("commit v2", "usage"),
        ("commit v1 v2 m", "usage"),
        ("list --threads 0", "usage"),
        ("cat m config.json", "usage"),
    ];
    for (line, code) in failures {
        let error =
            &sandbox.run(&format!("{line} --json")).ends_with(2).says("error: ").json()["error"];
        assert!(error["code"] == code && error["message"].is_string(), "{line}: {error}");
    }
    assert_untouched(&sandbox);
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::new();
    write_file(&sandbox.path("v/data"), noise(1, 1 << 20));
    sandbox.ok("commit v m");
    for line in ["cat m data", "show m", "show m --json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Ran::of(sandbox.command(line).stdout(writer)).ends_with(0).stderr, "");
    }
}
