//! A pack: records one after another, then a directory of their headers.

use std::ops::Range;

use bytes::Bytes;

use super::record::{self, Header, Record};
use super::wire::{Cursor, Put, seal, unseal};
use crate::id::PackId;

const MAGIC: [u8; 4] = *b"SSp1";
/// The length of the sealed directory, then the magic.
const FOOTER_LEN: usize = 8;
const MAX_DIRECTORY_LEN: usize = 64 << 20;
/// Shorter payloads are copied beside their headers, which keeps the parts few.
const COPIED_PAYLOAD_LEN: usize = 16 << 10;

/// The size of a pack beyond the [room](room_for) of its records: a seal and the footer.
pub(crate) const EMPTY_LEN: u64 = 16 + FOOTER_LEN as u64;

/// What a record adds to the size of a pack, where its header stands twice.
pub(crate) fn room_for(header: &Header) -> u64 {
    let mut listed = Vec::new();
    header.write(&mut listed);
    header.stored_len() + listed.len() as u64
}

/// A record and where it lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub header: Header,
    pub pack: PackId,
    pub offset: u64,
}

/// Names one record, as an id may have several.
pub(crate) type Place = (PackId, u64);

impl AsRef<Self> for Entry {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Entry {
    pub fn place(&self) -> Place {
        (self.pack, self.offset)
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.header.stored_len())
    }

    pub fn write_after_id(&self, out: &mut Vec<u8>) {
        out.extend(self.pack.0);
        out.put_number(self.offset);
        self.header.write_after_id(out);
    }

    pub fn read_after_id(id: crate::Id, bytes: &mut Cursor) -> Option<Self> {
        let (pack, offset) = (PackId(bytes.array()?), bytes.number()?);
        Some(Self { header: Header::read_after_id(id, bytes)?, pack, offset })
    }
}

/// A pack being filled, held as parts so that large payloads are not copied.
pub(crate) struct PackBuilder {
    pub id: PackId,
    parts: Vec<Bytes>,
    open_part: Vec<u8>,
    directory: Vec<u8>,
    len: u64,
}

impl PackBuilder {
    pub fn new() -> Self {
        let (parts, open_part, directory) = Default::default();
        Self { id: PackId::random(), parts, open_part, directory, len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn has_room(&self, target_len: u64) -> bool {
        self.len < target_len && self.directory.len() < MAX_DIRECTORY_LEN / 16
    }

    pub fn push(&mut self, record: Record) {
        let (lead, checksum) = record.frame(self.id);
        self.len += (lead.len() + record.payload.len() + checksum.len()) as u64;
        record.header.write(&mut self.directory);
        self.open_part.extend(lead);
        if record.payload.len() < COPIED_PAYLOAD_LEN {
            self.open_part.extend_from_slice(&record.payload);
        } else {
            self.parts.extend([std::mem::take(&mut self.open_part).into(), record.payload]);
        }
        self.open_part.extend(checksum);
    }

    pub fn finish(mut self) -> Vec<Bytes> {
        let mut tail = seal(&self.id.key(), self.directory);
        tail.extend((tail.len() as u32).to_le_bytes());
        tail.extend(MAGIC);
        self.parts.extend([self.open_part.into(), tail.into()]);
        self.parts
    }
}

pub(crate) enum Directory {
    Whole(Vec<Entry>),
    /// The directory begins earlier: this many bytes from the end.
    Longer(u64),
    Damaged,
    /// The checksum is right but the directory does not parse, so a later version wrote it.
    Unknown,
}

/// Reads the directory from `tail`, the last bytes of a pack of `size` bytes.
pub(crate) fn parse_directory(pack: PackId, size: u64, tail: &[u8]) -> Directory {
    let Some((body, &[a, b, c, d, ref magic @ ..])) = tail.split_last_chunk::<FOOTER_LEN>() else {
        return Directory::Damaged;
    };
    let directory_len = u32::from_le_bytes([a, b, c, d]) as usize;
    let tail_len = directory_len as u64 + FOOTER_LEN as u64;
    if *magic != MAGIC || directory_len > MAX_DIRECTORY_LEN || tail_len > size {
        return Directory::Damaged;
    }
    let Some(start) = body.len().checked_sub(directory_len) else {
        return Directory::Longer(tail_len);
    };
    let Some(directory) = unseal(&pack.key(), &body[start..]) else { return Directory::Damaged };
    let mut offset = 0;
    let entries = Cursor(directory).rest(|bytes| {
        let entry = Entry { header: Header::read(bytes)?, pack, offset };
        offset = entry.range().end;
        Some(entry)
    });
    match entries {
        Some(entries) if offset + tail_len == size => Directory::Whole(entries),
        Some(_) => Directory::Damaged,
        None => Directory::Unknown,
    }
}

/// Finds the intact records of a pack without its directory.
pub(crate) fn scan(pack: PackId, bytes: &[u8]) -> Vec<Entry> {
    let intact_at = |offset: usize| {
        let header = Header::read(&mut Cursor(bytes[offset..].strip_prefix(&record::MAGIC)?))?;
        let stored = bytes[offset..].get(..header.stored_len() as usize)?;
        header.is_intact(pack, stored).then_some(Entry { header, pack, offset: offset as u64 })
    };
    let (mut entries, mut offset) = (Vec::new(), 0);
    while offset < bytes.len() {
        let entry = intact_at(offset);
        offset = entry.as_ref().map_or(offset + 1, |entry| entry.range().end as usize);
        entries.extend(entry);
    }
    entries
}
