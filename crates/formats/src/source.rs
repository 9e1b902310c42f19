//! Reads small parts of a file at any position, without a system call for each.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

const READ_AHEAD: u64 = 8 << 10;

pub(crate) trait ReadSeek: Read + Seek {}

impl<F: Read + Seek> ReadSeek for F {}

pub(crate) struct Source<'a> {
    file: &'a mut dyn ReadSeek,
    pub len: u64,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a mut dyn ReadSeek, len: u64) -> Self {
        Self { file, len, buffer: Vec::new(), buffer_offset: 0 }
    }

    /// The `count` bytes at `offset`, or as many of them as the file has.
    pub fn peek(&mut self, offset: u64, count: u64) -> io::Result<&[u8]> {
        let start = offset.min(self.len);
        let end = start + count.min(self.len - start);
        if start < self.buffer_offset || end > self.buffer_offset + self.buffer.len() as u64 {
            self.buffer = self.read(start..end.max((start + READ_AHEAD).min(self.len)))?;
            self.buffer_offset = start;
        }
        Ok(&self.buffer[(start - self.buffer_offset) as usize..][..(end - start) as usize])
    }

    /// A copy of `range`, which lies inside the file.
    pub fn read(&mut self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let len = (range.end - range.start) as usize;
        let skipped = range.start.checked_sub(self.buffer_offset);
        if let Some(bytes) = skipped.and_then(|at| self.buffer.get(at as usize..)?.get(..len)) {
            return Ok(bytes.to_vec());
        }
        let mut bytes = vec![0; len];
        self.file.seek(SeekFrom::Start(range.start))?;
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// Little-endian, of up to eight bytes.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
