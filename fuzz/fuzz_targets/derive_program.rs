//! The input is the output's length and those of up to four inputs, two bytes each, and a program.
#![no_main]

use std::sync::LazyLock;

use shardstore_derive::run;

static BYTES: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..1u32 << 16).map(|i| (i.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((lengths, program)) = input.split_first_chunk::<10>() else { return };
    let mut lengths = lengths.as_chunks().0.iter().map(|&len| usize::from(u16::from_le_bytes(len)));
    let len = lengths.next().unwrap_or(0);
    let inputs: Vec<_> = lengths.filter(|&len| len > 0).map(|len| &BYTES[..len]).collect();
    if let Ok(prediction) = run(program, &inputs, len) {
        assert_eq!(prediction.len(), len);
    }
});
