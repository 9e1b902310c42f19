//! The input is the `.metadata` of a real save by Megatron, with plain and flattened pieces.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;
use shardstore_fuzz::fixture;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[
        (".metadata", input),
        fixture!("megatron-4", "__0_0.distcp"),
        fixture!("megatron-4", "__0_1.distcp"),
        fixture!("megatron-4", "__1_0.distcp"),
        fixture!("megatron-4", "__1_1.distcp"),
        fixture!("megatron-4", "__2_0.distcp"),
        fixture!("megatron-4", "__2_1.distcp"),
        fixture!("megatron-4", "__3_0.distcp"),
        fixture!("megatron-4", "__3_1.distcp"),
    ]);
});
