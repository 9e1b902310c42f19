//! Pickles that torch would not write.

use shardstore_formats::checkpoints::viewed_tensors;
use shardstore_formats::{Format, Severity, limits};

use crate::files::{assert_opaque, defects, layout, replaced, tensor, tensors};
use crate::stored_zip;

/// Four bytes, which are all of storage 0.
pub const TENSOR: &[u8] = b"ctorch._utils\n_rebuild_tensor_v2\n\
    ((Vstorage\nctorch\nByteStorage\nV0\nVcpu\nK\x04tQK\0K\x04\x85K\x01\x85tR";

pub fn zipped(opcodes: &[&[u8]]) -> Vec<u8> {
    stored_zip::write(&[("a/data.pkl", &opcodes.concat()), ("a/data/0", &[1, 2, 3, 4])])
}

#[test]
fn a_call_is_read_and_not_made() {
    let file = zipped(&[b"}Vrun\ncos\nsystem\nVexit 1\n\x85RsVw\n", TENSOR, b"s."]);
    assert_eq!(tensors("a.pt", &file), [tensor("w", "U8", &[4], [1, 2, 3, 4])]);
}

#[test]
fn data_that_no_name_leads_to_gets_a_note() {
    let file = zipped(&[b"N."]);
    assert_eq!(layout("a.pt", &file).format, Format::Torch);
    assert_eq!(defects("a.pt", &file), [(Severity::Note, "opaque")]);
}

#[test]
fn what_torch_could_not_load_is_an_error() {
    for pickle in [&b""[..], b"N", b"X\xff\xff\xff\xff"] {
        assert_opaque("a.pt", &zipped(&[pickle]), "truncated", "pickle is cut off");
    }
    for pickle in [&b"."[..], b"\0", b"h\x07.", b"N(\x85.", b"}(Nu."] {
        assert_opaque("a.pt", &zipped(&[pickle]), "malformed", "pickle is damaged");
    }
    let changed = |old, new| zipped(&[&replaced(TENSOR, old, new), b"."]);
    assert_opaque("a.pt", &changed(b"V0", b"V1"), "malformed", "is missing");
    assert_opaque("a.pt", &changed(b"QK\0", b"QK\x01"), "malformed", "beyond its storage");
}

#[test]
fn sharing_does_not_multiply_the_work() {
    // Each level holds the one below twice: 2^90 paths.
    let file = zipped(&[TENSOR, &b"2\x86".repeat(90), b"."]);
    let spans = layout("a.pt", &file).tensors;
    assert_eq!((spans.len(), spans[0].aliases.len()), (1, 1));
}

#[test]
fn a_view_cannot_stand_for_any_number_of_bytes() {
    let repeated = replaced(TENSOR, b"K\x04\x85K\x01", b"L999999999999L\n\x85K\0");
    let layout = layout("a.pt", &zipped(&[&repeated, b"."]));
    assert!(layout.unaccounted().unwrap().message.contains("times its size"));
    assert_eq!(viewed_tensors(&layout, 0), None);
}

#[test]
fn each_limit_gives_a_note() {
    let refused =
        |opcodes: &[&[u8]], phrase| assert_opaque("a.pt", &zipped(opcodes), "opaque", phrase);
    refused(&[TENSOR, &b"\x85".repeat(100_000), b"."], "nesting");
    refused(&[b"}V", &[b'x'; limits::NAME_BYTES + 1], b"\n", TENSOR, b"s."], "one name");
    refused(&[b"(", TENSOR, &b"2".repeat(limits::TENSORS), b"t."], "tensors");
    refused(&[b"}V", &[b'x'; 4000], b"\n(", TENSOR, &[b'2'; 40_000], b"ts."], "names and shapes");
    refused(&[&b"N0".repeat(limits::PICKLE_OPCODES / 2), b"N."], "opcodes");
    refused(&[&vec![0; limits::PICKLE_BYTES as usize + 1]], "bytes");
    refused(&[b"\x80\x06N."], "protocol 6");
}
