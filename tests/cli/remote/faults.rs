//! A network connection that fails, and a push that is killed.

use std::collections::HashSet;
use std::sync::Mutex;

use serde_json::json;
use shardstore_fixtures::Model;

use super::machine::{Machine, dense_model, on_the_wire};
use super::proxy::{Fault, Request};
use crate::sandbox::Ran;

/// Spoils every other try of each request, beginning with the first.
fn outlasts(fault: Fault) {
    let (machine, model) = (Machine::new(), Model::new(1, 1, 256));
    machine.commit(&model, "m --store own --tag v1");
    let spoilt = Mutex::new(HashSet::new());
    machine.proxy.spoil(move |request| {
        let mut spoilt = spoilt.lock().unwrap();
        (!spoilt.remove(request.line()) && spoilt.insert(request.line().to_owned()))
            .then_some(fault)
    });
    machine.ok("--store own push m BUCKET");
    machine.assert_checks_out("m@v1", &model);
    machine.proxy.mend();
    assert_eq!(machine.json("unlock")["locks"], json!([]));
    assert_eq!(machine.json("gc --thorough")["removed_packs"], 0);
    machine.ok("verify");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn reset_connections_are_outlasted() {
    outlasts(Fault::Reset);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn lost_answers_are_outlasted() {
    outlasts(Fault::LostAnswer);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn cut_bodies_are_outlasted() {
    outlasts(Fault::Cut);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_busy_server_is_outlasted() {
    outlasts(Fault::Status(503));
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_fault_that_lasts_is_named_and_not_taken_for_damage() {
    let (machine, model) = (Machine::new(), dense_model(1, 2));
    machine.commit(&model, "m");
    for (fault, cause) in
        [(Fault::Status(503), "503 Service Unavailable"), (Fault::Cut, "end of file")]
    {
        machine.proxy.spoil(move |it| it.is("GET", "/packs/").then_some(fault));
        for line in ["checkout m out", "verify", "repair", "--store own pull BUCKET m"] {
            let ran = Ran::of(machine.command(line).env("AWS_MAX_ATTEMPTS", "2")).ends_with(2);
            ran.says("cannot reach s3://test/").says(&machine.proxy.endpoint).says(cause);
        }
    }
    machine.proxy.mend();
    assert!(!machine.proxy.take().iter().any(|it| it.is("PUT", "/damage/")));
    machine.assert_checks_out("m", &model);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_listing_that_fails_is_not_an_empty_one() {
    let (machine, model) = (Machine::new(), Model::new(1, 1, 16));
    machine.commit(&model, "m");
    machine.proxy.spoil(|it| it.is("LIST", "models").then_some(Fault::Status(404)));
    machine.run("gc").ends_with(2).says("cannot reach");
    machine.proxy.mend();
    machine.assert_checks_out("m", &model);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn after_a_failure_or_a_kill_only_the_rest_is_sent() {
    let is_pack = |it: &Request| it.is("PUT", "/packs/");
    let (machine, model) = (Machine::new(), dense_model(1, 72));
    machine.commit(&model, "m --store own");
    let push = "--store own push m BUCKET";

    let passed = Mutex::new(0..1);
    machine.proxy.spoil(move |it| {
        (is_pack(it) && passed.lock().unwrap().next().is_none()).then_some(Fault::Status(503))
    });
    Ran::of(machine.command(push).env("AWS_MAX_ATTEMPTS", "2")).ends_with(2).says("503");
    assert_eq!(machine.json("unlock --dry-run")["locks"], json!([]));

    // Three uploads run at once, so the fourth begins when the first has ended.
    machine.hold(push, 3, is_pack).kill();
    machine.run("resolve m").ends_with(2);
    let landed = machine.json("gc --dry-run")["freed_bytes"].as_u64().unwrap();
    assert!(landed >= 32 << 20, "{landed}");

    let moved = machine.json(push)["transferred_bytes"].as_u64().unwrap();
    assert!(moved + landed < model.bytes() + (1 << 20), "{moved} after {landed}");
    machine.other().assert_checks_out("m", &model);
    assert_eq!(machine.json("unlock")["locks"], json!([]));
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn after_a_failed_pull_only_the_rest_is_fetched() {
    let (machine, model) = (Machine::new(), dense_model(1, 40));
    machine.proxy.take();
    machine.commit(&model, "m");
    let packs = machine.proxy.take().into_iter().filter(|it| it.is("PUT", "/packs/"));
    let last = packs.filter(|it| it.sent > 1 << 20).min_by_key(|it| it.sent).unwrap();
    let path = last.line().replace("PUT ", "");
    machine.proxy.spoil(move |it| it.is("GET", &path).then_some(Fault::Status(400)));
    let pull = "--store own pull BUCKET m";
    machine.run(pull).ends_with(2).says("400 Bad Request");
    machine.proxy.mend();
    let fetched = on_the_wire(&machine.requests_of(pull));
    assert!(fetched < model.bytes() * 2 / 3, "{fetched}");
    machine.assert_checks_out("m --store own", &model);
}
