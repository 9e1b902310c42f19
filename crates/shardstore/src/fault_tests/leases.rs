//! `gc` beside writers, and holders that wake after their lease has lapsed.

use std::time::Duration;

use shardstore_fixtures::{Model, Tree};

use super::lab::Lab;
use super::world::{files_of, steps, with_extra};
use crate::{Error, GcOptions};

fn files(seed: u64) -> Tree {
    files_of(&Model::new(seed, 1, 16))
}

/// A lab in which `files(1)` are garbage.
fn with_garbage() -> Lab {
    let lab = Lab::new(false);
    lab.forget(&lab.commit("old", &files(1)));
    lab
}

#[test]
fn gc_waits_for_a_writer_that_relies_on_garbage_and_for_no_later_one() {
    let lab = with_garbage();
    let early = lab.start_commit(1, "early", &files(1));
    early.pause_before("PUT", "intents");
    let gc = lab.start_gc(2);
    assert!(!gc.client.run(400, |_| false), "gc did not wait");

    let later = lab.commit("later", &files(2));
    let last = lab.start_commit(3, "last", &files(1));
    last.pause_before("PUT", "intents");
    let early = early.finish().unwrap();
    assert_eq!(gc.finish().unwrap().removed_revisions, 1);
    lab.assert_sound(&[early, later, last.finish().unwrap()]);
}

#[test]
fn without_the_second_step_that_writer_loses_its_data() {
    let lab = Lab { deletes_in_one_step: true, ..with_garbage() };
    let commit = lab.start_commit(1, "m", &files(1));
    commit.pause_before("PUT", "intents");
    lab.gc();
    commit.finish().unwrap();
    assert!(!lab.store().verify(crate::Depth::Full).unwrap().ok);
}

#[test]
fn a_writer_that_wakes_too_late_is_told_and_leaves_nothing() {
    let lab = with_garbage();
    let commit = lab.start_commit(1, "m", &files(1));
    commit.pause_before("PUT", "intents");
    lab.let_leases_lapse();
    lab.gc();
    assert!(matches!(commit.finish(), Err(Error::LockLost)));
    assert!(lab.store().resolve("m").is_err());
    lab.assert_sound(&[]);
}

#[test]
fn a_late_put_of_a_revision_finds_it_whole_or_forgotten() {
    for is_forgotten_meanwhile in [false, true] {
        let lab = with_garbage();
        let commit = lab.start_commit(1, "m", &files(1));
        commit.pause_before("PUT", "/revisions/");
        lab.let_leases_lapse();
        lab.gc();
        if is_forgotten_meanwhile {
            let id = lab.store().resolve("m").unwrap().id();
            lab.store().forget(&[format!("m@{id}")], &Default::default()).unwrap();
            assert_eq!(lab.gc().stored_bytes, 0);
        }
        let saved = [commit.finish().unwrap()];
        assert_eq!(lab.store().resolve("m").is_err(), is_forgotten_meanwhile);
        lab.assert_sound(if is_forgotten_meanwhile { &[] } else { &saved });
    }
}

#[test]
fn a_late_delete_takes_no_pack_that_a_newer_commit_relies_on() {
    let lab = with_garbage();
    let gc = lab.start_gc(1);
    gc.pause_before("DELETE", "packs/");
    lab.let_leases_lapse();
    let before = lab.commit("m", &files(1));
    lab.gc();
    let after = lab.commit("n", &files(1));
    let _ = gc.finish();
    lab.assert_sound(&[before, after]);
}

#[test]
fn a_late_delete_does_not_take_a_revision_that_was_pushed_again() {
    let lab = Lab::new(false);
    let saved = [lab.world.commit("m", &files(1))];
    let push = || lab.world.store().copy_to(&lab.store(), "m", &Default::default());
    push().unwrap();
    lab.forget(&saved[0]);
    let gc = lab.start_gc(1);
    gc.pause_before("DELETE", "/revisions/");
    assert!(matches!(push(), Err(Error::BeingCollected { .. })));
    lab.let_leases_lapse();
    lab.gc();
    push().unwrap();
    let _ = gc.finish();
    lab.assert_sound(&saved);
    lab.forget(&saved[0]);
    assert_eq!((lab.gc().stored_bytes, lab.server.keys("models/m/revisions").len()), (0, 0));
}

