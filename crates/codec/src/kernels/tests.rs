//! The vector kernels and the plain ones give the same bytes, and read each other's.

use crate::{Base, Codec, Element, decode, encode};

/// Runs `work` with the best kernels and with the plain ones, which must agree.
fn both_ways<R: PartialEq>(work: impl Fn() -> R) -> R {
    let best = work();
    assert!(best == super::with_plain_kernels(work));
    best
}

#[test]
fn payloads_and_damage_come_out_the_same() {
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as u32
    };
    let mut used = Vec::new();
    for element in [Element::F8E5M2, Element::BF16, Element::F32] {
        let width = element.width();
        let save = |singles: &[f32]| {
            let bytes: Vec<u8> = singles.iter().flat_map(|x| x.to_le_bytes()).collect();
            crate::cast(&bytes, Element::F32, element).unwrap()
        };
        // One length for each number of lanes, none a multiple of it.
        for count in [101, 1001, 3001, 20_001, 70_001, 300_001] {
            let weights: Vec<f32> = (0..count).map(|_| random() as f32 / 2e9 - 0.5).collect();
            let old = save(&weights);
            let last_place = 2f32.powi(-(element.mantissa_bits().unwrap() as i32));
            for size in [0.002 * last_place, 0.02 * last_place, last_place, 0.05, 1e3] {
                let step = |weight: &f32| weight + size * (random() as f32 / 2e9 - 0.5);
                let new = save(&weights.iter().map(step).collect::<Vec<_>>());
                let (codec, mut payload) = both_ways(|| {
                    let mut payload = Vec::new();
                    (
                        encode(&new, element, Some(Base { bytes: &old, element }), &mut payload),
                        payload,
                    )
                });
                let decoded = |payload: &[u8]| {
                    both_ways(|| {
                        let mut chunk = old.clone();
                        (decode(codec, payload, count * width, &mut chunk), chunk)
                    })
                };
                assert!(decoded(&payload) == (Ok(()), new));
                let damaged = random() as usize % payload.len();
                payload[damaged] ^= 0x10;
                let _ = decoded(&payload);
                used.push((element, codec));
            }
        }
        for codec in [Codec::Float, Codec::Delta, Codec::Sparse] {
            assert!(used.contains(&(element, codec)), "{element:?} never took {codec:?}");
        }
    }
}

#[test]
fn masks_are_the_same_for_every_level() {
    fn check<const W: usize>() {
        let word = |i: u32| crate::word::store::<W>(i.wrapping_mul(0x9e37_79b9).rotate_left(9));
        let words: Vec<_> = (0..2001).map(word).collect();
        for limit in 0..=255 {
            let (_, [(masks, _), _]) = both_ways(|| {
                let mut sets = [([0; 32], [0; 32]); 2];
                let marks = sets.each_mut().map(|(masks, before)| super::Marks { masks, before });
                (super::mark_below(&words, [limit, !limit], marks), sets)
            });
            for (i, &word) in words.iter().enumerate() {
                assert_eq!(masks[i / 64] >> (i % 64) & 1 == 1, super::level(word) < limit);
            }
        }
    }
    check::<1>();
    check::<2>();
    check::<4>();
}
