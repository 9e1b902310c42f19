use shardstore_formats::Severity;
use shardstore_formats::checkpoints::{assemble, external_layouts};

use crate::files::{defects, fixture, tensors};
use crate::folders::{Folder, assert_includes, twin};

const GRAPH: &str = "model.onnx";
const DATA: &str = "model.onnx_data";

#[test]
fn initialisers_constants_and_subgraphs_have_spans() {
    let file = fixture("checkpoints/onnx-inline/model.onnx");
    assert_eq!((tensors(GRAPH, &file), defects(GRAPH, &file)), (twin("arrays"), vec![]));
    assert_eq!(Folder::load("onnx-inline").inspect(assemble), []);
}

#[test]
fn a_graph_cut_anywhere_is_an_error() {
    let file = fixture("checkpoints/onnx-inline/model.onnx");
    for len in 1..file.len() {
        assert_eq!(defects(GRAPH, &file[..len]), [(Severity::Error, "truncated")], "{len}");
    }
}

#[test]
fn external_data_is_laid_out_by_its_graph() {
    let folder = Folder::load("onnx-external");
    assert_eq!(folder.weights(), twin("arrays"));
    let [(path, layout)] = folder.inspect(external_layouts).try_into().unwrap();
    let covered: u64 = layout.tensors.iter().map(|span| span.len).sum();
    assert_eq!((&*path, layout.tensors.len(), covered), (DATA, 2, folder.0[DATA].len() as u64));
}

#[test]
fn graphs_that_share_their_data_are_one_checkpoint() {
    let folder = Folder::load("onnx-external");
    let folder = folder.clone().with("other.onnx", &folder.0[GRAPH]);
    let mut expected = twin("arrays");
    expected.iter_mut().for_each(|(name, ..)| name.insert_str(0, "model."));
    assert_includes(&folder.weights(), &expected);
    assert_eq!(folder.checkpoint().files, [GRAPH, DATA, "other.onnx"]);
}

#[test]
fn data_that_is_missing_short_or_long_is_reported() {
    let folder = || Folder::load("onnx-external");
    let data = &folder().0[DATA];
    folder().without(DATA).assert_fault(DATA, "missing-data", "keeps tensor");
    folder().with(DATA, &data[1..]).assert_fault(DATA, "truncated", "1 byte short");
    folder().with(DATA, &data.repeat(2)).assert_fault(DATA, "unused-data", "no graph");
    folder().edited(GRAPH, b"model.onnx_data", b"../el.onnx_data").assert_fault(
        GRAPH,
        "malformed",
        "../el",
    );
}
