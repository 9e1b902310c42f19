//! Where the entries of a zip lie.
//!
//! A general zip library searches a whole truncated file for its directory, and allocates as much
//! as the directory claims. Only offsets are needed here, so they are read directly and within
//! limits.

mod front;

use std::collections::BTreeMap;
use std::ops::Range;

pub(crate) use self::front::Front;

use crate::defect::{Defect, Severity, Stop, quoted};
use crate::limits;
use crate::source::{Source, number};

pub(crate) const LOCAL_MAGIC: &[u8] = b"PK\x03\x04";
const LOCAL_BYTES: u64 = 30;
const CENTRAL_BYTES: usize = 46;
const END_BYTES: usize = 22;
const LOCATOR_BYTES: usize = 20;
const END64_BYTES: u64 = 56;
/// The longest form of the record that may follow an entry's data with its size.
const DESCRIPTOR_BYTES: u64 = 24;

pub(crate) struct Zip<'s, 'f> {
    source: &'s mut Source<'f>,
    /// Where it begins in the file. Its own offsets count from here.
    start: u64,
    entries: BTreeMap<String, Entry>,
    directory: Directory,
}

#[derive(Clone, Copy)]
struct Entry {
    header_offset: u64,
    size: u64,
    packed_size: u64,
    /// Neither compressed nor encrypted.
    stored: bool,
}

struct Directory {
    /// Within the file. All entries end before it.
    place: Range<u64>,
    count: u64,
    /// The bytes that follow the zip's last record.
    trailing: u64,
}

/// The name in the local header at the start of `opening`.
pub(crate) fn first_name(opening: &[u8]) -> Option<&[u8]> {
    let (header, rest) = opening.split_at_checked(LOCAL_BYTES as usize)?;
    rest.get(..number(&header[26..28]) as usize)
}

impl<'s, 'f> Zip<'s, 'f> {
    /// Opens the zip that takes up `place` in the file.
    pub fn open(source: &'s mut Source<'f>, place: Range<u64>) -> Result<Self, Stop> {
        let directory = find_directory(source, &place)?;
        let size = directory.place.end - directory.place.start;
        if directory.count > limits::TENSORS as u64 || size > limits::TABLE_BYTES {
            return Err(Defect::not_understood("the zip's directory is over the limits").into());
        }
        let records = source.read(directory.place.clone())?;
        let mut rest = &records[..];
        let entries = (0..directory.count).map(|_| take_entry(&mut rest)).collect::<Option<_>>();
        let entries = entries.ok_or_else(damaged_directory)?;
        Ok(Self { source, start: place.start, entries, directory })
    }

    /// Every entry's name and size, sorted by name.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, u64)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry.size))
    }

    /// The bytes of the file that hold an entry, if there is one of that name.
    pub fn locate(&mut self, name: &str) -> Result<Option<Range<u64>>, Stop> {
        let Some(&entry) = self.entries.get(name) else {
            return Ok(None);
        };
        if !entry.stored {
            return Err(Defect::not_understood("the zip is compressed or encrypted").into());
        }
        let damaged = || Defect::malformed(&format!("the zip's entry {} is damaged", quoted(name)));
        Ok(Some(self.data_of(entry)?.ok_or_else(damaged)?))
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
        Ok(Some(self.source.read(range)?))
    }

    /// A warning if there are bytes that no name in the directory leads to.
    pub fn unclaimed(&mut self) -> Result<Option<Defect>, Stop> {
        if self.entries.len() as u64 != self.directory.count {
            let message = "the zip has several entries of one name; save the file again";
            return Ok(Some(Defect::new(Severity::Warning, "repeated-name", message)));
        }
        let mut entries: Vec<Entry> = self.entries.values().copied().collect();
        entries.sort_by_key(|entry| entry.header_offset);
        let (mut end, mut between) = (self.start, 0);
        for entry in entries {
            if let Some(data) = self.data_of(entry)? {
                between += (self.start + entry.header_offset).saturating_sub(end);
                end = end.max(data.end + DESCRIPTOR_BYTES);
            }
        }
        between += self.directory.place.start.saturating_sub(end);
        let trailing = self.directory.trailing;
        Ok(Defect::unclaimed("gap", between, "between the zip's entries")
            .or_else(|| Defect::unclaimed("trailing-bytes", trailing, "after the zip's end")))
    }

    /// `None` if the entry has no header, or reaches into the directory.
    fn data_of(&mut self, entry: Entry) -> Result<Option<Range<u64>>, Stop> {
        let offset = self.start.saturating_add(entry.header_offset);
        let header = self.source.peek(offset, LOCAL_BYTES)?;
        if header.len() < LOCAL_BYTES as usize || !header.starts_with(LOCAL_MAGIC) {
            return Ok(None);
        }
        let start = offset + LOCAL_BYTES + number(&header[26..28]) + number(&header[28..]);
        let end = start.saturating_add(entry.packed_size);
        Ok((end <= self.directory.place.start).then_some(start..end))
    }
}

