//! A record: one chunk, chunk list or segment table, encoded. A chunk may be a delta or a recipe.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use shardstore_codec::{self as codec, Base, Codec, Element};

use super::recipe::{MAX_SOURCES, Recipe};
use super::wire::{Cursor, Put};
use crate::id::PackId;
use crate::{Error, Id, Result};

/// Marks the start of a record, for a scan of a pack whose directory is gone.
pub(crate) const MAGIC: [u8; 4] = *b"\xf3SSr";
const CHECKSUM_LEN: usize = 4;
/// The most that a chunk list or a segment table may decode to.
const MAX_METADATA_LEN: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Chunk,
    /// The chunk list of this blob.
    List(Id),
    /// The segment table of the file that has this content id.
    Table(Id),
}

impl Kind {
    /// The blob or the file content that a record of this kind lays out.
    pub fn subject(self) -> Option<Id> {
        match self {
            Self::Chunk => None,
            Self::List(subject) | Self::Table(subject) => Some(subject),
        }
    }
}

/// The chunk that a delta is coded against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BaseRef {
    pub id: Id,
    /// How many versions back the base lies. It only guides the choice of later bases.
    pub distance: u32,
}

/// A chunk that a recipe draws on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SourceChunk {
    pub id: Id,
    /// For `gc`, which may have to code the source again when no revision names its dtype.
    pub element: Element,
}

/// In the order of the bytes that name them in a header.
const ELEMENTS: [Element; 10] = {
    use Element::*;
    [Byte, Int16, Int32, Int64, F8E4M3, F8E5M2, F16, BF16, F32, F64]
};

pub(crate) fn element_byte(element: Element) -> u8 {
    ELEMENTS.iter().position(|known| *known == element).unwrap_or(0) as u8
}

pub(crate) fn element_from(byte: u8) -> Option<Element> {
    ELEMENTS.get(usize::from(byte)).copied()
}

/// All that is known of a record without its payload. It stands before the payload and again in
/// the pack's directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub id: Id,
    pub kind: Kind,
    pub codec: Codec,
    pub len: u32,
    pub payload_len: u32,
    pub base: Option<BaseRef>,
    /// Present if the payload is a recipe, which has no base.
    pub sources: Option<Arc<[SourceChunk]>>,
}

