//! Reads that begin at chunks which the caller has.

use shardstore_fixtures::{Model, Tensor};

use super::world::{World, files_of};
use crate::Id;
use crate::format::segments::ChunkRef;
use crate::read::{AtHand, Reader};

/// Bytes that are said to have this id.
struct One(Id, Vec<u8>);

impl AtHand for One {
    fn len_of(&self, id: Id) -> Option<u32> {
        (id == self.0).then_some(self.1.len() as u32)
    }

    fn load(&self, id: Id) -> Option<Vec<u8>> {
        self.len_of(id).map(|_| self.1.clone())
    }
}

fn chunk_of(bytes: &[u8]) -> ChunkRef {
    ChunkRef { id: Id::of(bytes), len: bytes.len() as u32 }
}

fn read(reader: &Reader, at_hand: &One, chunk: ChunkRef) -> Vec<u8> {
    let mut read = Vec::new();
    let keep = |bytes| {
        read = bytes;
        Ok(())
    };
    reader.read_each_from(at_hand, [Ok((chunk, ()))], |(), bytes| bytes, keep).unwrap();
    read
}

/// The bytes of one tensor after each of `count` sparse steps, all committed.
fn committed_steps(world: &World, count: u64) -> Vec<Vec<u8>> {
    let mut model = Model { tensors: vec![Tensor::weights("w", "BF16", &[128, 256], 1)] };
    let step = |seed| {
        model = model.stepped(0.01, seed);
        world.commit("m", &files_of(&model));
        model.tensors[0].bytes.clone()
    };
    (0..count).map(step).collect()
}

#[test]
fn each_step_of_a_long_run_is_one_small_record_from_the_last_and_few_from_nothing() {
    let world = World::new();
    let steps = committed_steps(&world, 40);
    let reader = Reader::open(&world.store().storage).unwrap();
    for pair in steps.windows(2) {
        let (before, chunk) = (One(Id::of(&pair[0]), pair[0].clone()), chunk_of(&pair[1]));
        let route = reader.route_from(&before, chunk).unwrap();
        assert!(matches!(&route[..], [only] if only.header.payload_len < chunk.len / 50));
        assert!(read(&reader, &before, chunk) == pair[1]);
        assert!(reader.route(chunk.id).unwrap().len() <= 17);
    }
}

#[test]
fn wrong_bytes_at_hand_never_reach_the_caller() {
    let world = World::new();
    let steps = committed_steps(&world, 3);
    let reader = Reader::open(&world.store().storage).unwrap();
    for held in &steps {
        let mut wrong = held.clone();
        wrong[1001] ^= 1;
        assert!(read(&reader, &One(Id::of(held), wrong), chunk_of(&steps[2])) == steps[2]);
    }
}
