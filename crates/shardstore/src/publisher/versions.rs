//! One chunk as it is now, and deltas that lead backwards from there.
//!
//! This is the store's chain in reverse. The newest version, which every step needs, is kept as
//! plain bytes. The root, which is seldom needed, is at the far end of the deltas.

use shardstore_codec::{self as codec, Base, Codec, Element};

use crate::Id;

/// Recent versions are kept even after they have left the chain, since `gc` may make one of them
/// the root. Together they may take one part in this many of the chunk's length.
const RECENT_SHARE: usize = 8;
const MOST_RECENT: usize = 16;

pub(super) struct Versions {
    id: Id,
    bytes: Vec<u8>,
    element: Element,
    /// Oldest first.
    earlier: Vec<Earlier>,
}

struct Earlier {
    id: Id,
    /// The later version that it is coded on.
    base: Id,
    codec: Codec,
    payload: Vec<u8>,
}

impl Versions {
    pub fn new(id: Id, bytes: &[u8], element: Element) -> Self {
        Self { id, bytes: bytes.to_vec(), element, earlier: Vec::new() }
    }

    /// Whether `bytes` can be its next version.
    pub fn is_like(&self, bytes: &[u8], element: Element) -> bool {
        (self.bytes.len(), self.element) == (bytes.len(), element)
    }

    pub fn chunk_len(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.earlier.iter().map(|it| it.id).chain([self.id])
    }

    pub fn size(&self) -> u64 {
        (self.bytes.len() + self.earlier.iter().map(|it| it.payload.len()).sum::<usize>()) as u64
    }

    /// Unchecked.
    pub fn load(&self, id: Id) -> Option<Vec<u8>> {
        let way: Vec<&Earlier> = self.way_from(id).collect();
        let mut bytes = (id == self.id || !way.is_empty()).then(|| self.bytes.clone())?;
        for step in way.into_iter().rev() {
            codec::decode(step.codec, &step.payload, self.bytes.len(), &mut bytes).ok()?;
        }
        Some(bytes)
    }

    /// Moves on to the version `id`. `chain` has the ids of its bases in the store, root first.
    pub fn advance(&mut self, id: Id, bytes: &[u8], chain: &[Id]) {
        if id == self.id {
            return;
        }
        let element = self.element;
        let on_new = |earlier: Id, content: &[u8]| {
            let mut payload = Vec::new();
            let codec =
                codec::encode(content, element, Some(Base { bytes, element }), &mut payload);
            payload.shrink_to_fit();
            Earlier { id: earlier, base: id, codec, payload }
        };
        // If the store's delta skips versions, skip them here too, so that they can be dropped.
        if let Some(at) = self.earlier.iter().position(|it| Some(&it.id) == chain.last())
            && let Some(content) = self.load(self.earlier[at].id)
        {
            self.earlier[at] = on_new(self.earlier[at].id, &content);
        }
        // Weights may return to an earlier state. Drop that older entry, or the deltas would form a
        // loop.
        self.earlier.retain(|it| it.id != id);
        self.earlier.push(on_new(self.id, &self.bytes));
        self.id = id;
        self.bytes.copy_from_slice(bytes);

        let mut size = 0;
        let recent = self.earlier.iter().rev().take(MOST_RECENT).take_while(|it| {
            size += it.payload.len();
            size <= bytes.len() / RECENT_SHARE
        });
        let wanted = recent.map(|it| it.id).chain(chain.iter().copied());
        let needed: Vec<Id> = wanted.flat_map(|id| self.way_from(id)).map(|it| it.id).collect();
        self.earlier.retain(|it| needed.contains(&it.id));
    }

    /// The deltas between the version `id` and the present one.
    fn way_from(&self, id: Id) -> impl Iterator<Item = &Earlier> {
        let find = |id: Id| self.earlier.iter().find(|it| it.id == id);
        std::iter::successors(find(id), move |it| find(it.base))
    }
}

#[cfg(test)]
mod tests {
    use shardstore_fixtures::Tensor;

    use super::*;

    #[test]
    fn every_version_of_the_chain_comes_back_even_when_weights_return_to_an_earlier_one() {
        let mut steps = vec![Tensor::weights("w", "BF16", &[4096], 1)];
        (1..4).for_each(|seed| steps.push(steps[steps.len() - 1].stepped(0.9, seed)));
        let id = |at: usize| Id::of(&steps[at].bytes);
        let mut versions = Versions::new(id(0), &steps[0].bytes, Element::BF16);
        let run: [(usize, &[usize]); 5] = [(1, &[0]), (2, &[0, 1]), (1, &[0]), (3, &[0]), (2, &[])];
        for (step, chain) in run {
            let ids = Vec::from_iter(chain.iter().map(|&at| id(at)));
            versions.advance(id(step), &steps[step].bytes, &ids);
            for &at in chain.iter().chain([&step]) {
                assert!(versions.load(id(at)).as_ref() == Some(&steps[at].bytes));
            }
            assert_eq!(versions.ids().count(), chain.len() + 1);
        }
    }
}
