//! The vector kernels and the plain ones give the same bytes, and read each other's.

use std::cell::Cell;

use super::{Classes, LOOKUP_LEN, Lookup, STATE_FLOOR, Share};
use crate::word::{load, store};
use crate::{Base, Codec, Element, decode, encode};

thread_local!(pub(super) static PLAIN_ITEMS: Cell<usize> = const { Cell::new(0) });

/// Runs `work` with the best kernels and with the plain ones, which must agree.
fn both_ways<R: PartialEq>(work: impl Fn() -> R) -> R {
    let best = work();
    assert!(best == super::with_plain_kernels(work));
    best
}

fn has_vectors() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    return cfg!(all(target_arch = "aarch64", target_endian = "little"));
}

fn random_numbers() -> impl FnMut() -> u32 {
    let mut state = 1u64;
    move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) as u32
    }
}

/// Without this, the comparisons below could be of the plain kernels with themselves.
#[test]
fn the_vector_kernels_do_the_work() {
    fn check<const W: usize>() {
        const LEN: usize = 768;
        let is_vectorised = |name: &str, kernel: &mut dyn FnMut()| {
            PLAIN_ITEMS.set(0);
            kernel();
            assert_eq!(PLAIN_ITEMS.get(), 0, "{name} of {W} bytes");
            super::with_plain_kernels(kernel);
            assert_eq!(PLAIN_ITEMS.get(), LEN, "{name} of {W} bytes");
        };
        let (words, mut out, mut symbols) = ([[1; W]; LEN], [[0; W]; LEN], [0; LEN]);
        let share = Share { first_slot: 0, frequency: 1, bits: 8 };
        let tables = [share.for_encoder(0), share.for_decoder::<W>(0, 0)];
        let tables = tables.map(|entry| vec![entry; LOOKUP_LEN]);
        let [encoding, decoding] = tables.each_ref().map(|entries| Lookup {
            entries: entries.first_chunk().unwrap(),
            scale: 0,
            wide: false,
        });
        for lanes in [8, 16, 32, 64] {
            let (mut states, mut stream) = (vec![STATE_FLOOR; lanes], [0; 8 * LEN]);
            is_vectorised("encode", &mut || {
                super::encode(&mut states, encoding, &symbols, &words, &mut stream);
            });
            is_vectorised("decode", &mut || {
                super::decode(&mut states, decoding, &symbols, &mut out, &stream);
            });
        }
        if W > 1 {
            let classes = Classes { shift: 8 * W as u32 - 9, first: 0, last: 15 };
            is_vectorised("subtract", &mut || {
                super::subtract(&words, &words, classes, &mut out, &mut symbols);
            });
        }
        let mut sets = [([0; LEN / 64], [0; LEN / 64]); 2];
        is_vectorised("mark_changes", &mut || super::mark_changes(&words, &out, &mut sets[0].0));
        is_vectorised("mark_below", &mut || {
            let marks = sets.each_mut().map(|(masks, before)| super::Marks { masks, before });
            super::mark_below(&words, [1, 255], marks);
        });
        let mut before = [1; 1 + super::SELECT_PADDING];
        before[0] = 0;
        is_vectorised("select", &mut || super::select(&[1], &before, &mut [0; LEN]));
    }
    if has_vectors() {
        assert_eq!(super::cast_to_f16(&[[1; 4]; 17], &mut [[0; 2]; 17]), 16);
        assert_eq!(super::cast_from_f16(&[[1; 2]; 17], &mut [[0; 4]; 17]), 16);
        check::<1>();
        check::<2>();
        check::<4>();
    }
}

