//! The encoder picks the right codec, and it pays.

use shardstore_codec::Element::{BF16, Byte, F16, F32, F64};
use shardstore_codec::{Codec, DENSE_COST, Element, cast, decode_cost, estimate};

use crate::weights::{Random, saved};
use crate::{FLOATS, base, round_trip};

const COUNT: usize = 1 << 18;

/// The codec, and the bits that it spends on an element.
#[track_caller]
fn bits_each(data: &[u8], element: Element, old: Option<(&[u8], Element)>) -> (Codec, f64) {
    let (codec, payload) = round_trip(data, element, old.and_then(|(bytes, of)| base(bytes, of)));
    (codec, (8 * payload.len() * element.width()) as f64 / data.len() as f64)
}

/// The entropy of each value given the key beside it, in bits.
fn entropy(pairs: impl Iterator<Item = (u16, u16)>) -> f64 {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort();
    let weighted = |run: &[(u16, u16)]| run.len() as f64 * (run.len() as f64).log2();
    let keys: f64 = pairs.chunk_by(|a, b| a.0 == b.0).map(weighted).sum();
    (keys - pairs.chunk_by(|a, b| a == b).map(weighted).sum::<f64>()) / pairs.len() as f64
}

fn halves(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word))
}

#[test]
fn floats_alone_cost_their_entropy() {
    let weights = Random(1).weights(COUNT);
    let bf16 = entropy(halves(&saved(&weights, BF16)).map(|word| (0, word)));
    // Each further mantissa bit is one more bit of noise.
    for (element, mantissa) in FLOATS.into_iter().zip([3, 2, 10, 7, 23, 52]) {
        let (codec, bits) = bits_each(&saved(&weights, element), element, None);
        assert_eq!(codec, Codec::Float);
        assert!(bits < (bf16 + f64::from(mantissa - 7)) * 1.01, "{element:?}: {bits}");
    }
}

#[test]
fn steps_cost_their_entropy_given_the_exponent() {
    let random = &mut Random(2);
    let weights = random.weights(COUNT);
    let old = saved(&weights, BF16);
    for (size, expected, slack) in
        [(2e-6, Codec::Sparse, 1.25), (4e-4, Codec::Delta, 1.03), (2e-2, Codec::Delta, 1.03)]
    {
        let new = saved(&random.step(&weights, size), BF16);
        let pairs = halves(&old).zip(halves(&new));
        let ideal = entropy(pairs.map(|(old, new)| (old >> 7 & 0xff, new.wrapping_sub(old))));
        let (codec, bits) = bits_each(&new, BF16, Some((&old, BF16)));
        assert_eq!(codec, expected);
        assert!(bits < ideal * slack, "{size}: {bits} for {ideal}");
    }
}

#[test]
fn every_type_gains_from_a_close_base() {
    let random = &mut Random(3);
    let weights = random.weights(COUNT / 4);
    let stepped = random.step(&weights, 4e-3);
    for element in crate::elements() {
        let (old, new) = (saved(&weights, element), saved(&stepped, element));
        let (codec, bits) = bits_each(&new, element, Some((&old, element)));
        assert!(codec.needs_base(), "{element:?}");
        assert!(bits < bits_each(&new, element, None).1 - 3.0, "{element:?}: {bits}");
    }
}

#[test]
fn an_unrelated_base_is_ignored() {
    let random = &mut Random(4);
    for count in [256, 4096, COUNT] {
        let (old, new) = (random.weights(count), random.weights(count));
        for element in crate::elements() {
            let (old, new) = (saved(&old, element), saved(&new, element));
            assert!(
                round_trip(&new, element, base(&old, element)) == round_trip(&new, element, None)
            );
        }
    }
}

#[test]
fn a_shorter_or_longer_base_still_gains() {
    let whole = saved(&Random(5).weights(COUNT), BF16);
    let part = &whole[..whole.len() / 4 * 3];
    let added = round_trip(&whole[part.len()..], BF16, None).1.len();
    assert!(round_trip(&whole, BF16, base(part, BF16)).1.len() <= added + 16);
    assert!(round_trip(part, BF16, base(&whole, BF16)).1.len() <= 16);
}

