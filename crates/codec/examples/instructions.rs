//! Codes the benchmark's chunks with the plain kernels and with the vector ones, for an emulator to
//! count the instructions. `scripts/test-arm count` does that.
//!
//! It prints a line for each chunk. Four pieces of work belong to a line, each between two calls of
//! [`boundary`]: plain encoding, vector encoding, plain decoding and vector decoding.

#[allow(dead_code)]
#[path = "../tests/codec/weights.rs"]
mod weights;

use shardstore_codec::{Base, Element, decode, encode, with_plain_kernels};
use weights::{Random, saved};

const CHUNK_LEN: usize = 512 << 10;

/// The script finds this name in the emulator's log.
#[inline(never)]
fn boundary() {
    std::hint::black_box(());
}

fn counted<R>(plain: bool, work: impl FnOnce() -> R) -> R {
    boundary();
    let result = if plain { with_plain_kernels(work) } else { work() };
    boundary();
    result
}

fn code(name: &str, element: Element, step: Option<f64>) {
    let random = &mut Random(0);
    let weights = random.weights(CHUNK_LEN / element.width());
    let data = saved(&random.step(&weights, step.unwrap_or(0.0)), element);
    let old = saved(&weights, element);
    let base = step.map(|_| Base { bytes: &old, element });

    // This first run also fills the thread's pool of buffers, which is then not counted.
    let mut payload = Vec::new();
    let codec = encode(&data, element, base, &mut payload);
    for plain in [true, false] {
        let mut again = Vec::with_capacity(CHUNK_LEN);
        counted(plain, || encode(&data, element, base, &mut again));
        assert!(again == payload);
    }
    for plain in [true, false] {
        let mut chunk = old.clone();
        counted(plain, || decode(codec, &payload, CHUNK_LEN, &mut chunk)).unwrap();
        assert!(chunk == data);
    }
    println!("{name}\t{CHUNK_LEN}");
}

fn main() {
    code("BF16 alone", Element::BF16, None);
    code("BF16 fine-tune", Element::BF16, Some(2e-2));
    code("BF16 dense step", Element::BF16, Some(4e-4));
    code("BF16 sparse step", Element::BF16, Some(2e-6));
    code("F32 alone", Element::F32, None);
    code("F32 dense step", Element::F32, Some(4e-4));
    code("FP8 dense step", Element::F8E4M3, Some(4e-3));
}
