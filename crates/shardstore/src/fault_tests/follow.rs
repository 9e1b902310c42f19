//! Followers and publishers: what they read, and what a failure leaves.

use std::ops::Range;

use shardstore_fixtures::{Model, Tensor};

use super::disk::Fault;
use super::world::World;
use crate::{
    CommitOptions, Error, FollowOptions, Follower, LiveTensor, Publisher, Result, Retention, Store,
    TensorData, UpdateReport,
};

fn shapes_of(model: &Model) -> Vec<Vec<u64>> {
    model.tensors.iter().map(|it| it.shape.iter().map(|&it| it as u64).collect()).collect()
}

fn publish(publisher: &mut Publisher, model: &Model) {
    let shapes = shapes_of(model);
    let tensors = model.tensors.iter().zip(&shapes);
    let tensors = tensors.map(|(it, shape)| TensorData::new(&it.name, &it.dtype, shape, &it.bytes));
    let tensors: Vec<_> = tensors.map(Result::unwrap).collect();
    publisher.publish(&tensors, &[], &CommitOptions::default()).unwrap();
}

/// An inference process, which holds the same slice of each tensor.
struct Node {
    model: Model,
    slice: Vec<Range<u64>>,
    follower: Follower,
}

fn with_live<T>(
    model: &mut Model,
    slice: &[Range<u64>],
    work: impl FnOnce(&mut [LiveTensor]) -> T,
) -> T {
    let shapes = shapes_of(model);
    let live = model.tensors.iter_mut().zip(&shapes).map(|(it, shape)| {
        LiveTensor::new(&it.name, &it.dtype, shape, &mut it.bytes).unwrap().as_slice(slice)
    });
    work(&mut Vec::from_iter(live))
}

impl Node {
    fn new(store: &Store, model: &Model) -> Self {
        Self::with(store, model.clone(), Vec::new(), &FollowOptions::default())
    }

    fn with(
        store: &Store,
        mut model: Model,
        slice: Vec<Range<u64>>,
        options: &FollowOptions,
    ) -> Self {
        let follower = with_live(&mut model, &slice, |it| store.follow("m@live", it, options));
        Self { model, slice, follower: follower.unwrap() }
    }

    fn update(&mut self) -> Result<UpdateReport> {
        with_live(&mut self.model, &self.slice, |live| self.follower.update(live))
    }
}

fn matrices(count: u64, shape: [usize; 2]) -> Model {
    let matrix = |seed| Tensor::weights(&format!("w{seed}"), "BF16", &shape, seed);
    Model { tensors: (0..count).map(matrix).collect() }
}

/// After a step that moves every 97th weight by one unit, which is quick in a debug build.
fn nudged(mut model: Model, step: usize) -> Model {
    for tensor in &mut model.tensors {
        let low_bytes = tensor.bytes.iter_mut().step_by(2);
        low_bytes.skip(step * 31 % 97).step_by(97).for_each(|byte| *byte ^= 1);
    }
    model
}

fn publishing(world: &World, model: &Model) -> (Store, Publisher) {
    let store = world.store();
    let mut publisher = store.publisher("m", Some("live")).unwrap();
    publish(&mut publisher, model);
    (store, publisher)
}

/// How much of the store `work` reads.
fn read_by(world: &World, work: impl FnOnce()) -> u64 {
    world.disk.cue(None);
    work();
    world.disk.read_bytes()
}

#[test]
fn in_a_long_run_neither_side_ever_reads_much() {
    let (world, mut model) = (World::new(), matrices(2, [512, 1024]));
    let (store, mut publisher) = publishing(&world, &model);
    let mut node = Node::new(&store, &model);
    for step in 1..=45 {
        model = nudged(model, step);
        // A step that begins a new root indexes its pack, whose last 48 KiB are read for that.
        let published = read_by(&world, || publish(&mut publisher, &model));
        assert!(published < model.bytes() / 16, "step {step} read {published} to publish");
        let followed = read_by(&world, || assert_eq!(node.update().unwrap().changed.len(), 2));
        assert!(followed < model.bytes() / 50, "step {step} read {followed} to follow");
        assert!(node.model == model && publisher.memory_bytes() < model.bytes() * 3 / 2);
    }
    assert!(world.verify().ok);
}

#[test]
fn a_publisher_reads_no_base_of_dense_steps_nor_one_that_gc_has_made_a_root() {
    for is_dense in [true, false] {
        let (world, mut model) = (World::new(), matrices(1, [512, 1024]));
        let (store, mut publisher) = publishing(&world, &model);
        for step in 1..=if is_dense { 6 } else { 22 } {
            model = if is_dense { model.stepped(1.0, step as u64) } else { nudged(model, step) };
            assert!(read_by(&world, || publish(&mut publisher, &model)) < model.bytes() / 8);
            if step == 5 {
                let retention = Retention { keep_last: Some(3), ..Retention::default() };
                store.retain("m", &retention, &Default::default()).unwrap();
                world.gc().unwrap();
            }
        }
        assert!(world.verify().ok);
    }
}

