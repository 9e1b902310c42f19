//! Chunks that are gathered from others, through `gc`, damage and `push`.

use std::fs;

use shardstore_fixtures::{Model, Tensor};

use super::world::{Saved, World, files_of, read};
use crate::catalog::{Catalog, plan};
use crate::{CommitOptions, GcOptions, Id};

/// One tensor of several chunks, and one of less than a chunk.
fn model() -> Model {
    let tensor = |name, rows, seed| Tensor::weights(name, "BF16", &[rows, 1024], seed);
    Model { tensors: vec![tensor("layers.0.weight", 1800, 1), tensor("layers.1.weight", 64, 2)] }
}

fn size(world: &World) -> u64 {
    world.packs().values().sum()
}

fn recipes(world: &World) -> usize {
    world.records().iter().filter(|it| it.header.sources.is_some()).count()
}

/// The model in one file, and then split by columns among each of these numbers of ranks.
fn split(ranks: &[usize]) -> (World, Vec<Saved>) {
    let (world, model) = (World::new(), model());
    let mut saved = vec![world.commit("m", &files_of(&model))];
    let on_first = CommitOptions { base: Some(saved[0].name()), ..Default::default() };
    saved.extend(
        ranks
            .iter()
            .map(|&it| world.try_commit("m", &model.split_among(it, 1), &on_first).unwrap()),
    );
    (world, saved)
}

#[test]
fn any_split_of_stored_weights_is_nearly_free_and_a_step_across_splits_is_a_delta() {
    let (world, model) = (World::new(), model());
    let mut saved = vec![world.commit("m", &model.split_among(2, 0))];
    let first = size(&world);
    for (ranks, axis) in [(3, 0), (4, 1), (3, 1), (5, 0), (2, 1)] {
        let before = size(&world);
        saved.push(world.commit("m", &model.split_among(ranks, axis)));
        assert!(size(&world) - before < first / 200, "{ranks} ranks add {}", size(&world) - before);
    }
    world.assert_sound(&saved);
    let (world, saved) = split(&[]);
    let mut stepped = model;
    for (seed, (ranks, axis)) in (1..).zip([(2, 1), (2, 1), (3, 0)]) {
        let before = size(&world);
        stepped = stepped.stepped(0.01, seed);
        let step = world.commit("m", &stepped.split_among(ranks, axis));
        assert!(size(&world) - before < first / 50, "step {seed} adds {}", size(&world) - before);
        world.assert_sound(&[step]);
    }
    world.assert_holds(&saved);
}

#[test]
fn recipes_never_pile_up_beyond_the_bound() {
    let (world, model) = (World::new(), Model::new(1, 1, 96));
    let saved: Vec<Saved> =
        (2..12).map(|ranks| world.commit("m", &model.split_among(ranks, ranks % 2))).collect();
    world.assert_sound(&saved);
    let catalog = Catalog::open(&world.store().storage).unwrap();
    let depth = |id: Id| plan::depth(&catalog.route(id).unwrap());
    assert_eq!(world.records().iter().map(|it| depth(it.header.id)).max(), Some(3));
}

#[test]
fn a_forgotten_source_stays_only_where_that_is_smaller() {
    for (ranks, thorough, stays) in
        [(&[2][..], false, false), (&[2, 3, 4], false, true), (&[2, 3], true, false)]
    {
        let (world, saved) = split(ranks);
        let before = size(&world);
        world.forget(&saved[..1]);
        world.store().gc(&GcOptions { dry_run: false, thorough, max_time: None }).unwrap();
        world.assert_sound(&saved[1..]);
        assert_eq!(recipes(&world) > 0, stays, "{ranks:?}");
        assert!(thorough || size(&world) < before * 101 / 100, "{} after {before}", size(&world));
        assert_eq!(world.gc().unwrap().written_bytes, 0);
        world.forget(&saved[1..]);
        world.gc().unwrap();
        assert_eq!((size(&world), world.object("maps").read_dir().unwrap().count()), (0, 0));
    }
}

#[test]
fn damage_to_a_source_names_every_file_that_it_reaches_and_either_copy_heals() {
    let (template, saved) = split(&[2]);
    template.damage(template.record_of(&model().tensors[1].bytes));
    let report = template.verify();
    let reached: Vec<_> =
        report.damaged.iter().map(|it| (it.revision, it.tensor.as_deref())).collect();
    assert_eq!(
        reached,
        [saved[0].id, saved[1].id, saved[1].id].map(|id| (id, Some("layers.1.weight")))
    );
    assert!(read(&template.store(), &saved[1].name()).unwrap_err().is_data_problem());

    let world = template.copy();
    assert!(!world.store().repair(false).unwrap().ok);
    world.commit("good", &saved[0].files);
    world.assert_sound(&saved);
    template.commit("good", &saved[1].files);
    template.assert_holds(&saved[1..]);
}

#[test]
fn a_push_sends_a_recipe_only_where_its_sources_are() {
    let (world, saved) = split(&[2]);
    let (bare, primed) = (World::new(), World::new());
    let push = |to: &World, saved: &Saved| {
        world
            .store()
            .copy_to(&to.store(), &saved.name(), &Default::default())
            .unwrap()
            .transferred_bytes
    };
    let whole = push(&primed, &saved[0]);
    assert!(push(&primed, &saved[1]) < whole / 100);
    assert!(push(&bare, &saved[1]) < whole * 102 / 100 && recipes(&bare) == 0);
    primed.assert_sound(&saved);
    bare.assert_sound(&saved[1..]);
}

#[test]
fn pushes_do_not_pile_up_what_gc_has_taken_apart_in_the_source() {
    let (world, archive, mut model) = (World::new(), World::new(), Model::new(1, 1, 48));
    let mut saved: Vec<Saved> = Vec::new();
    for step in 0..11 {
        model = model.stepped(0.01, step as u64);
        saved.push(world.commit("m", &model.split_among(2 + step % 3, 0)));
        world.store().copy_to(&archive.store(), "m", &Default::default()).unwrap();
        world.forget(&saved[step.saturating_sub(1)..step]);
        world.gc().unwrap();
    }
    assert!(recipes(&archive) > 0);
    archive.assert_sound(&saved);
}

#[test]
fn a_lost_tensor_map_is_worked_out_again() {
    let (world, _) = split(&[3]);
    let tensors = |selector| {
        let store = world.store();
        let tensors = store.snapshot(&store.resolve(selector).unwrap()).unwrap().tensors().unwrap();
        Vec::from_iter(tensors.into_iter().map(|it| (it.name, it.shape, it.blake3)))
    };
    assert_eq!(tensors("m"), tensors("m~1"));
    fs::remove_dir_all(world.object("maps")).unwrap();
    assert_eq!(tensors("m"), tensors("m~1"));
}
