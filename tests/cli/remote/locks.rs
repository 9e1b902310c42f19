//! Leases in a folder and in a bucket, and the lock objects of stores that have none.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use shardstore_fixtures::{Model, read_tree, write_file};

use super::machine::Machine;
use crate::sandbox::{Sandbox, end_of, start};

/// Returns once the command says that it waits for `holder`.
#[track_caller]
fn assert_waits_for(child: &mut Child, holder: &str) {
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains(holder), "{line}");
    assert!(child.try_wait().unwrap().is_none());
}

/// As an earlier version makes it on a network filesystem.
fn network_store() -> Sandbox {
    let (sandbox, id) = (Sandbox::new(), "0".repeat(32));
    let checksum = blake3::hash(format!("{id} objects").as_bytes()).to_string();
    let config =
        json!({ "format": 1, "features": [], "id": id, "lock": "objects", "checksum": checksum });
    write_file(&sandbox.path("store/config"), config.to_string());
    sandbox.commit(&Model::new(1, 1, 16), "v1", "m");
    sandbox
}

#[test]
fn a_lock_object_never_expires_and_unlock_clears_it() {
    let sandbox = network_store();
    let holder =
        json!({ "operation": "gc", "host": "far", "pid": 7, "since": "2001-01-01T00:00:00Z" });
    write_file(&sandbox.path("store/locks/store.exclusive.1"), holder.to_string());
    write_file(&sandbox.path("store/locks/.DS_Store"), "");
    let mut commit = start(sandbox.command("commit v1 n"));
    assert_waits_for(&mut commit, "gc (process 7 on far, since 2001");
    sandbox.assert_checks_out("m", "v1");
    assert_eq!(sandbox.json("unlock --host far --dry-run")["locks"].as_array().unwrap().len(), 1);
    sandbox.run("unlock").ends_with(0).says("Cleared 0 locks.").says("--host 'far'");
    assert!(commit.try_wait().unwrap().is_none());
    sandbox.run("unlock --host far").ends_with(0).says("Cleared 1 lock.");
    end_of(commit).ends_with(0);
    assert_eq!(Vec::from_iter(read_tree(&sandbox.path("store/locks")).keys()), [".DS_Store"]);
    assert!(!sandbox.path("store/index").exists());
}

#[test]
fn commits_and_gcs_that_crowd_a_network_store_all_end_well() {
    let sandbox = network_store();
    let mut crowd = Vec::new();
    for seed in 2..6 {
        Model::new(seed, 1, 64).save(&sandbox.path(&format!("v{seed}")), 2);
        crowd.push(start(sandbox.command(&format!("commit v{seed} m --tag v{seed}"))));
        crowd.push(start(sandbox.command("gc --thorough")));
    }
    crowd.into_iter().for_each(|child| _ = end_of(child).ends_with(0));
    (2..6).for_each(|seed| sandbox.assert_checks_out(&format!("m@v{seed}"), &format!("v{seed}")));
    assert_eq!(sandbox.json("unlock")["locks"], json!([]));
}

#[test]
fn unlock_leaves_the_files_of_flock() {
    let sandbox = Sandbox::new();
    sandbox.commit(&Model::new(1, 1, 16), "v1", "m");
    sandbox.run("unlock").ends_with(0).says("Cleared 0 locks.");
    assert!(sandbox.path("store/locks/store").exists());
}

