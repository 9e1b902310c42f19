//! Where a block's fields lie among its bytes.

use super::BlockType::{self, *};
use super::MAX_ELEMENTS;

/// All of a block but its codes. A type with one group has only the units.
#[derive(Clone, Copy, Default)]
pub(super) struct Scales {
    /// The bits of an `F16`, as is `offset_unit`.
    pub unit: u16,
    pub offset_unit: u16,
    pub scales: [i32; 16],
    pub offsets: [i32; 16],
}

/// Some bits of each of a list of numbers, packed into bytes.
///
/// The first `span` numbers fill the low bits of `span` bytes, the next ones the bits above those,
/// and so on until the bytes are full and the next `span` bytes begin.
#[derive(Clone, Copy)]
struct Plane {
    at: usize,
    /// The lowest bit of a number that is kept here.
    shift: usize,
    bits: usize,
    span: usize,
}

const fn plane(at: usize, shift: usize, bits: usize, span: usize) -> Plane {
    Plane { at, shift, bits, span }
}

impl Plane {
    /// Adds this plane's bits to `numbers`.
    #[inline(always)]
    fn read(self, block: &[u8], numbers: &mut [u8]) {
        // For ARM the compiler does better with the general loop.
        if cfg!(target_arch = "x86_64") && (self.bits, self.span) == (1, 1) {
            // Each of eight copies of a byte keeps one bit, which the sum then carries to its top.
            for (eight, &byte) in numbers.as_chunks_mut().0.iter_mut().zip(&block[self.at..]) {
                let kept = (u64::from(byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
                let bits = (kept + 0x7f7f_7f7f_7f7f_7f7f) >> 7 & 0x0101_0101_0101_0101;
                *eight = (u64::from_le_bytes(*eight) | bits << self.shift).to_le_bytes();
            }
            return;
        }
        let (per_byte, mask) = (8 / self.bits, u8::MAX >> (8 - self.bits));
        for (row, numbers) in numbers.chunks_exact_mut(self.span).enumerate() {
            // The copy shows the compiler that the two do not overlap, so it can use vectors.
            let mut bytes = [0; 64];
            bytes[..self.span]
                .copy_from_slice(&block[self.at + row / per_byte * self.span..][..self.span]);
            for (number, byte) in numbers.iter_mut().zip(bytes) {
                *number |= (byte >> (row % per_byte * self.bits) & mask) << self.shift;
            }
        }
    }

    #[inline(always)]
    fn write(self, numbers: &[u8], block: &mut [u8]) {
        if (self.bits, self.span) == (1, 1) {
            // One product moves a bit from each of eight bytes into the top byte.
            for (byte, &eight) in block[self.at..].iter_mut().zip(numbers.as_chunks().0) {
                let bits = u64::from_le_bytes(eight) >> self.shift & 0x0101_0101_0101_0101;
                *byte = (bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            }
            return;
        }
        let (per_byte, mask) = (8 / self.bits, u8::MAX >> (8 - self.bits));
        for (run, numbers) in numbers.chunks_exact(self.span * per_byte).enumerate() {
            let mut bytes = [0; 64];
            for (row, numbers) in numbers.chunks_exact(self.span).enumerate() {
                for (byte, number) in bytes.iter_mut().zip(numbers) {
                    *byte |= (number >> self.shift & mask) << (row * self.bits);
                }
            }
            block[self.at + run * self.span..][..self.span].copy_from_slice(&bytes[..self.span]);
        }
    }
}

/// The planes of some numbers' low bits and, if there is one, of their high bits.
type Planes = (Plane, Option<Plane>);

#[inline(always)]
fn read((low, high): Planes, block: &[u8], numbers: &mut [u8]) {
    numbers.fill(0);
    low.read(block, numbers);
    if let Some(high) = high {
        high.read(block, numbers);
    }
}

#[inline(always)]
fn write((low, high): Planes, numbers: &[u8], block: &mut [u8]) {
    low.write(numbers, block);
    if let Some(high) = high {
        high.write(numbers, block);
    }
}

const Q3_K_SCALES: Planes = (plane(96, 0, 4, 8), Some(plane(104, 4, 2, 4)));
const IQ4_XS_SCALES: Planes = (plane(4, 0, 4, 1), Some(plane(2, 4, 2, 1)));

impl BlockType {
    #[inline(always)]
    fn code_planes(self) -> Planes {
        match self {
            Q4_0 | Iq4Nl => (plane(2, 0, 4, 16), None),
            Q4_1 => (plane(4, 0, 4, 16), None),
            Q5_0 => (plane(6, 0, 4, 16), Some(plane(2, 4, 1, 1))),
            Q5_1 => (plane(8, 0, 4, 16), Some(plane(4, 4, 1, 1))),
            Q8_0 => (plane(2, 0, 8, 32), None),
            Q2K => (plane(16, 0, 2, 32), None),
            Q3K => (plane(32, 0, 2, 32), Some(plane(0, 2, 1, 32))),
            Q4K => (plane(16, 0, 4, 32), None),
            Q5K => (plane(48, 0, 4, 32), Some(plane(16, 4, 1, 32))),
            Q6K => (plane(0, 0, 4, 64), Some(plane(128, 4, 2, 32))),
            Iq4Xs => (plane(8, 0, 4, 16), None),
        }
    }

    /// Where the unit lies. The offsets' unit follows it.
    #[inline(always)]
    fn unit_at(self) -> usize {
        match self {
            Q2K => 80,
            Q3K => 108,
            Q6K => 208,
            _ => 0,
        }
    }

    /// `Q8_0` alone keeps its codes in two's complement.
    #[inline(always)]
    fn flip_signs(self, codes: &mut [u8]) {
        if self == Q8_0 {
            codes.iter_mut().for_each(|code| *code ^= 0x80);
        }
    }

    #[inline(always)]
    pub(super) fn read_codes(self, block: &[u8], codes: &mut [u8; MAX_ELEMENTS]) {
        read(self.code_planes(), block, &mut codes[..self.elements()]);
        self.flip_signs(&mut codes[..self.elements()]);
    }

    #[inline(always)]
    pub(super) fn write_codes(self, codes: &[u8], block: &mut [u8]) {
        write(self.code_planes(), &codes[..self.elements()], block);
        self.flip_signs(&mut block[2..self.bytes()]);
    }

    #[inline(always)]
    pub(super) fn read_scales(self, block: &[u8]) -> Scales {
        let half = |at: usize| u16::from_le_bytes([block[at], block[at + 1]]);
        let (mut scales, mut offsets, mut bias) = ([0; 16], [0; 16], 0);
        match self {
            Q2K => {
                for group in 0..16 {
                    (scales[group], offsets[group]) = (block[group] & 15, block[group] >> 4);
                }
            }
            Q3K | Iq4Xs => {
                let planes = if self == Q3K { Q3_K_SCALES } else { IQ4_XS_SCALES };
                read(planes, block, &mut scales[..self.groups()]);
                bias = 32;
            }
            Q4K | Q5K => {
                for at in 0..4 {
                    let (scale, offset, rest) = (block[4 + at], block[8 + at], block[12 + at]);
                    (scales[at], scales[at + 4]) = (scale & 63, rest & 15 | scale >> 6 << 4);
                    (offsets[at], offsets[at + 4]) = (offset & 63, rest >> 4 | offset >> 6 << 4);
                }
            }
            Q6K => scales.copy_from_slice(&block[192..208]),
            _ => {}
        }
        Scales {
            unit: half(self.unit_at()),
            offset_unit: if self.has_offsets() { half(self.unit_at() + 2) } else { 0 },
            scales: scales.map(|scale| i32::from(scale as i8) - bias),
            offsets: offsets.map(i32::from),
        }
    }

    /// A scale or offset that does not fit its field loses its high bits.
    #[inline(always)]
    pub(super) fn write_scales(self, fields: &Scales, block: &mut [u8]) {
        block[self.unit_at()..][..2].copy_from_slice(&fields.unit.to_le_bytes());
        if self.has_offsets() {
            block[self.unit_at() + 2..][..2].copy_from_slice(&fields.offset_unit.to_le_bytes());
        }
        let (mut scales, mut offsets) = ([0; 16], [0; 16]);
        for group in 0..self.groups() {
            scales[group] = (fields.scales[group] + if self == Q3K { 32 } else { 0 }) as u8;
            offsets[group] = fields.offsets[group] as u8;
        }
        match self {
            Q2K => (0..16).for_each(|at| block[at] = scales[at] & 15 | offsets[at] << 4),
            Q3K => write(Q3_K_SCALES, &scales, block),
            Q4K | Q5K => {
                for at in 0..4 {
                    block[4 + at] = scales[at] & 63 | scales[at + 4] >> 4 << 6;
                    block[8 + at] = offsets[at] & 63 | offsets[at + 4] >> 4 << 6;
                    block[12 + at] = scales[at + 4] & 15 | offsets[at + 4] << 4;
                }
            }
            Q6K => block[192..208].copy_from_slice(&scales),
            _ => {}
        }
    }
}
