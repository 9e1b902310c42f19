//! A tag's history: seeing it, going back in it, and carrying it to another store.

use std::fs;

use serde_json::{Value, json};
use shardstore_fixtures::{copy_tree, write_file};

use crate::sandbox::{Sandbox, end_of, start};

/// A store whose model `m` has the revisions `m@n=0` and so on.
fn with_revisions(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    commit_revisions(&sandbox, count);
    sandbox
}

pub fn commit_revisions(sandbox: &Sandbox, count: usize) {
    for number in 0..count {
        write_file(&sandbox.path("v/notes.txt"), number.to_string());
        sandbox.ok(&format!("commit v m --meta n={number}"));
    }
}

fn move_through(sandbox: &Sandbox, store: &str, numbers: &[usize]) {
    for number in numbers {
        sandbox.ok(&format!("--store {store} tag m@n={number} prod --force"));
    }
}

#[track_caller]
fn assert_at(sandbox: &Sandbox, store: &str, number: usize) {
    assert_eq!(sandbox.ok(&format!("--store {store} cat m@prod notes.txt")), number.to_string());
}

/// Each mover tries to take `prod` from `m@n=0` to a revision of its own, all at once.
pub fn assert_one_of_the_movers_wins(movers: &[&Sandbox]) {
    movers[0].ok("tag m@n=0 prod --force");
    let line = |at: usize| format!("tag m@n={} prod --expect m@n=0 --json", at + 1);
    let running: Vec<_> =
        movers.iter().enumerate().map(|(at, it)| start(it.command(&line(at)))).collect();
    let (won, lost): (Vec<_>, Vec<_>) =
        running.into_iter().map(end_of).partition(|it| it.status == Some(0));
    assert_eq!(won.len(), 1);
    lost.iter().for_each(|it| assert_eq!(it.json()["error"]["code"], "tag_moved"));
    let winner = &won[0].json()["revision"];
    assert_eq!(&movers[0].json("resolve m@prod")["revision"], winner);
    let log = movers[0].json(&format!("log m --tag prod -n {}", movers.len()));
    let (last, refused) = log.as_array().unwrap().split_last().unwrap();
    assert_eq!((&last["to"], &last["refused"]), (winner, &json!(false)));
    assert!(refused.iter().all(|it| it["refused"] == true && it["from"] == last["from"]));
}

#[test]
fn of_movers_at_once_one_wins_and_all_are_seen() {
    for is_upgraded in [true, false] {
        let sandbox = if is_upgraded { with_revisions(5) } else { not_upgraded(5) };
        (0..4).for_each(|_| assert_one_of_the_movers_wins(&[&sandbox; 4]));
    }
}

fn not_upgraded(count: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/format-1");
    copy_tree(golden.as_ref(), &sandbox.path("store"));
    commit_revisions(&sandbox, count);
    sandbox
}

#[test]
fn the_log_shows_each_move_and_undo_walks_back() {
    for sandbox in [with_revisions(4), not_upgraded(4)] {
        let id = |number: usize| sandbox.json(&format!("resolve m@n={number}"))["revision"].clone();
        move_through(&sandbox, "store", &[0, 1, 1, 2]);
        sandbox.run("tag m prod --undo --expect m@n=1").ends_with(2).says("not the expected");
        sandbox.run("tag m prod --undo").ends_with(0).says("now pins");
        assert_at(&sandbox, "store", 1);
        move_through(&sandbox, "store", &[3]);
        sandbox.ok("untag m prod");
        assert_eq!(
            sandbox.json("list")[usize::from(sandbox.json("list")[1].is_object())]["tags"],
            json!([])
        );
        for number in [3, 1, 0] {
            sandbox.ok("tag m prod --undo");
            assert_at(&sandbox, "store", number);
        }
        sandbox.run("tag m prod --undo").ends_with(2).says("no earlier revision");

        let log = sandbox.json("log m --tag prod");
        let moves = log.as_array().unwrap().iter().rev().filter(|it| it["refused"] == false);
        let mut from = Value::Null;
        let targets =
            [0, 1, 2, 1, 3].map(id).into_iter().chain([Value::Null]).chain([3, 1, 0].map(id));
        assert_eq!(moves.clone().count(), 9);
        for (entry, to) in moves.zip(targets) {
            assert_eq!(
                (&entry["from"], &entry["to"], &entry["author"]),
                (&from, &to, &json!("tester"))
            );
            from = to;
        }
        sandbox.run("log m --tag prod -n 1").says("tester on ").says("undoes move 2");
        sandbox.run("log m --tag prud").ends_with(2).says("did you mean prod");
        sandbox.run("tag m~1 prod --undo").ends_with(2).says("takes a model's name");
    }
}

