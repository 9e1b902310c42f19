//! Tables of buckets, and their form in a header.

use crate::DecodeError;
use crate::bits::{BitReader, BitWriter};

/// The frequencies of a table sum to a power of two with at most this exponent.
pub(super) const MAX_PRECISION: u32 = 12;

/// The `2^bits` values from `start`, which is a multiple of that number.
#[derive(Clone, Copy)]
pub(super) struct Bucket {
    pub start: u32,
    pub bits: u32,
    pub frequency: u32,
}

impl Bucket {
    pub fn last(self) -> u32 {
        self.start | ((1u64 << self.bits) - 1) as u32
    }
}

/// The smallest range that holds both buckets, as the base-2 logarithm of its size.
pub(super) fn covering_bits(first: Bucket, last: Bucket) -> u32 {
    32 - (first.start ^ last.last()).leading_zeros()
}

/// One distribution of values.
pub(super) struct Table {
    /// The frequency of the bucket that holds every value. It may be zero.
    pub escape: u32,
    /// At least one bucket, in rising order and without overlap.
    pub buckets: Vec<Bucket>,
}

impl Table {
    fn total(&self) -> u32 {
        self.escape + self.buckets.iter().map(|bucket| bucket.frequency).sum::<u32>()
    }
}

/// A table for each context.
pub(crate) struct Model {
    /// Bits per value.
    pub(super) width: u32,
    pub(super) tables: Vec<Table>,
}

impl Model {
    /// The base-2 logarithm of the number of slots that every table is scaled to.
    pub(super) fn scale(&self) -> u32 {
        self.tables.iter().map(|table| table.total().ilog2()).max().unwrap_or(0)
    }

    /// Whether any bucket has more than 16 plain bits.
    pub(super) fn is_wide(&self) -> bool {
        let wide = |table: &Table| table.escape > 0 || table.buckets.iter().any(|b| b.bits > 16);
        self.width > 16 && self.tables.iter().any(wide)
    }

    /// A context's buckets in the order of their slots, scaled to `2^scale` slots in all.
    pub(super) fn slots(&self, context: usize, scale: u32) -> impl Iterator<Item = Bucket> {
        let table = &self.tables[context];
        let shift = scale - table.total().ilog2();
        let escape = Bucket { start: 0, bits: self.width, frequency: table.escape };
        let buckets = (table.escape > 0).then_some(escape).into_iter();
        let buckets = buckets.chain(table.buckets.iter().copied());
        buckets.map(move |bucket| Bucket { frequency: bucket.frequency << shift, ..bucket })
    }

    pub fn write(&self, header: &mut BitWriter) {
        for table in &self.tables {
            header.number(table.escape, 0);
            write_node(&table.buckets, self.width, &mut 1, header);
        }
    }

    pub fn read(header: &mut BitReader, width: u32, contexts: usize) -> Result<Self, DecodeError> {
        let read_table = |_| {
            let mut table = Table { escape: header.number(0)?, buckets: Vec::with_capacity(64) };
            let mut room = (1u32 << MAX_PRECISION).saturating_sub(table.escape);
            read_node(header, 0, width, &mut room, &mut table.buckets)?;
            if table.total().is_power_of_two() { Ok(table) } else { Err(BAD_TABLE) }
        };
        Ok(Self { width, tables: (0..contexts).map(read_table).collect::<Result<_, _>>()? })
    }
}

const BAD_TABLE: DecodeError = DecodeError("a table is not valid");

/// Neighbours have similar frequencies, so each is coded with the size of the one before.
fn order_after(previous: u32) -> u32 {
    previous.ilog2().saturating_sub(1)
}

/// Writes the buckets inside a range of `2^bits` values as a binary tree.
fn write_node(buckets: &[Bucket], mut bits: u32, previous: &mut u32, header: &mut BitWriter) {
    let first = buckets[0];
    let covering = covering_bits(first, buckets[buckets.len() - 1]);
    while bits > covering {
        let path = first.start << (32 - bits);
        let side = path >> 31;
        let run = (path ^ side.wrapping_neg()).leading_zeros().min(bits - covering);
        header.bits(0b11 | side << 2, 3);
        header.number(run - 1, 1);
        bits -= run;
    }
    if let [bucket] = buckets {
        header.bits(0, 1);
        header.number(bucket.frequency - 1, order_after(*previous));
        *previous = bucket.frequency;
    } else {
        header.bits(0b01, 2);
        let middle = buckets.partition_point(|bucket| bucket.start >> (bits - 1) & 1 == 0);
        write_node(&buckets[..middle], bits - 1, previous, header);
        write_node(&buckets[middle..], bits - 1, previous, header);
    }
}

fn read_node(
    header: &mut BitReader,
    start: u32,
    bits: u32,
    room: &mut u32,
    buckets: &mut Vec<Bucket>,
) -> Result<(), DecodeError> {
    if header.bits(1)? == 0 {
        let previous = buckets.last().map_or(1, |bucket| bucket.frequency);
        let frequency = header.number(order_after(previous))? + 1;
        *room = room.checked_sub(frequency).ok_or(BAD_TABLE)?;
        buckets.push(Bucket { start, bits, frequency });
        Ok(())
    } else if header.bits(1)? == 0 {
        let half = bits.checked_sub(1).ok_or(BAD_TABLE)?;
        read_node(header, start, half, room, buckets)?;
        read_node(header, start | 1 << half, half, room, buckets)
    } else {
        let side = header.bits(1)?;
        let inner = bits.checked_sub(header.number(1)? + 1).ok_or(BAD_TABLE)?;
        let skipped = ((1u64 << bits) - (1 << inner)) as u32;
        read_node(header, start | (side * skipped), inner, room, buckets)
    }
}
