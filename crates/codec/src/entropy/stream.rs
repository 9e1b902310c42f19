//! The interleaved rANS stream, and the lookup tables that its kernels work from.

use super::{Keys, Model};
use crate::DecodeError;
use crate::kernels::{self, LOOKUP_LEN, Lookup, ROUND_BYTES, STATE_FLOOR, Share};
use crate::scratch::Scratch;

pub(crate) use crate::kernels::MAX_LANES;

/// Values are handed over this many at a time, so that they stay in the first-level cache.
/// It is a multiple of every number of lanes.
pub(crate) const BLOCK: usize = 1024;

struct Entries {
    entries: Scratch<u64>,
    scale: u32,
    wide: bool,
}

impl Entries {
    fn new(model: &Model) -> Self {
        Self { entries: Scratch::new(LOOKUP_LEN), scale: model.scale(), wide: model.is_wide() }
    }

    fn lookup(&self) -> Lookup<'_> {
        let entries = self.entries.first_chunk().expect("allocated at this length");
        Lookup { entries, scale: self.scale, wide: self.wide }
    }
}

/// A model laid out by symbol, which is `context * keys.count() + key`.
pub(crate) struct EncodeTable(Entries);

impl EncodeTable {
    pub fn new(model: &Model, keys: Keys) -> Self {
        let mut table = Entries::new(model);
        let contexts = table.entries.chunks_mut(keys.count()).take(model.tables.len());
        for (context, entries) in contexts.enumerate() {
            let mut first_slot = 0;
            // The escape comes first, and the other buckets overwrite their parts of it.
            for bucket in model.slots(context, table.scale) {
                let share = Share { first_slot, frequency: bucket.frequency, bits: bucket.bits };
                let run = keys.key(bucket.start) as usize..=keys.key(bucket.last()) as usize;
                entries[run].fill(share.for_encoder(table.scale));
                first_slot += bucket.frequency;
            }
        }
        Self(table)
    }
}

/// A model of `W`-byte values laid out by slot, one context after another.
pub(crate) struct DecodeTable<const W: usize>(Entries);

impl<const W: usize> DecodeTable<W> {
    pub fn new(model: &Model) -> Self {
        let mut table = Entries::new(model);
        let contexts = table.entries.chunks_mut(1 << table.scale).take(model.tables.len());
        for (context, entries) in contexts.enumerate() {
            let mut first_slot = 0;
            for bucket in model.slots(context, table.scale) {
                let share = Share { first_slot, frequency: bucket.frequency, bits: bucket.bits };
                entries[first_slot as usize..][..bucket.frequency as usize]
                    .fill(share.for_decoder::<W>(table.scale, bucket.start));
                first_slot += bucket.frequency;
            }
        }
        Self(table)
    }

    /// A context's slots start at `context << scale`.
    pub fn scale(&self) -> u32 {
        self.0.scale
    }
}

/// Writes a stream from its end to its start, so blocks go in last one first.
pub(crate) struct Encoder {
    states: [u32; MAX_LANES],
    lanes: usize,
    buffer: Scratch<u8>,
    /// Where the stream starts in the buffer, or `None` once it has outgrown it.
    start: Option<usize>,
}

impl Encoder {
    const BLOCK_BYTES: usize = BLOCK / MAX_LANES * ROUND_BYTES;

    /// An encoder that may give up once it has written `limit` bytes.
    pub fn new(lanes: usize, limit: usize) -> Self {
        let buffer = Scratch::new(limit + Self::BLOCK_BYTES);
        Self { states: [STATE_FLOOR; MAX_LANES], lanes, start: Some(buffer.len()), buffer }
    }

    /// Puts at most [`BLOCK`] values in front of those that are there.
    pub fn prepend<const W: usize>(
        &mut self,
        table: &EncodeTable,
        symbols: &[u16],
        values: &[[u8; W]],
    ) {
        self.start = self.start.filter(|&start| start >= Self::BLOCK_BYTES).map(|start| {
            let (states, free) = (&mut self.states[..self.lanes], &mut self.buffer[..start]);
            kernels::encode(states, table.0.lookup(), symbols, values, free)
        });
    }

    /// Appends the stream to `out`, unless the encoder gave up.
    pub fn finish(self, out: &mut Vec<u8>) -> Option<()> {
        out.extend(self.states[..self.lanes].iter().flat_map(|state| state.to_le_bytes()));
        out.extend_from_slice(&self.buffer[self.start?..]);
        Some(())
    }
}

/// Reads a stream. Damage yields arbitrary values, and mostly an error at the end.
pub(crate) struct Decoder<'a> {
    states: [u32; MAX_LANES],
    lanes: usize,
    refills: &'a [u8],
    /// Passes the end of `refills` if the stream is cut short.
    position: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(stream: &'a [u8], lanes: usize) -> Result<Self, DecodeError> {
        let (initial, refills) =
            stream.split_at_checked(4 * lanes).ok_or(DecodeError("the stream is cut short"))?;
        let mut states = [STATE_FLOOR; MAX_LANES];
        for (state, bytes) in states.iter_mut().zip(initial.as_chunks().0) {
            *state = u32::from_le_bytes(*bytes);
        }
        Ok(Self { states, lanes, refills, position: 0 })
    }

    /// Fills `values`, each from the context whose slots start at its entry in `offsets`.
    pub fn read<const W: usize>(
        &mut self,
        table: &DecodeTable<W>,
        offsets: &[u16],
        values: &mut [[u8; W]],
    ) {
        let refills = self.refills.get(self.position..).unwrap_or_default();
        let states = &mut self.states[..self.lanes];
        self.position += kernels::decode(states, table.0.lookup(), offsets, values, refills);
    }

    pub fn finish(self) -> Result<(), DecodeError> {
        if self.position == self.refills.len() && self.states == [STATE_FLOOR; MAX_LANES] {
            Ok(())
        } else {
            Err(DecodeError("the stream does not end where it should"))
        }
    }
}
