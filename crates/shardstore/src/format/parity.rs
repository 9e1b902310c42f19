//! Reed-Solomon data for one object.
//!
//! The object is cut into blocks, each with a checksum. Blocks that fail their checksums can be
//! rebuilt, as long as there are no more of them than there are parity blocks.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use reed_solomon_simd::engine::{DefaultEngine, Engine, Naive};
use reed_solomon_simd::rate::{HighRateDecoder, HighRateEncoder, RateDecoder, RateEncoder};

use super::wire::{Cursor, Put, seal, unseal};

/// The shares of an object's size that its parity may be asked to have.
pub(crate) const SHARES: RangeInclusive<f64> = 0.001..=1.0;
/// Larger than any pack that is written, so that a forged head cannot exhaust memory.
pub(crate) const MAX_OBJECT_LEN: usize = 5 << 28;

const MAGIC: [u8; 4] = *b"SSe1";
const SEAL_LEN: usize = 16;
/// At 2 % this makes 16 parity blocks. More would mend more scattered faults, and code slower.
const MAX_BLOCKS: usize = 800;
const LEAST_BLOCK_LEN: usize = 1 << 10;
/// The code works on each 64 bytes of a block by themselves.
const GRAIN: usize = 64;
/// However small the share, there is enough parity to restore one lost sector of this size at any
/// offset.
const SECTOR_LEN: usize = 4 << 10;
/// This much of each block is encoded at a time, which keeps the work in the processor's cache.
const COLUMN_LEN: usize = 1 << 10;
/// Up to here, coding without SIMD takes less time than building the tables for it.
const SHORT_LEN: usize = 256 << 10;

#[derive(Clone, Copy)]
struct Shape {
    len: usize,
    block_len: usize,
    parity_blocks: usize,
}

impl Shape {
    fn new(len: usize, share: f64) -> Self {
        let block_len = len.div_ceil(MAX_BLOCKS).max(LEAST_BLOCK_LEN.min(len)).max(1);
        let block_len = block_len.next_multiple_of(GRAIN);
        let blocks = len.div_ceil(block_len).max(1);
        let wanted = (blocks as f64 * share - 1e-6).ceil() as usize;
        let parity_blocks = wanted.max(SECTOR_LEN.div_ceil(block_len) + 1).min(blocks);
        Self { len, block_len, parity_blocks }
    }

    fn blocks(self) -> usize {
        self.len.div_ceil(self.block_len).max(1)
    }

    fn block(self, number: usize) -> Range<usize> {
        number * self.block_len..self.len.min((number + 1) * self.block_len)
    }

    /// The head, as far as its checksums.
    fn lead(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        for number in [self.len, self.block_len, self.parity_blocks] {
            bytes.put_number(number as u64);
        }
        bytes
    }

    fn head_len(self) -> usize {
        self.lead().len() + 4 * (self.blocks() + self.parity_blocks) + SEAL_LEN
    }

    fn stored_len(self) -> usize {
        2 * self.head_len() + self.parity_blocks * self.block_len + 4
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(bytes.strip_prefix(&MAGIC)?);
        let mut number = || Some(bytes.small_number()? as usize);
        let shape = Self { len: number()?, block_len: number()?, parity_blocks: number()? };
        let is_possible = shape.len <= MAX_OBJECT_LEN
            && (1..=shape.len + GRAIN).contains(&shape.block_len)
            && shape.block_len.is_multiple_of(GRAIN)
            && shape.blocks() <= MAX_BLOCKS
            && (1..=shape.blocks()).contains(&shape.parity_blocks);
        is_possible.then_some(shape)
    }
}

/// The size of the parity for an object of `len` bytes.
pub(crate) fn stored_len(len: u64, share: f64) -> u64 {
    Shape::new(len as usize, share).stored_len() as u64
}

/// The parity of the joined `parts`, which are the object at `key`.
pub(crate) fn encode(key: &str, parts: &[Bytes], share: f64) -> Vec<Bytes> {
    let object = Parts::new(parts);
    let shape = Shape::new(object.len, share);
    // This pass comes first, as it brings the object into the processor's cache for the strided one.
    let own_sums = Vec::from_iter((0..shape.blocks()).map(|number| {
        let mut sum = crc32fast::Hasher::new();
        object.pieces(shape.block(number)).for_each(|piece| sum.update(piece));
        sum.finalize()
    }));
    let blocks = match shape.len <= SHORT_LEN {
        true => parity_blocks(&object, shape, Naive::new()),
        false => parity_blocks(&object, shape, DefaultEngine::new()),
    };
    let blocks = blocks.expect("the code takes every shape that is made here");
    let sums = own_sums.into_iter().chain(blocks.chunks(shape.block_len).map(crc32fast::hash));
    let mut head = shape.lead();
    head.extend(sums.flat_map(u32::to_le_bytes));
    let head = Bytes::from(seal(key, head));
    let head_len = Bytes::copy_from_slice(&(head.len() as u32).to_le_bytes());
    vec![head.clone(), blocks.into(), head, head_len]
}

