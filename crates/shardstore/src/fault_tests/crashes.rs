//! Each call of each operation fails in turn, in each way that it can.

use shardstore_fixtures::{Model, Tensor, Tree};

use super::disk::{Call, Fault, Loss};
use super::upgrade::without_features;
use super::world::{
    EXTRA, Saved, WEIGHTS, World, assert_gives, edit, files_of, read, steps, with_extra,
};
use super::{Case, seeds};
use crate::{
    CommitOptions, Depth, Error, ForgetOptions, GcOptions, Globs, Id, Result, Store, TagOptions,
};

/// Two tensors, so that an operation makes few calls.
fn series(count: u64) -> Vec<Model> {
    let tensor = |name, seed| Tensor::weights(name, "BF16", &[64, 64], seed);
    steps(Model { tensors: vec![tensor("a", 1), tensor("b", 2)] }, count)
}

struct Trial<'a> {
    before: &'a World,
    /// What must survive whatever happens.
    acknowledged: &'a [Saved],
    operation: &'a dyn Fn(&World) -> Result<()>,
    /// Asserts what the operation promises when it succeeds.
    promise: &'a dyn Fn(&World),
}

impl Trial<'_> {
    fn fail_each_call(&self) {
        let world = self.before.copy();
        (self.operation)(&world).unwrap();
        let calls = world.disk.calls();
        self.assert_done(&world);
        let (mut failed, mut cases) = (0, 0);
        for (number, &call) in calls.iter().enumerate() {
            let mut faults = vec![(Fault::IoError, None)];
            if call == Call::CreateFile {
                faults.extend([(Fault::ShortWrite, None), (Fault::FullDisk, None)]);
            }
            // A death before a read is the same as one before the next change, so it is skipped.
            if !matches!(call, Call::Read | Call::IdleSync) {
                let some = seeds(1).map(|seed| Loss::SomeEntries(seed << 10 | number as u64));
                let losses = [Loss::Everything, Loss::FileData].into_iter().chain(some);
                let deaths = losses.map(Some).chain([None]).enumerate();
                // A long run tries each kind of loss at each call, and a short one every other.
                let deaths =
                    deaths.filter(|(kind, _)| seeds(1).count() > 1 || (kind + number) % 2 == 0);
                faults.extend(deaths.map(|(_, loss)| (Fault::Death, loss)));
            }
            for (fault, loss) in faults {
                let _case = Case(format!("{fault:?} at call {number} ({call:?}), then {loss:?}"));
                failed += usize::from(self.fails_with((number, fault), loss));
                cases += 1;
            }
        }
        println!("{} calls, {cases} cases, {failed} failed operations", calls.len());
        assert!(failed * 3 > cases * 2, "only {failed} of {cases} faults were felt");
    }

    fn fails_with(&self, cue: (usize, Fault), loss: Option<Loss>) -> bool {
        let world = self.before.copy();
        world.disk.cue(Some(cue));
        let outcome = (self.operation)(&world);
        world.disk.cue(None);
        if let Err(error) = &outcome {
            assert!(matches!(error, Error::Io { .. }), "the fault passed for: {error}");
            loss.into_iter().for_each(|loss| world.disk.cut_power(loss));
            // Check a copy, since a reader syncs what it finds and would hide a missing sync in the
            // next run.
            self.assert_nothing_lost(&world.copy());
            // Without a power cut, this run finds the unsynced work of the last.
            (self.operation)(&world).unwrap();
        }
        self.assert_done(&world);
        outcome.is_err()
    }

    fn assert_nothing_lost(&self, world: &World) {
        match world.store().verify(Depth::Full) {
            Err(Error::NoStore { .. }) => {}
            report => {
                let report = report.unwrap();
                let was_damaged = |key: &String| self.before.object(key).exists();
                assert!(report.damaged.is_empty(), "{report:?}");
                assert!(report.damaged_objects.iter().all(was_damaged), "{report:?}");
            }
        }
        world.assert_holds(self.acknowledged);
    }

    fn assert_done(&self, world: &World) {
        world.disk.cut_power(Loss::Everything);
        self.assert_nothing_lost(world);
        (self.promise)(world);
    }
}

fn commit_as_v1(world: &World, files: &Tree) -> Result<()> {
    let options = CommitOptions { tags: vec!["v1".into()], ..Default::default() };
    world.try_commit("m", files, &options).map(drop)
}

fn live_count(store: &Store) -> usize {
    store.log("m", &Default::default()).unwrap().len()
}

