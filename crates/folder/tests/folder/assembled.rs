//! Checkpoints whose tensors are made of pieces, as the real frameworks saved them.

use shardstore_folder::{assess, inspect, scan, survey};

use crate::model::Model;

#[test]
fn a_save_of_many_ranks_is_one_set_of_whole_tensors() {
    let twin = Model::empty()
        .fixture("model.safetensors", "checkpoints/twins/weights.safetensors")
        .check();
    for save in ["dcp-rows-2", "dcp-columns-3", "dcp-grid-4", "hf-rows-2", "hf-columns-2"] {
        let report = Model::saved(save).expect_unread(&[]).check_deep();
        let [set] = &report.weight_sets[..] else { panic!("{report:#?}") };
        assert_eq!((report.ok, &*set.name, set.training_state), (true, "model", false), "{save}");
        assert_eq!((set.tensors, set.bytes), (twin.tensors, twin.weight_sets[0].bytes), "{save}");
    }
}

#[test]
fn every_file_of_a_save_that_is_not_whole_is_unread() {
    let model = Model::saved("dcp-rows-2");
    model.remove(".metadata").expect(&["error missing-metadata .metadata"]);
    model.expect_unread(&[".metadata missing", "__0_0.distcp", "__1_0.distcp"]);
    let model = Model::saved("dcp-rows-2");
    model.remove("__1_0.distcp").expect(&["error missing-rank __1_0.distcp"]);
    model.expect_unread(&[".metadata", "__0_0.distcp", "__1_0.distcp missing"]);
    model.write("__1_0.distcp", "");
    model.expect_unread(&[".metadata", "__0_0.distcp", "__1_0.distcp missing"]);
}

#[test]
fn the_config_shows_a_lost_last_rank_where_the_files_cannot() {
    let model = Model::saved("hf-rows-2");
    model.write("config.json", r#"{"vocab_size": 37, "hidden_size": 14}"#).expect_unread(&[]);
    let report = model.write("config.json", r#"{"vocab_size": 56, "hidden_size": 14}"#).check();
    assert_eq!((&*report.findings[0].code, report.unread[0].missing), ("missing-rank", true));
}

#[test]
fn a_save_beside_a_model_leaves_it_its_name() {
    for (save, name) in [
        ("dcp-rows-2", "model.distcp"),
        ("onnx-inline", "model.onnx"),
        ("onnx-external", "model.onnx"),
    ] {
        assert_eq!(
            Model::saved(save).shard("model.safetensors", &["a"]).set_names(),
            ["model", name]
        );
    }
}

#[test]
fn an_onnx_data_file_has_the_spans_that_its_graph_gives() {
    let model = Model::saved("onnx-external");
    let listing = scan(&model.root, &|_| false).unwrap();
    let (inspections, report) = survey(&listing).unwrap();
    let data = &inspections[1];
    assert!(data.layout.tensors.iter().any(|span| (&*span.name, span.len) == ("dense", 140)));
    assert!(report.unread.is_empty() && report.findings.is_empty(), "{report:#?}");
    let one_by_one: Vec<_> = listing.files.iter().map(|file| inspect(file).unwrap()).collect();
    assert_eq!(assess(&one_by_one, &mut |_, _| false), report);
    model.remove("model.onnx_data").expect(&["error missing-data model.onnx_data"]);
}

#[test]
fn a_torch_file_of_the_old_format_is_read_or_cut_off() {
    let model = Model::empty();
    model.fixture("model.pth", "checkpoints/single/old.pth").expect_unread(&[]).expect(&[]);
    let bytes = model.read("model.pth");
    model.write("model.pth", &bytes[..bytes.len() / 2]).expect(&["error truncated model.pth"]);
}

#[test]
fn a_file_with_data_that_is_no_plain_tensor_is_unread() {
    for name in ["array.pt", "dtensor.pt", "quantised.pt", "sparse.pt"] {
        let model = Model::empty();
        model.fixture(name, &format!("checkpoints/single/{name}")).expect_unread(&[name]);
    }
}

#[test]
fn nan_is_reported_under_the_name_of_the_whole_tensor() {
    for (save, name) in [
        ("dcp-columns-3", "model.conv.weight"),
        ("dcp-strided-1", "model.conv.weight"),
        ("fsdp-step-1", "down.weight"),
        ("zero3-2", "down.weight"),
        ("onnx-external", "dense"),
    ] {
        let model = Model::saved(save);
        let set = model.check().weight_sets.remove(0);
        let tensor = set.pieced.iter().flat_map(|it| it.iter()).find(|it| it.name == name).unwrap();
        let piece = tensor.pieces.last().unwrap();
        let path = &set.files[piece.file as usize];
        let mut bytes = model.read(path);
        bytes[piece.offset as usize..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
        let findings = model.write(path, bytes).check_deep().findings;
        let found: Vec<_> =
            findings.iter().map(|it| (&*it.code, &it.path, it.tensor.as_deref())).collect();
        assert_eq!(found, [("nan", path, Some(name))], "{save}");
    }
}
