//! A decoder given damaged bytes returns an error, or as many bytes as were asked for.

use shardstore_codec::{Codec, Element, MAX_CHUNK_LEN, decode};

use crate::weights::{Random, saved};
use crate::{base, elements, round_trip};

/// A base, and payloads of every codec for chunks of its length.
fn payloads(
    element: Element,
    count: usize,
    random: &mut Random,
) -> (Vec<u8>, Vec<(Codec, Vec<u8>)>) {
    let weights = random.weights(count);
    let old = saved(&weights, element);
    let mut payloads = vec![round_trip(&old, element, None)];
    for size in [1e-9, 4e-6, 1e-4, 5e-3] {
        let new = saved(&random.step(&weights, size), element);
        payloads.push(round_trip(&new, element, base(&old, element)));
    }
    (old, payloads)
}

fn survives(codec: Codec, payload: &[u8], len: usize, base: &[u8]) -> bool {
    let mut chunk = base.to_vec();
    let decoded = decode(codec, payload, len, &mut chunk).is_ok();
    assert!(!decoded || chunk.len() == len);
    assert!(chunk.capacity() <= 16 * len.max(base.len()).max(8));
    decoded
}

#[test]
fn changed_bytes_lengths_codecs_and_bases() {
    let random = &mut Random(1);
    for (element, count) in elements().flat_map(|element| [(element, 300), (element, 40_000)]) {
        let (old, payloads) = payloads(element, count, random);
        for (codec, payload) in payloads {
            for _ in 0..100 {
                let mut damaged = payload.clone();
                // Most of what can go wrong is in the header.
                let reach = damaged.len().min(4 << random.below(14));
                damaged[random.below(reach)] ^= 1 << random.below(8);
                survives(codec, &damaged, old.len(), &old);
            }
            for other in Codec::ALL {
                survives(other, &payload, old.len(), &old);
            }
            survives(codec, &payload, random.below(2 * old.len()), &old);
            survives(codec, &payload, old.len(), &random.bytes(old.len()));
            assert_eq!(survives(codec, &payload, old.len(), &old[1..]), !codec.needs_base());
        }
    }
}

#[test]
fn a_cut_or_lengthened_payload_is_an_error() {
    let random = &mut Random(2);
    for element in elements() {
        let (old, payloads) = payloads(element, 5000, random);
        for (codec, payload) in payloads {
            for cut in (0..payload.len()).rev().step_by(1 + payload.len() / 60) {
                assert!(!survives(codec, &payload[..cut], old.len(), &old));
            }
            for extra in [&[0][..], &[0, 0]] {
                assert!(!survives(codec, &[&payload, extra].concat(), old.len(), &old));
            }
        }
    }
}

#[test]
fn noise_is_an_error() {
    let random = &mut Random(3);
    let old = random.bytes(4096);
    for len in 0..5000 {
        for codec in Codec::ALL {
            assert!(!survives(codec, &random.bytes(len % 200), old.len(), &old));
        }
    }
}

#[test]
fn an_overlong_chunk_is_refused_before_any_allocation() {
    let (codec, payload) = round_trip(&[0; 4096], Element::F32, None);
    for len in [MAX_CHUNK_LEN + 1, usize::MAX] {
        let mut chunk = Vec::new();
        assert!(decode(codec, &payload, len, &mut chunk).is_err());
        assert_eq!(chunk.capacity(), 0);
    }
}
