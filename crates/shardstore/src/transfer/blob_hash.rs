//! Computes a blob's hash from its chunks. Each chunk is hashed by the worker that decoded it.

use blake3::hazmat::{Mode, merge_subtrees_non_root, merge_subtrees_root};

use crate::Id;
use crate::hashing::Window;

/// BLAKE3 is a tree over leaves of this length.
const LEAF_LEN: u64 = blake3::CHUNK_LEN as u64;

/// One chunk's part of its blob's hash. Chunks are not aligned to BLAKE3's leaves, so the bytes at
/// both edges are kept unhashed.
#[derive(Default)]
pub(super) struct ChunkHash {
    /// The bytes before the first of BLAKE3's leaves that lies wholly in the chunk.
    head: Vec<u8>,
    /// The length and hash of each subtree that lies wholly in the chunk.
    subtrees: Vec<(u64, [u8; 32])>,
    tail: Vec<u8>,
}

impl ChunkHash {
    pub fn of(bytes: &[u8], offset: u64) -> Self {
        let head_len = (offset.wrapping_neg() % LEAF_LEN).min(bytes.len() as u64);
        let (head, mut rest) = bytes.split_at(head_len as usize);
        let (mut offset, mut subtrees) = (offset + head_len, Vec::new());
        // The last byte stays in the tail. A subtree that ends the blob might be the root, which is
        // hashed differently.
        while rest.len() as u64 > LEAF_LEN {
            let len = 1 << (rest.len() - 1).ilog2().min(offset.trailing_zeros());
            let window = Window { offset, len, is_last: false };
            subtrees.push((len, window.hash(&rest[..len as usize])));
            (offset, rest) = (offset + len, &rest[len as usize..]);
        }
        Self { head: head.to_vec(), subtrees, tail: rest.to_vec() }
    }
}

/// Joins the hashes of a blob's chunks, which come in order and without gaps.
#[derive(Default)]
pub(super) struct BlobHash {
    subtrees: Vec<(u64, [u8; 32])>,
    hashed_len: u64,
    /// What follows the subtrees, which is at most one leaf.
    leaf: Vec<u8>,
}

impl BlobHash {
    pub fn push(&mut self, ChunkHash { head, subtrees, tail }: ChunkHash) {
        self.leaf.extend(head);
        if tail.is_empty() {
            return;
        }
        let leaf = (!self.leaf.is_empty()).then(|| (LEAF_LEN, self.hash_of_leaf(false)));
        for (mut len, mut hash) in leaf.into_iter().chain(subtrees) {
            self.hashed_len += len;
            while let Some((_, left)) = self.subtrees.pop_if(|left| left.0 == len) {
                (len, hash) = (2 * len, merge_subtrees_non_root(&left, &hash, Mode::Hash));
            }
            self.subtrees.push((len, hash));
        }
        self.leaf = tail;
    }

    pub fn finish(self) -> Id {
        let merge = |right, (depth, (_, left)): (usize, &(u64, _))| match depth {
            0 => merge_subtrees_root(left, &right, Mode::Hash).into(),
            _ => merge_subtrees_non_root(left, &right, Mode::Hash),
        };
        Id(self.subtrees.iter().enumerate().rfold(self.hash_of_leaf(true), merge))
    }

    fn hash_of_leaf(&self, is_last: bool) -> [u8; 32] {
        Window { offset: self.hashed_len, len: self.leaf.len() as u64, is_last }.hash(&self.leaf)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cut_anywhere_join_to_the_plain_hash() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes = Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(40_000));
        for round in 0..600 {
            // Cuts and ends on the leaves' edges are the ones that go wrong.
            let grain = [1, 512, 1024][round % 3];
            let (len, longest) = (rng.usize(..=32_768 / grain) * grain, rng.usize(1..20_000));
            let (mut hash, mut at) = (BlobHash::default(), 0);
            while at < len {
                let end = len.min(at + rng.usize(..=longest).next_multiple_of(grain));
                hash.push(ChunkHash::of(&bytes[at..end], at as u64));
                at = end;
            }
            assert_eq!(hash.finish(), Id::of(&bytes[..len]), "round {round}");
        }
    }
}