fn parity_blocks(object: &Parts, shape: Shape, engine: impl Engine) -> Option<Vec<u8>> {
    let (blocks, block_len) = (shape.blocks(), shape.block_len);
    let mut encoder =
        HighRateEncoder::new(blocks, shape.parity_blocks, GRAIN, engine, None).ok()?;
    let (mut parity, mut joined) = (vec![0; shape.parity_blocks * block_len], Vec::new());
    for column in (0..block_len).step_by(COLUMN_LEN) {
        let width = COLUMN_LEN.min(block_len - column);
        encoder.reset(blocks, shape.parity_blocks, width).ok()?;
        for start in (0..blocks).map(|number| number * block_len + column) {
            encoder.add_original_shard(object.padded(start..start + width, &mut joined)).ok()?;
        }
        let coded = encoder.encode().ok()?;
        for (block, coded) in parity.chunks_mut(block_len).zip(coded.recovery_iter()) {
            block[column..column + width].copy_from_slice(coded);
        }
    }
    Some(parity)
}

/// An object that lies in several buffers.
struct Parts<'a> {
    /// Each with its offset.
    parts: Vec<(usize, &'a [u8])>,
    len: usize,
}

impl<'a> Parts<'a> {
    fn new(parts: &'a [Bytes]) -> Self {
        let mut all = Self { parts: Vec::new(), len: 0 };
        for part in parts.iter().filter(|part| !part.is_empty()) {
            all.parts.push((all.len, part));
            all.len += part.len();
        }
        all
    }

    fn pieces(&self, range: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        let first = self.parts.partition_point(|(start, part)| start + part.len() <= range.start);
        let parts = self.parts[first..].iter().take_while(move |(start, _)| *start < range.end);
        parts.map(move |&(start, part)| {
            &part[range.start.saturating_sub(start)..part.len().min(range.end - start)]
        })
    }

    /// The bytes of `range`, with zeros past the end. They are copied only if they must be.
    fn padded<'b>(&'b self, range: Range<usize>, joined: &'b mut Vec<u8>) -> &'b [u8] {
        if let Some(piece) = self.pieces(range.clone()).next().filter(|it| it.len() == range.len())
        {
            return piece;
        }
        joined.clear();
        self.pieces(range.clone()).for_each(|piece| joined.extend_from_slice(piece));
        joined.resize(range.len(), 0);
        joined
    }
}

/// Stored parity of which at least one head is whole.
pub(crate) struct Parity<'a> {
    shape: Shape,
    head: &'a [u8],
    stored: &'a [u8],
}

