//! What a commit of good files, and `repair`, bring back.

use std::fs;

use shardstore_fixtures::{Model, Tensor};

use super::world::{WEIGHTS, World, edit, files_of, read, steps, with_extra};
use crate::CommitOptions;
use crate::format::record::Kind;

#[test]
fn a_good_copy_of_a_base_heals_all_that_leans_on_it() {
    let (world, series) = (World::new(), steps(Model::new(1, 1, 64), 3));
    let saved = world.commit_all("m", &series);
    world.damage(world.record_of(&series[0].tensors[0].bytes));
    // A reader's failure is enough for the store to know.
    assert!(read(&world.store(), "m").unwrap_err().is_data_problem());

    world.commit("other", &saved[0].files);
    world.assert_sound(&saved);
    assert_eq!(world.verify().awaiting_repair.len(), 1);
    world.gc().unwrap();
    assert_eq!(world.verify().awaiting_repair.len(), 0);
}

#[test]
fn a_commit_heals_without_making_a_revision() {
    let (world, series) = (World::new(), steps(Model::new(1, 1, 64), 2));
    let (saved, tensor) = (world.commit_all("m", &series), &series[1].tensors[0].bytes);
    assert!(world.record_of(tensor).header.base.is_some());
    world.damage(world.record_of(tensor));
    let snapshot = world.store().snapshot(&world.store().resolve("m").unwrap()).unwrap();
    assert!(snapshot.read_file(WEIGHTS, .., &mut Vec::new()).is_err());

    assert_eq!(world.commit("m", &saved[1].files).id, saved[1].id);
    assert_eq!(world.record_of(tensor).header.base, None);
    world.assert_sound(&saved);
    snapshot.read_file(WEIGHTS, .., &mut Vec::new()).expect("an open reader sees the healing");
}

/// The pack's lost end hid some records, so no reader has noted them as damaged, and no `verify`
/// has run.
#[test]
fn gc_keeps_what_healed_a_pack_with_a_lost_end() {
    for loses_notes in [false, true] {
        let world = World::new();
        let saved = [world.commit("m", &files_of(&Model::new(1, 1, 64)))];
        let last = world.records().into_iter().filter(|it| it.header.kind == Kind::Chunk);
        let last = last.max_by_key(|record| record.offset).unwrap();
        edit(&world.object(&last.pack.key()), |bytes| bytes[last.offset as usize..].fill(0));
        fs::remove_dir_all(world.object("index")).unwrap();
        assert_eq!(world.commit("m", &saved[0].files).id, saved[0].id);
        assert_eq!(fs::read_dir(world.object("damage")).unwrap().count(), 1);
        if loses_notes {
            fs::remove_dir_all(world.object("damage")).unwrap();
        }
        world.gc().unwrap();
        world.assert_holds(&saved);
    }
}

#[test]
fn lost_metadata_packs_are_healed() {
    let world = World::new();
    let saved = [world.commit("m", &with_extra(files_of(&Model::new(1, 1, 64)), 1))];
    world.metadata_packs().iter().for_each(|it| fs::remove_file(world.object(&it.key())).unwrap());
    assert_eq!(world.verify().damaged.len(), 3);
    world.commit("m", &saved[0].files);
    world.assert_sound(&saved);
}

/// A tensor takes over its base's cuts, so the healing commit makes another list and table.
#[test]
fn other_cuts_stand_in_for_a_damaged_table_and_list() {
    let first = Model { tensors: vec![Tensor::weights("w", "BF16", &[1024, 1024], 1)] };
    let (world, series) = (World::new(), steps(first, 3));
    world.commit("base", &files_of(&series[0]));
    let on = |base: &str| CommitOptions { base: Some(base.into()), ..Default::default() };
    let before = world.metadata_packs();
    let saved = [world.try_commit("m", &files_of(&series[1]), &on("base")).unwrap()];
    let is_own = |pack| world.metadata_packs().contains(&pack) && !before.contains(&pack);
    let own: Vec<_> = world.records().into_iter().filter(|it| is_own(it.pack)).collect();
    own.iter().for_each(|record| world.damage(record.clone()));
    assert!(!world.verify().ok);

    let unrelated = Model { tensors: vec![Tensor::weights("w", "BF16", &[1024, 1024], 2)] };
    world.commit("unrelated", &files_of(&unrelated));
    let healer = world.try_commit("good", &saved[0].files, &on("unrelated")).unwrap();
    let table_of = |name: &str| world.store().resolve(name).unwrap().file(WEIGHTS).unwrap().table;
    assert_ne!(table_of("m"), table_of("good"));
    world.assert_sound(&saved);

    world.forget(&[healer]);
    world.gc().expect("damage that is known and healed does not stop gc");
    world.assert_sound(&saved);
    let other = World::new();
    world.store().copy_to(&other.store(), "m", &Default::default()).unwrap();
    other.assert_sound(&saved);
}

#[test]
fn repair_saves_the_records_of_a_pack_without_a_table() {
    let (world, series) = (World::new(), steps(Model::new(1, 1, 64), 2));
    let saved = world.commit_all("m", &series);
    let last = world.record_of(&series[0].tensors[4].bytes);
    let records = world.records().iter().filter(|it| it.pack == last.pack).count() as u64;
    edit(&world.object(&last.pack.key()), |bytes| bytes.truncate(last.range().end as usize - 9));

    let (packs, dry) = (world.packs(), world.store().repair(true).unwrap());
    assert_eq!(world.packs(), packs);
    for report in [dry, world.store().repair(false).unwrap()] {
        assert_eq!(report.replaced_packs, [last.pack.key()]);
        assert_eq!(report.saved_records, records - 1);
        let lost: Vec<_> = report.damaged.iter().map(|it| it.tensor.as_deref()).collect();
        assert_eq!(lost, [Some(&*series[0].tensors[4].name); 2]);
    }
    // The delta on the lost chunk was kept, so the first revision's files heal the second too.
    world.commit("good", &saved[0].files);
    world.assert_sound(&saved);
}

#[test]
fn a_pack_from_a_backup_is_taken_in_again() {
    let (world, model) = (World::new(), Model::new(1, 1, 64));
    let saved = [world.commit("m", &files_of(&model))];
    let pack = world.object(&world.record_of(&model.tensors[0].bytes).pack.key());
    let backup = fs::read(&pack).unwrap();
    edit(&pack, |bytes| bytes[backup.len() / 2..].fill(0));
    assert!(!world.store().repair(true).unwrap().ok);
    assert!(read(&world.store(), "m").is_err());

    fs::write(&pack, backup).unwrap();
    world.assert_holds(&saved);
    assert_eq!(world.verify().awaiting_repair.len(), 0);
}

#[test]
fn repair_writes_a_lost_config_anew() {
    let world = World::new();
    let saved = [world.commit("m", &files_of(&Model::new(1, 1, 16)))];
    fs::remove_file(world.object("config")).unwrap();
    assert!(read(&world.store(), "m").unwrap_err().is_data_problem());
    assert!(world.store().repair(false).unwrap().rewrote_config);
    world.assert_sound(&saved);
}
