//! The promises of `checkpoints::assemble`, which hold for any files.

use std::collections::HashSet;

use shardstore_formats::checkpoints::{FileView, assemble};
use shardstore_formats::{PiecedTensor, Severity, dtype_bits, element_len};

use crate::layout::sound_layout;

/// A file of the real saves that the tests use, with its name.
#[macro_export]
macro_rules! fixture {
    ($folder:literal, $name:literal) => {{
        let bytes = include_bytes!(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../crates/formats/tests/fixtures/checkpoints/",
            $folder,
            "/",
            $name
        ));
        ($name, &bytes[..])
    }};
}

/// Reads and assembles `files`, and panics if a layout or a checkpoint breaks a promise.
pub fn assert_sound(files: &[(&str, &[u8])]) {
    let layouts: Vec<_> = files.iter().map(|(path, bytes)| sound_layout(path, bytes)).collect();
    let views: Vec<FileView> = (files.iter().zip(&layouts))
        .map(|(&(path, bytes), layout)| FileView { path, size: bytes.len() as u64, layout })
        .collect();
    let mut taken = HashSet::new();
    for checkpoint in assemble(&views) {
        assert!(checkpoint.files.iter().all(|path| taken.insert(path.clone())));
        let view = |path: &String| views.iter().find(|view| view.path == path).unwrap();
        let sizes: Vec<u64> = checkpoint.files.iter().map(|path| view(path).size).collect();
        let is_explained = !checkpoint.defects.is_empty()
            || checkpoint.files.iter().any(|path| view(path).layout.unaccounted().is_some());
        assert!(checkpoint.is_whole || is_explained);
        for (_, defect) in &checkpoint.defects {
            assert!(!checkpoint.is_whole || defect.severity == Severity::Note);
            assert!(!defect.message.contains(char::is_control));
        }
        let mut names = HashSet::new();
        for tensor in &checkpoint.tensors {
            let mut own = tensor.aliases.iter().chain([&tensor.name]);
            assert!(own.all(|name| names.insert((tensor.training_state, name))));
            assert_pieces_fill(tensor, &sizes);
        }
    }
}

fn assert_pieces_fill(tensor: &PiecedTensor, file_sizes: &[u64]) {
    let width = element_len(&tensor.dtype);
    assert!(tensor.pieces.is_sorted_by_key(|piece| piece.start));
    for piece in &tensor.pieces {
        let end = piece.offset + piece.file_extent().unwrap() * width;
        assert!(end <= file_sizes[piece.file as usize]);
    }
    if let Some(bits) = dtype_bits(&tensor.dtype) {
        let times = |bits: u128, &extent: &u64| bits.saturating_mul(extent.into());
        assert_eq!(tensor.shape.iter().fold(bits.into(), times), u128::from(tensor.bytes()) * 8);
    }
    if tensor.bytes() <= 1 << 16 {
        let runs = tensor.pieces.iter().flat_map(|piece| piece.runs(0..piece.elements()));
        let mut runs: Vec<_> = runs.map(|run| (run.in_tensor, run.len)).collect();
        runs.sort_unstable();
        runs.iter().fold(0, |next, &(start, len)| {
            assert_eq!(start, next);
            start + len
        });
    }
}
