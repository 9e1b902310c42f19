//! The commands on a store in a bucket, from one machine and from several.

use std::io::{BufRead, BufReader};

use serde_json::json;
use shardstore_fixtures::Model;

use super::machine::{Machine, dense_model};
use super::proxy::Fault;
use crate::sandbox::{Ran, start};

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn every_command_says_of_a_bucket_what_it_says_of_a_folder() {
    let (machine, mut model) = (Machine::new(), Model::new(1, 2, 64));
    machine.run("list").ends_with(2).says("there is no store at s3://test/");
    for step in 0..3 {
        model = model.stepped(0.5, step);
        machine.commit(&model, &format!("Org/m+1 --tag Step+{step} --meta step={step}"));
    }
    machine.ok("--store folder pull BUCKET Org/m+1 --all");
    for line in [
        "log Org/m+1 --json",
        "log Org/m+1 --tensor *q_proj* --json",
        "show Org/m+1@step=1 --tensors --sha256 --json",
        "resolve Org/m+1~2",
        "cat Org/m+1@Step+0 config.json",
        "verify Org/m+1 --against saved",
        "diff Org/m+1~2 Org/m+1 --values --json",
        "diff Org/m+1~1 ./saved",
        "tag Org/m+1~1 best",
        "tag Org/m+1 best --force",
        "untag Org/m+1 Step+0",
        "forget Org/m+1 --keep-last 1",
        "log Org/m+1",
    ] {
        // A command that is suggested repeats the option that names the store.
        let of_folder =
            machine.ok(&format!("--store folder {line}")).replace(" --store folder", "");
        assert_eq!(machine.ok(line), of_folder, "{line}");
    }
    machine.run("list").ends_with(0).says("Org/m+1");
    machine.ok("stats");
    assert_eq!(machine.json("gc --thorough")["removed_revisions"], 1);
    assert_eq!(machine.json("repair")["ok"], true);
    machine.other().ok("verify");
    machine.other().assert_checks_out("Org/m+1@best", &model);
    assert_eq!(machine.json("unlock")["locks"], json!([]));
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_bucket_is_exported_served_and_imported_into() {
    let (machine, model) = (Machine::new(), Model::new(1, 2, 64));
    machine.commit(&model, "org/m");
    machine.ok("export org/m exported");
    assert_eq!(machine.json("diff org/m ./exported")["same_weights"], true);

    let reader = machine.other().with_read_only_keys();
    let mut server = start(reader.command("serve --listen 127.0.0.1:0"));
    let mut line = String::new();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let importer = Machine::new();
    assert!(line.contains(" at http://127.0.0.1:"), "{line}");
    let mut import = importer.command("import org/m");
    let imported = Ran::of(import.env("HF_ENDPOINT", line.trim().rsplit(' ').next().unwrap()));
    server.kill().unwrap();
    server.wait().unwrap();
    imported.ends_with(0);
    importer.assert_checks_out("org/m", &model);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn read_only_keys_read_and_are_told_that_they_cannot_write() {
    let (writer, model) = (Machine::new(), Model::new(1, 2, 64));
    writer.commit(&model, "m");
    let reader = writer.other().with_read_only_keys();
    reader.assert_checks_out("m", &model);
    for line in ["log m", "verify", "gc --dry-run", "--store own pull BUCKET m"] {
        let requests = reader.requests_of(line);
        assert!(requests.iter().all(|it| it.is("GET", "") || it.is("LIST", "")), "{requests:?}");
    }
    for line in ["tag m v1", "gc", "--store own push m BUCKET"] {
        reader.run(line).ends_with(2).says("refused the credentials: AccessDenied, when writing");
    }
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn two_machines_commit_at_once_and_both_land() {
    let one = Machine::new();
    let (two, first) = (one.other(), Model::new(1, 2, 64));
    let second = first.stepped(0.1, 2);
    first.save(&one.path("v1"), 2);
    let creating = one.hold("commit v1 m --tag one", 0, |it| it.is("PUT", "/config"));
    second.save(&two.path("v2"), 2);
    let publishing = two.hold("commit v2 m --tag two", 0, |it| it.is("PUT", "/revisions/"));
    creating.finish().ends_with(0);
    publishing.finish().ends_with(0);
    one.assert_checks_out("m@two", &second);
    two.assert_checks_out("m@one", &first);
    one.ok("verify");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn an_index_that_missed_a_gc_loses_nothing() {
    let (one, first) = (Machine::new(), Model::new(1, 2, 128));
    let (two, second) = (one.other(), first.stepped(1.0, 2));
    one.commit(&first, "m");
    one.commit(&second, "m");
    two.ok("forget m~1");
    assert!(two.json("gc --thorough")["removed_packs"].as_u64() > Some(0));
    one.assert_checks_out("m", &second);
    assert!(one.commit(&first, "again")["stored_bytes"].as_u64() > Some(first.bytes() / 20));
    one.other().assert_checks_out("again", &first);
    two.ok("verify");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_checkout_outlives_a_gc_that_moves_its_packs() {
    let (one, first) = (Machine::new(), Model::new(1, 2, 256));
    let (two, second) = (one.other(), first.stepped(1.0, 2));
    one.commit(&first, "m");
    one.commit(&second, "m");
    let checkout = one.hold("checkout m out", 0, |it| it.is("GET", "/packs/"));
    two.ok("forget m~1");
    two.ok("gc --thorough");
    checkout.finish().ends_with(0);
    shardstore_fixtures::assert_same_tree(&one.path("saved"), &one.path("out"));
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn damage_in_a_bucket_is_found_refused_repaired_and_healed() {
    let (machine, model) = (Machine::new(), dense_model(1, 4));
    machine.commit(&model, "m --store own");
    machine.proxy.spoil(|it| (it.sent > 1 << 20).then_some(Fault::Flip));
    let mut push = machine.command("--store own push m BUCKET");
    Ran::of(push.env("AWS_UNSIGNED_PAYLOAD", "true")).ends_with(0);
    machine.proxy.mend();

    let reader = machine.other().with_read_only_keys();
    reader.run("checkout m out").ends_with(1).says("is damaged");
    reader.run("--store own pull BUCKET m").ends_with(1).says("is damaged");
    machine.run("verify").ends_with(1);
    assert_eq!(machine.run("repair --json").ends_with(1).json()["lost_records"], 1);
    let moved = machine.json("--store own push m BUCKET")["transferred_bytes"].as_u64().unwrap();
    assert!(moved < model.bytes() / 2, "{moved}");
    machine.ok("verify");
    reader.assert_checks_out("m", &model);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn wrong_keys_and_places_are_named_at_once_and_no_secret_is_shown() {
    let machine = Machine::new();
    machine.commit(&Model::new(1, 1, 16), "m");
    for (name, value, code, cause) in [
        ("AWS_SECRET_ACCESS_KEY", "hunter2-secret", "access_denied", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "hunter2-key", "access_denied", "InvalidAccessKeyId"),
        ("SHARDSTORE_STORE", "s3://absent/team", "no_bucket", "does not exist"),
        (
            "SHARDSTORE_STORE",
            "s3://me:hunter2/x@test/team",
            "invalid_argument",
            "not in the address",
        ),
        ("SHARDSTORE_STORE", "s3://a\"b/team", "invalid_argument", "a bucket's name"),
        ("SHARDSTORE_STORE", "s3://test/a/../b", "invalid_argument", "illegal"),
        ("SHARDSTORE_STORE", machine.address.trim_end_matches("team"), "not_a_store", "neither"),
    ] {
        for line in ["list --json", "checkout m out --json", "commit saved m --json"] {
            machine.proxy.take();
            let ran = Ran::of(machine.command(line).env(name, value)).ends_with(2).says(cause);
            assert_eq!(ran.json()["error"]["code"], code, "{value}: {line}");
            let shown = ran.stdout + &ran.stderr;
            assert!(!shown.contains("hunter2") && !shown.contains("writer-secret"), "{shown}");
            assert!(machine.proxy.take().len() <= 5, "{value}: {line}");
        }
    }
}
