//! The input is the second rank's file of a real DCP save.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;
use shardstore_fuzz::fixture;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[
        ("__1_0.distcp", input),
        fixture!("dcp-rows-2", "__0_0.distcp"),
        fixture!("dcp-rows-2", ".metadata"),
    ]);
});
