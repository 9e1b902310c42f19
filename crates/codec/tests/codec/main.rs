//! The codec as its callers see it.

mod choice;
mod damage;
mod pinned;
mod round_trip;
mod weights;

use shardstore_codec::{Base, Codec, Element, decode, encode};

const FLOATS: [Element; 6] =
    [Element::F8E4M3, Element::F8E5M2, Element::F16, Element::BF16, Element::F32, Element::F64];

fn elements() -> impl Iterator<Item = Element> {
    [Element::Byte, Element::Int16, Element::Int32, Element::Int64].into_iter().chain(FLOATS)
}

fn base(bytes: &[u8], element: Element) -> Option<Base<'_>> {
    Some(Base { bytes, element })
}

/// Encodes, checks every promise about the result, and returns it.
#[track_caller]
fn round_trip(data: &[u8], element: Element, base: Option<Base>) -> (Codec, Vec<u8>) {
    let mut out = b"earlier".to_vec();
    let codec = encode(data, element, base, &mut out);
    let payload = out.strip_prefix(b"earlier").expect("encode only appends");
    assert!(payload.len() <= data.len());
    let mut chunk = if codec.needs_base() { base.unwrap().bytes } else { b"stale" }.to_vec();
    decode(codec, payload, data.len(), &mut chunk).unwrap();
    assert!(chunk == data, "{codec:?} changed {} bytes of {element:?}", data.len());
    (codec, payload.to_vec())
}
