//! The input is a `torch.save` file.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    shardstore_fuzz::checkpoints::assert_sound(&[("pytorch_model.bin", input)]);
});
