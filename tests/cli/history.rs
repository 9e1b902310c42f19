//! Naming revisions, pinning them, and looking around.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use shardstore_fixtures::{Model, tree_size, write_file};

use crate::sandbox::{Ran, Sandbox};

/// Three revisions of `org/m`, of which the second changes only the embedding. Gives their ids.
fn three_revisions() -> (Sandbox, Vec<String>) {
    let (sandbox, first) = (Sandbox::new(), Model::new(1, 2, 32));
    let mut second = first.clone();
    second.tensors[0] = first.tensors[0].stepped(1.0, 2);
    let third = second.stepped(1.0, 3);
    let commits = [
        (first, "--tag v1 --meta step=1 --meta run=a -m first"),
        (second, "--meta step=2 --meta run=a"),
        (third, "--meta step=3"),
    ];
    let ids = commits.map(|(model, rest)| {
        sandbox.commit(&model, "v", &format!("org/m {rest}"))["revision"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    (sandbox, ids.into())
}

fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

#[test]
fn every_kind_of_selector_finds_its_revision() {
    let (sandbox, ids) = three_revisions();
    let (in_full, in_capitals) =
        (format!("@{}", ids[1]), format!("@{}", ids[1][..8].to_uppercase()));
    let selectors = [
        ("", 2),
        ("~0", 2),
        ("~2", 0),
        ("@v1", 0),
        ("@step=2", 1),
        ("@run=a", 1),
        (&in_full, 1),
        (&in_capitals, 1),
        (&format!("{in_full}~1"), 0),
    ];
    for (selector, position) in selectors {
        assert_eq!(
            sandbox.ok(&format!("resolve org/m{selector}")).trim(),
            ids[position],
            "{selector}"
        );
    }
}

#[test]
fn an_unknown_revision_suggests_near_ones() {
    let (sandbox, ids) = three_revisions();
    let (short, suggested) =
        (format!("org/m@{}", &ids[0][..6]), format!("org/m@{}", &ids[0][..12]));
    let misses = [
        ("org/n", "org/m"),
        ("org/m@v2", "org/m@v1"),
        ("org/m~3", "org/m~2"),
        ("org/m@stp=2", "org/m@step=2"),
        (&short, &suggested),
    ];
    for (selector, near) in misses {
        sandbox.run(&format!("show {selector}")).ends_with(2).says(&format!("did you mean {near}"));
    }
    sandbox.run("show org/m~x").ends_with(2).says("followed by a number");
    sandbox.run("cat org/m config.jsn").ends_with(2).says("did you mean config.json");
}

#[test]
fn digits_that_fit_two_revisions_list_both() {
    let (sandbox, ids) = three_revisions();
    let twin = format!("{}{}", &ids[0][..8], "0".repeat(56));
    write_file(&sandbox.path(&format!("store/models/org=m/revisions/{:020}-{twin}", 1)), "");
    sandbox
        .run(&format!("show org/m@{}", &ids[0][..8]))
        .ends_with(2)
        .says("matches 2 revisions")
        .says(&ids[0])
        .says(&twin);
}

#[test]
fn a_tag_moves_only_when_told_to() {
    let (sandbox, ids) = three_revisions();
    sandbox.run("tag org/m v1").ends_with(2).says("--force");
    sandbox.run("commit v org/m -m again --tag v1").ends_with(2).says("already pins");
    assert_eq!(sandbox.json("log org/m").as_array().unwrap().len(), 3);
    sandbox.run("tag org/m v1 --expect org/m~1").ends_with(2).says("not the expected");
    sandbox.run("tag org/m deadbeef").ends_with(2).says("would read as an id");
    sandbox.run("tag org/m~2 v1").ends_with(0).says("already pins");

    assert_eq!(
        sandbox.json(&format!("tag org/m~1 v1 --expect {}", &ids[0][..12]))["previous"],
        ids[0]
    );
    sandbox.run("tag org/m v1 --force").ends_with(0).says(&format!("it was at {}", &ids[1][..12]));
    assert_eq!(sandbox.json("untag org/m v1")["previous"], ids[2]);
    sandbox.run("resolve org/m@v1").ends_with(2);
    sandbox.run("untag org/m v1").ends_with(2);
}

#[test]
fn the_same_files_make_a_revision_only_with_something_new_to_record() {
    let (sandbox, ids) = three_revisions();
    assert_eq!(sandbox.json("commit v org/m --meta step=3 --tag last")["created"], false);
    assert_eq!(sandbox.ok("resolve org/m@last").trim(), ids[2]);
    assert_eq!(sandbox.json("commit v org/m -m why")["created"], true);
    assert_eq!(sandbox.json("commit v org/m --meta eval=0.9")["created"], true);
}

#[test]
fn order_holds_when_the_clock_is_behind() {
    let (sandbox, _) = three_revisions();
    sandbox.forge_revision("org=m", |_| {});
    let after = sandbox.json("commit v org/m -m after")["revision"].clone();
    assert_eq!(sandbox.json("resolve org/m")["revision"], after);
}

#[test]
fn log_list_and_stats_tell_what_is_there() {
    let (sandbox, ids) = three_revisions();
    let log = sandbox.json("log org/m");
    assert_eq!(column(&log, "revision"), [&ids[2], &ids[1], &ids[0]]);
    assert_eq!((&log[2]["message"], &log[2]["tags"]), (&json!("first"), &json!(["v1"])));
    assert_eq!(log[2]["meta"], json!({ "run": "a", "step": "1" }));
    assert_eq!(log[0]["bytes"], tree_size(&sandbox.path("v")));
    assert_eq!(column(&sandbox.json("log org/m -n 1"), "revision"), [&ids[2]]);
    let changes = sandbox.json("log org/m --tensor *.q_proj.*");
    assert_eq!(column(&changes, "revision"), [&ids[2], &ids[0]]);
    assert_eq!(column(&changes, "changed_tensors"), [2, 2]);

    sandbox.ok("commit v Org/M");
    let models = sandbox.json("list");
    assert_eq!(column(&models, "model"), ["Org/M", "org/m"]);
    assert_eq!(column(&models, "revisions"), [1, 3]);
    let stats = sandbox.json("stats");
    assert_eq!(stats["bytes"], 4 * tree_size(&sandbox.path("v")));
    assert_eq!(
        stats["stored_bytes"],
        tree_size(&sandbox.path("store/packs")) + tree_size(&sandbox.path("store/models"))
    );
}

#[test]
fn show_gives_tensors_and_the_digests_that_the_hub_shows() {
    let (sandbox, _) = three_revisions();
    let shown = sandbox.json("show org/m --tensors --sha256");
    for file in shown["files"].as_array().unwrap() {
        let bytes = std::fs::read(sandbox.path("v").join(file["path"].as_str().unwrap())).unwrap();
        let digest: String =
            Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!((&file["size"], &file["sha256"]), (&json!(bytes.len()), &json!(digest)));
    }
    let fields = ["name", "set", "dtype", "shape", "file"].map(|field| &shown["tensors"][0][field]);
    assert_eq!(
        json!(fields),
        json!([
            "model.embed_tokens.weight",
            "model",
            "BF16",
            [128, 32],
            "model-00001-of-00002.safetensors"
        ])
    );
}

#[test]
fn other_peoples_text_sends_no_control_codes() {
    let (sandbox, hostile) = (Sandbox::new(), "\u{1b}[2J\u{9b}\u{202e}\u{7f}\r");
    let mut model = Model::new(1, 1, 16);
    model.tensors[0].name = hostile.into();
    model.save(&sandbox.path("v"), 2);
    write_file(&sandbox.path("v").join(format!("{hostile}.safetensors")), "");
    let commit = Ran::of(sandbox.command("commit v m --allow-broken -m").args([
        hostile,
        "--meta",
        &format!("k={hostile}"),
    ]));
    let looks = ["log m", "show m --tensors", "show m --tensors --json", "check v", "commit v m"]
        .map(|line| sandbox.run(line));
    let misuses =
        [Ran::of(sandbox.command("cat m").arg(hostile)), Ran::of(sandbox.command("").arg(hostile))];
    for Ran { stdout, stderr, .. } in [commit].into_iter().chain(looks).chain(misuses) {
        let shown = stdout + &stderr;
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{7f}', '\r']), "{shown:?}");
        assert!(shown.contains("202e"), "{shown:?}");
    }
    assert_eq!(sandbox.json("log m")[0]["message"], hostile);
}