#[test]
fn drift_costs_only_the_chunks_that_drifted() {
    let (world, mut model) = (World::new(), matrices(8, [64, 256]));
    let (store, mut publisher) = publishing(&world, &model);
    let mut node = Node::new(&store, &model);
    assert!(node.follower.wait(Some(Default::default())).unwrap().is_none());
    node.model.tensors[3].bytes[77] ^= 4;
    assert_eq!(node.update().unwrap().changed, ["w3"]);

    node.model.tensors[5].bytes[77] ^= 4;
    for step in 1..=3 {
        model = nudged(model, step);
        publish(&mut publisher, &model);
    }
    assert!(node.follower.wait(None).unwrap().is_some());
    assert!(node.update().unwrap().fetched_bytes < model.bytes() / 5);
    assert!(node.model == model);
    assert_eq!(node.update().unwrap().changed, [""; 0]);
}

#[test]
fn weights_that_flip_back_are_not_fetched() {
    let (world, mut model) = (World::new(), matrices(1, [4, 256]));
    let (store, mut publisher) = publishing(&world, &model);
    let mut node = Node::new(&store, &model);
    for (byte, is_return) in [(10, false), (500, false), (500, true), (10, true), (10, true)] {
        model.tensors[0].bytes[byte] ^= 1;
        publish(&mut publisher, &model);
        assert_eq!(node.update().unwrap().fetched_bytes == 0, is_return);
        assert!(node.model == model);
    }
}

#[test]
fn slices_of_rows_and_columns_fetch_only_deltas() {
    let (world, mut model) = (World::new(), matrices(1, [1024, 1536]));
    let (store, mut publisher) = publishing(&world, &model);
    let cut = |model: &Model, [rows, columns]: &[Range<usize>; 2]| {
        model.map(|it| {
            let all = it.bytes.chunks(it.shape[1] * 2).take(rows.end).skip(rows.start);
            let bytes = all.flat_map(|row| &row[columns.start * 2..columns.end * 2]).copied();
            Tensor::new(&it.name, "BF16", &[rows.len(), columns.len()], bytes.collect())
        })
    };
    let slices = [[100..900, 0..1536], [0..1024, 512..1024], [7..8, 3..4]];
    let mut nodes = slices.clone().map(|slice| {
        let ranges = slice.iter().map(|it| it.start as u64..it.end as u64).collect();
        Node::with(&store, cut(&model, &slice), ranges, &FollowOptions::default())
    });
    for step in 1..=2 {
        model = nudged(model, step);
        publish(&mut publisher, &model);
        for (node, slice) in nodes.iter_mut().zip(&slices) {
            assert!(node.follower.revision().is_some());
            // These bytes lie in a chunk that is only partly the node's.
            node.model.tensors[0].bytes[0] ^= 8;
            assert!(node.update().unwrap().fetched_bytes < model.bytes() / 50);
            assert!(node.model == cut(&model, slice));
        }
    }
}

#[test]
fn whichever_read_fails_the_tensors_are_whole_or_the_error_says_that_they_are_not() {
    let (world, old) = (World::new(), matrices(3, [64, 256]));
    let ((store, mut publisher), new) = (publishing(&world, &old), old.stepped(1.0, 1));
    publish(&mut publisher, &new);
    for staging_bytes in [None, Some(1)] {
        let (options, mut mixes) = (FollowOptions { staging_bytes, weight_set: None }, 0);
        for call in 0.. {
            let mut node = Node::with(&store, old.clone(), Vec::new(), &options);
            world.disk.cue(Some((call, Fault::Death)));
            let outcome = node.update();
            world.disk.cue(None);
            match outcome {
                Ok(_) => break,
                Err(Error::PartlyUpdated { .. }) => mixes += 1,
                Err(_) => assert!(node.model == old && !node.follower.is_mixed()),
            }
            assert_eq!(node.update().unwrap().changed.len(), 3);
            assert!(node.model == new && !node.follower.is_mixed());
        }
        assert_eq!(mixes > 0, staging_bytes.is_some());
    }
}

#[test]
fn a_damaged_delta_touches_no_tensor() {
    let (world, old) = (World::new(), matrices(3, [64, 256]));
    let ((store, mut publisher), new) = (publishing(&world, &old), nudged(old.clone(), 1));
    let mut node = Node::new(&store, &old);
    let held = node.follower.revision();
    publish(&mut publisher, &new);
    world.damage(world.record_of(&new.tensors[2].bytes));
    assert!(matches!(node.update(), Err(Error::Damaged { object, .. }) if object == "w2"));
    assert!(node.model == old && node.follower.revision() == held);
}

#[test]
fn followers_keep_up_while_the_trainer_forgets_and_collects() {
    let (world, first) = (World::new(), matrices(4, [64, 256]));
    let (store, mut publisher) = publishing(&world, &first);
    let mut steps = vec![first];
    (1..20).for_each(|step| steps.push(nudged(steps[step - 1].clone(), step)));
    std::thread::scope(|scope| {
        for mut node in [(); 3].map(|()| Node::new(&world.store(), &steps[0])) {
            let steps = &steps;
            scope.spawn(move || {
                while node.model != steps[19] {
                    node.update().unwrap();
                    assert!(steps.contains(&node.model));
                }
            });
        }
        for step in &steps[1..] {
            publish(&mut publisher, step);
            let retention = Retention { keep_last: Some(1), ..Retention::default() };
            store.retain("m", &retention, &Default::default()).unwrap();
            world.gc().unwrap();
        }
    });
}
