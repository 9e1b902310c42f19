//! Saves of `torch.distributed.checkpoint`.

use shardstore_formats::checkpoints::assemble;
use shardstore_formats::{Format, RankLayout, Severity};

use crate::files::{assert_opaque, defects, fixture, layout};
use crate::folders::{Folder, assert_includes, twin};

const SECOND: &str = "__1_0.distcp";

#[test]
fn any_split_at_any_world_size_has_the_weights_of_its_twin() {
    for name in [
        "dcp-rows-2",
        "dcp-rows-3",
        "dcp-rows-4",
        "dcp-columns-3",
        "dcp-grid-4",
        "dcp-strided-1",
        "hf-rows-2",
        "hf-columns-2",
    ] {
        let folder = Folder::load(name);
        assert_eq!(folder.weights(), twin("weights"), "{name}");
        assert!(folder.checkpoint().files.iter().eq(folder.0.keys()));
    }
}

#[test]
fn a_wrapper_is_told_from_a_models_own_attribute() {
    let wrapper = |name| Folder::load(name).checkpoint().wrapper;
    assert_eq!(
        ["dcp-rows-2", "dcp-columns-3", "fsdp-step-1"].map(wrapper),
        ["", "model.", "app.model."]
    );
    let state = Folder::load("dcp-strided-1").tensors(true);
    assert_eq!(state.iter().map(|it| &*it.0).collect::<Vec<_>>(), ["optimizer.state.exp_avg"]);
}

#[test]
fn fsdp_has_its_weights_and_its_optimiser_apart() {
    for name in ["fsdp-step-1", "fsdp-step-2"] {
        let folder = Folder::load(name);
        assert_eq!(folder.weights(), twin(name));
        assert_includes(&folder.tensors(true), &twin(&format!("{name}-state")));
    }
}

#[test]
fn megatrons_flattened_ranges_are_put_back_in_their_places() {
    let folder = Folder::load("megatron-4");
    assert_eq!(folder.weights(), twin("megatron-4"));
    assert_includes(&folder.tensors(true), &twin("megatron-4-state"));
    assert!(folder.checkpoint().files.contains(&"common.pt".to_owned()));
}

#[test]
fn pieces_in_another_format_are_not_taken_for_damage() {
    let folder = Folder::load("dcp-rows-2").with(SECOND, &fixture("tied.safetensors"));
    folder.assert_fault(SECOND, "opaque", "torch.save");
}

#[test]
fn the_name_has_no_step_unless_several_saves_need_it() {
    let under =
        |folder: &str| Folder::load("dcp-rows-2").renamed(|path| format!("{folder}/{path}"));
    assert_eq!(Folder::load("dcp-rows-2").checkpoint().name, "model");
    for (folder, name) in [
        ("step-500", "step/model"),
        ("run2/iter_0000100", "run2/iter/model"),
        ("epoch=1-step=20.ckpt", "epoch-step.ckpt/model"),
        ("700", "step/model"),
        ("pytorch_model_fsdp_0", "pytorch_model_fsdp_0/model"),
    ] {
        assert_eq!(under(folder).checkpoint().name, name);
    }
    let both = Folder(under("step-1").0.into_iter().chain(under("step-2").0).collect());
    let names: Vec<_> = both.inspect(assemble).into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["step-1/model", "step-2/model"]);
}

#[test]
fn each_zip_of_a_rank_has_a_span_of_its_own() {
    let file = &Folder::load("dcp-rows-2").0["__0_0.distcp"];
    let layout = layout(SECOND, file);
    assert_eq!((layout.format, layout.unaccounted()), (Format::Distcp, None));
    assert!(layout.tensors.len() > 3);
    assert!(layout.tensors.iter().enumerate().all(|(at, it)| it.name == format!("{at}.tensor")));
    assert_opaque("model.pt", file, "joined-files", "cat");
    assert_eq!(defects(SECOND, b""), []);
}

#[test]
fn a_ranks_layout_survives_being_sent() {
    let file = &Folder::load("dcp-strided-1").0["__0_0.distcp"];
    let sent = serde_json::to_string(&RankLayout::of(layout(SECOND, file)).unwrap()).unwrap();
    let received: RankLayout = serde_json::from_str(&sent).unwrap();
    assert_eq!(received.file_len(), file.len() as u64);
    assert_eq!(received.into_layout(), Ok(layout(SECOND, file)));
}

