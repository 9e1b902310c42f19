//! Machines that move and follow one tag in a bucket.

use std::sync::atomic::{AtomicBool, Ordering};

use shardstore_fixtures::{Model, assert_same_tree};

use super::machine::{Machine, on_the_wire};
use super::proxy::{Fault, Request};
use crate::tags::{assert_one_of_the_movers_wins, commit_revisions};

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn of_two_machines_that_move_a_tag_one_wins_and_both_are_seen() {
    let one = Machine::new();
    let two = one.other();
    commit_revisions(&one, 3);
    (0..3).for_each(|_| assert_one_of_the_movers_wins(&[&one, &two]));

    // The first has read the tag and sent its move, which arrives after the second's.
    for (how, status, told) in
        [("--expect m@n=0", 2, "not the expected"), ("--force", 0, "at the same moment")]
    {
        one.ok("tag m@n=0 prod --force");
        let held = one.hold(&format!("tag m@n=1 prod {how}"), 0, |it| it.is("PUT", "/moves/"));
        let theirs = two.json("tag m@n=2 prod --expect m@n=0")["revision"].clone();
        held.finish().ends_with(status).says(told);
        let log = two.json("log m --tag prod -n 2");
        assert_eq!(log[0]["to"], two.json("resolve m@n=1")["revision"]);
        assert_eq!((log[0]["refused"] == true, &log[1]["to"]), (status == 2, &theirs));
    }
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn late_requests_and_lost_answers_move_no_tag_wrongly() {
    let one = Machine::new();
    let two = one.other();
    commit_revisions(&one, 3);
    one.ok("tag m@n=0 prod");
    let removal = one.hold("untag m prod", 0, |it| it.is("PUT", "/tags/prod"));
    two.run("resolve m@prod").ends_with(2);
    two.ok("tag m@n=1 prod");
    removal.finish().ends_with(0);
    assert_eq!(two.ok("cat m@prod notes.txt"), "1");

    let is_first = AtomicBool::new(true);
    one.proxy.spoil(move |it| {
        (it.is("PUT", "/moves/") && is_first.swap(false, Ordering::SeqCst))
            .then_some(Fault::LostAnswer)
    });
    one.ok("tag m@n=2 prod --expect m@n=1");
    assert_eq!(two.json("log m --tag prod").as_array().unwrap().len(), 4);
    // The config, the copy of the last move, a look for a later one, and the revision.
    assert_eq!(two.requests_of("resolve m@prod").len(), 4);
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_node_that_has_the_step_before_fetches_only_the_change() {
    let (trainer, first) = (Machine::new(), Model::new(1, 2, 512));
    let node = trainer.other().with_read_only_keys();
    trainer.commit(&first, "m --tag live");
    node.ok("checkout m@live out");
    trainer.commit(&first.stepped(0.01, 2), "m");
    trainer.ok("tag m live --force");
    let requests = node.requests_of("checkout m@live out");
    assert_same_tree(&trainer.path("saved"), &node.path("out"));
    assert!(on_the_wire(&requests) <= first.bytes() * 3 / 100, "{requests:#?}");
    assert!(!requests.iter().any(|it| it.is("LIST", "packs")), "{requests:#?}");
}

#[test]
#[ignore = "needs the server of scripts/test-bucket"]
fn a_tag_that_moves_during_a_pull_still_arrives() {
    let trainer = Machine::new();
    let node = trainer.other();
    commit_revisions(&trainer, 2);
    let moments: [fn(&Request) -> bool; 3] = [
        |it| it.is("LIST", "moves"),
        |it| it.is("GET", "/bookmarks/"),
        |it| it.is("GET", "/revisions/"),
    ];
    for (store, moment) in moments.into_iter().enumerate() {
        trainer.ok("tag m@n=0 live --force");
        let pull = node.hold(&format!("--store own{store} pull BUCKET m@live --json"), 0, moment);
        trainer.ok("tag m@n=1 live --force");
        let report = pull.finish().ends_with(0).json();
        let arrived = node.json(&format!("--store own{store} resolve m@live"));
        assert_eq!(arrived["revision"], report["copied"][0]);
    }
}
