//! Whatever goes in comes out.

use shardstore_codec::{Codec, Element, MAX_CHUNK_LEN, cast, estimate};

use crate::weights::{Random, saved};
use crate::{FLOATS, base, elements, round_trip};

#[test]
fn random_mixes_of_types_lengths_and_changes() {
    let elements: Vec<_> = elements().collect();
    let mut used = [0; Codec::ALL.len()];
    for seed in 0..600 {
        let random = &mut Random(seed);
        let element = elements[random.below(elements.len())];
        let [held, base_element] = [4, 3]
            .map(|odds| if random.below(odds) == 0 { elements[random.below(10)] } else { element });
        let most = 2 << random.below(15);
        let count = random.below(most);
        let old = random.weights(count);
        let size = [0.0, 1e-9, 2e-6, 4e-4, 1e-2, 1.0][random.below(6)];
        let new = random.step(&old, size);
        let mut data = cast(&saved(&new, held), held, element).unwrap_or(saved(&new, element));
        let mut old = saved(&old, base_element);
        for bytes in [&mut data, &mut old] {
            let at = random.below(bytes.len() + 1);
            let end = at + random.below(bytes.len() - at + 1);
            match random.below(8) {
                0 => bytes.truncate(at),
                1 => bytes[at..end].fill(0),
                2 => bytes[at..end].copy_from_slice(&random.bytes(end - at)),
                3 => bytes.extend(random.bytes(at % 8)),
                _ => {}
            }
        }
        let base = base(&old, base_element);
        used[usize::from(round_trip(&data, element, base).0.byte())] += 1;
        used[usize::from(round_trip(&data, element, None).0.byte())] += 1;
        let sizes = estimate(&data, element, base.unwrap());
        assert!(sizes.alone.max(sizes.on_base) <= data.len());
    }
    assert!(used.iter().all(|&times| times > 20), "{used:?}");
}

#[test]
fn every_short_length() {
    let random = &mut Random(1);
    let old = random.weights(300);
    let new = random.step(&old, 1e-4);
    for element in elements() {
        let (old, new) = (saved(&old, element), saved(&new, element));
        for len in 0..300 {
            round_trip(&new[..len], element, None);
            round_trip(&new[..len], element, base(&old, element));
            round_trip(&new, element, base(&old[..len], element));
        }
    }
}

/// Each pattern of the top 16 bits, and so every NaN payload of the narrow types.
fn patterns(element: Element, random: &mut Random) -> Vec<u8> {
    let width = element.width();
    let pattern =
        |top: u64| (top << 48 | random.next() >> 16).to_le_bytes().into_iter().skip(8 - width);
    (0..1 << 16).flat_map(pattern).collect()
}

#[test]
fn every_bit_pattern_through_every_array_codec() {
    let random = &mut Random(2);
    for element in FLOATS {
        // Among ordinary weights, or they would simply be stored raw.
        let weights = random.weights(1 << 18);
        let ordinary = saved(&weights, element);
        let mut strange = ordinary.clone();
        let width = element.width();
        for (place, pattern) in
            strange.chunks_mut(4 * width).zip(patterns(element, random).chunks(width))
        {
            place[..width].copy_from_slice(pattern);
        }
        assert_eq!(round_trip(&strange, element, None).0, Codec::Float);
        assert_eq!(round_trip(&strange, element, base(&ordinary, element)).0, Codec::Delta);
        assert_eq!(round_trip(&ordinary, element, base(&strange, element)).0, Codec::Delta);

        let run = patterns(element, random);
        let strange = [&run, &ordinary[run.len()..]].concat();
        assert_eq!(round_trip(&strange, element, base(&ordinary, element)).0, Codec::Sparse);
        assert_eq!(round_trip(&ordinary, element, base(&strange, element)).0, Codec::Sparse);
    }
}

#[test]
fn every_bit_pattern_through_every_cast() {
    let random = &mut Random(3);
    for from in FLOATS {
        let original = patterns(from, random);
        for to in FLOATS {
            let cast = cast(&original, from, to).unwrap();
            round_trip(&cast, to, None);
            let (_, payload) = round_trip(&cast, to, base(&original, from));
            assert!(payload.len() <= 16, "{from:?} to {to:?}: {}", payload.len());
        }
    }
}

#[test]
fn the_longest_chunk() {
    let old = Random(4).bytes(MAX_CHUNK_LEN);
    let mut new = old.clone();
    new[MAX_CHUNK_LEN - 1] ^= 1;
    assert_eq!(round_trip(&new, Element::Byte, base(&old, Element::Byte)).0, Codec::Sparse);
    assert_eq!(round_trip(&new, Element::Byte, None).0, Codec::Raw);
    new.iter_mut().for_each(|byte| *byte &= 0x3f);
    assert_eq!(round_trip(&new, Element::F8E4M3, None).0, Codec::Float);
}
