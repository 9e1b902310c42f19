//! Lossless chunk coding for shardstore.
//!
//! [`encode`] picks a [`Codec`] for a chunk, with or without a [`Base`], and [`decode`] turns the
//! base into the chunk in place. Both are pure functions, and give the same bytes on every CPU.
//! A damaged payload gives an error or wrong bytes, so check what comes out against a hash.
//!
//! ```
//! use shardstore_codec::{Base, Element, decode, encode};
//!
//! let old: Vec<u8> = (0..4096).flat_map(|i| (i as f32).sin().to_le_bytes()).collect();
//! let mut new = old.clone();
//! new[400] ^= 1;
//!
//! let mut payload = Vec::new();
//! let base = Base { bytes: &old, element: Element::F32 };
//! let codec = encode(&new, Element::F32, Some(base), &mut payload);
//! assert!(codec.needs_base() && payload.len() < 32);
//!
//! let mut chunk = old;
//! decode(codec, &payload, new.len(), &mut chunk)?;
//! assert_eq!(chunk, new);
//! # Ok::<(), shardstore_codec::DecodeError>(())
//! ```

mod array;
mod bits;
mod cast;
mod choose;
mod dense;
mod element;
mod entropy;
mod forecast;
mod general;
mod kernels;
mod payload;
mod sample;
mod scratch;
mod sparse;
mod word;

pub use cast::{cast, cast_into, from_half, to_half};
pub use choose::{encode, encode_differences, estimate};
pub use element::Element;
pub use kernels::{vectorised, with_plain_kernels, with_standard_floats};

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
    /// Floats, entropy-coded by their sign, exponent and leading mantissa bits.
    Float,
    /// Every element's difference from the base, entropy-coded. Integers go byte by byte.
    Delta,
    /// The places where the base differs, and the differences there.
    Sparse,
}

impl Codec {
    /// Every codec, in the order of their bytes.
    pub const ALL: [Codec; 5] = [Self::Raw, Self::Zstd, Self::Float, Self::Delta, Self::Sparse];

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
            Self::Float => "float",
            Self::Delta => "delta",
            Self::Sparse => "sparse",
        }
    }

    /// Whether decoding starts from a base chunk.
    pub fn needs_base(self) -> bool {
        matches!(self, Self::Delta | Self::Sparse)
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

/// Decodes `len` bytes into `chunk`, which holds the base on entry if the codec needs one.
///
/// Otherwise its contents do not matter, and passing it uncleared saves zeroing it again.
/// After an error it holds neither the base nor the chunk.
pub fn decode(
    codec: Codec,
    payload: &[u8],
    len: usize,
    chunk: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    if len > MAX_CHUNK_LEN {
        return Err(DecodeError("the chunk is too long"));
    }
    match codec {
        Codec::Raw if payload.len() != len => Err(DecodeError("the length is wrong")),
        Codec::Raw => {
            payload.clone_into(chunk);
            Ok(())
        }
        Codec::Zstd => {
            chunk.resize(len, 0);
            general::decompress(payload, chunk)
        }
        Codec::Float | Codec::Delta | Codec::Sparse => payload::decode(codec, payload, len, chunk),
    }
}

/// Time to decode, where a dense delta is [`DENSE_COST`].
pub fn decode_cost(codec: Codec, payload_len: usize, len: usize) -> u32 {
    let per_byte = |cost: u128| (cost * payload_len.min(len) as u128 / len.max(1) as u128) as u32;
    match codec {
        Codec::Raw => 5,
        Codec::Zstd => 30 + per_byte(140),
        Codec::Float => 90,
        Codec::Delta => DENSE_COST,
        // A scan of the base, and then a fixed time for each change, which takes a byte or more.
        Codec::Sparse => DENSE_COST.min(5 + per_byte(1450)),
    }
}
