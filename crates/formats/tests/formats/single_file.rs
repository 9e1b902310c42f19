//! Torch files whose tensors are not their spans, and torch's old format.

use shardstore_formats::checkpoints::{assemble, viewed_tensors};
use shardstore_formats::{Format, Severity};

use crate::files::{defects, fixture, layout, tensors};
use crate::folders::{Folder, assert_includes, twin};

#[test]
fn strides_and_wrappers_do_not_change_the_weights() {
    for name in ["strided.bin", "old-strided.pth", "wrapped.pt"] {
        assert_eq!(Folder::load(&format!("single/{name}")).weights(), twin("weights"), "{name}");
    }
    assert_eq!(Folder::load("single/overlapping.pt").weights(), twin("overlapping"));
}

#[test]
fn lightning_loses_its_key_and_its_attribute() {
    let folder = Folder::load("single/lightning.ckpt");
    assert_eq!(folder.weights(), twin("lightning"));
    let checkpoint = folder.checkpoint();
    assert_eq!(
        [checkpoint.name, checkpoint.wrapper, checkpoint.prefix],
        ["", "state_dict.", "model."]
    );
    let state = folder.tensors(true);
    assert_eq!(state.len(), 6 * 3);
    assert!(state.iter().all(|(name, ..)| name.starts_with("optimizer_states.0.state.")));
}

#[test]
fn an_average_of_the_weights_is_weights() {
    let weights = Folder::load("single/ema.pt").weights();
    let mut averages = twin("weights");
    averages.iter_mut().for_each(|(name, ..)| name.insert_str(0, "ema."));
    assert_includes(&weights, &averages);
    assert_includes(&weights, &twin("weights"));
    assert_eq!(weights.len(), 2 * averages.len());
}

#[test]
fn a_plain_file_is_left_to_its_spans() {
    for name in ["tied.bin", "optimizer.pt", "module-protocol-2.pt", "dtypes.pt", "legacy.bin"] {
        assert_eq!(Folder::default().with(name, &fixture(name)).inspect(assemble), []);
        assert_eq!(viewed_tensors(&layout(name, &fixture(name)), 0), None);
    }
}

#[test]
fn a_strided_shard_gives_its_tensors_under_any_file_number() {
    let folder = Folder::load("single/strided.bin");
    let viewed = viewed_tensors(&layout("a.bin", &folder.0["strided.bin"]), 1).unwrap();
    let files = [String::new(), "strided.bin".to_owned()];
    assert_eq!(
        viewed.iter().map(|it| folder.gather(&files, it)).collect::<Vec<_>>(),
        twin("weights")
    );
}

#[test]
fn the_old_format_is_read_and_an_error_when_cut_anywhere() {
    let file = fixture("checkpoints/single/old.pth");
    assert_eq!((layout("a", &file).format, defects("a", &file)), (Format::Torch, vec![]));
    assert_eq!(tensors("a.pth", &file), twin("weights"));
    for len in 3..file.len() {
        assert_eq!(defects("a.pth", &file[..len]), [(Severity::Error, "truncated")], "{len}");
    }
}
