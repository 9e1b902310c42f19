//! A released binary and today's, on one store. `scripts/test-releases` runs these.
//!
//! On an upgraded store the release may refuse, but it must do no harm, even where it read the
//! config before the upgrade.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use shardstore_fixtures::{Tree, read_tree, write_file};

use crate::release::{Release, Stored, assert_whole, command, todays_binary};
use crate::running::{Running, url_in};
use crate::sandbox::{Ran, Sandbox};
use crate::store::{config_of, write_more};

/// A copy of the release's store, and what it must give back by now.
struct Shared {
    sandbox: Sandbox,
    revisions: Vec<Stored>,
    old_binary: PathBuf,
}

impl Shared {
    fn new() -> Self {
        let (release, old_binary) = Release::built();
        Self { sandbox: release.sandbox(), revisions: release.revisions(), old_binary }
    }

    fn old(&self, line: &str) -> Command {
        command(&self.sandbox, &self.old_binary, line)
    }

    fn upgrade_and_write(&mut self) {
        self.sandbox.ok("upgrade");
        write_more(&self.sandbox, &mut self.revisions);
    }

    /// Keeps others from the store's lock in such a way that they hold nothing while they wait.
    fn bar_the_lock(&self) -> File {
        write_file(&self.sandbox.path("store/locks/store-gate"), "");
        let gate = File::open(self.sandbox.path("store/locks/store-gate")).unwrap();
        gate.lock().unwrap();
        gate
    }

    /// All of the store but its cache and its locks.
    fn objects(&self) -> Tree {
        let mut objects = read_tree(&self.sandbox.path("store"));
        objects.retain(|key, _| !key.starts_with("index") && !key.starts_with("locks/"));
        objects
    }

    /// Today's code finds everything, also once it has tidied up and built its index anew.
    #[track_caller]
    fn assert_unharmed(&self) {
        assert_whole(&self.sandbox, todays_binary(), &self.revisions);
        assert!(!self.objects().keys().any(|key| key.starts_with("damage/")));
        assert_eq!(self.sandbox.json("upgrade --dry-run")["added"], serde_json::json!([]));
        self.sandbox.ok("gc --thorough");
        fs::remove_dir_all(self.sandbox.path("store/index")).unwrap();
        self.sandbox.ok("verify");
    }
}

#[test]
#[ignore = "needs a released binary"]
fn a_release_keeps_its_store_after_todays_code_wrote_to_it() {
    let mut shared = Shared::new();
    write_more(&shared.sandbox, &mut shared.revisions);
    assert_whole(&shared.sandbox, &shared.old_binary, &shared.revisions);

    shared.sandbox.ok("gc");
    let run_old = |line: &str| Ran::of(shared.old(line).arg("--json")).ends_with(0).json();
    let added = Stored::of(&run_old("commit edited run"), "edited");
    run_old("forget run@step=15");
    assert_eq!(run_old("gc --thorough")["removed_revisions"], 1);
    run_old("repair");
    shared.revisions.push(added);
    shared.revisions.retain(|it| it.folder != "checkpoint-15");
    assert_whole(&shared.sandbox, &shared.old_binary, &shared.revisions);
    assert_whole(&shared.sandbox, todays_binary(), &shared.revisions);
}

#[test]
#[ignore = "needs a released binary"]
fn a_release_refuses_a_store_with_features_that_it_lacks() {
    let mut shared = Shared::new();
    Ran::of(&mut shared.old("push Org/llama other")).ends_with(0);
    let config = config_of(&shared.sandbox, "store");
    shared.upgrade_and_write();
    if config_of(&shared.sandbox, "store")["features"] == config["features"] {
        return; // This release has them all, so the test above covers it.
    }
    let before = shared.objects();
    let lines = "commit base late, commit --each checkpoint-5 run, checkout split out, \
        export split out, cat split config.json, list, log run, show split, resolve split, stats, \
        diff split~1 split, verify, tag split late, untag run today, forget split~0, \
        forget split~0 --files config.json, forget --undo run, gc --thorough, repair, unlock, \
        push split other, pull other Org/llama, push Org/llama store --store other, \
        pull store split --store other";
    for line in lines.split(", ") {
        Ran::of(&mut shared.old(line)).ends_with(2).says("upgrade shardstore");
        assert!(shared.objects() == before, "`{line}` changed the store");
    }
    shared.assert_unharmed();

    // The tests below prove something only if the store now holds what the release cannot read.
    write_file(&shared.sandbox.path("store/config"), config.to_string());
    fs::remove_dir_all(shared.sandbox.path("store/index")).unwrap();
    assert_ne!(Ran::of(&mut shared.old("verify")).status, Some(0));
}