impl Header {
    /// The ids that must be decoded before this record, in the order in which it takes them.
    pub fn needs(&self) -> impl Iterator<Item = Id> {
        let sources = self.sources.iter().flat_map(|sources| sources.iter());
        self.base.map(|base| base.id).into_iter().chain(sources.map(|source| source.id))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.id.0);
        self.write_after_id(out);
    }

    pub fn write_after_id(&self, out: &mut Vec<u8>) {
        match self.kind {
            Kind::Chunk => out.push(if self.sources.is_some() { 3 } else { 0 }),
            Kind::List(blob) => out.extend([1].iter().chain(&blob.0)),
            Kind::Table(content) => out.extend([2].iter().chain(&content.0)),
        }
        out.push(self.codec.byte());
        out.put_number(self.len.into());
        out.put_number(self.payload_len.into());
        if let Some(base) = self.base {
            out.extend(base.id.0);
            out.put_number(base.distance.into());
        }
        if let Some(sources) = &self.sources {
            out.put_number(sources.len() as u64);
            sources
                .iter()
                .for_each(|it| out.extend(it.id.0.into_iter().chain([element_byte(it.element)])));
        }
    }

    pub fn read(bytes: &mut Cursor) -> Option<Self> {
        Self::read_after_id(bytes.id()?, bytes)
    }

    pub fn read_after_id(id: Id, bytes: &mut Cursor) -> Option<Self> {
        let kind_byte = bytes.byte()?;
        let kind = match kind_byte {
            0 | 3 => Kind::Chunk,
            1 => Kind::List(bytes.id()?),
            2 => Kind::Table(bytes.id()?),
            _ => return None,
        };
        let codec = Codec::from_byte(bytes.byte()?)?;
        let limit = match (kind, codec) {
            (Kind::Chunk, _) => codec::MAX_CHUNK_LEN,
            (_, Codec::Raw | Codec::Zstd) => MAX_METADATA_LEN,
            _ => return None,
        };
        let (len, payload_len) = (bytes.small_number()?, bytes.small_number()?);
        let base = match codec.needs_base() {
            true => Some(BaseRef { id: bytes.id()?, distance: bytes.small_number()? }),
            false => None,
        };
        let source = |it: &mut Cursor| {
            Some(SourceChunk { id: it.id()?, element: element_from(it.byte()?)? })
        };
        let sources = match (kind_byte, codec) {
            (3, Codec::Raw) => Some(bytes.counted(MAX_SOURCES, source)?.into()),
            (3, _) => return None,
            _ => None,
        };
        let header = Self { id, kind, codec, len, payload_len, base, sources };
        (len as usize <= limit && payload_len <= len).then_some(header)
    }

    /// The magic and this header: what precedes the payload.
    fn lead(&self) -> Vec<u8> {
        let mut lead = Vec::with_capacity(96);
        lead.extend(MAGIC);
        self.write(&mut lead);
        lead
    }

    /// The bytes that the whole record takes in a pack.
    pub fn stored_len(&self) -> u64 {
        (self.lead().len() + CHECKSUM_LEN) as u64 + u64::from(self.payload_len)
    }

    /// The payload among a record's `stored` bytes, unchecked.
    pub fn payload<'a>(&self, stored: &'a [u8]) -> Option<&'a [u8]> {
        stored.get(self.lead().len()..)?.get(..self.payload_len as usize)
    }

    /// Whether `stored` is, to the last bit, this record as it was written to `pack`.
    pub fn is_intact(&self, pack: PackId, stored: &[u8]) -> bool {
        stored.len() as u64 == self.stored_len()
            && stored.split_last_chunk().is_some_and(|(body, sum)| {
                body.starts_with(&self.lead()) && bind(crc32fast::hash(body), pack) == *sum
            })
    }

    /// The time to decode a byte, which is never nothing, so that a longer chain always costs more.
    pub fn decode_cost(&self) -> u32 {
        if self.sources.is_some() {
            return codec::DENSE_COST;
        }
        codec::decode_cost(self.codec, self.payload_len as usize, self.len as usize).max(1)
    }

    /// Takes what the record [needs](Self::needs) off the top of `stack`, and puts its bytes there.
    /// The caller checks the id.
    pub fn decode(&self, payload: &[u8], stack: &mut Vec<Vec<u8>>) -> Option<()> {
        let mut needed = stack.split_off(stack.len().checked_sub(self.needs().count())?);
        if self.sources.is_some() {
            let recipe = Recipe::parse(payload)?;
            let inputs = recipe.gather(&std::mem::take(&mut needed))?;
            stack.push(recipe.finish(inputs, self.len as usize)?);
            return Some(());
        }
        let mut bytes = needed.pop().unwrap_or_default();
        self.decode_in_place(payload, &mut bytes).map(|()| stack.push(bytes))
    }

    /// Replaces `bytes`, which hold the base if there is one.
    fn decode_in_place(&self, payload: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
        let len = self.len as usize;
        if self.kind == Kind::Chunk {
            return codec::decode(self.codec, payload, len, bytes).ok();
        }
        bytes.clear();
        if self.codec == Codec::Raw {
            bytes.extend(payload);
        } else {
            // Streamed, so that memory follows what the payload holds and not what it claims.
            let decoder = zstd::Decoder::with_buffer(payload).ok()?;
            decoder.take(len as u64 + 1).read_to_end(bytes).ok()?;
        }
        (bytes.len() == len).then_some(())
    }

    /// Decodes as [`Self::decode`] does, and checks the id.
    pub fn decodes_right(&self, payload: &[u8], stack: &mut Vec<Vec<u8>>) -> bool {
        self.decode(payload, stack).is_some()
            && stack.last().is_some_and(|it| Id::of(it) == self.id)
    }
}

/// A decoded chunk to code another against.
pub(crate) struct BaseChunk {
    pub link: BaseRef,
    pub element: Element,
    pub bytes: Vec<u8>,
}

