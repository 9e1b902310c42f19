//! A store that a release wrote opens whole, and takes more.

use serde_json::Value;
use shardstore_fixtures::{Model, copy_tree};

use crate::release::{Release, Stored, assert_whole, in_repository, todays_binary};
use crate::sandbox::Sandbox;

pub fn config_of(sandbox: &Sandbox, store: &str) -> Value {
    serde_json::from_slice(&std::fs::read(sandbox.path(store).join("config")).unwrap()).unwrap()
}

/// Has today's code write in each way that it can, and adds what it stores to `revisions`.
pub fn write_more(sandbox: &Sandbox, revisions: &mut Vec<Stored>) {
    // Today's code may read these folders otherwise than the release did.
    let mut commit = |folder: &str, rest: &str| {
        revisions.push(Stored::of(&sandbox.json(&format!("commit {folder} {rest}")), folder));
    };
    commit("dcp", "dcp --meta again=yes");
    commit("old-torch", "old-torch --meta again=yes");
    copy_tree(&in_repository("crates/formats/tests/fixtures"), &sandbox.path("every-format"));
    // An upgraded store codes these as recipes, which 3394e77 cannot read.
    for split in ["rows-2", "columns-3", "grid-4"] {
        commit(&format!("every-format/checkpoints/dcp-{split}"), "split");
    }
    commit("every-format", "every-format --allow-broken");

    let mut model = Model::new(1, 1, 32);
    for step in [25, 30, 35] {
        model = model.stepped(0.5, step);
        model.save(&sandbox.path(&format!("checkpoint-{step}")), 2);
    }
    let reports = sandbox.json("commit --each checkpoint-25 checkpoint-30 checkpoint-35 run");
    revisions.push(Stored::of(&reports[2], "checkpoint-35"));
    sandbox.ok("tag run today");
    sandbox.ok("forget run@step=25");
    sandbox.ok("forget run@step=30 --files config.json");
    revisions.push(Stored {
        without: vec!["config.json".into()],
        ..Stored::of(&sandbox.json("resolve run@step=30"), "checkpoint-30")
    });
}

fn assert_opens_whole_and_takes_more(release: &Release, sandbox: &Sandbox) {
    let mut revisions = release.revisions();
    assert_whole(sandbox, todays_binary(), &revisions);
    for (tag, folder) in [("Org/llama@v1", "base"), ("formats@gguf", "gguf")] {
        sandbox.assert_checks_out(tag, folder);
    }
    for stored in revisions.iter().filter(|it| it.forgotten) {
        sandbox.ok(&format!("forget --undo {}", stored.revision));
        sandbox.assert_checks_out(&stored.revision, &stored.folder);
        sandbox.ok(&format!("forget {}", stored.revision));
    }
    assert_eq!(sandbox.json("commit tuned copy")["new_tensors"], 0);

    write_more(sandbox, &mut revisions);
    // The release and today's code have each forgotten one revision and thinned another.
    assert_eq!(sandbox.json("gc --thorough")["removed_revisions"], 4);
    sandbox.ok("repair");
    assert_whole(sandbox, todays_binary(), &revisions);
}

#[test]
fn a_released_store_opens_whole_and_takes_more() {
    for release in Release::all() {
        let sandbox = release.sandbox();
        let before = config_of(&sandbox, "store");
        sandbox.ok("upgrade --dry-run");
        assert_opens_whole_and_takes_more(&release, &sandbox);
        assert_eq!(config_of(&sandbox, "store"), before, "only `upgrade` may change the config");
    }
}

#[test]
fn an_upgraded_store_has_the_features_of_a_new_one_and_is_whole() {
    for release in Release::all() {
        let sandbox = release.upgraded_sandbox();
        assert_opens_whole_and_takes_more(&release, &sandbox);
        sandbox.ok("commit base base --store new");
        assert_eq!(
            config_of(&sandbox, "store")["features"],
            config_of(&sandbox, "new")["features"]
        );
    }
}