/// The release's command has read the config, and gets the lock only after today's code has
/// upgraded the store and written to it.
fn overtaken(line: &str) -> (Shared, Ran) {
    let mut shared = Shared::new();
    Ran::of(&mut shared.old("commit edited pulled --store other")).ends_with(0);
    let gate = shared.bar_the_lock();
    let old = Running::waiting(shared.old(&format!("{line} --json")));
    old.pause();
    drop(gate);
    shared.upgrade_and_write();
    let ran = old.end();
    assert!(matches!(ran.status, Some(0..=2)), "`{line}` crashed: {}", ran.stderr);
    (shared, ran)
}

#[test]
#[ignore = "needs a released binary"]
fn a_gc_that_an_upgrade_overtook_does_no_harm() {
    overtaken("gc --thorough").0.assert_unharmed();
}

#[test]
#[ignore = "needs a released binary"]
fn a_repair_that_an_upgrade_overtook_does_no_harm() {
    overtaken("repair").0.assert_unharmed();
}

#[test]
#[ignore = "needs a released binary"]
fn a_commit_that_an_upgrade_overtook_does_no_harm() {
    // Its base is a revision that today's code made in the meantime.
    let (mut shared, ran) = overtaken("commit tuned split");
    if ran.status == Some(0) {
        shared.revisions.push(Stored::of(&ran.json(), "tuned"));
    }
    shared.assert_unharmed();
}

#[test]
#[ignore = "needs a released binary"]
fn a_pull_that_an_upgrade_overtook_does_no_harm() {
    let (shared, ran) = overtaken("pull other pulled");
    if ran.status == Some(0) {
        shared.sandbox.assert_checks_out("pulled", "edited");
    }
    shared.assert_unharmed();
}

#[test]
#[ignore = "needs a released binary"]
fn a_forget_that_an_upgrade_overtook_does_no_harm() {
    let (mut shared, ran) = overtaken("forget run@step=20 --files optimizer.pt");
    if ran.status == Some(0) {
        let thinned = Stored::of(&shared.sandbox.json("resolve run@step=20"), "checkpoint-20");
        shared.revisions.retain(|it| it.folder != thinned.folder);
        shared.revisions.push(Stored { without: vec!["optimizer.pt".into()], ..thinned });
    }
    shared.assert_unharmed();
}

#[test]
#[ignore = "needs a released binary"]
fn an_upgrade_waits_for_a_commit_that_is_under_way() {
    let mut shared = Shared::new();
    // The commit takes the store's lock, and then waits for that of the index.
    write_file(&shared.sandbox.path("store/index.lock"), "");
    let index = File::open(shared.sandbox.path("store/index.lock")).unwrap();
    index.lock().unwrap();
    let old = Running::waiting(shared.old("commit edited late --json"));
    let lacks_features = shared.sandbox.json("upgrade --dry-run")["added"][0].is_object();
    let upgrade = lacks_features.then(|| Running::waiting(shared.sandbox.command("upgrade")));
    drop(index);
    shared.revisions.push(Stored::of(&old.end().ends_with(0).json(), "edited"));
    upgrade.map(|it| it.end().ends_with(0));
    write_more(&shared.sandbox, &mut shared.revisions);
    shared.assert_unharmed();
}

#[test]
#[ignore = "needs a released binary"]
fn a_server_that_outlives_an_upgrade_sends_no_wrong_byte_and_does_no_harm() {
    let mut shared = Shared::new();
    let (_server, report) = Running::server(shared.old("serve --listen 127.0.0.1:0 --json"));
    let download = |sandbox: &Sandbox, revision: &str, path: &str| {
        let url = format!("{}/{}/{path}", url_in(&report), revision.replace('@', "/resolve/"));
        let output = sandbox.surround(Command::new("curl")).args(["-sf", &url]).output().unwrap();
        output.status.success().then_some(output.stdout)
    };
    assert!(download(&shared.sandbox, "formats@gguf", "model.gguf").is_some());

    shared.upgrade_and_write();
    // The server must then index the new packs itself.
    fs::remove_dir_all(shared.sandbox.path("store/index")).unwrap();
    for stored in &shared.revisions {
        for (path, bytes) in read_tree(&shared.sandbox.path(&stored.folder)) {
            let sent = download(&shared.sandbox, &stored.revision, &path);
            assert!(sent.is_none_or(|sent| sent == bytes), "{path} of {}", stored.revision);
        }
    }
    shared.assert_unharmed();
}