#[test]
fn the_first_commit_makes_a_store_or_leaves_room_for_one() {
    let files = files_of(&series(1)[0]);
    let trial = Trial {
        before: &World::new(),
        acknowledged: &[],
        operation: &|world| commit_as_v1(world, &files),
        promise: &|world| assert_gives(&world.store(), "m@v1", &files),
    };
    trial.fail_each_call();
}

#[test]
fn a_commit_is_whole_or_absent() {
    let (before, series) = (World::new(), series(2));
    let files = with_extra(files_of(&series[1]), 1);
    let trial = Trial {
        before: &before,
        acknowledged: &before.commit_all("m", &series[..1]),
        operation: &|world| commit_as_v1(world, &files),
        promise: &|world| {
            assert_gives(&world.store(), "m@v1", &files);
            assert_eq!(live_count(&world.store()), 2);
        },
    };
    trial.fail_each_call();
}

#[test]
fn a_tag_pins_the_old_revision_or_the_new() {
    let before = World::new();
    let saved = before.commit_all("m", &series(2));
    before.tag(&saved[0], "moved");
    let trial = Trial {
        before: &before,
        acknowledged: &saved,
        operation: &|world| {
            let (store, force) = (world.store(), TagOptions { force: true, expect: None });
            let latest = store.resolve(&saved[1].name())?;
            store.tag(&latest, "new", &TagOptions::default())?;
            store.tag(&latest, "moved", &force).map(drop)
        },
        promise: &|world| {
            let pins = [("moved".into(), saved[1].id), ("new".into(), saved[1].id)];
            assert_eq!(world.store().tags("m").unwrap(), pins);
        },
    };
    trial.fail_each_call();
}

#[test]
fn forget_and_its_undoing_last() {
    let before = World::new();
    let saved = before.commit_all("m", &series(2));
    let forget = Trial {
        before: &before,
        acknowledged: &saved[1..],
        operation: &|it| it.store().forget(&[saved[0].name()], &Default::default()).map(drop),
        promise: &|world| assert_eq!(live_count(&world.store()), 1),
    };
    forget.fail_each_call();

    before.forget(&saved[..1]);
    let undo = Trial {
        operation: &|world| world.store().unforget("m", false).map(drop),
        promise: &|world| world.assert_holds(&saved),
        ..forget
    };
    undo.fail_each_call();
}

#[test]
fn dropping_files_never_drops_the_others() {
    let (before, lighter) = (World::new(), files_of(&series(1)[0]));
    let full = before.commit("m", &with_extra(lighter.clone(), 1));
    let options = ForgetOptions { files: Globs::new([EXTRA]).unwrap(), ..Default::default() };
    let trial = Trial {
        before: &before,
        acknowledged: &[],
        operation: &|world| {
            assert_ne!(live_count(&world.copy().store()), 0);
            world.store().forget(&[full.name()], &options).map(drop)
        },
        promise: &|world| {
            assert_gives(&world.store(), "m", &lighter);
            assert_eq!(live_count(&world.store()), 1);
        },
    };
    trial.fail_each_call();
}

#[test]
fn gc_loses_nothing_that_is_wanted() {
    let (before, series) = (World::new(), series(3));
    // The first pack holds roots to code again, a file to copy out and a file to drop.
    let first = before.commit("m", &with_extra(files_of(&series[0]), 1));
    let saved = before.commit_all("m", &series[1..]);
    before.forget(&[first]);
    let report = before.copy().gc().unwrap();
    assert!(report.recoded_chunks > 0 && report.removed_packs > 1, "{report:?}");
    let trial = Trial {
        before: &before,
        acknowledged: &saved,
        operation: &|it| it.gc().map(|it| assert!(it.stored_bytes < report.stored_bytes * 9 / 8)),
        // A pack whose removal was never synced may come back, and is only waste then.
        promise: &|world| assert_eq!(world.store().unforget("m", true).unwrap(), []),
    };
    trial.fail_each_call();
}

#[test]
fn a_commit_of_recipes_is_whole_or_absent_and_gc_can_undo_them() {
    let (before, series) = (World::new(), series(2));
    let (first, files) = (before.commit_all("m", &series[..1]), series[1].split_among(2, 1));
    let commit = Trial {
        before: &before,
        acknowledged: &first,
        operation: &|world| commit_as_v1(world, &files),
        promise: &|world| assert_gives(&world.store(), "m@v1", &files),
    };
    commit.fail_each_call();

    let saved = [before.commit("m", &files)];
    assert!(before.records().iter().any(|it| it.header.sources.is_some()));
    before.forget(&first);
    let gc = Trial {
        acknowledged: &saved,
        operation: &|world| world.gc().map(drop),
        promise: &|world| assert_eq!(world.store().unforget("m", true).unwrap(), []),
        ..commit
    };
    gc.fail_each_call();
}

