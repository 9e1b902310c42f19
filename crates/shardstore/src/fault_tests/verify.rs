//! What `verify` reads, and what it names.

use std::fs;

use shardstore_fixtures::{Model, Tensor};

use super::world::{WEIGHTS, World, edit, files_of, steps};
use super::{Case, seeds};
use crate::{Depth, Error, Id, VerifyReport};

fn named(report: &VerifyReport) -> Vec<(Id, Option<&str>, Option<&str>)> {
    report
        .damaged
        .iter()
        .map(|it| (it.revision, it.path.as_deref(), it.tensor.as_deref()))
        .collect()
}

#[test]
fn it_names_just_what_the_damage_reaches() {
    let (world, series) = (World::new(), steps(Model::new(1, 1, 64), 3));
    let (saved, tensor) = (world.commit_all("m", &series), &series[1].tensors[2]);
    world.damage(world.record_of(&tensor.bytes));
    let store = world.store();
    assert!(store.verify(Depth::Metadata).unwrap().ok);

    let part = |at: usize| (saved[at].id, Some(WEIGHTS), Some(&*tensor.name));
    let fresh = world.copy();
    let one = |name| fresh.store().verify_revision(&store.resolve(name).unwrap(), Depth::Full);
    assert_eq!(named(&one("m").unwrap()), [part(2)]);
    assert!(one("m~2").unwrap().ok);
    assert_eq!(named(&world.verify()), [part(1), part(2)]);
    assert_eq!(named(&store.verify(Depth::Metadata).unwrap()), [part(1), part(2)]);
}

#[test]
fn a_flip_anywhere_in_a_pack_is_found() {
    let first = Model { tensors: vec![Tensor::weights("w", "BF16", &[2048], 1)] };
    let world = World::new();
    world.commit_all("m", &[first.clone(), first.stepped(0.01, 1)]);
    let (records, mut rng) = (world.records(), fastrand::Rng::with_seed(seeds(1).start));
    let is_payload = |pack, offset: u64| {
        let inside = |it: &crate::format::pack::Entry| it.offset + 90..it.range().end - 8;
        records.iter().any(|it| it.pack == pack && inside(it).contains(&offset))
    };
    for (pack, size) in world.packs() {
        // Frames and tables are sampled densely, as each of their fields has its own check.
        for offset in
            (0..size).filter(|&it| rng.u8(..if is_payload(pack, it) { 100 } else { 4 }) == 0)
        {
            let _case = Case(format!("byte {offset} of {size}"));
            let copy = world.copy();
            edit(&copy.object(&pack.key()), |bytes| bytes[offset as usize] ^= 1 << (offset % 8));
            assert_eq!(copy.verify().damaged_objects, [pack.key()]);
        }
    }
}

#[test]
fn each_record_is_read_once_however_many_revisions_need_it() {
    let world = World::new();
    world.commit_all("m", &steps(Model::new(1, 1, 384), 4));
    let stored: u64 = world.packs().values().sum();
    world.disk.cue(None);
    let report = world.verify();
    assert_eq!((report.ok, report.revisions, report.checked_bytes), (true, 4, stored));
    // Nothing is cached, so a record that was decoded twice was read twice. Tables add a little.
    let read = world.disk.read_bytes();
    assert!((stored..stored + 4 * (60 << 10)).contains(&read), "{read} of {stored}");

    world.disk.cue(None);
    assert_eq!(world.store().verify(Depth::Metadata).unwrap().checked_bytes, 0);
    assert!(world.disk.read_bytes() < 4 * (60 << 10));
    assert!((1..stored).contains(&world.store().verify(Depth::Sample(0.3)).unwrap().checked_bytes));
}

/// The pack keeps its size, so the index goes on believing in the records that were there.
#[test]
fn a_zeroed_end_of_a_pack_is_traced_to_its_tensors_and_healed() {
    let (world, model) = (World::new(), Model::new(1, 1, 64));
    let saved = [world.commit("m", &files_of(&model))];
    let last = world.record_of(&model.tensors[4].bytes);
    edit(&world.object(&last.pack.key()), |bytes| bytes[last.offset as usize + 99..].fill(0));
    let part = (saved[0].id, Some(WEIGHTS), Some(&*model.tensors[4].name));
    assert_eq!(named(&world.verify()), [part]);
    world.commit("m", &saved[0].files);
    world.assert_sound(&saved);
}

#[test]
fn a_folder_may_go_only_if_all_of_it_decodes_from_a_live_revision() {
    let (world, model) = (World::new(), Model::new(1, 1, 64));
    let (saved, store) = (world.commit("m", &files_of(&model)), world.store());
    let (revision, folder) = (store.resolve("m").unwrap(), world.folder_of(&saved.files));
    assert!(store.verify_against(&revision, &folder).unwrap().ok);

    world.forget(std::slice::from_ref(&saved));
    assert!(matches!(store.verify_against(&revision, &folder), Err(Error::Forgotten { .. })));
    store.unforget("m", false).unwrap();

    fs::write(folder.path().join("config.json"), "[]").unwrap();
    fs::write(folder.path().join("notes.txt"), "new").unwrap();
    world.damage(world.record_of(&model.tensors[0].bytes));
    let report = store.verify_against(&revision, &folder).unwrap();
    let reasons: Vec<_> = report.not_stored.iter().map(|it| (&*it.path, it.reason)).collect();
    assert_eq!(
        reasons,
        [("config.json", "different"), (WEIGHTS, "damaged"), ("notes.txt", "absent")]
    );
    assert!(!report.ok);
}
