//! The entries of the rANS lookup tables, packed so that one load fetches all that a step needs.

/// Any `u16` indexes a lookup table, which spares the kernels a bounds check.
pub(crate) const LOOKUP_LEN: usize = 1 << 16;

/// Where an entry's first 32-bit half keeps its frequency, above a 12-bit slot number.
pub(super) const FREQUENCY_SHIFT: i32 = 12;
pub(super) const FREQUENCY_MASK: u32 = (1 << 13) - 1;
pub(super) const SLOT_MASK: u32 = (1 << 12) - 1;
/// Where it keeps the number of plain bits.
pub(super) const BITS_SHIFT: i32 = 26;

/// Packed [`Symbol`]s for an encoder, or packed [`Slot`]s for a decoder.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a> {
    pub entries: &'a [u64; LOOKUP_LEN],
    /// Each context has `2^scale` slots.
    pub scale: u32,
    /// Whether any bucket has more than 16 plain bits.
    pub wide: bool,
}

/// A bucket as the encoder sees it. The entry's second half is the frequency's reciprocal.
#[derive(Clone, Copy, Default)]
pub(crate) struct Symbol {
    pub first_slot: u32,
    pub frequency: u32,
    pub bits: u32,
}

/// One of a bucket's slots, as the decoder sees it. The entry's second half is `start`.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// Which of the bucket's slots this is. It takes the entry's lowest bits.
    pub rank: u32,
    pub frequency: u32,
    pub bits: u32,
    pub start: u32,
}

#[inline(always)]
fn pack(slot: u32, frequency: u32, bits: u32, second: u32) -> u64 {
    u64::from(slot | frequency << FREQUENCY_SHIFT | bits << BITS_SHIFT) | u64::from(second) << 32
}

#[inline(always)]
fn unpack(entry: u64) -> (u32, u32, u32) {
    let first = entry as u32;
    (first & SLOT_MASK, first >> FREQUENCY_SHIFT & FREQUENCY_MASK, first >> BITS_SHIFT)
}

impl Symbol {
    pub fn pack(self) -> u64 {
        pack(self.first_slot, self.frequency, self.bits, u32::MAX / self.frequency)
    }

    #[inline(always)]
    pub(super) fn unpack(entry: u64) -> Self {
        let (first_slot, frequency, bits) = unpack(entry);
        Self { first_slot, frequency, bits }
    }
}

impl Slot {
    #[inline(always)]
    pub fn pack(self) -> u64 {
        pack(self.rank, self.frequency, self.bits, self.start)
    }

    #[inline(always)]
    pub(super) fn unpack(entry: u64) -> Self {
        let (rank, frequency, bits) = unpack(entry);
        Self { rank, frequency, bits, start: (entry >> 32) as u32 }
    }
}