#[test]
fn a_gc_that_runs_out_of_time_is_finished_by_the_next_whoever_writes_then() {
    let lab = with_garbage();
    let brief = GcOptions { max_time: Some(Duration::ZERO), ..GcOptions::default() };
    let (mut writer, mut saved) = (lab.start_commit(1, "m", &files(2)), Vec::new());
    writer.pause_before("PUT", "intents");
    for round in 0.. {
        let report = lab.store().gc(&brief).unwrap();
        assert!(round > 0 || report.stopped_early && report.removed_packs == 0);
        if lab.server.keys("models/old").is_empty() && report.removed_packs > 0 {
            break;
        }
        assert!(round < 4, "gc gets nowhere");
        let next = lab.start_commit(2 + round % 2, "m", &files(3 + round as u64));
        next.pause_before("PUT", "intents");
        saved.push(std::mem::replace(&mut writer, next).finish().unwrap());
    }
    saved.push(writer.finish().unwrap());
    lab.assert_sound(&saved);
}

#[test]
fn a_large_store_is_not_listed_and_a_missing_pack_is_still_noticed() {
    let (lab, series) = (Lab::new(true), steps(Model::new(1, 1, 16), 4));
    let mut saved: Vec<_> = series[..3].iter().map(|it| lab.commit("m", &files_of(it))).collect();
    let elsewhere = lab.start_commit(1, "other", &files(9)).finish().unwrap();
    lab.server.take_log();
    saved.push(lab.commit("m", &files_of(&series[3])));
    super::world::assert_gives(&lab.store(), &elsewhere.name(), &elsewhere.files);
    assert!(!lab.server.take_log().contains(&"LIST packs".to_owned()));

    lab.server.keys("packs").iter().for_each(|pack| lab.server.remove(pack));
    let again = lab.commit("again", &files(9));
    super::world::assert_gives(&lab.store(), &again.name(), &again.files);
}

#[test]
fn gc_reads_nothing_of_models_that_have_no_garbage() {
    let lab = Lab::new(false);
    let kept = [1, 2, 3].map(|seed| lab.commit(&format!("kept-{seed}"), &files(seed)));
    let theirs = lab.server.keys("packs");
    let gone = lab.commit("m", &with_extra(Tree::new(), 4));
    lab.forget(&gone);
    lab.server.take_log();
    assert_eq!(lab.gc().removed_packs, 2);
    let is_theirs = |request: &&String| theirs.iter().any(|pack| request.contains(pack));
    assert_eq!(lab.server.take_log().iter().find(is_theirs), None);
    lab.assert_sound(&kept);
}

#[test]
fn small_packs_are_merged() {
    let lab = Lab::new(false);
    let saved: Vec<_> = (0..12).map(|seed| lab.commit("m", &files(seed))).collect();
    assert_eq!(lab.server.keys("packs").len(), 24);
    lab.gc();
    assert!(lab.server.keys("packs").len() <= 8, "{:?}", lab.server.keys("packs"));
    lab.assert_sound(&saved);
}

#[test]
fn a_deletion_that_was_done_is_not_done_again_for_a_dead_gc() {
    let lab = Lab::new(false);
    let saved = [lab.world.commit("m", &files(1))];
    let push = || lab.world.store().copy_to(&lab.store(), "m", &Default::default()).unwrap();
    push();
    lab.forget(&saved[0]);
    let gc = lab.start_gc(1);
    gc.pause_before("DELETE", "locks/retired");
    gc.pause_before("PUT", "locks/retired");
    push();
    lab.let_leases_lapse();
    lab.gc();
    lab.assert_sound(&saved);
}

#[test]
fn gc_does_not_wait_for_those_who_wait_for_it_and_they_hold_up_no_commit() {
    let lab = with_garbage();
    let gc = lab.start_gc(1);
    gc.pause_before("LIST", "packs");
    let (second, repair) = (lab.start_gc(2), lab.start(3, |store| store.repair(false)));
    // Each stops while it has no lease, or one that stays.
    for client in [&second.client, &repair.client] {
        assert!(!client.run(300, |_| false));
    }
    while lab.server.keys("locks").iter().any(|key| key.contains("exclusive")) {
        repair.client.run(1, |_| false);
    }
    let saved = [lab.commit("m", &files(2))];
    assert_eq!(gc.finish().unwrap().removed_revisions, 1);
    second.finish().unwrap();
    assert!(repair.finish().unwrap().ok);
    lab.assert_sound(&saved);
}

#[test]
fn a_revision_with_a_stale_hint_may_come_back_while_gc_plans() {
    let lab = Lab::new(false);
    let mut both = files(1);
    both.extend(with_extra(Tree::new(), 1));
    let (first, saved) = (lab.commit("first", &both), [lab.commit("m", &files(1))]);
    lab.forget(&first);
    let stopped = lab.start_gc(1);
    stopped.pause_before("PUT", "/hints/");
    drop(stopped);

    lab.forget(&saved[0]);
    let gc = lab.start_gc(2);
    gc.pause_before("PUT", "suspects");
    lab.store().unforget(&saved[0].name(), false).unwrap();
    gc.finish().unwrap();
    lab.assert_sound(&saved);
}