#[test]
fn what_is_missing_is_named() {
    let folder = || Folder::load("dcp-rows-3");
    folder().without(".metadata").assert_fault(".metadata", "missing-metadata", "written last");
    folder().without(SECOND).assert_fault(SECOND, "missing-rank", ".metadata");
    let only_metadata = Folder::default().with(".metadata", &folder().0[".metadata"]);
    only_metadata.assert_fault("__2_0.distcp", "missing-rank", "missing");

    let rank = |number| format!("shard-0000{number}-model-00001-of-00001.safetensors");
    Folder::load("hf-rows-2").without(&rank(1)).assert_fault(&rank(1), "missing-rank", "missing");
    Folder::load("hf-rows-2").without(&rank(2)).assert_fault(&rank(1), "opaque", "first rank");
    let renamed =
        Folder::load("hf-rows-2").without(&rank(1)).renamed(|_| "model.safetensors".into());
    renamed.assert_fault("model.safetensors", "missing-rank", "one rank's part");
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    let folder = Folder::load("dcp-rows-2");
    for (path, step) in [(SECOND, 1), (".metadata", 7)] {
        let file = &folder.0[path];
        for len in (0..file.len()).step_by(step) {
            if defects(path, &file[..len]) != [(Severity::Error, "truncated")] {
                // It ends between two pieces, or before it shows what it is.
                let checkpoint = folder.clone().with(path, &file[..len]).checkpoint();
                let (at, defect) = &checkpoint.defects[0];
                assert_eq!(
                    (checkpoint.is_whole, &**at, defect.severity),
                    (false, path, Severity::Error)
                );
            }
        }
        assert!(!folder.clone().with(path, &file[..file.len() - 1]).checkpoint().is_whole);
    }
}

#[test]
fn forged_pieces_are_refused() {
    let forged = |old: &[u8], new: &[u8]| Folder::load("dcp-rows-2").edited(".metadata", old, new);
    // The embedding is 37 by 14, and its second piece is 18 rows from row 19.
    let moved = |row: u8| {
        let (old, new) = (b"K\x13K\x00\x86", [b'K', row, b'K', 0, 0x86]);
        let mut folder = Folder::load("dcp-rows-2");
        while folder.0[".metadata"].windows(5).any(|it| it == old) {
            folder = folder.edited(".metadata", old, &new);
        }
        folder
    };
    moved(18).assert_fault(".metadata", "overlapping-pieces", "embed_tokens");
    moved(20).assert_fault(".metadata", "bad-piece", "does not fit");
    forged(b"K\x25K\x0e", b"K\x26K\x0e").assert_fault(
        ".metadata",
        "missing-piece",
        "518 of its 532",
    );
    forged(b"K\x13K\x00", b"K\x14K\x00").assert_fault(".metadata", "missing-piece", "no file");
    forged(b"K\x12K\x0e", b"K\x11K\x0e").assert_fault(SECOND, "bad-piece", "BF16 [17, 14]");
    forged(b"\x07float32", b"\x07float64").assert_fault("__0_0.distcp", "bad-piece", "F64");
    forged(b"__1_0.distcp", b"../10.distcp").assert_fault(".metadata", "bad-piece", "../10");

    let second = "shard-00002-model-00001-of-00001.safetensors";
    let first = "shard-00001-model-00001-of-00001.safetensors";
    let moved = |row| Folder::load("hf-rows-2").edited(second, b"[19, 0]", row);
    moved(b"[18, 0]").assert_fault(first, "overlapping-pieces", "embed_tokens");
    moved(b"[20, 0]").assert_fault(first, "missing-piece", "embed_tokens");
}

#[test]
fn files_of_another_save_are_refused() {
    let (folder, other) = (Folder::load("dcp-rows-2"), Folder::load("dcp-rows-3"));
    let stale = folder.clone().with("__2_0.distcp", &other.0["__2_0.distcp"]);
    stale.assert_fault("__2_0.distcp", "unused-data", "does not list");
    folder.clone().with(SECOND, &other.0[SECOND]).assert_fault(SECOND, "bad-piece", "embed_tokens");
    let joined = [&folder.0[SECOND][..], &other.0[SECOND]].concat();
    folder.with(SECOND, &joined).assert_fault(SECOND, "unused-data", "no use");
}
