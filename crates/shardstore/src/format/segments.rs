//! Segment tables, which lay a file out as blobs, and chunk lists, which lay a blob out as chunks.

use shardstore_codec::{Element, MAX_CHUNK_LEN};

use super::wire::{Cursor, Put};
use crate::Id;

const HAS_LIST: u8 = 1;
const IS_TENSOR: u8 = 2;
/// The most dimensions, and the most aliases, of one tensor.
const MAX_COUNT: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ChunkRef {
    pub id: Id,
    pub len: u32,
}

/// The bytes of one tensor, or of what lies between tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Blob {
    pub id: Id,
    pub len: u64,
    /// Absent when the blob is empty or is one chunk.
    pub list: Option<Id>,
}

impl Blob {
    /// The chunks of a blob that has no list.
    pub fn own_chunks(&self) -> Vec<ChunkRef> {
        Vec::from_iter((self.len > 0).then_some(ChunkRef { id: self.id, len: self.len as u32 }))
    }

    pub fn encode_list(id: Id, chunks: &[ChunkRef]) -> Vec<u8> {
        let mut out = id.0.to_vec();
        for chunk in chunks {
            out.extend(chunk.id.0);
            out.put_number(chunk.len.into());
        }
        out
    }

    /// Parses a list, which must be this blob's and add up to its length.
    pub fn parse_list(&self, bytes: &[u8]) -> Option<Vec<ChunkRef>> {
        let chunks = Cursor(bytes.strip_prefix(&self.id.0)?).rest(|bytes| {
            let chunk = ChunkRef { id: bytes.id()?, len: bytes.small_number()? };
            (1..=MAX_CHUNK_LEN).contains(&(chunk.len as usize)).then_some(chunk)
        })?;
        (chunks.iter().map(|chunk| u64::from(chunk.len)).sum::<u64>() == self.len).then_some(chunks)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorInfo {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<u64>,
    pub aliases: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    /// Where it begins in the file. Not stored: segments follow each other without gaps.
    pub offset: u64,
    pub blob: Blob,
    pub tensor: Option<TensorInfo>,
}

impl Segment {
    pub fn element(&self) -> Element {
        self.tensor.as_ref().map_or(Element::Byte, |tensor| element_of(&tensor.dtype))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let Blob { id, len, list } = self.blob;
        out.push(list.map_or(0, |_| HAS_LIST) | self.tensor.as_ref().map_or(0, |_| IS_TENSOR));
        out.put_number(len);
        out.extend(id.0);
        out.extend(list.iter().flat_map(|list| list.0));
        if let Some(tensor) = &self.tensor {
            out.put_tensor(&tensor.name, &tensor.dtype, &tensor.shape, &tensor.aliases);
        }
    }

    fn read(offset: u64, bytes: &mut Cursor) -> Option<Self> {
        let flags = bytes.byte().filter(|&flags| flags <= HAS_LIST | IS_TENSOR)?;
        let (len, id) = (bytes.number()?, bytes.id()?);
        let list = if flags & HAS_LIST != 0 { Some(bytes.id()?) } else { None };
        let tensor = match flags & IS_TENSOR {
            0 => None,
            _ => Some(TensorInfo {
                name: bytes.text()?,
                dtype: bytes.text()?,
                shape: bytes.counted(MAX_COUNT, Cursor::number)?,
                aliases: bytes.counted(MAX_COUNT, Cursor::text)?,
            }),
        };
        let sound = match len {
            0 => list.is_none() && id == Id::of(&[]),
            _ => list.is_some() || len <= MAX_CHUNK_LEN as u64,
        };
        sound.then_some(Self { offset, blob: Blob { id, len, list }, tensor })
    }
}

/// How the codecs see a dtype. Packed, quantised and unknown types are bytes to them.
pub(crate) fn element_of(dtype: &str) -> Element {
    match dtype {
        "BF16" => Element::BF16,
        "F16" => Element::F16,
        "F32" | "C64" => Element::F32,
        "F64" => Element::F64,
        "I16" | "U16" => Element::Int16,
        "I32" | "U32" => Element::Int32,
        "I64" | "U64" => Element::Int64,
        _ if dtype.starts_with("F8_E4M3") => Element::F8E4M3,
        _ if dtype.starts_with("F8_E5M2") => Element::F8E5M2,
        _ => Element::Byte,
    }
}

/// A dtype that [`element_of`] takes for this float type.
pub(crate) fn float_dtype(element: Element) -> Option<&'static str> {
    ["BF16", "F16", "F32", "F64", "F8_E4M3", "F8_E5M2"]
        .into_iter()
        .find(|it| element_of(it) == element)
}

/// Parses a segment table, which must describe a file of this `size` and `content` id.
pub(crate) fn parse_table(bytes: &[u8], size: u64, content: Id) -> Option<Vec<Segment>> {
    let mut end = 0;
    let segments = Cursor(bytes).rest(|bytes| {
        let segment = Segment::read(end, bytes)?;
        end = end.checked_add(segment.blob.len)?;
        Some(segment)
    })?;
    let blobs = segments.iter().map(|segment| (segment.blob.len, segment.blob.id));
    (end == size && content_id(blobs) == content).then_some(segments)
}

/// Names a file's bytes by its blobs, so it is the same however they were cut into chunks.
pub(crate) fn content_id(blobs: impl IntoIterator<Item = (u64, Id)>) -> Id {
    let mut hasher = blake3::Hasher::new();
    for (len, id) in blobs {
        hasher.update(&len.to_le_bytes()).update(&id.0);
    }
    Id(hasher.finalize().into())
}
