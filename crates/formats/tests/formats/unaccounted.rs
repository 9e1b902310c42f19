//! A file counts as read only if nothing in it can be weights that no span describes.

use crate::files::{fixture, layout};
use crate::stored_zip;

const WHOLE: [&str; 8] = [
    "tied.safetensors",
    "tied.bin",
    "model.gguf",
    "legacy.bin",
    "checkpoints/single/wrapped.pt",
    "checkpoints/numpy/dense.npy",
    "checkpoints/numpy/arrays.npz",
    "checkpoints/onnx-inline/model.onnx",
];

fn reason(name: &str, file: &[u8]) -> Option<String> {
    layout(name, file).unaccounted().map(|defect| defect.message.clone())
}

#[test]
fn nothing_may_come_before_or_after_a_file() {
    for name in WHOLE {
        let file = fixture(name);
        // Other content is a fault only under a name that promises a model.
        let name = &format!("model.{}", name.rsplit('.').next().unwrap());
        assert_eq!(reason(name, &file), None, "{name}");
        for other in [&file[..], &fixture("lone.pt"), &[0xa7; 100], &[0; 70_000]] {
            assert!(reason(name, &[&file, other].concat()).is_some(), "{name}");
            assert!(reason(name, &[other, &file].concat()).is_some(), "{name}");
        }
    }
}

#[test]
fn tensors_that_are_half_understood_are_reported() {
    for (name, phrase) in [
        ("dtensor.pt", "DTensor"),
        ("sparse.pt", "sparse"),
        ("quantised.pt", "quantised"),
        ("array.pt", "numpy array"),
    ] {
        let reason = reason(name, &fixture(&format!("checkpoints/single/{name}"))).unwrap();
        assert!(reason.contains(phrase), "{reason}");
    }
}

#[test]
fn large_bytes_in_a_pickle_are_reported_unless_they_are_training_state() {
    let holding = |key: &str, len: u32| {
        let bytes = [&b"B"[..], &len.to_le_bytes(), &vec![1; len as usize]].concat();
        let pickle = [format!("}}V{key}\n").as_bytes(), &bytes, b"s."].concat();
        reason("a.pt", &stored_zip::write(&[("a/data.pkl", &pickle)]))
    };
    assert!(holding("packed", 2000).unwrap().contains("\"packed\" is a string of bytes"));
    assert_eq!([holding("packed", 20), holding("dataloader", 2000)], [None, None]);
}

#[test]
fn entries_and_gaps_that_torch_would_not_write_are_reported() {
    let pickle = ("a/data.pkl", &b"N."[..]);
    let with = |entry| reason("a.pt", &stored_zip::write(&[pickle, entry]));
    assert_eq!(with(("a/version", b"3\n")), None);
    for entry in ["a/data/0", "a/constants/0", "b/version"] {
        assert!(with((entry, b"1234")).unwrap().contains("4 bytes"));
    }
    assert!(with(("a/extra", &[1; 999])).unwrap().contains("999 bytes"));
    assert!(with(pickle).unwrap().contains("several entries"));

    // The directory is made to count one entry, so that nothing leads to the second.
    let mut file = stored_zip::write(&[pickle, ("a/extra", &[1; 999])]);
    let counts = file.len() - 14;
    file[counts..][..4].copy_from_slice(&[1, 0, 1, 0]);
    assert!(reason("a.pt", &file).unwrap().contains("between the zip's entries"));
}
