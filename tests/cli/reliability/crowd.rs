//! Many processes on one store.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use shardstore::{Settings, Store};
use shardstore_fixtures::Model;

use super::{scaled, seed};
use crate::sandbox::Sandbox;

#[test]
fn eight_committers_a_checkout_and_gc_all_succeed() {
    let (sandbox, base, rounds) = (Sandbox::new(), Model::new(seed(), 2, 96), scaled(3));
    sandbox.commit(&base, "base", "base");
    sandbox.commit(&base.stepped(1.0, 99), "pinned", "base --tag pinned");
    // So that gc codes the pinned revision again while it is being read.
    sandbox.ok("forget base~1");
    let commit_and_forget = |worker: u64| {
        for round in 0..rounds {
            // Pairs of workers bring the same chunks, and even rounds those that were forgotten.
            let model = base.stepped(1.0, worker / 2 * 2 + round % 2);
            sandbox.commit(&model, &format!("w{worker}"), &format!("m{worker}"));
            sandbox.ok(&format!("forget m{worker} --keep-last 1"));
        }
    };
    let is_over = AtomicBool::new(false);
    let repeat = |task: &(dyn Fn() + Sync)| loop {
        let is_last = is_over.load(Ordering::Relaxed);
        task();
        if is_last {
            break;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| repeat(&|| drop(sandbox.ok("gc"))));
        scope.spawn(|| repeat(&|| sandbox.assert_checks_out("base@pinned", "pinned")));
        scope.spawn(|| repeat(&|| drop(sandbox.ok("verify"))));
        let workers: Vec<_> = (0..8).map(|it| scope.spawn(move || commit_and_forget(it))).collect();
        let outcomes: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert_eq!(sandbox.json("verify")["revisions"], 9);
    (0..8).for_each(|it| sandbox.assert_checks_out(&format!("m{it}"), &format!("w{it}")));
}

#[test]
fn eight_first_commits_make_one_store() {
    let sandbox = &Sandbox::new();
    let commit = |it: u64| {
        sandbox.commit(&Model::new(it, 1, 16), &format!("w{it}"), &format!("m --tag w{it}"))
    };
    thread::scope(|scope| (0..8).for_each(|it| drop(scope.spawn(move || commit(it)))));
    (0..8).for_each(|it| sandbox.assert_checks_out(&format!("m@w{it}"), &format!("w{it}")));
}

#[test]
fn waiting_says_for_whom() {
    let sandbox = Sandbox::new();
    let store = Store::open(sandbox.path("store"), &Settings::default()).unwrap();
    let gone = sandbox.commit(&Model::new(1, 1, 16), "v1", "old");
    sandbox.ok(&format!("forget old@{}", gone["revision"].as_str().unwrap()));
    let draft = store.draft("m", &Default::default(), 0).unwrap();
    let mut gc =
        sandbox.command("gc").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let notice = BufReader::new(gc.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    drop(draft);
    assert!(gc.wait().unwrap().success());
    let holder = format!("commit (process {} on ", std::process::id());
    assert!(notice.starts_with("note: waiting for") && notice.contains(&holder), "{notice}");
}
