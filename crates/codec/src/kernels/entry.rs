//! The entries of the rANS lookup tables. Each is four 16-bit fields, which one load fetches.
//!
//! The first two fields describe a bucket's [`Share`] of its table. The last two hold the
//! reciprocal of its frequency for an encoder, and its first value for a decoder.

/// Any `u16` indexes a lookup table, which spares the kernels a bounds check.
pub(crate) const LOOKUP_LEN: usize = 1 << 16;

/// A slot number takes at most this many bits, which leaves four free in each of two fields.
pub(super) const SLOT_BITS: u32 = 12;

/// A count of bits is multiplied by this to put it in both bytes of a field, as vectors need it.
pub(super) const BOTH_BYTES: u16 = 0x0101;

/// The entries of a model's tables, for an encoder or for a decoder.
#[derive(Clone, Copy)]
pub(crate) struct Lookup<'a> {
    pub entries: &'a [u64; LOOKUP_LEN],
    /// Each context has `2^scale` slots.
    pub scale: u32,
    /// Whether any bucket has more than 16 plain bits.
    pub wide: bool,
}

/// The slots that a bucket takes in its table, and the number of plain bits that follow it.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub first_slot: u32,
    pub frequency: u32,
    pub bits: u32,
}

impl Share {
    /// The first field is `first_slot`. The second is the part of the table that the other buckets
    /// take, in 65,536ths, which unlike the bucket's own part always fits. `bits` is split between
    /// the top of the first field and the bottom of the second.
    fn pack(self, scale: u32) -> u64 {
        let others = ((1 << scale) - self.frequency) << (16 - scale);
        let first = self.first_slot | self.bits >> 4 << SLOT_BITS;
        u64::from(first | (others | self.bits & 15) << 16)
    }

    #[inline(always)]
    pub(super) fn unpack(entry: u64, scale: u32) -> Self {
        let (first, second) = (entry as u32 & 0xffff, entry as u32 >> 16);
        Self {
            first_slot: first & ((1 << SLOT_BITS) - 1),
            frequency: (1 << scale) - (second >> (16 - scale)),
            bits: first >> SLOT_BITS << 4 | second & 15,
        }
    }

    pub fn for_encoder(self, scale: u32) -> u64 {
        self.pack(scale) | u64::from(u32::MAX / self.frequency) << 32
    }

    /// The entry of a bucket of `W`-byte values that begins at `start`.
    ///
    /// A short value leaves the last field free. `bits` goes there, where it needs no unpacking.
    pub fn for_decoder<const W: usize>(self, scale: u32, start: u32) -> u64 {
        if W == 4 {
            self.pack(scale) | u64::from(start) << 32
        } else {
            let rest = start | (self.bits * u32::from(BOTH_BYTES)) << 16;
            Self { bits: 0, ..self }.pack(scale) | u64::from(rest) << 32
        }
    }

    /// The share and the `start` that [`Self::for_decoder`] was given.
    #[inline(always)]
    pub(super) fn with_start<const W: usize>(entry: u64, scale: u32) -> (Self, u32) {
        let (share, rest) = (Self::unpack(entry, scale), (entry >> 32) as u32);
        if W == 4 { (share, rest) } else { (Self { bits: rest >> 24, ..share }, rest & 0xffff) }
    }
}
