//! The entropy coder under the float, delta and sparse codecs.
//!
//! It codes unsigned values of up to 32 bits. A table divides the values into buckets; a value
//! is its bucket, coded with interleaved rANS, and its place in the bucket, as plain bits.

mod fit;
mod keys;
mod log2;
mod model;
mod stream;

pub(crate) use fit::Histogram;
pub(crate) use keys::Keys;
pub(crate) use log2::{BIT, log2};
pub(crate) use model::Model;
pub(crate) use stream::{BLOCK, DecodeTable, Decoder, EncodeTable, Encoder, MAX_LANES};