#[test]
fn a_thorough_gc_that_derives_a_file_from_a_later_source_loses_neither() {
    let (before, source) = (World::new(), series(1).remove(0));
    let standalone = CommitOptions { standalone: true, ..Default::default() };
    let saved = [
        before.commit("converted", &files_of(&source.converted("BF16"))),
        before.try_commit("m", &files_of(&source), &standalone).unwrap(),
    ];
    let has_recipes = |world: &World| world.records().iter().any(|it| it.header.sources.is_some());
    assert!(!has_recipes(&before));
    let thorough = GcOptions { thorough: true, ..Default::default() };
    let trial = Trial {
        before: &before,
        acknowledged: &saved,
        operation: &|world| world.store().gc(&thorough).map(drop),
        promise: &|world| assert!(has_recipes(world)),
    };
    trial.fail_each_call();
}

#[test]
fn dropping_training_state_never_drops_the_weights() {
    let (before, mut mixed) = (World::new(), series(1).remove(0));
    let weights = Model { tensors: mixed.tensors[..1].to_vec() };
    mixed.tensors[1].name = "optimizer.state.a.exp_avg".into();
    let full = before.commit("m", &mixed.split_among(2, 1));
    let options = ForgetOptions { training_state: true, ..Default::default() };
    let model_tensors = |store: &Store| {
        let tensors = store.snapshot(&store.resolve("m").unwrap()).unwrap().tensors().unwrap();
        Vec::from_iter(tensors.into_iter().map(|it| (it.training_state, it.blake3)))
    };
    let wanted = (false, Id::of(&weights.tensors[0].bytes));
    let trial = Trial {
        before: &before,
        acknowledged: &[],
        operation: &|world| {
            assert_eq!(model_tensors(&world.copy().store())[0], wanted);
            world.store().forget(&[full.name()], &options).map(drop)
        },
        promise: &|world| {
            assert_eq!(
                (model_tensors(&world.store()), live_count(&world.store())),
                (vec![wanted], 1)
            );
            assert!(read(&world.store(), "m").unwrap().contains_key(WEIGHTS));
        },
    };
    trial.fail_each_call();
}

#[test]
fn an_upgrade_happens_or_does_not() {
    let before = without_features();
    let trial = Trial {
        acknowledged: &before.commit_all("m", &series(1)),
        before: &before,
        operation: &|world| world.store().upgrade(false).map(drop),
        promise: &|world| assert!(world.store().upgrade(true).unwrap().added.is_empty()),
    };
    trial.fail_each_call();
}

#[test]
fn repair_loses_no_good_record() {
    let (before, series) = (World::new(), series(2));
    let saved = before.commit_all("m", &series);
    let record = before.record_of(&series[0].tensors[0].bytes);
    let (id, torn) = (record.header.id, record.pack);
    edit(&before.object(&torn.key()), |bytes| bytes.truncate(bytes.len() - 20));
    let trial = Trial {
        before: &before,
        acknowledged: &saved,
        operation: &|world| {
            let report = world.store().repair(false)?;
            assert!(report.ok && !world.object(&torn.key()).exists());
            Ok(())
        },
        promise: &|world| {
            assert!(world.records().iter().any(|it| it.header.id == id && it.pack != torn))
        },
    };
    trial.fail_each_call();
}

#[test]
fn what_verify_calls_safe_to_delete_is_durable() {
    let (files, whole) = (files_of(&series(1)[0]), World::new());
    whole.commit("m", &files);
    let mut vouched = 0;
    for number in 0..whole.disk.calls().len() {
        let world = World::new();
        world.disk.cue(Some((number, Fault::Death)));
        let _ = world.try_commit("m", &files, &CommitOptions::default());
        world.disk.cue(None);
        let store = world.store();
        if let Ok(revision) = store.resolve("m") {
            assert!(store.verify_against(&revision, world.folder_of(&files)).unwrap().ok);
            world.disk.cut_power(Loss::Everything);
            assert_gives(&world.store(), "m", &files);
            vouched += 1;
        }
    }
    assert!(vouched > 0);
}

/// The second commit makes the lock files, which must not outlast the config of the first.
#[test]
fn two_deaths_and_a_power_cut_leave_room_for_a_store() {
    let files = files_of(&series(1)[0]);
    for (first, second) in (0..16).flat_map(|first| [(first, 1), (first, 2), (first, 4)]) {
        let world = World::new();
        for number in [first, second] {
            world.disk.cue(Some((number, Fault::Death)));
            assert!(commit_as_v1(&world, &files).is_err());
        }
        world.disk.cut_power(Loss::SomeEntries(first as u64 + second as u64));
        commit_as_v1(&world, &files).unwrap();
    }
}