/// A machine that mounts the store cannot be relied on to share `flock` with the one that exports it.
#[test]
fn gc_on_a_local_disk_waits_for_the_lease_of_another_machine_until_it_lapses() {
    let sandbox = Sandbox::new();
    let gone = sandbox.commit(&Model::new(1, 1, 16), "v1", "m");
    sandbox.ok(&format!("forget m@{}", gone["revision"].as_str().unwrap()));
    let lease = sandbox.path("store/locks/store.shared.1-3600000-far-7");
    // Its clock is years behind, and that does not count.
    let holder =
        json!({ "operation": "commit", "host": "far", "pid": 7, "since": "2001-01-01T00:00:00Z" });
    write_file(&lease, holder.to_string());
    let mut gc = start(sandbox.command("gc"));
    assert_waits_for(&mut gc, "commit (process 7 on far");
    sandbox.commit(&Model::new(2, 1, 16), "v2", "n");
    let long_ago = SystemTime::now() - Duration::from_secs(2 * 3600);
    File::open(&lease).unwrap().set_modified(long_ago).unwrap();
    end_of(gc).ends_with(0).says("Removed 1 revision");
    assert!(!lease.exists());
    sandbox.assert_checks_out("n", "v2");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn gc_waits_for_a_commit_on_another_machine_and_holds_up_no_other() {
    let (one, model) = (Machine::new(), Model::new(1, 1, 64));
    let gone = one.commit(&model, "old");
    one.ok(&format!("forget old@{}", gone["revision"].as_str().unwrap()));
    let commit = one.hold("commit saved m", 0, |it| it.is("PUT", "/revisions/"));
    let two = one.other();
    let mut gc = start(two.command("gc --thorough"));
    assert_waits_for(&mut gc, "commit (process");
    two.commit(&model, "later");
    commit.finish().ends_with(0);
    end_of(gc).ends_with(0);
    ["m", "later"].iter().for_each(|name| two.assert_checks_out(name, &model));
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_killed_commit_and_a_killed_gc_need_no_unlock() {
    let (one, model) = (Machine::new(), Model::new(1, 1, 64));
    let gone = one.commit(&model, "m");
    one.ok(&format!("forget m@{}", gone["revision"].as_str().unwrap()));
    one.hold("commit saved dead", 0, |it| it.is("PUT", "/hints/")).kill();
    one.hold("gc", 0, |it| it.is("DELETE", "/packs/")).kill();
    one.ok("commit saved n");
    let two = one.other();
    two.ok("gc");
    two.assert_checks_out("n", &model);
    assert_eq!(two.json("unlock --force")["locks"], json!([]));
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_commit_whose_lock_was_cleared_publishes_nothing() {
    let (one, model) = (Machine::new(), Model::new(1, 1, 64));
    model.save(&one.path("v1"), 2);
    let commit = one.hold("commit v1 m", 0, |it| it.is("PUT", "/hints/"));
    let two = one.other();
    two.run("unlock").ends_with(0).says("Cleared 0 locks.").says("which is running");
    two.ok("unlock --force");
    assert_eq!(two.json("gc")["stored_bytes"], 0);
    commit.finish().ends_with(2).says("lock on the store expired or was removed");
    two.run("resolve m").ends_with(2);
    one.ok("commit v1 m");
    two.assert_checks_out("m", &model);
}

#[test]
fn a_hangup_releases_the_lock_unless_it_is_ignored() {
    let sandbox = network_store();
    let holder =
        json!({ "operation": "commit", "host": "far", "pid": 7, "since": "2001-01-01T00:00:00Z" });
    for handling in ["--default-signal=HUP", "--ignore-signal=HUP"] {
        write_file(&sandbox.path("store/locks/store.shared.1"), holder.to_string());
        let mut command = sandbox.surround(Command::new("env"));
        command.arg(handling).arg(sandbox.command("").get_program()).arg("gc");
        let mut gc = start(command);
        assert_waits_for(&mut gc, "commit (process 7 on far");
        assert_eq!(read_tree(&sandbox.path("store/locks")).len(), 2);
        for _ in 0..2 {
            kill_process(Pid::from_child(&gc), Signal::HUP).unwrap();
        }
        if handling.contains("ignore") {
            sandbox.ok("unlock --host far");
            end_of(gc).ends_with(0);
        } else {
            assert_eq!(gc.wait().unwrap().code(), Some(2));
            assert_eq!(
                Vec::from_iter(read_tree(&sandbox.path("store/locks")).keys()),
                ["store.shared.1"]
            );
        }
    }
}
