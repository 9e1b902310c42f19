//! Adam's moments, predicted from the save one step before, through every command that reads them.

use std::fs;
use std::ops::Range;

use shardstore_fixtures::{assert_same_tree, copy_tree, read_tree};

use crate::golden::{assert_has_steps, golden, recipes_in, with_adam_files};
use crate::mount::Mounted;
use crate::sandbox::Sandbox;

const STEPS: Range<u32> = 100..104;
/// Each later save predicts its first moment, and every other one its second.
const RECIPES: usize = 5;

fn commit(sandbox: &Sandbox, step: u32, options: &str) {
    let report =
        sandbox.json(&format!("commit files/step-{step} run --meta step={step} {options}"));
    let count = |field: &str| report[field].as_u64().unwrap();
    assert_eq!(count("new_tensors") + count("reused_tensors"), 8);
}

fn committed(steps: impl IntoIterator<Item = u32>) -> Sandbox {
    let sandbox = with_adam_files();
    steps.into_iter().for_each(|step| commit(&sandbox, step, ""));
    sandbox
}

fn size_of_packs(sandbox: &Sandbox) -> usize {
    read_tree(&sandbox.path("store/packs")).values().map(Vec::len).sum()
}

#[test]
fn moments_are_predicted_only_one_step_after_a_save() {
    let sandbox = committed(STEPS);
    assert_eq!(recipes_in(&sandbox.path("store")), RECIPES);
    assert_has_steps(&sandbox, STEPS);
    assert_eq!(recipes_in(&committed([100, 103]).path("store")), 0);
}

#[test]
fn a_store_that_was_not_upgraded_gets_no_recipes_until_it_is() {
    let sandbox = with_adam_files();
    copy_tree(&golden("format-1"), &sandbox.path("store"));
    commit(&sandbox, 100, "");
    sandbox.run("commit files/step-101 run --meta step=101").ends_with(0).says("upgraded store");
    copy_tree(&golden("adam"), &sandbox.path("upgraded"));
    sandbox.ok("pull upgraded run --all");
    assert_eq!(recipes_in(&sandbox.path("store")), 0);
    assert_has_steps(&sandbox, STEPS);

    let sandbox = with_adam_files();
    copy_tree(&golden("format-1"), &sandbox.path("store"));
    commit(&sandbox, 100, "");
    sandbox.ok("upgrade");
    commit(&sandbox, 101, "");
    assert_eq!(recipes_in(&sandbox.path("store")), 2);
}

#[test]
fn a_standalone_save_is_not_predicted() {
    let sandbox = committed([100]);
    commit(&sandbox, 101, "--standalone");
    assert_eq!(recipes_in(&sandbox.path("store")), 0);
}

#[test]
fn a_push_keeps_the_recipes_whose_sources_arrive() {
    let sandbox = committed(STEPS);
    sandbox.ok("push run all --all");
    assert_eq!(recipes_in(&sandbox.path("all")), RECIPES);
    sandbox.ok("push run last");
    assert_eq!(recipes_in(&sandbox.path("last")), 0);
    for (copy, steps) in [("all", STEPS), ("last", 103..104)] {
        fs::remove_dir_all(sandbox.path("store")).unwrap();
        sandbox.ok(&format!("pull {copy} run --all"));
        assert_has_steps(&sandbox, steps);
    }
}

#[test]
fn gc_keeps_the_recipes_of_saves_that_stay() {
    let sandbox = committed(STEPS);
    for gc in ["gc", "gc --thorough"] {
        sandbox.ok(gc);
        assert_eq!(recipes_in(&sandbox.path("store")), RECIPES);
        assert_has_steps(&sandbox, STEPS);
    }
}

#[test]
fn any_save_can_be_deleted() {
    for (gone, gc) in STEPS.flat_map(|step| [(step, "gc"), (step, "gc --thorough")]) {
        let sandbox = committed(STEPS);
        sandbox.ok(&format!("forget run@step={gone}"));
        assert_eq!(sandbox.json(gc)["removed_revisions"], 1);
        sandbox.ok("verify");
        assert_has_steps(&sandbox, STEPS.filter(|&step| step != gone));
    }
}

#[test]
fn dropping_old_optimiser_state_frees_its_room() {
    let sandbox = committed(STEPS);
    sandbox.ok("forget run --files optimizer* --keep-last 1");
    sandbox.ok("gc --thorough");
    sandbox.ok("verify");

    let never_had_it = with_adam_files();
    for step in STEPS {
        if step != 103 {
            for sandbox in [&sandbox, &never_had_it] {
                fs::remove_file(sandbox.path(&format!("files/step-{step}/optimizer.pt"))).unwrap();
            }
        }
        never_had_it.ok(&format!("commit files/step-{step} run"));
    }
    assert_has_steps(&sandbox, STEPS);
    assert!(size_of_packs(&sandbox) <= size_of_packs(&never_had_it));
}

#[test]
fn a_checkout_moves_from_each_save_to_the_next() {
    let sandbox = committed(STEPS);
    for step in STEPS.chain([101]) {
        sandbox.ok(&format!("checkout run@step={step} out"));
        assert_same_tree(&sandbox.path(&format!("files/step-{step}")), &sandbox.path("out"));
    }
}

#[test]
fn a_mount_shows_predicted_moments() {
    let sandbox = committed(STEPS);
    let mounted = Mounted::new(&sandbox, "");
    assert_same_tree(&sandbox.path("files/step-103"), &mounted.path("run/latest"));
}

#[test]
fn a_commit_heals_the_saves_that_were_predicted_from_a_lost_one() {
    let sandbox = committed([100]);
    let lost = read_tree(&sandbox.path("store/packs"));
    (101..103).for_each(|step| commit(&sandbox, step, ""));
    for pack in lost.keys() {
        fs::remove_file(sandbox.path("store/packs").join(pack)).unwrap();
    }
    sandbox.run("verify").ends_with(1);
    commit(&sandbox, 103, "");
    assert_has_steps(&sandbox, 103..104);
    sandbox.ok("commit files/step-100 again");
    assert_has_steps(&sandbox, STEPS);
}
