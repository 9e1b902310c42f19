//! Fixtures, and short forms of what a layout says.

use std::io::Cursor;

use shardstore_formats::{Format, Layout, Severity, read_layout};

/// Name, dtype, shape and bytes.
pub type Tensor = (String, String, Vec<u64>, Vec<u8>);

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn layout(name: &str, file: &[u8]) -> Layout {
    read_layout(name, &mut Cursor::new(file), file.len() as u64).unwrap()
}

/// Sorted by name.
pub fn tensors(name: &str, file: &[u8]) -> Vec<Tensor> {
    let mut tensors: Vec<Tensor> = (layout(name, file).tensors.into_iter())
        .map(|span| {
            let bytes = file[span.offset as usize..][..span.len as usize].to_vec();
            (span.name, span.dtype, span.shape, bytes)
        })
        .collect();
    tensors.sort();
    tensors
}

pub fn tensor(name: &str, dtype: &str, shape: &[u64], bytes: impl Into<Vec<u8>>) -> Tensor {
    (name.into(), dtype.into(), shape.into(), bytes.into())
}

pub fn defects(name: &str, file: &[u8]) -> Vec<(Severity, &'static str)> {
    layout(name, file).defects.iter().map(|defect| (defect.severity, defect.code)).collect()
}

/// Asserts that the file is opaque for one reason, and that the message holds `phrase`.
#[track_caller]
pub fn assert_opaque(name: &str, file: &[u8], code: &str, phrase: &str) {
    let layout = layout(name, file);
    assert_eq!((layout.format, layout.tensors.len()), (Format::Opaque, 0));
    let [defect] = &layout.defects[..] else { panic!("{:?}", layout.defects) };
    let severity = if code == "opaque" { Severity::Note } else { Severity::Error };
    assert_eq!((defect.severity, defect.code), (severity, code), "{}", defect.message);
    assert!(defect.message.contains(phrase), "{}", defect.message);
}

pub fn replaced(file: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = file.windows(old.len()).position(|window| window == old).unwrap();
    [&file[..at], new, &file[at + old.len()..]].concat()
}
