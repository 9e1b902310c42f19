use shardstore_formats::{Format, Severity};

use crate::files::{assert_opaque, defects, fixture, layout, replaced};

const NAME: &str = "model.gguf";

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn record(name: &str, extent: u64, kind: u32, offset: u64) -> Vec<u8> {
    let (extent, offset) = (extent.to_le_bytes(), offset.to_le_bytes());
    [&text(name)[..], &[1, 0, 0, 0], &extent, &kind.to_le_bytes(), &offset].concat()
}

fn gguf(keys: &[Vec<u8>], records: &[Vec<u8>], data_bytes: usize) -> Vec<u8> {
    let counts = [records.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut file = [b"GGUF\x03\0\0\0".into(), counts, keys.concat(), records.concat()].concat();
    file.resize(file.len().next_multiple_of(32) + data_bytes, 0);
    file
}

#[test]
fn every_type_lies_where_the_gguf_package_finds_it() {
    let expected: Vec<(String, String, Vec<u64>, u64, u64)> =
        serde_json::from_slice(&fixture("model.gguf.json")).unwrap();
    for version in [b"GGUF\x02", b"GGUF\x03"] {
        let layout = layout(NAME, &replaced(&fixture(NAME), b"GGUF\x03", version));
        assert_eq!((layout.format, layout.defects), (Format::Gguf, vec![]));
        let found = layout.tensors.into_iter().map(|t| (t.name, t.dtype, t.shape, t.offset, t.len));
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}

#[test]
fn an_unknown_type_is_cut_at_the_next_offset() {
    let records = [record("c", 7, 201, 96), record("a", 7, 200, 0), record("b", 1, 0, 64)];
    let file = gguf(&[], &records, 128);
    let spans = layout(NAME, &file).tensors;
    let found: Vec<_> = spans.iter().map(|span| (&*span.name, &*span.dtype, span.len)).collect();
    assert_eq!(found, [("a", "GGUF_TYPE_200", 64), ("b", "F32", 4), ("c", "GGUF_TYPE_201", 32)]);
    assert_eq!(defects(NAME, &file), [(Severity::Note, "unknown-dtype")]);
    assert_opaque(NAME, &gguf(&[], &records, 96), "truncated", "short");
}

#[test]
fn the_last_padding_is_optional_and_more_is_remarked_on() {
    let with_data = |bytes| defects(NAME, &gguf(&[], &[record("a", 1, 0, 0)], bytes));
    assert_eq!(with_data(4), []);
    assert_eq!(with_data(32), []);
    assert_eq!(with_data(33), [(Severity::Warning, "trailing-bytes")]);
    assert_eq!(defects(NAME, &gguf(&[], &[], 0)[..24]), []);
}

#[test]
fn a_gap_is_more_than_padding() {
    let second_at = |offset| {
        gguf(&[], &[record("a", 1, 0, 0), record("b", 8, 0, offset)], offset as usize + 32)
    };
    assert_eq!(defects(NAME, &second_at(32)), []);
    assert_eq!(defects(NAME, &second_at(64)), [(Severity::Warning, "gap")]);
}

#[test]
fn a_split_has_its_place_and_a_merged_file_has_none() {
    let part = |number: u8, count: u8| {
        let keys = [
            [text("split.no"), vec![2, 0, 0, 0, number, 0]].concat(),
            [text("split.count"), vec![2, 0, 0, 0, count, 0]].concat(),
            [text("split.tensors.count"), vec![5, 0, 0, 0, 9, 0, 0, 0]].concat(),
        ];
        gguf(&keys, &[], 0)
    };
    let split = layout(NAME, &part(1, 3)).split.unwrap();
    assert_eq!((split.number, split.count, split.tensors), (1, 3, Some(9)));
    assert_eq!(layout(NAME, &part(0, 0)).split, None);
    assert_opaque(NAME, &part(3, 3), "malformed", "split.no");
}

#[test]
fn a_cut_off_file_is_an_error_under_any_name() {
    assert_opaque(
        "sha256-abc",
        &gguf(&[], &[record("a", 8, 0, 0)], 16),
        "truncated",
        "16 bytes short",
    );
    assert_eq!(defects("README.md", b"GGUF files of a model"), []);
}

#[test]
fn impossible_headers_are_errors() {
    let malformed = |records: &[Vec<u8>], phrase| {
        assert_opaque(NAME, &gguf(&[], records, 64), "malformed", phrase);
    };
    malformed(&[record("a", 1, 0, 0), record("a", 1, 0, 32)], "more than once");
    malformed(&[record("a", 9, 0, 0), record("b", 1, 0, 32)], "same bytes");
    malformed(&[record("half a block", 16, 2, 0)], "impossible");
    malformed(&[record("a", 1 << 63, 0, 0)], "impossible");
    malformed(&[record("a", 1, 0, u64::MAX)], "impossible");
    let no_alignment = [text("general.alignment"), vec![4, 0, 0, 0, 0, 0, 0, 0]].concat();
    assert_opaque(NAME, &gguf(&[no_alignment], &[], 0), "malformed", "alignment");
}

#[test]
fn no_claim_is_taken_on_trust() {
    let huge = (1u64 << 60).to_le_bytes();
    assert_opaque(NAME, &[&b"GGUF\x03\0\0\0"[..], &huge, &huge].concat(), "truncated", "claims");
    for kind in [0, 8, 9, 12] {
        let array = [&text("a")[..], &[9, 0, 0, 0, kind, 0, 0, 0], &huge].concat();
        assert_opaque(NAME, &gguf(&[array], &[], 0), "truncated", "inside its header");
    }
    assert_opaque(NAME, &gguf(&[huge.into()], &[], 0), "truncated", "inside its header");
}

#[test]
fn what_is_not_understood_is_opaque_with_a_note() {
    let versioned = |version| replaced(&fixture(NAME), b"\x03\0\0\0", version);
    assert_opaque(NAME, &versioned(b"\x01\0\0\0"), "opaque", "version 1");
    assert_opaque(NAME, &versioned(b"\0\0\0\x03"), "opaque", "big-endian");
    let with_value = |value: Vec<u8>| gguf(&[[text("a"), value].concat()], &[], 0);
    assert_opaque(NAME, &with_value(vec![99, 0, 0, 0]), "opaque", "type 99");
    let nested = [vec![9, 0, 0, 0], [9, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0].repeat(10_000)].concat();
    assert_opaque(NAME, &with_value(nested), "opaque", "nesting");
}
