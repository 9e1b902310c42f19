//! `kill -9` at any moment loses nothing, and leaves no lock and no folder that half loads.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use shardstore::{Settings, Store};
use shardstore_fixtures::{Model, Tree, read_tree, write_file};

use super::{scaled, seed};
use crate::sandbox::{Ran, Sandbox, start};

const SHARD_INDEX: &str = "model.safetensors.index.json";

/// Kills runs of one command at random moments.
struct Killer<'a> {
    sandbox: &'a Sandbox,
    rng: Rng,
    /// Follows how long a run takes, however busy the machine is.
    patience: Duration,
    kills: u64,
}

impl<'a> Killer<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, rng: Rng::with_seed(seed()), patience: Duration::from_millis(40), kills: 0 }
    }

    /// Runs `line` until it gets to its end, and calls `after_kill` in between. A run dies early
    /// if `is_ripe` says so.
    fn until_done(
        &mut self,
        line: &str,
        mut is_ripe: impl FnMut() -> bool,
        mut after_kill: impl FnMut(),
    ) {
        loop {
            let mut child = start(self.sandbox.command(line));
            // The first part of a run only loads the program.
            let (began, life) = (Instant::now(), self.patience.mul_f64(0.4 + 0.7 * self.rng.f64()));
            while began.elapsed() < life && !is_ripe() && child.try_wait().unwrap().is_none() {
                sleep(Duration::from_micros(200));
            }
            child.kill().unwrap();
            let output = child.wait_with_output().unwrap();
            if output.status.signal() != Some(9) {
                self.patience = began.elapsed().min(self.patience).mul_f64(0.9);
                return drop(Ran::from(output).ends_with(0));
            }
            self.kills += 1;
            self.patience = self.patience.mul_f64(if began.elapsed() < life { 1.0 } else { 1.08 });
            after_kill();
        }
    }
}

fn open(sandbox: &Sandbox) -> Store {
    Store::open(sandbox.path("store"), &Settings::default()).unwrap()
}

/// Saves a step that differs from the others in its config too.
fn save(model: &Model, step: u64, folder: &Path) {
    model.save(folder, 3);
    write_file(&folder.join("generation_config.json"), format!(r#"{{"seed": {step}}}"#));
}

#[track_caller]
fn assert_holds(sandbox: &Sandbox, steps: impl IntoIterator<Item = u64>) {
    let store = open(sandbox);
    let report = store.verify(Default::default()).unwrap();
    assert!(report.ok, "{report:?}");
    for step in steps {
        let snapshot = store.snapshot(&store.resolve(&format!("m@n={step}")).unwrap()).unwrap();
        for (path, expected) in read_tree(&sandbox.path(&format!("s{step}"))) {
            let mut bytes = Vec::new();
            snapshot.read_file(&path, .., &mut bytes).unwrap();
            assert!(bytes == expected, "{path} of step {step} differs");
        }
    }
}

#[test]
fn killed_commits_and_collections_lose_nothing() {
    let (sandbox, mut model) = (Sandbox::new(), Model::new(seed(), 2, 128));
    let (mut commits, mut collections) = (Killer::new(&sandbox), Killer::new(&sandbox));
    save(&model, 0, &sandbox.path("s0"));
    sandbox.ok("commit s0 m --meta n=0");
    for step in 1.. {
        model = if step % 2 == 1 { model } else { model.stepped(1.0, step) };
        // Every other step is a conversion, and so is stored as recipes on the step before it.
        let saved = if step % 2 == 1 { model.converted("F16") } else { model.clone() };
        save(&saved, step, &sandbox.path(&format!("s{step}")));
        let commit = format!("commit s{step} m --meta n={step}");
        commits.until_done(&commit, || false, || assert_holds(&sandbox, [step - 1]));
        sandbox.ok("forget m --keep-last 2");
        collections.until_done("gc", || false, || assert_holds(&sandbox, [step - 1, step]));
        assert_holds(&sandbox, [step - 1, step]);
        if commits.kills + collections.kills >= scaled(140)
            && commits.kills.min(collections.kills) >= 40
        {
            break;
        }
    }
    println!("{} commits and {} collections were killed", commits.kills, collections.kills);
    assert_eq!(fs::read_dir(sandbox.path("store/.incoming")).unwrap().count(), 0);
}

/// What a loader sees.
fn visible(folder: &Path) -> Tree {
    let mut files = if folder.exists() { read_tree(folder) } else { Tree::new() };
    files.retain(|path, _| !path.starts_with('.'));
    files
}

#[test]
fn a_killed_checkout_leaves_no_mix_that_loads() {
    let (sandbox, model) = (Sandbox::new(), Model::new(seed(), 2, 128));
    let trees = [0, 1].map(|step| {
        let folder = sandbox.path(&format!("s{step}"));
        save(&model.stepped(1.0, step), step, &folder);
        sandbox.ok(&format!("commit s{step} m --meta n={step}"));
        read_tree(&folder)
    });
    let (mut killer, out, mut midway) = (Killer::new(&sandbox), sandbox.path("out"), 0);
    for round in 0.. {
        let is_new = round % 4 == 0;
        if is_new && out.exists() {
            fs::remove_dir_all(&out).unwrap();
        }
        // The switch is over in a moment, so one run of each round is killed on sight of it.
        let mut is_aimed = !is_new;
        let is_ripe =
            || is_aimed && !out.join(SHARD_INDEX).exists() && std::mem::take(&mut is_aimed);
        killer.until_done(&format!("checkout m@n={} out", round % 2), is_ripe, || {
            let files = visible(&out);
            if !trees.contains(&files) && out.exists() {
                assert!(!is_new, "a new folder appears whole");
                assert!(!files.contains_key(SHARD_INDEX), "a mix loads: {:?}", files.keys());
                sandbox.run("check out").ends_with(1);
                midway += 1;
            }
        });
        assert!(visible(&out) == trees[round % 2]);
        if killer.kills >= scaled(60) && midway >= 3 {
            break;
        }
        assert!(round < scaled(500) as usize, "no kill met the switch");
    }
    println!("{} checkouts were killed, {midway} of them amid the switch", killer.kills);
}
