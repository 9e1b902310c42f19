//! The input is a file in torch's old format.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[("model.pth", input)]);
});