impl<'a> Parity<'a> {
    pub fn parse(key: &str, stored: &'a [u8]) -> Option<Self> {
        let with_head_at = |bytes: &'a [u8]| {
            let shape = Shape::read(bytes)?;
            let head = bytes.get(..shape.head_len())?;
            unseal(key, head).map(|_| Self { shape, head, stored })
        };
        with_head_at(stored).or_else(|| {
            let (rest, head_len) = stored.split_last_chunk()?;
            with_head_at(&rest[rest.len().checked_sub(u32::from_le_bytes(*head_len) as usize)?..])
        })
    }

    /// Whether every byte of it is as it was written.
    pub fn is_whole(&self) -> bool {
        let tail = [self.head, &(self.head.len() as u32).to_le_bytes()].concat();
        self.stored.len() == self.shape.stored_len()
            && self.stored.starts_with(self.head)
            && self.stored.ends_with(&tail)
            && self.whole_parity_blocks().count() == self.shape.parity_blocks
    }

    /// The object as it was written, from what is `left` of it. `None` if that is too little.
    pub fn mend(&self, left: &[u8]) -> Option<Vec<u8>> {
        let shape @ Shape { len, block_len, parity_blocks } = self.shape;
        let mut object = left[..len.min(left.len())].to_vec();
        object.resize(len, 0);
        let (whole, lost): (Vec<usize>, Vec<usize>) =
            (0..shape.blocks()).partition(|&it| self.has_sum(it, &object[shape.block(it)]));
        if lost.is_empty() {
            return Some(object);
        }
        let spare: Vec<_> = self.whole_parity_blocks().take(lost.len()).collect();
        if spare.len() < lost.len() {
            return None;
        }
        object.resize(shape.blocks() * block_len, 0);
        let engine = DefaultEngine::new();
        let mut decoder =
            HighRateDecoder::new(shape.blocks(), parity_blocks, block_len, engine, None).ok()?;
        for number in whole {
            decoder.add_original_shard(number, &object[number * block_len..][..block_len]).ok()?;
        }
        for (number, block) in spare {
            decoder.add_recovery_shard(number, block).ok()?;
        }
        for (number, block) in decoder.decode().ok()?.restored_original_iter() {
            object[number * block_len..][..block_len].copy_from_slice(block);
        }
        object.truncate(len);
        lost.iter().all(|&it| self.has_sum(it, &object[shape.block(it)])).then_some(object)
    }

    fn whole_parity_blocks(&self) -> impl Iterator<Item = (usize, &'a [u8])> {
        let blocks = self.stored.get(self.head.len()..).unwrap_or_default();
        let blocks = blocks.chunks_exact(self.shape.block_len).take(self.shape.parity_blocks);
        blocks.enumerate().filter(|(it, block)| self.has_sum(self.shape.blocks() + it, block))
    }

    fn has_sum(&self, number: usize, block: &[u8]) -> bool {
        let sums = &self.head[self.shape.lead().len()..];
        sums[4 * number..][..4] == crc32fast::hash(block).to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use shardstore_fixtures::noise;

    use super::*;
    use crate::Id;

    fn parity_of(object: &[u8], share: f64) -> Vec<u8> {
        let parts = object.chunks(70_001).map(Bytes::copy_from_slice);
        encode("key", &Vec::from_iter(parts), share).concat()
    }

    #[test]
    fn what_is_stored_never_changes() {
        let hash = |len| Id::of(&parity_of(&noise(1, len), 0.02)).short();
        assert_eq!(
            [hash(100), hash(100_000), hash(2_000_000)],
            ["d9a4b90738dd", "bf5305e9ee50", "18851b5f10c2"]
        );
    }

    #[test]
    fn a_run_of_nearly_the_share_is_mended_and_a_longer_one_is_refused() {
        let object = noise(1, 3_000_000);
        let stored = parity_of(&object, 0.02);
        assert_eq!(stored.len() as u64, stored_len(3_000_000, 0.02));
        assert!(stored.len() < object.len() * 23 / 1000);
        let parity = Parity::parse("key", &stored).unwrap();
        let without = |run: Range<usize>| {
            let mut left = object.clone();
            left[run].fill(0);
            parity.mend(&left)
        };
        assert!(without(1_000_001..1_056_000).unwrap() == object);
        assert!(without(1_000_001..1_070_000).is_none());
        assert!(parity.mend(&object[..2_945_000]).unwrap() == object);
        assert!(parity.mend(&[&object[..], b"more"].concat()).unwrap() == object);
    }

    #[test]
    fn a_sector_is_mended_in_an_object_of_any_length() {
        for len in [1, 63, 64, 65, 1024, 1025, 4096, 5121, 6000, 300_000, 819_201] {
            let object = noise(2, len);
            let (stored, mut left) = (parity_of(&object, 0.001), object.clone());
            left[len / 3..len.min(len / 3 + SECTOR_LEN)].fill(0);
            assert!(Parity::parse("key", &stored).unwrap().mend(&left).unwrap() == object, "{len}");
        }
    }

    #[test]
    fn damaged_parity_is_noticed_and_still_of_use() {
        let object = noise(3, 20_000);
        let stored = parity_of(&object, 0.02);
        assert!(Parity::parse("key", &stored).unwrap().is_whole());
        assert!(Parity::parse("other key", &stored).is_none());
        for at in (0..stored.len()).step_by(37).chain([stored.len() - 1]) {
            let mut flipped = stored.clone();
            flipped[at] ^= 1;
            let parity = Parity::parse("key", &flipped).unwrap();
            assert!(!parity.is_whole() && parity.mend(&object[..19_000]).unwrap() == object);
            assert!(Parity::parse("key", &stored[..at]).is_none_or(|it| !it.is_whole()));
        }
    }
}
