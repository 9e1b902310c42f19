//! The promises of `read_layout`, which hold for any input.

use std::collections::HashSet;
use std::io::Cursor;

use shardstore_formats::{Format, Layout, Severity, dtype_bits, read_layout};

/// Reads `file` under `name`, and panics if the layout breaks a promise.
pub fn sound_layout(name: &str, file: &[u8]) -> Layout {
    let len = file.len() as u64;
    let layout = read_layout(name, &mut Cursor::new(file), len).expect("content is no I/O error");
    let damaged = layout.defects.iter().any(|defect| defect.severity == Severity::Error);
    assert!(!damaged || layout.format == Format::Opaque);
    assert!(layout.format != Format::Opaque || layout.tensors.is_empty());
    assert!(layout.defects.iter().all(|defect| !defect.message.contains(char::is_control)));

    let mut names: HashSet<&String> = layout.views.iter().collect();
    let mut end = 0;
    for span in &layout.tensors {
        assert!(span.offset >= end);
        end = span.offset + span.len;
        assert!(end <= len);
        assert!(span.aliases.iter().chain([&span.name]).all(|name| names.insert(name)));
        if let Some(bits) = dtype_bits(&span.dtype) {
            let times = |bits: u128, &extent: &u64| bits.saturating_mul(extent.into());
            assert_eq!(span.shape.iter().fold(bits.into(), times), u128::from(span.len) * 8);
        }
    }
    layout
}
