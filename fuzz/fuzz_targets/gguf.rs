//! The input is a GGUF file.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    shardstore_fuzz::checkpoints::assert_sound(&[("model.gguf", input)]);
});
