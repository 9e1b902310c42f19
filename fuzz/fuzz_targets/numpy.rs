//! The input is an `.npy` or `.npz` file.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[("model.npz", input)]);
});
