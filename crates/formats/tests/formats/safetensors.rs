use shardstore_formats::Severity::{Note, Warning};
use shardstore_formats::{Format, Severity};

use crate::files::{assert_opaque, defects, fixture, layout, tensor, tensors};

const NAME: &str = "model.safetensors";

fn entry(name: &str, dtype: &str, shape: &str, start: u64, end: u64) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{start},{end}]}}"#)
}

fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn with_entries(entries: &[String], data: &[u8]) -> Vec<u8> {
    with_header(&format!("{{{}}}", entries.join(",")), data)
}

#[track_caller]
fn assert_holds_a_and_b(file: &[u8], remarks: &[(Severity, &str)]) {
    let expected = [tensor("a", "U8", &[1], [1]), tensor("b", "F16", &[1, 1], [2, 3])];
    assert_eq!(tensors(NAME, file), expected);
    assert_eq!(defects(NAME, file), remarks);
}

#[test]
fn spans_are_those_of_the_safetensors_crate() {
    let file = fixture("dtypes.safetensors");
    let mut expected: Vec<_> = (safetensors::SafeTensors::deserialize(&file).unwrap().iter())
        .map(|(name, view)| {
            let shape: Vec<u64> = view.shape().iter().map(|&extent| extent as u64).collect();
            tensor(name, &view.dtype().to_string(), &shape, view.data())
        })
        .collect();
    expected.sort();
    assert_eq!(tensors(NAME, &file), expected);
}

#[test]
fn the_spelling_of_the_header_changes_nothing() {
    let (a, b) = (entry("a", "U8", "1", 0, 1), entry("b", "F16", "1,1", 1, 3));
    let plain = format!("{{{a},{b}}}");
    for header in [
        format!("{{{b},{a}}}"),
        format!("{plain}       "),
        format!(" \n{}\r\n", plain.replace(',', ",\r\n\t").replace(':', " : ")),
        format!(r#"{{"__metadata__":null,{a},{b}}}"#),
        format!(r#"{{{a},"__metadata__":{{"step":5,"loss":[0.5,{{}}]}},{b}}}"#),
        plain.replace(r#""a""#, r#""\u0061""#),
        plain.replace(r#""dtype""#, r#""extra":1,"dtype""#),
        plain,
    ] {
        assert_holds_a_and_b(&with_header(&header, &[1, 2, 3]), &[]);
    }
}

#[test]
fn gaps_and_trailing_bytes_are_warnings() {
    let entries = [entry("a", "U8", "1", 1, 2), entry("b", "F16", "1,1", 4, 6)];
    let file = with_entries(&entries, &[9, 1, 9, 9, 2, 3, 9]);
    assert_holds_a_and_b(&file, &[(Warning, "gap"), (Warning, "trailing-bytes")]);
}

#[test]
fn of_two_equal_names_the_last_is_kept_with_a_warning() {
    let entries =
        [entry("a", "I8", "1", 0, 1), entry("b", "F16", "1,1", 1, 3), entry("a", "U8", "1", 0, 1)];
    assert_holds_a_and_b(&with_entries(&entries, &[1, 2, 3]), &[(Warning, "repeated-name")]);
}

#[test]
fn unknown_dtypes_keep_their_spans() {
    let file = with_entries(&[entry("a", "", "5", 0, 1), entry("b", "F2", "8", 1, 3)], &[1, 2, 3]);
    assert_eq!(tensors(NAME, &file), [tensor("a", "", &[5], [1]), tensor("b", "F2", &[8], [2, 3])]);
    assert_eq!(defects(NAME, &file), [(Note, "unknown-dtype")]);
}

#[test]
fn scalars_empty_tensors_and_small_elements_are_legal() {
    let entries = [
        entry("", "F6_E2M3", "4", 0, 3),
        entry("inside", "F32", "18446744073709551615,9,0", 1, 1),
        entry("scalar", "U8", "", 3, 4),
    ];
    let file = with_entries(&entries, &[1, 2, 3, 4]);
    let expected = [
        tensor("", "F6_E2M3", &[4], [1, 2, 3]),
        tensor("inside", "F32", &[u64::MAX, 9, 0], []),
        tensor("scalar", "U8", &[], [4]),
    ];
    assert_eq!((tensors(NAME, &file), defects(NAME, &file)), (expected.into(), vec![]));
    assert_eq!(layout(NAME, &with_header("{}", &[])).format, Format::Safetensors);
}

#[test]
fn a_short_file_says_by_how_much() {
    let file = fixture("tied.safetensors");
    assert_opaque(NAME, &file[..file.len() - 16], "truncated", "16 bytes short");
    assert_opaque(NAME, &file[..100], "truncated", "inside its header");
}

#[test]
fn no_claim_is_taken_on_trust() {
    let claiming = |bytes: u64| [&bytes.to_le_bytes()[..], b"{}"].concat();
    assert_opaque(NAME, &claiming(1 << 60), "malformed", "claims 1152921504606846976 bytes");
    assert_opaque(NAME, &claiming(100_000_000), "truncated", "inside its header");
    let file = with_entries(&[entry("a", "U8", "1152921504606846976", 0, 1 << 60)], &[]);
    assert_opaque(NAME, &file, "truncated", "short");
}

#[test]
fn impossible_headers_are_errors() {
    let malformed = |entries: &[String], phrase| {
        assert_opaque(NAME, &with_entries(entries, &[0; 4]), "malformed", phrase);
    };
    malformed(&[entry("a", "F32", "2", 0, 4)], "not F32 [2]");
    malformed(&[entry("a", "F4", "3", 0, 2)], "not F4 [3]");
    malformed(&[entry("a", "U8", "4294967296,4294967296", 0, 0)], "not U8");
    malformed(&[entry("a", "U8", "1", 2, 1)], "impossible");
    malformed(&[entry("a", "U8", "1", u64::MAX - 1, u64::MAX)], "impossible");
    malformed(&[entry("a", "U8", "3", 0, 3), entry("b", "U8", "2", 2, 4)], "same bytes");
    malformed(&[entry("a", "U8", "-1", 0, 1)], "cannot be read");
    malformed(&[entry("a", "U8", &["1"; 65].join(","), 0, 1)], "over 64 dimensions");
    malformed(&[format!(r#""__metadata__":{}"#, "[".repeat(100_000))], "cannot be read");
}

#[test]
fn names_cannot_send_control_codes() {
    let file = with_entries(&[entry(r"\u001b[2J", "F32", "2", 0, 4)], &[0; 4]);
    assert_opaque(NAME, &file, "malformed", r#""\u{1b}[2J""#);
}