#[test]
fn upcast_floats_cost_what_the_narrow_form_does() {
    let random = &mut Random(6);
    let weights = random.weights(COUNT / 4);
    let stepped = random.step(&weights, 4e-4);
    for (narrow, wide) in [(BF16, F32), (F16, F32), (BF16, F64), (F32, F64)] {
        let (old, new) = (saved(&weights, narrow), saved(&stepped, narrow));
        let [wide_old, wide_new] = [&old, &new].map(|bytes| cast(bytes, narrow, wide).unwrap());
        assert_eq!(bits_each(&wide_new, wide, None), bits_each(&new, narrow, None));
        assert_eq!(
            bits_each(&wide_new, wide, Some((&wide_old, wide))),
            bits_each(&new, narrow, Some((&old, narrow)))
        );
    }
}

#[test]
fn zeros_cost_next_to_nothing() {
    let random = &mut Random(7);
    let mut moments = random.weights(COUNT);
    moments.iter_mut().filter(|_| random.below(100) > 0).for_each(|moment| *moment = 0.0);
    // One in a hundred costs 26.5 bits, and saying which costs 0.08 for each.
    assert!(bits_each(&saved(&moments, F32), F32, None).1 < 0.37);
    assert!(bits_each(&vec![0; 4 * COUNT], F32, None).1 < 0.01);
}

#[test]
fn what_repeats_goes_to_zstd_and_noise_stays_raw() {
    let random = &mut Random(8);
    let rows = saved(&random.weights(256), F32).repeat(500);
    assert!(matches!(bits_each(&rows, F32, None), (Codec::Zstd, ..0.1)));
    assert_eq!(round_trip(include_bytes!("choice.rs"), Byte, None).0, Codec::Zstd);
    for element in crate::elements() {
        assert_eq!(round_trip(&random.bytes(COUNT), element, None).0, Codec::Raw);
    }
}

#[test]
fn a_small_tensor_pays_little_for_its_tables() {
    let random = &mut Random(9);
    let weights = random.weights(512);
    let (old, new) = (saved(&weights, BF16), saved(&random.step(&weights, 4e-4), BF16));
    assert!(bits_each(&new, BF16, None).1 < 11.2);
    assert!(bits_each(&new, BF16, Some((&old, BF16))).1 < 3.0);
}

#[test]
fn estimates_are_near_the_real_sizes() {
    let random = &mut Random(10);
    let weights = random.weights(COUNT);
    for (element, size) in [(BF16, 2e-6), (BF16, 4e-4), (BF16, 2e-2), (F32, 4e-4), (F16, 4e-4)] {
        let (old, new) = (saved(&weights, element), saved(&random.step(&weights, size), element));
        let sizes = estimate(&new, element, base(&old, element).unwrap());
        for (estimated, base) in [(sizes.alone, None), (sizes.on_base, base(&old, element))] {
            let real = round_trip(&new, element, base).1.len();
            assert!(
                estimated.abs_diff(real) < new.len() / 40,
                "{element:?}: {estimated} for {real}"
            );
        }
    }
}

#[test]
fn a_full_chain_of_sparse_steps_fits_the_cost_of_three_dense_ones() {
    let random = &mut Random(11);
    let weights = random.weights(COUNT);
    let (old, new) = (saved(&weights, BF16), saved(&random.step(&weights, 2e-6), BF16));
    let cost = |(codec, payload): (Codec, Vec<u8>)| decode_cost(codec, payload.len(), new.len());
    let (root, step) =
        (cost(round_trip(&old, BF16, None)), cost(round_trip(&new, BF16, base(&old, BF16))));
    assert!(root + 15 * step <= 3 * DENSE_COST, "{root} + 15 * {step}");
}
