//! Where the entries of a zip lie.
//!
//! A general zip library searches all of a cut-off file for its directory, and allocates by what
//! it claims. Only offsets are needed here, so they are read directly and within limits.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::defect::{Defect, Stop, quoted};
use crate::limits;

pub(crate) const LOCAL_MAGIC: &[u8] = b"PK\x03\x04";
const LOCAL_BYTES: u64 = 30;
const CENTRAL_BYTES: usize = 46;
const END_BYTES: usize = 22;
const LOCATOR_BYTES: usize = 20;
const END64_BYTES: u64 = 56;

pub(super) struct Zip<'a, F> {
    file: &'a mut F,
    entries: HashMap<String, Entry>,
    /// All entries end before this.
    directory_offset: u64,
}

struct Entry {
    header_offset: u64,
    size: u64,
    /// Neither compressed nor encrypted.
    stored: bool,
}

/// The name in the local header at the start of `opening`.
pub(super) fn first_name(opening: &[u8]) -> Option<&[u8]> {
    let (header, rest) = opening.split_at_checked(LOCAL_BYTES as usize)?;
    rest.get(..number(&header[26..28]) as usize)
}

impl<'a, F: Read + Seek> Zip<'a, F> {
    pub fn open(file: &'a mut F, len: u64) -> Result<Self, Stop> {
        let (directory, count) = find_directory(file, len)?;
        if count > limits::TENSORS as u64 || directory.end - directory.start > limits::TABLE_BYTES {
            return Err(Defect::not_understood("the zip's directory is over the limits").into());
        }
        let directory_offset = directory.start;
        let directory = read_range(file, directory)?;
        let mut rest = &directory[..];
        let entries = (0..count).map(|_| take_entry(&mut rest)).collect::<Option<_>>();
        Ok(Self { file, entries: entries.ok_or_else(damaged_directory)?, directory_offset })
    }

    /// Every entry's name and size, in no order.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, u64)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry.size))
    }

    /// The bytes of the file that hold an entry, if there is one of that name.
    pub fn locate(&mut self, name: &str) -> Result<Option<Range<u64>>, Stop> {
        let Some(&Entry { header_offset, size, stored }) = self.entries.get(name) else {
            return Ok(None);
        };
        if !stored {
            return Err(Defect::not_understood("the zip is compressed or encrypted").into());
        }
        let damaged = || Defect::malformed(&format!("the zip's entry {} is damaged", quoted(name)));
        let within = |start: u64, len: u64| {
            let end = start.checked_add(len).filter(|&end| end <= self.directory_offset);
            end.map(|end| start..end).ok_or_else(damaged)
        };
        let header = read_range(self.file, within(header_offset, LOCAL_BYTES)?)?;
        if !header.starts_with(LOCAL_MAGIC) {
            return Err(damaged().into());
        }
        let start = header_offset + LOCAL_BYTES + number(&header[26..28]) + number(&header[28..]);
        Ok(Some(within(start, size)?))
    }

    /// An entry's content, if there is one of that name.
    pub fn read(&mut self, name: &str, limit: u64) -> Result<Option<Vec<u8>>, Stop> {
        let Some(range) = self.locate(name)? else {
            return Ok(None);
        };
        if range.end - range.start > limit {
            let cause = format!("the zip's entry {} is over {limit} bytes", quoted(name));
            return Err(Defect::not_understood(&cause).into());
        }
        Ok(Some(read_range(self.file, range)?))
    }
}

/// The directory's place and its number of entries.
fn find_directory(file: &mut (impl Read + Seek), len: u64) -> Result<(Range<u64>, u64), Stop> {
    let longest_tail = (LOCATOR_BYTES + END_BYTES) as u64 + u64::from(u16::MAX);
    let tail = read_range(file, len.saturating_sub(longest_tail)..len)?;
    let Some(at) = tail.windows(END_BYTES).rposition(|end| end.starts_with(b"PK\x05\x06")) else {
        let cause = format!("the zip is cut off: its {len} bytes do not end with a directory");
        return Err(Defect::damage("truncated", &cause).into());
    };
    let (before, end) = tail.split_at(at);
    let locator = before.last_chunk::<LOCATOR_BYTES>();
    let [count, size, start] = match locator.filter(|locator| locator.starts_with(b"PK\x06\x07")) {
        None => [&end[10..12], &end[12..16], &end[16..20]].map(number),
        Some(locator) => {
            let offset = number(&locator[8..16]);
            if offset.saturating_add(END64_BYTES) > len {
                return Err(damaged_directory().into());
            }
            let end = read_range(file, offset..offset + END64_BYTES)?;
            if !end.starts_with(b"PK\x06\x06") {
                return Err(damaged_directory().into());
            }
            [&end[32..40], &end[40..48], &end[48..56]].map(number)
        }
    };
    if start.saturating_add(size) > len || count > size / CENTRAL_BYTES as u64 {
        return Err(damaged_directory().into());
    }
    Ok((start..start + size, count))
}

fn take_entry(directory: &mut &[u8]) -> Option<(String, Entry)> {
    let fixed = directory.split_off(..CENTRAL_BYTES)?;
    let name = directory.split_off(..number(&fixed[28..30]) as usize)?;
    let extra = directory.split_off(..number(&fixed[30..32]) as usize)?;
    directory.split_off(..number(&fixed[32..34]) as usize)?;

    let mut wide = zip64_fields(extra).unwrap_or_default().chunks_exact(8);
    let mut field = |narrow: &[u8]| match narrow {
        [0xff, 0xff, 0xff, 0xff] => wide.next().map(number),
        _ => Some(number(narrow)),
    };
    let (size, packed_size) = (field(&fixed[24..28])?, field(&fixed[20..24])?);
    let header_offset = field(&fixed[42..46])?;
    let stored = fixed[8] & 1 == 0 && number(&fixed[10..12]) == 0;
    let sound = fixed.starts_with(b"PK\x01\x02") && (!stored || size == packed_size);
    sound.then(|| (String::from_utf8_lossy(name).into(), Entry { header_offset, size, stored }))
}

fn zip64_fields(mut extra: &[u8]) -> Option<&[u8]> {
    loop {
        let (id, length) = extra.split_off(..4)?.split_at(2);
        let fields = extra.split_off(..number(length) as usize)?;
        if number(id) == 1 {
            return Some(fields);
        }
    }
}

/// Little-endian, of up to eight bytes.
pub(super) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn read_range(file: &mut (impl Read + Seek), range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn damaged_directory() -> Defect {
    Defect::malformed("the zip's directory is damaged")
}
