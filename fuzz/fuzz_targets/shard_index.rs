//! The input is the shard index of a folder with two shards.
#![no_main]

use std::io::Cursor;

use shardstore_folder::{assess, inspect_reader};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let header = br#"{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    let shard = [&(header.len() as u64).to_le_bytes()[..], header, &[7]].concat();
    let files = [
        ("model.safetensors.index.json", input),
        ("model-00001-of-00002.safetensors", &shard),
        ("model-00002-of-00002.safetensors", &shard),
    ]
    .map(|(path, bytes)| {
        inspect_reader(path, bytes.len() as u64, &mut Cursor::new(bytes)).unwrap()
    });

    let report = assess(&files, &mut |_, _| true);
    assert_eq!(report.shards, 2);
    assert!(report.findings.iter().all(|finding| !finding.message.contains(char::is_control)));
});
