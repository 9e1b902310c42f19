//! Reads the fields of a GGUF header in order, without trusting any length.

use std::io::{BufReader, Read, Seek};

use crate::defect::{Defect, Stop};
use crate::limits;

pub(super) const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(super) struct Header<F> {
    file: BufReader<F>,
    pub position: u64,
    len: u64,
}

impl<F: Read + Seek> Header<F> {
    pub fn new(mut file: F, len: u64) -> Result<Self, Stop> {
        file.rewind()?;
        Ok(Self { file: BufReader::with_capacity(64 << 10, file), position: 0, len })
    }

    pub fn u32(&mut self) -> Result<u32, Stop> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Stop> {
        self.array().map(u64::from_le_bytes)
    }

    /// A value of any integer type. `None` if it is negative, or no integer.
    pub fn natural(&mut self, kind: u32) -> Result<Option<u64>, Stop> {
        let number: i128 = match kind {
            0 => u8::from_le_bytes(self.array()?).into(),
            1 => i8::from_le_bytes(self.array()?).into(),
            2 => u16::from_le_bytes(self.array()?).into(),
            3 => i16::from_le_bytes(self.array()?).into(),
            U32 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.array()?).into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.array()?).into(),
            _ => return self.skip_values(kind, 1, 0).map(|()| None),
        };
        Ok(number.try_into().ok())
    }

    /// A key or a tensor's name.
    pub fn name(&mut self) -> Result<String, Stop> {
        let length = self.u64()?;
        self.advance(length)?;
        if length > limits::NAME_BYTES as u64 {
            return Err(over(limits::NAME_BYTES, "bytes in one name"));
        }
        let mut name = vec![0; length as usize];
        self.file.read_exact(&mut name)?;
        Ok(String::from_utf8_lossy(&name).into())
    }

    /// Passes over `count` values of one type, which lie within `depth` arrays.
    pub fn skip_values(&mut self, kind: u32, count: u64, depth: usize) -> Result<(), Stop> {
        match kind {
            0 | 1 | 7 => self.skip(count),
            2 | 3 => self.skip(count.saturating_mul(2)),
            4..=6 => self.skip(count.saturating_mul(4)),
            10..=12 => self.skip(count.saturating_mul(8)),
            STRING => (0..count).try_for_each(|_| self.u64().and_then(|length| self.skip(length))),
            ARRAY if depth == limits::NESTING => Err(over(limits::NESTING, "levels of nesting")),
            ARRAY => (0..count).try_for_each(|_| {
                let (kind, count) = (self.u32()?, self.u64()?);
                self.skip_values(kind, count, depth + 1)
            }),
            _ => Err(Defect::not_understood(&format!("metadata type {kind} is not known")).into()),
        }
    }

    pub fn skip(&mut self, bytes: u64) -> Result<(), Stop> {
        self.advance(bytes)?;
        Ok(self.file.seek_relative(bytes as i64)?)
    }

    fn array<const WIDTH: usize>(&mut self) -> Result<[u8; WIDTH], Stop> {
        self.advance(WIDTH as u64)?;
        let mut bytes = [0; WIDTH];
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn advance(&mut self, bytes: u64) -> Result<(), Stop> {
        self.position = self.position.saturating_add(bytes);
        if self.position > self.len {
            let cause = format!("the file ends inside its header, at byte {}", self.len);
            return Err(Defect::damage("truncated", &cause).into());
        }
        if self.position > limits::TABLE_BYTES {
            return Err(over(limits::TABLE_BYTES as usize, "bytes"));
        }
        Ok(())
    }
}

pub(super) fn over(limit: usize, what: &str) -> Stop {
    Defect::not_understood(&format!("the header has over {limit} {what}")).into()
}
