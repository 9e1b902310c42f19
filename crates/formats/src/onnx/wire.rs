//! Walks the fields of a protobuf message that lies in a file.
//!
//! Protobuf libraries decode from memory and give values. Here only positions are wanted, and the
//! message may be 2 GB of weights.

use std::ops::Range;

use crate::defect::{Defect, Stop};
use crate::limits;
use crate::source::Source;

pub(super) struct Field {
    pub number: u64,
    /// The value, if the field is one varint.
    pub varint: Option<u64>,
    /// The value's bytes, without its tag and length.
    pub place: Range<u64>,
}

impl Field {
    pub fn len(&self) -> u64 {
        self.place.end - self.place.start
    }

    pub fn text(&self, source: &mut Source) -> Result<String, Stop> {
        if self.len() > limits::NAME_BYTES as u64 {
            let cause = format!("the graph has over {} bytes in one name", limits::NAME_BYTES);
            return Err(Defect::not_understood(&cause).into());
        }
        Ok(String::from_utf8_lossy(source.peek(self.place.start, self.len())?).into())
    }
}

/// The part of a message that has not been read yet.
pub(super) struct Message(pub Range<u64>);

impl Message {
    pub fn next(&mut self, source: &mut Source) -> Result<Option<Field>, Stop> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = self.varint(source)?;
        let (number, has_length, mut start) = (tag >> 3, tag & 7 == 2, self.0.start);
        let (varint, len) = match tag & 7 {
            _ if number == 0 => return Err(damaged(start)),
            0 => (Some(self.varint(source)?), 0),
            1 => (None, 8),
            2 => (None, self.varint(source)?),
            5 => (None, 4),
            _ => return Err(damaged(start)),
        };
        if has_length {
            start = self.0.start;
        }
        self.advance(source, len)?;
        Ok(Some(Field { number, varint, place: start..self.0.start }))
    }

    pub fn varint(&mut self, source: &mut Source) -> Result<u64, Stop> {
        let bytes = source.peek(self.0.start, 10)?;
        let len = match bytes.iter().position(|&byte| byte < 0x80) {
            Some(last) => last + 1,
            None if bytes.len() < 10 => bytes.len() + 1,
            None => return Err(damaged(self.0.start)),
        };
        let value =
            bytes.iter().take(len).rev().fold(0, |sum, &it| sum << 7 | u64::from(it & 0x7f));
        self.advance(source, len as u64).map(|()| value)
    }

    fn advance(&mut self, source: &Source, len: u64) -> Result<(), Stop> {
        match self.0.start.saturating_add(len) {
            end if end <= self.0.end => self.0.start = end,
            end if self.0.end == source.len => {
                return Err(Defect::truncated(end, source.len).into());
            }
            _ => return Err(damaged(self.0.start)),
        }
        Ok(())
    }
}

fn damaged(at: u64) -> Stop {
    Defect::malformed(&format!("this is not an ONNX graph, or it is damaged at byte {at}")).into()
}
