//! The input is an ONNX graph, beside a real data file.
#![no_main]

use shardstore_fuzz::checkpoints::assert_sound;
use shardstore_fuzz::fixture;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_sound(&[("model.onnx", input), fixture!("onnx-external", "model.onnx_data")]);
});
