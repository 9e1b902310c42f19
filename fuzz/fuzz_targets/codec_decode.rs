//! The input is a codec's byte, the chunk's length in three bytes, and a payload.
#![no_main]

use std::sync::LazyLock;

use shardstore_codec::{Codec, decode};

/// The header picks the number of lanes, so short chunks reach every kernel, and run faster.
const LONGEST: usize = 1 << 15;

static BASE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..LONGEST as u32).map(|i| (i.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [codec, a, b, c, payload @ ..] = input else { return };
    let Some(codec) = Codec::from_byte(*codec) else { return };
    let len = u32::from_le_bytes([*a, *b, *c, 0]) as usize % LONGEST;
    // Twice as long, so that it also serves a chunk of a narrower type.
    let mut chunk = BASE[..LONGEST.min(2 * len)].to_vec();
    if decode(codec, payload, len, &mut chunk).is_ok() {
        assert_eq!(chunk.len(), len);
    }
});
