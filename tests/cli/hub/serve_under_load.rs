//! `serve` with many clients, some of them stuck, while the store changes under it.

use std::io::Read;

use shardstore_fixtures::{Model, read_tree};

use super::served::Served;
use crate::sandbox::Sandbox;

const WEIGHTS: &str = "/tiny/resolve/kept/model.safetensors";

/// More than a socket and the server's windows hold together, so that a client can stall it.
fn large_model() -> Model {
    Model::new(1, 4, 1024)
}

#[test]
fn eight_clients_get_exact_files_while_a_commit_and_a_gc_run() {
    let sandbox = Sandbox::new();
    let kept = large_model();
    // The same packs hold what is served and what gc drops, so it has to move the former.
    let mut dropped = kept.clone();
    dropped.tensors.iter_mut().step_by(2).for_each(|tensor| tensor.bytes.reverse());
    dropped.save(&sandbox.path("dropped"), 1);
    kept.save(&sandbox.path("kept"), 1);
    sandbox.ok("commit dropped tiny");
    sandbox.ok("commit kept tiny --tag kept");
    let (served, expected) = (Served::start(&sandbox, ""), kept.to_safetensors());
    let packs_before = read_tree(&sandbox.path("store/packs"));

    let (served, expected) = (&served, &expected);
    let (under_way, change_the_store) = (served.get(WEIGHTS), || {
        sandbox.ok("forget tiny~1");
        sandbox.commit(&Model::new(2, 2, 256), "next", "tiny");
        sandbox.ok("gc");
    });
    std::thread::scope(|scope| {
        let changes = std::sync::Arc::new(scope.spawn(change_the_store));
        for _ in 0..8 {
            let changes = changes.clone();
            scope.spawn(move || {
                let mut is_last = false;
                while !std::mem::replace(&mut is_last, changes.is_finished()) {
                    assert!(served.get(WEIGHTS).bytes() == *expected);
                }
            });
        }
    });
    assert!(packs_before.keys().any(|pack| !sandbox.path("store/packs").join(pack).exists()));
    assert!(under_way.bytes() == *expected, "a download that spans the gc");
    assert!(served.peak_memory().is_none_or(|peak| peak < 512 << 20));
}

#[test]
fn stalled_and_vanished_clients_hold_nobody_up() {
    let sandbox = Sandbox::new();
    let model = large_model();
    model.save(&sandbox.path("kept"), 1);
    sandbox.ok("commit kept tiny --tag kept");
    let (served, expected) = (Served::start(&sandbox, "--threads 1"), model.to_safetensors());

    // More of each than the server decodes for at once.
    let mut stalled = Vec::from_iter((0..18).map(|_| served.get(WEIGHTS)));
    for _ in 0..18 {
        served.get(WEIGHTS).body.read_exact(&mut [0; 100]).unwrap();
    }
    assert!(served.get(WEIGHTS).bytes() == expected);
    sandbox.ok("gc");
    assert!(stalled.pop().unwrap().bytes() == expected);
    assert_eq!(served.stop().stderr, "");
    assert!(stalled.pop().unwrap().bytes().len() < expected.len());
}
