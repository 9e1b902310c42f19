//! A training run, and the cron jobs that store, thin, forget and push it, against a model of what
//! must then be there. Days pass, runs restart, folders change, and some machines' clocks are wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use shardstore_fixtures::{Model, Tensor, Tree, write_file};

use super::disk::Loss;
use super::world::{WEIGHTS, World, assert_gives, read};
use super::{Case, seeds};
use crate::history::select;
use crate::{CopyOptions, ForgetOptions, Globs, Id, Retention, Revision, Spacing, Store};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const OPTIMIZER: &str = "optimizer.safetensors";

/// What a folder held at one time.
#[derive(Clone)]
struct Save {
    step: u64,
    files: Tree,
    /// Counts the saves in the order in which their weights were written.
    age_rank: u64,
}

/// A save that a commit reported as stored, and that nobody has asked to go.
struct Stored {
    save: Save,
    id: Id,
    committed: Timestamp,
    is_from_wrong_clock: bool,
}

struct Run {
    rng: Rng,
    world: World,
    backup: World,
    /// How far the simulation has come, beyond the real time.
    elapsed: SignedDuration,
    step: u64,
    saves: u64,
    folders: BTreeMap<u64, Save>,
    /// Saves that a slow copy has not delivered yet.
    late: Vec<(Save, Timestamp)>,
    stored: Vec<Stored>,
    ever_stored: BTreeSet<Tree>,
}

impl Run {
    fn now(&self) -> Timestamp {
        Timestamp::now() + self.elapsed
    }

    fn store(&self) -> Store {
        self.world.store_ahead_by(self.elapsed)
    }

    fn folder(&self, step: u64) -> PathBuf {
        self.world.path(&format!("run/checkpoint-{step}"))
    }

    fn write(&self, step: u64, files: &Tree, time: Timestamp) {
        for (path, bytes) in files {
            let path = self.folder(step).join(path);
            write_file(&path, bytes);
            File::open(path)
                .unwrap()
                .set_modified(UNIX_EPOCH + Duration::from_nanos(time.as_nanosecond() as u64))
                .unwrap();
        }
    }

    fn deliver(&mut self, save: Save, time: Timestamp) {
        let _ = fs::remove_dir_all(self.folder(save.step));
        self.write(save.step, &save.files, time);
        self.folders.insert(save.step, save);
    }

