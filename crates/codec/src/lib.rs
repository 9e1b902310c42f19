//! Lossless chunk coding for shardstore.

mod cast;
mod element;

pub use cast::cast;
pub use element::Element;

/// The longest chunk that any codec holds.
pub const MAX_CHUNK_LEN: usize = 16 << 20;

/// The [`decode_cost`] of a dense delta.
pub const DENSE_COST: u32 = 100;

/// How a payload is coded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// The bytes themselves.
    Raw,
    /// One zstd frame.
    Zstd,
}

impl Codec {
    /// Every codec, in the order of their bytes.
    pub const ALL: [Codec; 2] = [Self::Raw, Self::Zstd];

    /// The byte that names this codec in a record.
    pub fn byte(self) -> u8 {
        self as u8
    }

    /// The codec that a byte names, if this version knows it.
    pub fn from_byte(byte: u8) -> Option<Codec> {
        Self::ALL.get(usize::from(byte)).copied()
    }

    /// A name to show to people.
    pub fn name(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Zstd => "zstd",
        }
    }

    /// Whether decoding starts from a base chunk.
    pub fn needs_base(self) -> bool {
        false
    }
}

/// A decoded chunk that another may be coded against.
#[derive(Clone, Copy)]
pub struct Base<'a> {
    /// The chunk's bytes.
    pub bytes: &'a [u8],
    /// What they are an array of.
    pub element: Element,
}

/// Predicted payload sizes in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// With no base.
    pub alone: usize,
    /// Against the base.
    pub on_base: usize,
}

/// A payload that no encoder wrote, or that does not fit its base or length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("damaged payload: {0}")]
pub struct DecodeError(&'static str);

/// Predicts payload sizes from a sample.
pub fn estimate(data: &[u8], _element: Element, _base: Base<'_>) -> Estimate {
    Estimate { alone: data.len(), on_base: data.len() }
}

/// Appends the cheapest payload to `out`. It is never longer than `data`.
pub fn encode(data: &[u8], _element: Element, _base: Option<Base<'_>>, out: &mut Vec<u8>) -> Codec {
    match zstd::bulk::compress(data, 1) {
        Ok(frame) if frame.len() < data.len() => {
            out.extend(frame);
            Codec::Zstd
        }
        _ => {
            out.extend(data);
            Codec::Raw
        }
    }
}

/// Decodes `len` bytes into `chunk`, which holds the base on entry if the codec needs one.
pub fn decode(
    codec: Codec,
    payload: &[u8],
    len: usize,
    chunk: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    if len > MAX_CHUNK_LEN {
        return Err(DecodeError("the chunk is too long"));
    }
    *chunk = match codec {
        Codec::Raw => payload.to_vec(),
        Codec::Zstd => {
            zstd::bulk::decompress(payload, len).map_err(|_| DecodeError("bad zstd frame"))?
        }
    };
    if chunk.len() == len { Ok(()) } else { Err(DecodeError("wrong length")) }
}

/// Time to decode, where a dense delta is [`DENSE_COST`].
pub fn decode_cost(codec: Codec, _payload_len: usize, _len: usize) -> u32 {
    match codec {
        Codec::Raw => 5,
        Codec::Zstd => DENSE_COST,
    }
}
