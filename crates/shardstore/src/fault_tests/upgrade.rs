//! Stores that lack a feature, and features and fields that this version does not know.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use shardstore_fixtures::{Model, write_file};

use super::world::{EXTRA, World, files_of, with_extra};
use crate::format::config::{Config, Feature, LockKind};
use crate::write::{Writer, hints};
use crate::{CopyOptions, Error, ForgetOptions, Globs, Revision};

pub fn without_features() -> World {
    let world = World::new();
    write_file(&world.object("config"), Config::new(LockKind::Flock).to_bytes());
    world
}

fn config(world: &World) -> Value {
    serde_json::from_slice(&fs::read(world.object("config")).unwrap()).unwrap()
}

fn change_config(world: &World, field: &str, value: Value) {
    let mut config = config(world);
    config[field] = value;
    write_file(&world.object("config"), config.to_string());
}

#[test]
fn an_old_store_gets_recipes_only_after_an_upgrade() {
    let (old, new, model) = (without_features(), World::new(), Model::new(1, 1, 64));
    let has_recipes = |world: &World| world.records().iter().any(|it| it.header.sources.is_some());
    let mut saved = Vec::new();
    for (world, name) in [(&old, "m"), (&new, "pushed")] {
        saved.extend(
            [files_of(&model), model.split_among(2, 1)].map(|files| world.commit(name, &files)),
        );
    }
    let also_old = without_features();
    new.store().copy_to(&also_old.store(), "pushed", &CopyOptions { all: true }).unwrap();
    also_old.assert_sound(&saved[2..]);
    assert_eq!([&old, &also_old, &new].map(has_recipes), [false, false, true]);
    assert_eq!(old.store().upgrade(true).unwrap().added.len(), Feature::ALL.len());
    assert_eq!(config(&old)["features"], json!([]));

    // A handle that was opened before the upgrade sees it.
    let open = old.store();
    open.resolve("m").unwrap();
    assert_eq!(old.store().upgrade(false).unwrap().added.len(), Feature::ALL.len());
    open.commit(old.folder_of(&model.split_among(3, 0)), "m", &Default::default()).unwrap();
    assert!(has_recipes(&old) && open.upgrade(false).unwrap().added.is_empty());
    old.assert_sound(&saved[..2]);
}

/// The first release left out of a hint whatever it found no record for.
#[test]
fn gc_does_not_trust_the_hints_from_before_an_upgrade() {
    let world = without_features();
    let saved = [world.commit("m", &files_of(&Model::new(1, 1, 64)))];
    let mut packs = world.packs();
    packs.retain(|pack, _| world.metadata_packs().contains(pack));
    hints::write(&world.store().storage, "m", saved[0].id, &packs).unwrap();
    world.store().upgrade(false).unwrap();
    world.gc().unwrap();
    world.assert_sound(&saved);
}

#[test]
fn repair_neither_drops_a_feature_nor_adds_one() {
    let all = BTreeSet::from(Feature::ALL.map(Feature::name));
    for (world, features) in [(World::new(), json!(all)), (without_features(), json!([]))] {
        world.commit("m", &files_of(&Model::new(1, 1, 16)));
        change_config(&world, "later", json!({ "a": 1 }));
        change_config(&world, "id", json!("spoilt"));
        assert!(world.store().repair(false).unwrap().rewrote_config);
        assert_eq!(
            (&config(&world)["features"], &config(&world)["later"]["a"]),
            (&features, &json!(1))
        );

        fs::remove_file(world.object("config")).unwrap();
        assert!(world.store().repair(false).unwrap().rewrote_config);
        assert_eq!(config(&world)["features"], features);

        fs::remove_file(world.object("config")).unwrap();
        write_file(&world.object("features/later"), "");
        assert!(matches!(world.store().repair(false), Err(Error::NewerFormat { .. })));
        assert!(!world.object("config").exists());
    }
}

#[test]
fn a_writer_that_was_open_stops_at_a_feature_that_came_since() {
    let world = World::new();
    world.commit("m", &files_of(&Model::new(1, 1, 16)));
    let open = world.store();
    open.resolve("m").unwrap();
    change_config(&world, "features", json!(["recipes", "later"]));
    assert!(matches!(open.gc(&Default::default()), Err(Error::NewerFormat { .. })));
}

#[test]
fn thinning_keeps_the_fields_of_a_later_version() {
    let (world, model) = (World::new(), Model::new(1, 1, 16));
    let mut files = with_extra(files_of(&model), 1);
    files.insert("optimizer.safetensors".into(), model.to_safetensors());
    world.commit("pattern", &files);
    let store = world.store();
    let later = store.resolve("pattern").unwrap().edited(|object| {
        object.insert("later".into(), json!(1));
        object["files"][0]["later"] = json!(2);
        object["weight_sets"][0]["later"] = json!(3);
    });
    let later = Revision::parse("m", later.unwrap().object).unwrap();
    Writer::begin(&store.storage, "a test").unwrap().publish(&later).unwrap();
    let by_name = ForgetOptions { files: Globs::new([EXTRA]).unwrap(), ..Default::default() };
    for options in [by_name, ForgetOptions { training_state: true, ..Default::default() }] {
        assert_eq!(store.forget(&["m~0"], &options).unwrap().forgotten.len(), 1);
        let object: Value = serde_json::from_slice(&store.resolve("m").unwrap().object).unwrap();
        let kept = [&object, &object["files"][0], &object["weight_sets"][0]].map(|it| &it["later"]);
        assert_eq!(kept, [&json!(1), &json!(2), &json!(3)]);
    }
}