    fn train(&mut self) {
        (self.step, self.saves) = (self.step + 5, self.saves + 1);
        let tensors =
            |name, seed| Model { tensors: vec![Tensor::weights(name, "BF16", &[16, 16], seed)] };
        let files = Tree::from([
            (WEIGHTS.into(), tensors("w", self.saves).to_safetensors()),
            (OPTIMIZER.into(), tensors("state.0.exp_avg", !self.saves).to_safetensors()),
            ("trainer_state.json".into(), format!(r#"{{"global_step": {}}}"#, self.step).into()),
        ]);
        let save = Save { step: self.step, files, age_rank: self.saves };
        match self.rng.u8(..5) {
            0 => self.late.push((save, self.now())),
            _ => self.deliver(save, self.now()),
        }
    }

    fn gain_a_file(&mut self) {
        let Some(&step) = self.rng.choice(self.folders.keys()) else { return };
        let gained = Tree::from([(format!("eval-{}.txt", self.rng.u32(..)), b"0.83".into())]);
        self.write(step, &gained, self.now());
        self.folders.get_mut(&step).unwrap().files.extend(gained);
    }

    fn commit_each(&mut self) {
        let skew = *self.rng.choice(&[0, 0, 0, 0, 365, -365]).unwrap();
        let store = self.world.store_ahead_by(self.elapsed + DAY * skew);
        let folders: Vec<PathBuf> = self.folders.keys().map(|&step| self.folder(step)).collect();
        let reports = store.commit_each(&folders, "m", &Default::default(), |_, _| {}).unwrap();
        for (save, report) in self.folders.values().zip(reports) {
            let is_new = self.ever_stored.insert(save.files.clone());
            assert_eq!(
                report.created, is_new,
                "step {} was stored twice, or not at all",
                save.step
            );
            if !report.forgotten && !report.thinned {
                assert_gives(&store, &format!("m@{}", report.revision), &save.files);
            }
            if report.created {
                let (save, id, committed) = (save.clone(), report.revision, self.now());
                self.stored.push(Stored { save, id, committed, is_from_wrong_clock: skew != 0 });
            }
        }
    }

    /// Whether no rule may take it: it has the highest step, or is the newest save.
    fn is_protected(&self, stored: &Stored) -> bool {
        let is_best = |key: fn(&Save) -> (u64, u64, usize)| {
            self.stored.iter().all(|it| key(&it.save) <= key(&stored.save))
        };
        // A wrong clock leaves no way to tell which of two saves is the newer.
        let can_be_told = self.stored.iter().all(|it| !it.is_from_wrong_clock);
        let is_alone_at_its_step =
            self.stored.iter().filter(|it| it.save.step == stored.save.step).count() == 1;
        (is_best(|it| (it.step, it.age_rank, it.files.len()))
            && (can_be_told || is_alone_at_its_step))
            || (can_be_told && is_best(|it| (it.age_rank, 0, it.files.len())))
    }

    fn retain(&mut self) {
        let (mut retention, mut options) = (Retention::default(), ForgetOptions::default());
        match self.rng.u8(..4) {
            0 => retention.keep_within = Some(Duration::from_secs(7 * 86_400)),
            1 => retention.keep_every = Some(Spacing::Period(Duration::from_secs(86_400))),
            _ => retention.keep_last = Some(self.rng.usize(1..3)),
        }
        match self.rng.u8(..5) {
            0 => options.files = Globs::new(["optimizer*"]).unwrap(),
            1 => options.training_state = true,
            _ => {}
        }
        let highest = self.stored.iter().map(|it| it.save.step).max();
        let report = self.store().retain("m", &retention, &options).unwrap();
        let (left, mut taken) = (self.store().revisions("m").unwrap(), Vec::new());
        for gone in &report.forgotten {
            let at = self.stored.iter().position(|it| it.id == gone.revision).unwrap();
            let stored = &self.stored[at];
            assert!(!self.is_protected(stored), "step {} was taken", stored.save.step);
            if !stored.is_from_wrong_clock && self.is_in_order(stored) {
                let age = self.now().duration_since(stored.committed);
                assert!(retention.keep_within.is_none() || age > DAY * 7, "it was {age:#} old");
                let day = |time: Timestamp| time.as_second() / 86_400;
                let stands_for_it = |it: &Revision| {
                    let is_kept = report
                        .forgotten
                        .iter()
                        .all(|gone| gone.revision != it.id() && gone.replaced_by != Some(it.id()));
                    is_kept && [it.time(), it.committed()].map(day).contains(&day(stored.committed))
                };
                assert!(
                    retention.keep_every.is_none() || left.iter().any(stands_for_it),
                    "its day is gone"
                );
            }
            taken.push((at, gone.replaced_by));
        }
        taken.sort();
        for (at, replaced_by) in taken.into_iter().rev() {
            match replaced_by {
                Some(id) => {
                    (self.stored[at].id, _) = (id, self.stored[at].save.files.remove(OPTIMIZER))
                }
                None => _ = self.stored.remove(at),
            }
        }
        assert_eq!(self.stored.iter().map(|it| it.save.step).max(), highest);
    }

    /// Whether it was not put among older revisions, where it goes by their time.
    fn is_in_order(&self, stored: &Stored) -> bool {
        let (history, slot) = select(&self.store().storage, &format!("m@{}", stored.id)).unwrap();
        let revision = history.read(slot).unwrap();
        revision.time() >= revision.committed()
    }

    fn push(&mut self) {
        let backup = self.backup.store();
        self.store().copy_to(&backup, "m", &CopyOptions { all: true }).unwrap();
        let there = backup.revisions("m").unwrap();
        let there: Vec<Tree> =
            there.iter().map(|it| read(&backup, &format!("m@{}", it.id())).unwrap()).collect();
        for stored in &self.stored {
            let is_it = |files: &&Tree| {
                let names = |files: &Tree| {
                    Vec::from_iter(files.keys().filter(|it| *it != OPTIMIZER).cloned())
                };
                names(files) == names(&stored.save.files)
                    && stored.save.files.iter().all(|(path, it)| files.get(path) == Some(it))
            };
            let is_lighter = |files: &&Tree| {
                !files.contains_key(OPTIMIZER)
                    && files.len() + 1 == stored.save.files.len()
                    && files.iter().all(|(path, it)| stored.save.files.get(path) == Some(it))
            };
            assert_eq!(
                there.iter().filter(|it| is_it(it) || is_lighter(it)).count(),
                1,
                "step {}",
                stored.save.step
            );
        }
    }

    fn act(&mut self) -> &'static str {
        self.elapsed += SignedDuration::from_secs(self.rng.i64(2..60));
        let (name, action): (_, fn(&mut Self)) = match self.rng.u8(..22) {
            0..6 => ("train", Self::train),
            6 => ("restart", |run| run.step = run.step.saturating_sub(run.rng.u64(6..20))),
            7 => ("gain a file", Self::gain_a_file),
            8 => ("deliver", |run| {
                let Some((save, time)) = run.late.pop() else { return };
                run.deliver(save, time);
            }),
            9 => ("delete a folder", |run| {
                let Some((step, _)) = run.folders.pop_first() else { return };
                fs::remove_dir_all(run.folder(step)).unwrap();
            }),
            10 => ("days pass", |run| run.elapsed += DAY * run.rng.i32(1..9)),
            _ if self.stored.is_empty() => ("commit --each", Self::commit_each),
            11..15 => ("commit --each", Self::commit_each),
            15..19 => ("forget", Self::retain),
            19 => ("gc", |run| _ = run.store().gc(&Default::default()).unwrap()),
            _ => ("push", Self::push),
        };
        action(self);
        name
    }

    fn assert_agrees(&self) {
        let store = self.store();
        self.stored
            .iter()
            .for_each(|it| assert_gives(&store, &format!("m@{}", it.id), &it.save.files));
        if self.stored.is_empty() {
            return;
        }
        let revisions = store.revisions("m").unwrap();
        assert_eq!(revisions.len(), self.stored.len());
        // An old folder never displaces a newer one.
        let order: Vec<&Stored> = revisions
            .iter()
            .map(|it| self.stored.iter().find(|other| other.id == it.id()).unwrap())
            .collect();
        for pair in order.windows(2).filter(|_| order.iter().all(|it| !it.is_from_wrong_clock)) {
            let (before, after) = (&pair[0].save, &pair[1].save);
            assert!(
                before.step <= after.step || before.age_rank < after.age_rank,
                "step {} follows {}",
                after.step,
                before.step
            );
        }
    }
}

#[test]
fn a_run_under_cron_loses_no_save_and_stores_none_twice() {
    for seed in seeds(10) {
        let (elapsed, folders, late, stored, ever_stored) = Default::default();
        let (rng, world, backup) = (Rng::with_seed(seed), World::new(), World::new());
        let mut run = Run {
            rng,
            world,
            backup,
            elapsed,
            step: 0,
            saves: 0,
            folders,
            late,
            stored,
            ever_stored,
        };
        let mut case = Case(format!("seed {seed}"));
        for _ in 0..60 {
            let action = run.act();
            case.0 = format!("{}, {action}", case.0);
            if ["commit --each", "forget", "gc"].contains(&action) {
                run.world.disk.cut_power(Loss::Everything);
                run.assert_agrees();
            }
        }
    }
}
