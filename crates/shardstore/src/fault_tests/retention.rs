//! Which revisions each policy keeps.

use std::time::Duration;

use jiff::Timestamp;
use shardstore_fixtures::{Model, Tree};

use super::world::{World, edit, files_of};
use crate::format::revision::Manifest;
use crate::history::select;
use crate::write::Writer;
use crate::{Error, ForgetOptions, Globs, Retention, Revision, Spacing};

const DAY: Duration = Duration::from_secs(86_400);

/// The model `m`, with revision N made on day N, at step 100 N if `has_steps`.
fn ten_days(has_steps: bool) -> World {
    let world = World::new();
    world.commit("pattern", &Tree::from([("a.txt".into(), b"a".into())]));
    let (store, pattern) = (world.store(), world.store().resolve("pattern").unwrap());
    let writer = Writer::begin(&store.storage, "a test").unwrap();
    for number in 0..10 {
        let time = Timestamp::from_second((DAY.as_secs() * number) as i64).unwrap();
        let meta =
            has_steps.then(|| ("step".into(), (100 * number).to_string())).into_iter().collect();
        let manifest = Manifest { time, number, meta, ..Manifest::clone(&pattern.manifest) };
        writer.publish(&Revision::new("m", &manifest).unwrap()).unwrap();
    }
    world
}

fn left(world: &World) -> Vec<u64> {
    let (history, _) = select(&world.store().storage, "m").unwrap();
    history.live().into_iter().map(|slot| history.read(slot).unwrap().manifest.number).collect()
}

fn after(world: &World, retention: &Retention) -> Vec<u64> {
    let (world, dry) = (world.copy(), ForgetOptions { dry_run: true, ..Default::default() });
    let foreseen = world.store().retain("m", retention, &dry).unwrap();
    assert_eq!(left(&world).len(), 10);
    // A second run must not thin the series further.
    for _ in 0..2 {
        world.store().retain("m", retention, &Default::default()).unwrap();
        assert_eq!(left(&world).len(), foreseen.kept);
    }
    left(&world)
}

#[test]
fn each_rule_keeps_its_own_and_the_latest() {
    let (world, none) = (ten_days(true), Retention::default);
    let every = |spacing| Retention { keep_every: Some(spacing), ..none() };
    assert_eq!(after(&world, &Retention { keep_last: Some(2), ..none() }), [8, 9]);
    assert_eq!(after(&world, &Retention { keep_within: Some(3 * DAY), ..none() }), [6, 7, 8, 9]);
    assert_eq!(after(&world, &every(Spacing::Steps(400))), [0, 4, 8, 9]);
    assert_eq!(after(&world, &every(Spacing::Period(7 * DAY))), [0, 7, 9]);
    assert_eq!(after(&ten_days(false), &every(Spacing::Steps(4))), [0, 4, 8, 9]);
    let both = Retention { keep_last: Some(3), ..every(Spacing::Steps(500)) };
    assert_eq!(after(&world, &both), [0, 5, 7, 8, 9]);

    for keeps_nothing in
        [none(), Retention { keep_last: Some(0), ..none() }, every(Spacing::Steps(0))]
    {
        let refusal = world.store().retain("m", &keeps_nothing, &Default::default());
        assert!(matches!(refusal, Err(Error::Invalid { .. })));
    }
}

#[test]
fn a_tag_keeps_its_revision_even_when_it_is_damaged() {
    let (world, last) = (ten_days(true), Retention { keep_last: Some(1), ..Default::default() });
    let store = world.store();
    store.tag(&store.resolve("m@step=300").unwrap(), "best", &Default::default()).unwrap();
    assert_eq!(after(&world, &last), [3, 9]);
    let refusal = store.forget(&["m~1", "m@step=300"], &Default::default());
    assert!(matches!(refusal, Err(Error::Tagged { .. })));

    edit(&world.object("models/m/tags/best"), |id| id[0] = if id[0] == b'0' { b'1' } else { b'0' });
    assert!(store.retain("m", &last, &Default::default()).unwrap_err().is_data_problem());
    assert!(store.forget(&["m@step=300"], &Default::default()).unwrap_err().is_data_problem());
    assert_eq!(left(&world).len(), 10);
}

#[test]
fn forgetting_can_be_undone_until_gc() {
    let world = ten_days(true);
    let store = world.store();
    store.forget(&["m~1", "m~2"], &Default::default()).unwrap();
    assert_eq!(left(&world), [0, 1, 2, 3, 4, 5, 6, 9]);
    assert_eq!(store.unforget("m", false).unwrap().len(), 2);
    store.forget(&["m~0"], &Default::default()).unwrap();
    world.gc().unwrap();
    assert_eq!(store.unforget("m", false).unwrap(), []);
    assert_eq!(left(&world), [0, 1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn undoing_the_drop_of_files_leaves_only_the_original() {
    let (world, names) = (World::new(), ["a", "b", "c"]);
    let saved = [world.commit("m", &names.map(|name| (name.into(), name.into())).into())];
    for name in &names[..2] {
        let options = ForgetOptions { files: Globs::new([*name]).unwrap(), ..Default::default() };
        world.store().forget(&["m~0"], &options).unwrap();
    }
    for restored in [1, 0] {
        assert_eq!(world.store().unforget("m", false).unwrap().len(), restored);
        assert_eq!(left(&world), [0]);
        world.assert_holds(&saved);
    }
}

#[test]
fn dropping_files_leaves_no_part_of_a_weight_set() {
    let world = World::new();
    let folder = world.folder_of(&files_of(&Model::new(1, 1, 16)));
    std::fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    Model::new(1, 1, 16).save(folder.path(), 2);
    world.store().commit(&folder, "m", &Default::default()).unwrap();
    for pattern in ["*00001-of*", "*.index.json", "*.safetensors", "*"] {
        let options = ForgetOptions { files: Globs::new([pattern]).unwrap(), ..Default::default() };
        assert!(matches!(world.store().forget(&["m~0"], &options), Err(Error::Invalid { .. })));
    }
}
