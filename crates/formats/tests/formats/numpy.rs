use shardstore_formats::Severity;

use crate::files::{assert_opaque, defects, fixture, layout, replaced, tensors};
use crate::folders::{Folder, twin};

#[test]
fn arrays_have_the_tensors_of_their_twin_in_either_order() {
    let file = fixture("checkpoints/numpy/arrays.npz");
    assert_eq!((tensors("a.npz", &file), defects("a.npz", &file)), (twin("arrays"), vec![]));
    assert_eq!(Folder::load("numpy/fortran.npz").weights(), twin("arrays"));
    let mut dense = twin("arrays").remove(0);
    dense.0 = "tensor".into();
    assert_eq!(tensors("a.npy", &fixture("checkpoints/numpy/dense.npy")), [dense]);
}

#[test]
fn what_is_not_plain_numbers_is_not_understood() {
    assert_opaque("a.npz", &fixture("checkpoints/numpy/deflated.npz"), "opaque", "compressed");
    for descr in [b">f4", b"<U1", b"|O'"] {
        let file = replaced(&fixture("checkpoints/numpy/arrays.npz"), b"<f4", descr);
        let layout = layout("a.npz", &file);
        assert_eq!(layout.tensors.len(), 3);
        assert_eq!(layout.unaccounted().unwrap().tensor.as_deref(), Some("dense"));
    }
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    for name in ["dense.npy", "arrays.npz"] {
        let file = fixture(&format!("checkpoints/numpy/{name}"));
        for len in 1..file.len() {
            assert_eq!(defects(name, &file[..len]), [(Severity::Error, "truncated")], "{len}");
        }
    }
}
