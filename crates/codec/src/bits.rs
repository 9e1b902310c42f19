//! The bit strings that payload headers are made of, least significant bit first.

use crate::DecodeError;

/// Appends bits to a byte vector.
pub(crate) struct BitWriter<'a> {
    out: &'a mut Vec<u8>,
    pending: u64,
    pending_bits: u32,
}

impl<'a> BitWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, pending: 0, pending_bits: 0 }
    }

    pub fn bits(&mut self, value: u32, count: u32) {
        self.pending |= u64::from(value) << self.pending_bits;
        self.pending_bits += count;
        if self.pending_bits >= 32 {
            self.out.extend((self.pending as u32).to_le_bytes());
            self.pending >>= 32;
            self.pending_bits -= 32;
        }
    }

    /// An exponential Golomb code, whose last `order` bits are plain.
    pub fn number(&mut self, value: u32, order: u32) {
        let shifted = value + (1 << order);
        let length = shifted.ilog2();
        self.bits(1 << (length - order), length - order + 1);
        self.bits(shifted - (1 << length), length);
    }

    /// Pads the last byte with zeros.
    pub fn finish(self) {
        self.out.extend(&self.pending.to_le_bytes()[..self.pending_bits.div_ceil(8) as usize]);
    }
}

/// Reads what a [`BitWriter`] wrote.
pub(crate) struct BitReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// At least the next 57 bits, with zeros past the end.
    fn peek(&self) -> u64 {
        let rest = &self.bytes[self.position / 8..];
        let window = match rest.first_chunk() {
            Some(window) => u64::from_le_bytes(*window),
            None => rest.iter().rfold(0, |window, &byte| window << 8 | u64::from(byte)),
        };
        window >> (self.position % 8)
    }

    pub fn bits(&mut self, count: u32) -> Result<u32, DecodeError> {
        let end = self.position + count as usize;
        if end.div_ceil(8) > self.bytes.len() {
            return Err(DecodeError("the header is cut short"));
        }
        let value = self.peek() & ((1 << count) - 1);
        self.position = end;
        Ok(value as u32)
    }

    pub fn number(&mut self, order: u32) -> Result<u32, DecodeError> {
        let zeros = self.peek().trailing_zeros();
        let length = zeros + order;
        if length > 24 {
            return Err(DecodeError("a number in the header is too large"));
        }
        self.bits(zeros + 1)?;
        Ok(self.bits(length)? + (1 << length) - (1 << order))
    }

    /// The bytes after the padding.
    pub fn finish(self) -> &'a [u8] {
        &self.bytes[self.position.div_ceil(8)..]
    }
}
