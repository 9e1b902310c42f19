//! The codecs on one thread, beside XOR with byte planes and zstd level 1.
//!
//! Run with `cargo bench -p shardstore-codec`. The weights and their steps are simulated. Decoding
//! works in place, so the time to restore the base is left out for both sides.

#[allow(dead_code)]
#[path = "../tests/codec/weights.rs"]
mod weights;

use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shardstore_codec::{Base, Element, decode, encode, estimate};
use weights::{Random, saved};
use zstd::bulk::{Compressor, Decompressor};

const CHUNK_LEN: usize = 512 << 10;

/// The usual way to store a float delta, for elements of `W` bytes.
struct Baseline<const W: usize> {
    compressor: Compressor<'static>,
    decompressor: Decompressor<'static>,
    plane: Vec<u8>,
    frames: [Vec<u8>; W],
}

impl<const W: usize> Baseline<W> {
    fn new(len: usize) -> Self {
        Self {
            compressor: Compressor::new(1).unwrap(),
            decompressor: Decompressor::new().unwrap(),
            plane: vec![0; len],
            frames: [(); W].map(|()| Vec::with_capacity(zstd::zstd_safe::compress_bound(len))),
        }
    }

    fn encode(&mut self, data: &[u8], base: &[u8]) {
        let count = data.len() / W;
        let elements = data.as_chunks::<W>().0.iter().zip(base.as_chunks::<W>().0);
        for (byte, frame) in self.frames.iter_mut().enumerate() {
            for (out, (new, old)) in self.plane.iter_mut().zip(elements.clone()) {
                *out = ((number(new) ^ number(old)) >> (8 * byte)) as u8;
            }
            self.compressor.compress_to_buffer(&self.plane[..count], frame).unwrap();
        }
    }

    fn decode(&mut self, chunk: &mut [u8]) {
        for (byte, frame) in self.frames.iter().enumerate() {
            self.decompressor.decompress_to_buffer(frame, &mut self.plane[..]).unwrap();
            for (element, &change) in chunk.as_chunks_mut::<W>().0.iter_mut().zip(&self.plane) {
                let patched = number(element) ^ u32::from(change) << (8 * byte);
                element.copy_from_slice(&patched.to_le_bytes()[..W]);
            }
        }
    }
}

/// Whole elements, unlike their bytes, let the baseline's loops compile to vector code.
fn number<const W: usize>(element: &[u8; W]) -> u32 {
    match element[..] {
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]),
        _ => element[0].into(),
    }
}

/// Times `decode` on fresh copies of `base`, and checks that it gives `data`.
fn time_in_place(
    runs: u64,
    base: &[u8],
    data: &[u8],
    mut decode: impl FnMut(&mut Vec<u8>),
) -> Duration {
    let mut chunk = Vec::new();
    let run = |_| {
        base.clone_into(&mut chunk);
        let start = Instant::now();
        decode(&mut chunk);
        start.elapsed()
    };
    let total = (0..runs).map(run).sum();
    assert!(chunk == data);
    total
}

/// One chunk of `len` bytes, against the chunk before a step of that size if there is one.
fn compare<const W: usize>(
    criterion: &mut Criterion,
    name: &str,
    element: Element,
    len: usize,
    step: Option<f64>,
) {
    let random = &mut Random(0);
    let weights = random.weights(len / W);
    let data = saved(&random.step(&weights, step.unwrap_or(0.0)), element);
    let old = if step.is_some() { saved(&weights, element) } else { vec![0; len] };
    let base = step.map(|_| Base { bytes: &old, element });

    let mut payload = Vec::new();
    let codec = encode(&data, element, base, &mut payload);
    let mut baseline = Baseline::<W>::new(len);
    baseline.encode(&data, &old);
    let [ours, theirs] =
        [payload.len(), baseline.frames.concat().len()].map(|n| n as f64 / len as f64);
    println!("{name}: {} stores {ours:.4} of the chunk, the baseline {theirs:.4}", codec.name());

    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::BytesDecimal(len as u64));
    group.bench_function("encode", |bencher| {
        bencher.iter(|| {
            payload.clear();
            encode(&data, element, base, &mut payload)
        });
    });
    group.bench_function("decode", |bencher| {
        let decode = |chunk: &mut Vec<u8>| decode(codec, &payload, len, chunk).unwrap();
        bencher.iter_custom(|runs| time_in_place(runs, &old, &data, decode));
    });
    if let Some(base) = base {
        group.bench_function("estimate", |bencher| bencher.iter(|| estimate(&data, element, base)));
    }
    group
        .bench_function("baseline encode", |bencher| bencher.iter(|| baseline.encode(&data, &old)));
    group.bench_function("baseline decode", |bencher| {
        bencher
            .iter_custom(|runs| time_in_place(runs, &old, &data, |chunk| baseline.decode(chunk)));
    });
}

fn kernels(criterion: &mut Criterion) {
    compare::<2>(criterion, "bf16 alone", Element::BF16, CHUNK_LEN, None);
    compare::<2>(criterion, "bf16 fine-tune", Element::BF16, CHUNK_LEN, Some(2e-2));
    compare::<2>(criterion, "bf16 dense step", Element::BF16, CHUNK_LEN, Some(4e-4));
    compare::<2>(criterion, "bf16 sparse step", Element::BF16, CHUNK_LEN, Some(2e-6));
    compare::<2>(criterion, "bf16 1 KiB", Element::BF16, 1 << 10, Some(4e-4));
    compare::<4>(criterion, "f32 alone", Element::F32, CHUNK_LEN, None);
    compare::<4>(criterion, "f32 dense step", Element::F32, CHUNK_LEN, Some(4e-4));
    compare::<1>(criterion, "fp8 dense step", Element::F8E4M3, CHUNK_LEN, Some(4e-3));
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .nresamples(10_000);
    targets = kernels
}
criterion_main!(benches);