#[test]
fn retention_keeps_what_an_undo_needs() {
    let sandbox = with_revisions(5);
    move_through(&sandbox, "store", &[0, 1, 2]);
    assert_eq!(sandbox.json("forget m --keep-last 1")["kept"], 3);
    sandbox.ok("gc");
    sandbox.ok("tag m prod --undo");
    assert_at(&sandbox, "store", 1);
    sandbox.run("tag m prod --undo").ends_with(2).says("no longer in the store");
}

#[test]
fn a_forgotten_revision_that_a_tag_went_back_to_stays_for_the_next_undo() {
    let sandbox = with_revisions(4);
    move_through(&sandbox, "store", &[0, 1, 2]);
    sandbox.ok("forget m --keep-last 1");
    (0..2).for_each(|_| _ = sandbox.ok("tag m prod --undo"));
    move_through(&sandbox, "store", &[3]);
    sandbox.ok("gc");
    sandbox.ok("tag m prod --undo");
    assert_at(&sandbox, "store", 0);
}

#[test]
fn a_tag_travels_until_its_histories_fork() {
    let sandbox = with_revisions(4);
    move_through(&sandbox, "store", &[0]);
    sandbox.ok("push m node --all");
    sandbox.ok("push m mirror --all");
    // The mirror skips a move that the node has seen, and the last is a way back.
    move_through(&sandbox, "store", &[1]);
    assert_eq!(sandbox.json("--store node pull store m@prod")["moved_tags"], json!(["prod"]));
    assert_eq!(sandbox.json("--store node pull mirror m@prod")["tags_ahead"], json!(["prod"]));
    assert_at(&sandbox, "node", 1);
    move_through(&sandbox, "store", &[2, 3]);
    sandbox.ok("tag m prod --undo");
    sandbox.ok("push m@prod mirror");
    sandbox.run("--store node pull mirror m@prod").ends_with(0).says("Moved tags: prod");
    assert_at(&sandbox, "node", 2);
    sandbox.run("--store node log m --tag prod").says("copied here");

    // A rollback on the node is not overrun, and can be sent back.
    sandbox.ok("--store node tag m prod --undo");
    sandbox.run("--store node pull store m@prod").ends_with(0).says("has a newer move");
    sandbox.ok("--store node push m@prod mirror");
    assert_at(&sandbox, "mirror", 1);
    move_through(&sandbox, "store", &[3]);
    sandbox.run("--store node pull store m@prod").ends_with(1).says("different ways");
    assert_at(&sandbox, "node", 1);

    // Once they agree again, it travels again.
    move_through(&sandbox, "node", &[3]);
    for number in [0, 2, 0] {
        move_through(&sandbox, "store", &[number]);
        sandbox.ok("--store node pull store m@prod");
        assert_at(&sandbox, "node", number);
    }
}

#[test]
fn a_store_that_was_copied_as_files_can_fork_too() {
    let sandbox = with_revisions(4);
    move_through(&sandbox, "store", &[0]);
    for copy in ["follower", "fork"] {
        copy_tree(&sandbox.path("store"), &sandbox.path(copy));
    }
    move_through(&sandbox, "fork", &[3]);
    for numbers in [&[1, 2][..], &[1]] {
        move_through(&sandbox, "store", numbers);
        sandbox.run("push m@prod fork").ends_with(1);
        sandbox.run("--store fork push m@prod store").ends_with(1);
        assert_eq!(sandbox.json("push m@prod follower")["moved_tags"], json!(["prod"]));
    }
}

#[test]
fn a_tag_that_had_no_history_in_either_store_travels() {
    let sandbox = not_upgraded(3);
    let id = sandbox.json("resolve m@n=0")["revision"].as_str().unwrap().to_owned();
    write_file(&sandbox.path("store/models/m/tags/prod"), format!("{id}\n"));
    copy_tree(&sandbox.path("store"), &sandbox.path("node"));
    sandbox.run("log m --tag prod").ends_with(0).says("by an earlier version");
    move_through(&sandbox, "store", &[1, 2]);
    sandbox.ok("push m@prod node");
    assert_at(&sandbox, "node", 2);
    assert_eq!(fs::read(sandbox.path("node/models/m/tags/prod")).unwrap().len(), 65);
}