fn find_directory(source: &mut Source, zip: &Range<u64>) -> Result<Directory, Stop> {
    let len = zip.end - zip.start;
    let (mut tail, mut found) = (Vec::new(), None);
    // A comment may follow the last record, but hardly ever does.
    for comment in [0, u64::from(u16::MAX)] {
        let tail_len = len.min((LOCATOR_BYTES + END_BYTES) as u64 + comment);
        tail = source.read(zip.end - tail_len..zip.end)?;
        found = tail.windows(END_BYTES).rposition(|end| end.starts_with(b"PK\x05\x06"));
        if found.is_some_and(|at| at >= LOCATOR_BYTES) {
            break;
        }
    }
    let Some(at) = found else {
        let cause = format!("the zip is cut off: its {len} bytes do not end with a directory");
        return Err(Defect::damage("truncated", &cause).into());
    };
    let (before, end) = tail.split_at(at);
    let trailing = ((end.len() - END_BYTES) as u64).saturating_sub(number(&end[20..22]));
    // Counted from the start of the zip, as its own offsets are.
    let mut directory_end = len - end.len() as u64;
    let locator = before.last_chunk::<LOCATOR_BYTES>();
    let [count, size, start] = if locator.is_some_and(|it| it.starts_with(b"PK\x06\x07")) {
        let wide_bytes = LOCATOR_BYTES as u64 + END64_BYTES;
        directory_end = directory_end.checked_sub(wide_bytes).ok_or_else(damaged_directory)?;
        let end = source.peek(zip.start + directory_end, END64_BYTES)?;
        if !end.starts_with(b"PK\x06\x06") {
            return Err(damaged_directory().into());
        }
        [&end[32..40], &end[40..48], &end[48..56]].map(number)
    } else {
        [&end[10..12], &end[12..16], &end[16..20]].map(number)
    };
    if start.saturating_add(size) > directory_end || count > size / CENTRAL_BYTES as u64 {
        return Err(damaged_directory().into());
    }
    if start + size < directory_end {
        let message = format!(
            "{} bytes come before the zip that ends the file, as when files are joined with `cat`; \
             keep each part as a file of its own",
            directory_end - start - size
        );
        return Err(Defect::new(Severity::Error, "joined-files", message).into());
    }
    Ok(Directory { place: zip.start + start..zip.start + directory_end, count, trailing })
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
    sound.then(|| (text(name), Entry { header_offset, size, packed_size, stored }))
}

/// Checking first is far faster than replacing, and names are nearly always valid.
fn text(name: &[u8]) -> String {
    str::from_utf8(name).map_or_else(|_| String::from_utf8_lossy(name).into(), str::to_owned)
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

fn damaged_directory() -> Defect {
    Defect::malformed("the zip's directory is damaged")
}
