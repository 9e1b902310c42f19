//! What holds whichever format a file has, or ought to have.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use shardstore_formats::{Format, Severity};

use crate::files::{assert_opaque, defects, fixture, layout};

const NAMES: [&str; 3] = ["model.safetensors", "pytorch_model.bin", "model.gguf"];
const FIXTURES: [&str; 3] = ["module.safetensors", "views.pt", "model.gguf"];

#[test]
fn what_a_failed_download_leaves_is_an_error() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n";
    let garbage: Vec<u8> = (0..999u32).map(|n| (n * n * 31 + 200) as u8).collect();
    for name in NAMES {
        assert_opaque(name, b"", "empty-file", "empty");
        assert_opaque(name, pointer, "lfs-pointer", "git lfs pull");
        assert_opaque(name, b"<!DOCTYPE html>\n<title>403</title>", "error-page", "DOCTYPE");
        assert_opaque(name, b"Entry not found", "error-page", "Entry not found");
        assert_opaque(name, br#"{"error":{"code":401}}"#, "error-page", "401");
        assert_opaque(name, &[0; 4096], "malformed", "zeros");
        assert_opaque(name, &garbage, "malformed", "this is not a");
    }
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    for (name, source) in NAMES.into_iter().zip(["module.safetensors", "lone.pt", "model.gguf"]) {
        let file = fixture(source);
        let last = layout(name, &file).tensors.pop().unwrap();
        let needed =
            if source == "model.gguf" { last.offset + last.len } else { file.len() as u64 };
        for len in 1..needed as usize {
            assert_eq!(
                defects(name, &file[..len]),
                [(Severity::Error, "truncated")],
                "{name} {len}"
            );
        }
    }
}

#[test]
fn content_decides_the_format() {
    let formats = [Format::Safetensors, Format::Torch, Format::Gguf];
    for (source, format) in
        ["module.safetensors", "tied.bin", "model.gguf"].into_iter().zip(formats)
    {
        let layout = layout("blob", &fixture(source));
        assert_eq!((layout.format, layout.defects), (format, vec![]));
    }
    assert_eq!(defects(NAMES[0], &fixture("lone.pt")), [(Severity::Warning, "wrong-extension")]);
    assert_opaque(NAMES[0], &fixture("deflated.pt"), "malformed", "not a safetensors file");
}

#[test]
fn other_files_with_these_extensions_are_not_faults() {
    assert_eq!(defects("._model.safetensors", b"\0\x05\x16\x07 attributes"), []);
    assert_eq!(defects("voices/alice.bin", &[0; 4096]), []);
    assert_eq!(defects("venv/lib/site-packages/editable.pth", b"/home/someone/project\n"), []);
    assert_opaque("openvino_model.bin", &[0; 4096], "opaque", "plain bytes");
    assert_opaque("ggml-model.bin", b"lmgg\x01\0\0\0\x02\0\0\0", "opaque", "plain bytes");
}

#[test]
fn other_content_under_a_name_of_onnx_or_numpy_is_unread_and_not_damaged() {
    let noise: Vec<u8> = (0..999u32).map(|n| (n * n * 31 + 8) as u8).collect();
    for name in ["model.onnx", "a.npy", "a.npz"] {
        for content in [&noise[..], b"graph", b"1"] {
            assert_opaque(name, content, "opaque", "does not begin");
        }
        assert_opaque(name, b"", "empty-file", "empty");
        assert_opaque(name, b"<!DOCTYPE html>", "error-page", "DOCTYPE");
        assert_opaque(name, &[0; 4096], "malformed", "zeros");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn spans_stay_apart_and_inside_a_damaged_file(
        name in select(&FIXTURES[..]),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut file = fixture(name);
        for (at, byte) in changes {
            *at.get_mut(&mut file) = byte;
        }
        let mut end = 0;
        for span in layout(name, &file).tensors {
            prop_assert!(span.offset >= end);
            end = span.offset + span.len;
        }
        prop_assert!(end <= file.len() as u64);
    }
}
