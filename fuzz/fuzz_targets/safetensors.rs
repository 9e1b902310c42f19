//! The input is a whole safetensors file, and then the header of one.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[("model.safetensors", input)]);
    let length = (input.len() as u64).to_le_bytes();
    assert_sound(&[("model.safetensors", &[&length, input, &[0; 64]].concat())]);
});
