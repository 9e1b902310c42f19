//! Walks a zip from its first byte, to find its end where other bytes follow it.

use std::ops::Range;

use super::{
    CENTRAL_BYTES, DESCRIPTOR_BYTES, END_BYTES, END64_BYTES, LOCAL_BYTES, LOCAL_MAGIC,
    LOCATOR_BYTES, zip64_fields,
};
use crate::defect::{Defect, Stop};
use crate::source::{Source, number};

const DESCRIPTOR_MAGIC: &[u8] = b"PK\x07\x08";
const SEARCH_BYTES: u64 = 1 << 10;

type NamedData = (Vec<u8>, Range<u64>);

pub(crate) struct Front {
    start: u64,
    /// Where the next record begins.
    at: u64,
}

impl Front {
    pub fn new(start: u64) -> Self {
        Self { start, at: start }
    }

    /// The next entry's name and data, or `None` at the directory.
    ///
    /// torch gives an entry's size only after its data. So the data is searched for its end, unless
    /// `likely_size` knows it by the entry's name.
    pub fn next_entry(
        &mut self,
        source: &mut Source,
        likely_size: impl Fn(&[u8]) -> Option<u64>,
    ) -> Result<Option<NamedData>, Stop> {
        if self.bytes(source, 4)? != LOCAL_MAGIC {
            return Ok(None);
        }
        let fixed = self.bytes(source, LOCAL_BYTES)?;
        let (has_descriptor, size) = (fixed[6] & 8 != 0, number(&fixed[18..22]));
        let (name_len, extra_len) = (number(&fixed[26..28]), number(&fixed[28..]));
        self.at += LOCAL_BYTES;
        let (name, extra) = self.bytes(source, name_len + extra_len)?.split_at(name_len as usize);
        let wide_size = zip64_fields(extra).and_then(|sizes| sizes.get(8..16)).map(number);
        let (name, start) = (name.to_vec(), self.at + name_len + extra_len);

        let (size, descriptor) = if has_descriptor {
            self.measure(source, start, likely_size(&name))?
        } else {
            (wide_size.filter(|_| size == u64::from(u32::MAX)).unwrap_or(size), 0)
        };
        self.at = start.saturating_add(size).saturating_add(descriptor);
        if self.at > source.len {
            return Err(self.cut_off(source));
        }
        Ok(Some((name, start..start + size)))
    }

    /// Passes over the directory and what follows it, and returns the end of the zip.
    pub fn finish(mut self, source: &mut Source) -> Result<u64, Stop> {
        loop {
            self.at += match self.bytes(source, 4)? {
                b"PK\x01\x02" => {
                    let lengths = self.bytes(source, CENTRAL_BYTES as u64)?[28..34].chunks(2);
                    CENTRAL_BYTES as u64 + lengths.map(number).sum::<u64>()
                }
                b"PK\x06\x06" => END64_BYTES,
                b"PK\x06\x07" => LOCATOR_BYTES as u64,
                b"PK\x05\x06" => {
                    let len =
                        END_BYTES as u64 + number(&self.bytes(source, END_BYTES as u64)?[20..]);
                    return self.bytes(source, len).map(|_| self.at + len);
                }
                _ => {
                    let (start, at) = (self.start, self.at);
                    let cause =
                        format!("the piece that begins at byte {start} is damaged at byte {at}");
                    return Err(Defect::malformed(&cause).into());
                }
            };
        }
    }

    /// The size of the data at `start`, and of the descriptor that follows it.
    fn measure(
        &self,
        source: &mut Source,
        start: u64,
        likely: Option<u64>,
    ) -> Result<(u64, u64), Stop> {
        let longest = DESCRIPTOR_BYTES + 2;
        if let Some(size) = likely
            && let Some(len) =
                descriptor_len(source.peek(start.saturating_add(size), longest)?, size)
        {
            return Ok((size, len));
        }
        for passed in (0..source.len - start).step_by(SEARCH_BYTES as usize) {
            let window = source.peek(start + passed, SEARCH_BYTES + longest)?;
            let bytes = window.iter().take(SEARCH_BYTES as usize).enumerate();
            for (at, _) in bytes.filter(|&(_, &byte)| byte == DESCRIPTOR_MAGIC[0]) {
                let size = passed + at as u64;
                if let Some(len) = descriptor_len(&window[at..], size) {
                    return Ok((size, len));
                }
            }
        }
        Err(self.cut_off(source))
    }

    fn bytes<'s>(&self, source: &'s mut Source, count: u64) -> Result<&'s [u8], Stop> {
        if self.at + count > source.len {
            return Err(self.cut_off(source));
        }
        Ok(source.peek(self.at, count)?)
    }

    fn cut_off(&self, source: &Source) -> Stop {
        let (len, start) = (source.len, self.start);
        let cause =
            format!("the file is cut off at byte {len}, in the piece that begins at byte {start}");
        Defect::damage("truncated", &cause).into()
    }
}

/// The length of the descriptor that opens `bytes`, if it is one for `size` bytes of data.
fn descriptor_len(bytes: &[u8], size: u64) -> Option<u64> {
    let sizes = bytes.strip_prefix(DESCRIPTOR_MAGIC)?.get(4..)?;
    let fits = |&width: &usize| {
        sizes.get(2 * width..).is_some_and(|next| next.starts_with(b"PK"))
            && number(&sizes[..width]) == size
    };
    [4, 8].into_iter().find(fits).map(|width| 8 + 2 * width as u64)
}
