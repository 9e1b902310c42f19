//! The input is six settings, then the bytes that a base is made of, then edits to make the chunk.
#![no_main]

use shardstore_codec::Element::*;
use shardstore_codec::{Base, Element, cast, decode, encode, estimate};

const ELEMENTS: [Element; 10] = [Byte, Int16, Int32, Int64, F8E4M3, F8E5M2, F16, BF16, F32, F64];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[element, base_element, growth, split, spacing, cut, ref rest @ ..] = input else {
        return;
    };
    let [element, base_element] = [element, base_element].map(|i| ELEMENTS[usize::from(i) % 10]);
    let (pattern, edits) = rest.split_at(rest.len() * usize::from(split) / 255);

    // Short inputs must reach the code for long chunks, so the pattern repeats, a little varied.
    let len = (pattern.len() << (growth % 12)).min(300_000);
    let vary = |i: usize| ((i as u32).wrapping_mul(0x9e37_79b9) >> 24) as u8 >> (growth / 32);
    let varied = |(i, &byte): (usize, &u8)| if i % 2 == 0 { byte ^ vary(i) } else { byte };
    let old: Vec<u8> = pattern.iter().cycle().take(len).enumerate().map(varied).collect();

    let mut data = cast(&old, base_element, element).unwrap_or_else(|| old.clone());
    let mut at = 0;
    for &edit in edits.iter().cycle().take(data.len()) {
        let Some(byte) = data.get_mut(at) else { break };
        *byte = byte.wrapping_add(edit);
        at += 1 + usize::from(spacing) * usize::from(edit) / 64;
    }
    let kept =
        |bytes: &[u8], sixteenths: u8| bytes.len() - bytes.len() * usize::from(sixteenths) / 16;
    let (data, old) = (&data[..kept(&data, cut % 16)], &old[..kept(&old, cut / 16)]);

    let base = Base { bytes: old, element: base_element };
    let sizes = estimate(data, element, base);
    assert!(sizes.alone.max(sizes.on_base) <= data.len());
    for base in [None, Some(base)] {
        let mut payload = Vec::new();
        let codec = encode(data, element, base, &mut payload);
        assert!(payload.len() <= data.len() && (base.is_some() || !codec.needs_base()));
        let mut chunk = old.to_vec();
        decode(codec, &payload, data.len(), &mut chunk).unwrap();
        assert!(chunk == data);
    }
});