/// A record on its way into a pack.
pub(crate) struct Record {
    pub header: Header,
    pub payload: Bytes,
    checksum: u32,
}

impl Record {
    pub fn new(header: Header, payload: Bytes) -> Self {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&header.lead());
        checksum.update(&payload);
        Self { header, payload, checksum: checksum.finalize() }
    }

    /// Makes the record only if `payload`, decoded on `base`, gives `original` (invariant 4).
    fn proven(
        header: Header,
        payload: Vec<u8>,
        mut base: Vec<u8>,
        original: &[u8],
    ) -> Result<Self> {
        match header.decode_in_place(&payload, &mut base) {
            Some(()) if base == original && header.payload_len <= header.len => {
                Ok(Self::new(header, payload.into()))
            }
            _ => Err(Error::SelfCheck { id: header.id }),
        }
    }

    /// Encodes the chunk `id`, on `base` if that is cheaper than alone.
    pub fn of_chunk(
        id: Id,
        bytes: &[u8],
        element: Element,
        base: Option<BaseChunk>,
    ) -> Result<Self> {
        let mut payload = Vec::new();
        let offered = base.as_ref().map(|base| Base { bytes: &base.bytes, element: base.element });
        let codec = codec::encode(bytes, element, offered, &mut payload);
        // Packs are filled in memory, so a payload must not keep a buffer as large as its chunk.
        payload.shrink_to_fit();
        let (link, scratch) = base.map(|base| (base.link, base.bytes)).unzip();
        let (len, payload_len) = (bytes.len() as u32, payload.len() as u32);
        let base = link.filter(|_| codec.needs_base());
        let header = Header { id, kind: Kind::Chunk, codec, len, payload_len, base, sources: None };
        Self::proven(header, payload, scratch.unwrap_or_default(), bytes)
    }

    /// The record for `recipe`, and the `len` bytes that it makes from the gathered `inputs`. The
    /// bytes are computed from the payload as a reader will parse it (invariant 4). `None` if that
    /// fails.
    pub fn of_recipe(
        recipe: &Recipe,
        sources: &[SourceChunk],
        inputs: Vec<Vec<u8>>,
        len: usize,
    ) -> Option<(Self, Vec<u8>)> {
        let payload = Some(recipe.to_bytes()).filter(|payload| payload.len() <= len)?;
        let made = Recipe::parse(&payload).filter(|it| it == recipe)?.finish(inputs, len)?;
        let header = Header {
            id: Id::of(&made),
            kind: Kind::Chunk,
            codec: Codec::Raw,
            len: len as u32,
            payload_len: payload.len() as u32,
            base: None,
            sources: Some(sources.into()),
        };
        Some((Self::new(header, payload.into()), made))
    }

    /// Encodes a chunk list or a segment table.
    pub fn of_metadata(kind: Kind, bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_METADATA_LEN {
            return Err(Error::invalid("table size", bytes.len(), "split the file into shards"));
        }
        // Lists are hashes, which do not compress.
        let packed = match kind {
            Kind::Table(_) => zstd::bulk::compress(bytes, 1).ok(),
            _ => None,
        };
        let (codec, payload) = match packed {
            Some(packed) if packed.len() < bytes.len() => (Codec::Zstd, packed),
            _ => (Codec::Raw, bytes.to_vec()),
        };
        let (len, payload_len) = (bytes.len() as u32, payload.len() as u32);
        let header =
            Header { id: Id::of(bytes), kind, codec, len, payload_len, base: None, sources: None };
        Self::proven(header, payload, Vec::new(), bytes)
    }

    /// What stands before and after the payload in `pack`.
    pub fn frame(&self, pack: PackId) -> (Vec<u8>, [u8; CHECKSUM_LEN]) {
        (self.header.lead(), bind(self.checksum, pack))
    }
}

/// Ties a checksum to its pack. A committed file may itself contain another store's records, and a
/// scan must not mistake those for records of this pack.
fn bind(checksum: u32, pack: PackId) -> [u8; CHECKSUM_LEN] {
    let [a, b, c, d, ..] = pack.0;
    (checksum ^ u32::from_le_bytes([a, b, c, d])).to_le_bytes()
}
