//! Usage: instructions make | instructions
//!
//! Codes the benchmark's chunks with the plain kernels and with the vector ones, for an emulator to
//! count the instructions. `scripts/test-arm count` does that. Another process makes the chunks,
//! since logging that too would take most of the time.
//!
//! It prints a line for each chunk. Four pieces of work belong to a line, each between two calls of
//! [`boundary`]: plain encoding, vector encoding, plain decoding and vector decoding.

#[allow(dead_code)]
#[path = "../tests/codec/weights.rs"]
mod weights;

use std::io::{self, Read, Write};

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

fn make(element: Element, step: Option<f64>) -> io::Result<()> {
    let random = &mut Random(0);
    let weights = random.weights(CHUNK_LEN / element.width());
    let data = saved(&random.step(&weights, step.unwrap_or(0.0)), element);
    io::stdout().write_all(&[saved(&weights, element), data].concat())
}

fn code(name: &str, element: Element, step: Option<f64>) -> io::Result<()> {
    let (mut old, mut data) = (vec![0; CHUNK_LEN], vec![0; CHUNK_LEN]);
    io::stdin().read_exact(&mut old)?;
    io::stdin().read_exact(&mut data)?;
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
    writeln!(io::stdout(), "{name}\t{CHUNK_LEN}")
}

fn main() -> io::Result<()> {
    let making = std::env::args().nth(1).is_some_and(|word| word == "make");
    for (name, element, step) in [
        ("BF16 alone", Element::BF16, None),
        ("BF16 fine-tune", Element::BF16, Some(2e-2)),
        ("BF16 dense step", Element::BF16, Some(4e-4)),
        ("BF16 sparse step", Element::BF16, Some(2e-6)),
        ("F32 alone", Element::F32, None),
        ("F32 dense step", Element::F32, Some(4e-4)),
        ("FP8 dense step", Element::F8E4M3, Some(4e-3)),
    ] {
        if making { make(element, step) } else { code(name, element, step) }?;
    }
    Ok(())
}