#[test]
fn payloads_and_damage_come_out_the_same() {
    let mut random = random_numbers();
    let mut used = Vec::new();
    for element in [Element::F8E5M2, Element::BF16, Element::F32] {
        let width = element.width();
        let save = |singles: &[f32]| {
            let bytes: Vec<u8> = singles.iter().flat_map(|x| x.to_le_bytes()).collect();
            crate::cast(&bytes, Element::F32, element).unwrap()
        };
        // One length for each number of lanes, none a multiple of it.
        for count in [101, 1001, 3001, 20_001, 70_001, 300_001] {
            let weights: Vec<f32> = (0..count).map(|_| random() as f32 / 4e9 - 0.5).collect();
            let old = save(&weights);
            let last_place = 2f32.powi(-(element.mantissa_bits().unwrap() as i32));
            for size in [0.002 * last_place, 0.02 * last_place, last_place, 0.05, 1e3] {
                let step = |weight: &f32| weight + size * (random() as f32 / 4e9 - 0.5);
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

/// The encoder's own tables reach only some frequencies and counts of bits. The format allows all.
#[test]
fn every_frequency_is_coded_the_same() {
    fn check<const W: usize>() {
        let (mut random, width) = (random_numbers(), 8 * W as u32);
        let (mut by_symbol, mut by_slot) = (vec![0; LOOKUP_LEN], vec![0; LOOKUP_LEN]);
        let tables = (0..=12).flat_map(|scale| (1..=1 << scale).map(move |first| (scale, first)));
        for (turn, (scale, first)) in tables.enumerate().step_by(if W == 2 { 1 } else { 7 }) {
            let frequencies = [(0, first), (first, (1 << scale) - first)];
            let mut buckets = Vec::new();
            for (first_slot, frequency) in frequencies.into_iter().filter(|bucket| bucket.1 > 0) {
                let share = Share { first_slot, frequency, bits: random() % (width + 1) };
                let mask = ((1u64 << share.bits) - 1) as u32;
                let start = load(store::<W>(random())) & !mask;
                by_symbol[buckets.len()] = share.for_encoder(scale);
                by_slot[first_slot as usize..][..frequency as usize]
                    .fill(share.for_decoder::<W>(scale, start));
                buckets.push((start, mask));
            }
            let wide = buckets.iter().any(|&(_, mask)| mask > 0xffff);
            let [encoding, decoding] = [&by_symbol, &by_slot].map(|entries| Lookup {
                entries: entries.first_chunk().unwrap(),
                scale,
                wide,
            });

            let symbols = [(); 133].map(|()| (random() % buckets.len() as u32) as u16);
            let values = symbols.map(|symbol| {
                let (start, mask) = buckets[usize::from(symbol)];
                store::<W>(start | random() & mask)
            });
            // States of every size, half of them with all their low bits set.
            let state =
                |lane: u32| (random() | (lane % 2 * 0xffff)) >> (random() % 16) | STATE_FLOOR;
            let initial: Vec<u32> = (0..8 << (turn % 4)).map(state).collect();
            let (states, stream) = both_ways(|| {
                let (mut states, mut free) = (initial.clone(), [0; 1024]);
                let start = super::encode(&mut states, encoding, &symbols, &values, &mut free);
                (states, free[start..].to_vec())
            });
            let decoded = both_ways(|| {
                let (mut states, mut values) = (states.clone(), [[0; W]; 133]);
                let used = super::decode(&mut states, decoding, &[0; 133], &mut values, &stream);
                (states, values, used)
            });
            assert!(decoded == (initial, values, stream.len()), "{first} of 2^{scale}");
        }
    }
    check::<1>();
    check::<2>();
    check::<4>();
}

#[test]
fn differences_of_every_size_get_the_same_symbols() {
    fn check<const W: usize>(differences: Vec<u32>, classes: Classes) {
        let mut random = random_numbers();
        let base: Vec<[u8; W]> = differences.iter().map(|_| store(random())).collect();
        let moved = |(&old, &by): (&[u8; W], &u32)| store(load(old).wrapping_add(by));
        let words: Vec<_> = base.iter().zip(&differences).map(moved).collect();
        let (found, _) = both_ways(|| {
            let (mut found, mut symbols) = (vec![[0; W]; base.len()], vec![0; base.len()]);
            super::subtract(&words, &base, classes, &mut found, &mut symbols);
            (found, symbols)
        });
        assert!(found.into_iter().map(load).eq(differences));
    }
    check::<2>((0..1 << 16).chain(0..5).collect(), Classes { shift: 7, first: 110, last: 15 });
    let near_powers = (0..32).flat_map(|a| (0..=a).map(move |b| (1u32 << a) - (1 << b)));
    let wide = near_powers.flat_map(|x| [x, !x, x ^ 1 << 31, !x ^ 1 << 31, x + x / 4]);
    check::<4>(wide.collect(), Classes { shift: 23, first: 110, last: 15 });
}

#[test]
fn every_set_bit_is_selected() {
    let mut random = random_numbers();
    let mut word = || u64::from(random()) << 32 | u64::from(random());
    let mask = |at: u32| match at / 40 % 4 {
        0 => word(),
        1 => 0,
        2 => word() & word() & word() & word(),
        _ => u64::MAX,
    };
    let masks: Vec<u64> = (0..200).map(mask).collect();
    let positions: Vec<u32> =
        (0..200 * 64).filter(|&at| masks[at as usize / 64] >> (at % 64) & 1 == 1).collect();
    let before = |at| positions.partition_point(|&position| position < 64 * at as u32) as u32;
    let before: Vec<u32> = (0..200 + super::SELECT_PADDING).map(before).collect();
    let selected = both_ways(|| {
        let mut ranks: Vec<u32> = (0..positions.len() as u32).collect();
        super::select(&masks, &before, &mut ranks);
        ranks
    });
    assert!(selected == positions);
}

#[test]
fn masks_are_the_same_for_every_level() {
    fn check<const W: usize>() {
        let word = |i: u32| store::<W>(i.wrapping_mul(0x9e37_79b9).rotate_left(9));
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

#[test]
fn a_change_to_any_bit_is_marked() {
    fn check<const W: usize>() {
        let mut random = random_numbers();
        let old: Vec<[u8; W]> = (0..2001).map(|_| store(random())).collect();
        let flip =
            |&word: &[u8; W]| store(load(word) ^ (random() % 2) << (random() % (8 * W as u32)));
        let new: Vec<[u8; W]> = old.iter().map(flip).collect();
        let masks = both_ways(|| {
            let mut masks = [0; 32];
            super::mark_changes(&old, &new, &mut masks);
            masks
        });
        for (i, (old, new)) in old.iter().zip(&new).enumerate() {
            assert_eq!(masks[i / 64] >> (i % 64) & 1 == 1, old != new);
        }
    }
    check::<1>();
    check::<2>();
    check::<4>();
}

/// The runs are short, so that most of them have no NaN and are left to the processor.
#[test]
fn f16_casts_are_the_same() {
    // Every upper half, with lower halves at and around each rounding point.
    let lows = [0, 1, 0xfff, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7fff, 0x8000, 0x8001];
    let singles = (0..1 << 16).flat_map(|high: u32| lows.map(|low| high << 16 | low));
    let singles: Vec<u8> = singles.flat_map(u32::to_le_bytes).collect();
    for run in singles.chunks(4 * 99) {
        both_ways(|| crate::cast(run, Element::F32, Element::F16));
    }
    let floats: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for run in floats.chunks(2 * 8).chain(floats.chunks(2 * 99)) {
        both_ways(|| crate::cast(run, Element::F16, Element::F32));
    }
}
