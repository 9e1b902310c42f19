//! The input is the pickle of a `torch.save` file whose zip is in order.
#![no_main]

#[path = "../../crates/formats/tests/formats/stored_zip.rs"]
mod stored_zip;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let names: Vec<String> = (0..16).map(|key| format!("a/data/{key}")).collect();
    let mut entries = vec![("a/data.pkl", input)];
    entries.extend(names.iter().map(|name| (name.as_str(), &[0; 128][..])));
    shardstore_fuzz::checkpoints::assert_sound(&[(
        "pytorch_model.bin",
        &stored_zip::write(&entries),
    )]);
});
