//! `commit --each` and `forget`, run again and again beside a training run.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use shardstore_fixtures::{Model, read_tree, write_file};

use crate::sandbox::Sandbox;

/// Writes `checkpoint-<step>` as if that happened so many minutes from now.
fn save(sandbox: &Sandbox, step: u64, minutes: i64) {
    let folder = sandbox.path(&format!("checkpoint-{step}"));
    Model::new(step, 1, 16).save(&folder, 1);
    write_file(&folder.join("optimizer.safetensors"), Model::new(!step, 1, 8).to_safetensors());
    // As Python writes it, which is no JSON.
    write_file(
        &folder.join("trainer_state.json"),
        format!(r#"{{"global_step": {step}, "loss": NaN}}"#),
    );
    let time = SystemTime::now() - Duration::from_secs(86_400)
        + Duration::from_secs((86_400 + 60 * minutes) as u64);
    for path in read_tree(&folder).keys() {
        File::open(folder.join(path)).unwrap().set_modified(time).unwrap();
    }
}

fn each(sandbox: &Sandbox, steps: &[u64]) -> String {
    let folders: String = steps.iter().map(|step| format!("checkpoint-{step} ")).collect();
    sandbox.ok(&format!("commit --each {folders} m"))
}

/// Oldest first.
fn steps(sandbox: &Sandbox) -> Vec<u64> {
    let log = sandbox.json("log m");
    let entries = log.as_array().unwrap().iter().rev();
    entries.map(|it| it["meta"]["step"].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn what_was_forgotten_is_stored_again_only_when_asked() {
    let sandbox = Sandbox::new();
    [(5, -3), (10, -2), (15, -1)]
        .into_iter()
        .for_each(|(step, minutes)| save(&sandbox, step, minutes));
    each(&sandbox, &[5, 10, 15]);
    for then in ["list", "gc", "list"] {
        sandbox.ok("forget m --keep-last 1");
        assert!(each(&sandbox, &[5, 10, 15]).contains("1 already stored, 2 forgotten or thinned"));
        sandbox.ok(then);
        assert_eq!(steps(&sandbox), [15]);
    }
    sandbox.ok("commit checkpoint-5 m --meta step=5");
    assert!(each(&sandbox, &[5]).contains("1 already stored."));
}

#[test]
fn a_restart_keeps_its_newest_save_even_if_the_file_server_is_ahead() {
    for ahead in [-30, 10] {
        let sandbox = Sandbox::new();
        [(5, 0), (15, 5), (10, 9)]
            .into_iter()
            .for_each(|(step, minutes)| save(&sandbox, step, ahead + minutes));
        each(&sandbox, &[5, 10, 15]);
        sandbox.ok("forget m --keep-last 1");
        assert_eq!(steps(&sandbox), [10, 15]);
    }
}

#[test]
fn saves_from_before_a_restart_do_not_become_the_latest() {
    let sandbox = Sandbox::new();
    let saves = [(15, -300), (20, -200), (6, -3), (7, -2), (8, -1)];
    saves.into_iter().for_each(|(step, minutes)| save(&sandbox, step, minutes));
    each(&sandbox, &[6, 7, 8]);
    each(&sandbox, &[15, 20]);
    assert_eq!(steps(&sandbox), [15, 20, 6, 7, 8]);
    sandbox.ok("forget m --keep-last 2");
    assert_eq!(steps(&sandbox), [20, 7, 8]);
}

#[test]
fn a_folder_is_needed_again_if_what_was_kept_of_it_is_damaged() {
    let sandbox = Sandbox::new();
    save(&sandbox, 5, -1);
    each(&sandbox, &[5]);
    sandbox.run("forget m~0 --training-state").ends_with(0).says("  optimizer.safetensors");
    let packs = read_tree(&sandbox.path("store/packs"));
    let (largest, _) = packs.iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    fs::remove_file(sandbox.path("store/packs").join(largest)).unwrap();
    each(&sandbox, &[5]);
    sandbox.ok("verify");
}

#[test]
fn a_few_files_do_not_clear_a_forgotten_model_away() {
    let sandbox = Sandbox::new();
    [(5, -2), (10, -1)].into_iter().for_each(|(step, minutes)| save(&sandbox, step, minutes));
    each(&sandbox, &[5, 10]);
    sandbox.ok("forget m --keep-last 1");
    sandbox.ok("gc");
    sandbox
        .run("checkout m checkpoint-5 --include trainer_state.json")
        .ends_with(2)
        .says("in the way");
    sandbox.ok("checkout m checkpoint-5 --exclude optimizer*");
}
