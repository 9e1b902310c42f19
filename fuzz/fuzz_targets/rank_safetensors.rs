//! The input is the second rank's file of a real save by DCP's safetensors writer.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;
use shardstore_fuzz::fixture;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[
        ("shard-00002-model-00001-of-00001.safetensors", input),
        fixture!("hf-rows-2", "shard-00001-model-00001-of-00001.safetensors"),
    ]);
});
