//! How many requests are made, and how many bytes move.

use std::collections::HashSet;

use shardstore_fixtures::{Model, copy_tree};

use super::machine::{Machine, dense_model, on_the_wire};
use super::proxy::{Fault, Request};
use crate::golden::{assert_has_steps, golden, recipes_in};

fn packs_touched(requests: &[Request], method: &str) -> HashSet<String> {
    let touching = requests.iter().filter(|it| it.is(method, "/packs/"));
    touching.map(|it| it.line().replace(method, "")).collect()
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_sparse_step_moves_about_its_patch() {
    let (trainer, first) = (Machine::new(), Model::new(1, 3, 1024));
    let (server, second) = (trainer.other().with_read_only_keys(), first.stepped(0.005, 2));
    let (push, pull) = ("--store own push m BUCKET", "--store own pull BUCKET m");
    trainer.commit(&first, "m --store own");
    trainer.ok(push);
    server.ok(pull);
    trainer.commit(&second, "m --store own");
    for moved in [trainer.requests_of(push), server.requests_of(pull)] {
        let share = on_the_wire(&moved) as f64 / second.bytes() as f64;
        assert!(share <= 0.012 && moved.len() <= 24, "{share} in {moved:#?}");
    }
    server.assert_checks_out("m --store own", &second);

    let mirror = trainer.other();
    let requests = mirror.requests_of("push m BUCKET-mirror --all");
    assert!(requests.len() <= 85, "{} requests", requests.len());
    mirror.assert_checks_out("m --store BUCKET-mirror", &second);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_cold_checkout_makes_one_request_per_4_mib_and_a_few_more() {
    let (machine, model) = (Machine::new(), dense_model(1, 96));
    machine.commit(&model, "m");
    let requests = machine.other().requests_of("checkout m out");
    let fetched = on_the_wire(&requests);
    assert!(fetched < model.bytes() * 101 / 100, "{fetched}");
    assert!(requests.len() as u64 <= fetched / (4 << 20) + 4, "{requests:#?}");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn many_unchanged_shards_cost_no_request_each() {
    let (machine, model) = (Machine::new(), Model::new(1, 12, 16));
    model.save(&machine.path("saved"), 40);
    machine.ok("--store own commit saved m");
    machine.ok("--store own push m BUCKET");
    let requests = machine.requests_of("--store own push m BUCKET");
    assert!(requests.len() <= 17, "{requests:#?}");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_new_machine_touches_only_the_packs_of_its_revision() {
    let machine = Machine::new();
    dense_model(1, 1).save(&machine.path("wanted"), 2);
    let own = packs_touched(&machine.requests_of("commit wanted m"), "PUT");
    (2..5).for_each(|seed| _ = machine.commit(&Model::new(seed, 1, 16), &format!("other{seed}")));
    for line in ["checkout m out", "--store own pull BUCKET m"] {
        let requests = machine.other().requests_of(line);
        assert_eq!(packs_touched(&requests, "GET"), own, "{line}");
        assert!(!requests.iter().any(|it| it.is("LIST", "packs")), "{line}");
        // One for the pack of tables and lists, and two for that of chunks.
        assert_eq!(requests.iter().filter(|it| it.is("GET", "/packs/")).count(), 3, "{line}");
    }
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn hints_that_are_stale_or_missing_cost_only_requests() {
    let (machine, first) = (Machine::new(), Model::new(1, 2, 128));
    let second = first.stepped(1.0, 2);
    machine.commit(&first, "m");
    machine.commit(&second, "m");
    machine.ok("forget m~1");
    machine.hold("gc --thorough", 0, |it| it.is("PUT", "/hints/")).kill();
    machine.other().assert_checks_out("m", &second);
    let puller = machine.other();
    puller.ok("--store own pull BUCKET m");
    puller.assert_checks_out("m --store own", &second);

    let unhinted = machine.other();
    unhinted.proxy.spoil(|it| it.is("GET", "/hints/").then_some(Fault::Status(404)));
    unhinted.assert_checks_out("m", &second);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn gc_renews_the_hints() {
    let (machine, first) = (Machine::new(), Model::new(1, 2, 128));
    machine.commit(&first, "m");
    machine.commit(&first.stepped(1.0, 2), "m");
    machine.ok("forget m~1");
    machine.ok("gc --thorough");
    let requests = machine.other().requests_of("checkout m out");
    assert!(!requests.iter().any(|it| it.is("LIST", "packs")), "{requests:#?}");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_delta_commit_fetches_the_bases_of_what_changed_and_merges_the_requests() {
    let (machine, first) = (Machine::new(), Model::new(1, 6, 512));
    machine.commit(&first, "m");
    let reads_for = |model: &Model, name: &str| {
        let new = machine.other();
        let report = new.commit(model, name);
        let mut reads = new.proxy.take();
        reads.retain(|it| it.is("GET", "/packs/"));
        new.assert_checks_out(name, model);
        assert!(reads.len() <= 16 && report["delta_bytes"].as_u64() > Some(0), "{reads:#?}");
        on_the_wire(&reads)
    };
    let second = first.stepped(1.0, 2);
    assert!(reads_for(&second, "m") < first.bytes());
    let mut third = second.clone();
    third.tensors[5] = second.stepped(1.0, 3).tensors[5].clone();
    assert!(reads_for(&third, "m") < first.bytes() / 4);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn moments_are_predicted_in_a_bucket_and_travel_as_recipes() {
    let (trainer, steps) = (Machine::new(), 100..104);
    let reader = trainer.other().with_read_only_keys();
    for machine in [&trainer, &reader] {
        copy_tree(&golden("adam-files"), &machine.path("files"));
    }
    for step in steps.clone() {
        trainer.ok(&format!("commit files/step-{step} run --meta step={step}"));
    }
    assert_has_steps(&reader, steps.rev());
    reader.ok("--store own pull BUCKET run --all");
    assert_eq!(recipes_in(&reader.path("own")), recipes_in(&golden("adam")));
}
