//! Folders that the Hub client downloaded, with the records that it leaves.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::model::{Model, summary};

const COMMIT: &str = "0123456789012345678901234567890123456789";
/// `printf weights | sha256sum`
const WEIGHTS_HASH: &str = "9a129038d9a00aed0cf6a7ea059ca50a813449061ab87848cf1a13eafdf33b2c";
/// `printf '{}' | git hash-object --stdin`
const CONFIG_HASH: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";
const FILES: [(&str, &str, &str); 2] =
    [("config.json", "{}", CONFIG_HASH), ("model.h5", "weights", WEIGHTS_HASH)];

fn file_list() -> String {
    let config = json!({"size": 2, "blob_id": CONFIG_HASH});
    let weights = json!({"size": 7, "blob_id": COMMIT, "lfs_sha256": WEIGHTS_HASH, "lfs_size": 7});
    json!({"format_version": 1, "files": {"config.json": config, "model.h5": weights}}).to_string()
}

fn local_download() -> Model {
    let model = Model::empty();
    model.write(&format!(".cache/huggingface/trees/{COMMIT}.json"), file_list());
    for (path, content, etag) in FILES {
        let receipt = format!("{COMMIT}\n{etag}\n1700000000.5\n");
        model.write(&format!(".cache/huggingface/download/{path}.metadata"), receipt);
        model.write(path, content);
    }
    model
}

fn snapshot() -> Model {
    let model = Model::empty_at(&format!("models--org--name/snapshots/{COMMIT}"));
    model.write(&format!("../../trees/{COMMIT}.json"), file_list());
    for (path, content, etag) in FILES {
        let blob = format!("../../blobs/{etag}");
        symlink(&blob, model.write(&blob, content).path(path)).unwrap();
    }
    model
}

#[test]
fn sizes_are_compared_and_in_a_deep_check_hashes() {
    for (model, config_severity) in [(local_download(), "warning"), (snapshot(), "error")] {
        assert!(model.check_deep().findings.is_empty());
        model.write("model.h5", "weight").expect_one("error hub-size", "model.h5", "listed 7");
        model.write("model.h5", "Weights").expect(&[]);
        assert_eq!(summary(&model.check_deep()), ["error hub-hash model.h5"]);
        model.write("model.h5", "weights").write("config.json", "[]");
        assert_eq!(
            summary(&model.check_deep()),
            [format!("{config_severity} hub-hash config.json")]
        );
    }
}

#[test]
fn without_a_file_list_the_blobs_names_and_the_receipts_give_the_hashes() {
    for (model, records) in [(local_download(), ".cache/huggingface"), (snapshot(), "../..")] {
        model.remove(&format!("{records}/trees/{COMMIT}.json")).write("model.h5", "Weights");
        assert_eq!(summary(&model.check_deep()), ["error hub-hash model.h5"]);
    }
}

#[test]
fn a_file_that_was_not_downloaded_matters_as_much_as_the_model_needs_it() {
    let model = local_download();
    let list = file_list().replace(r#""files":{"#, r#""files":{"tf_model.h5":{"size":1},"#);
    model.write(&format!(".cache/huggingface/trees/{COMMIT}.json"), list);
    model.expect_one("note hub-missing", ".", "tf_model.h5");
    snapshot().remove("config.json").expect(&["warning hub-missing config.json"]);
    snapshot().remove("model.h5").expect(&["error hub-missing .", "warning no-weights ."]);
}

#[test]
fn a_partial_blob_counts_only_if_this_snapshot_waits_for_it() {
    let model = snapshot();
    model.write("../../blobs/abc.incomplete", "of another revision").expect(&[]);
    let blob = format!("../../blobs/{CONFIG_HASH}");
    model.remove("config.json").remove(&blob).write(&format!("{blob}.incomplete"), "{").expect(&[
        &format!("error unfinished-download {blob}.incomplete"),
        "warning hub-missing config.json",
    ]);
}

#[test]
fn the_leftover_of_a_download_that_later_finished_is_passed_over() {
    let leftover = format!(".cache/huggingface/download/abc=.{WEIGHTS_HASH}.incomplete");
    local_download().write(&leftover, "wei").expect(&[]);
}

#[test]
fn records_that_cannot_be_read_are_passed_over() {
    let newer = file_list().replace(r#"version":1"#, r#"version":2"#);
    for list in ["", "{", "[]", &file_list()[..50], &"[".repeat(100_000), &newer] {
        let model = local_download();
        model.write(&format!(".cache/huggingface/trees/{COMMIT}.json"), list);
        model.write(".cache/huggingface/download/config.json.metadata", b"\xff\n");
        model.write("model.h5", "other weights").expect(&[]);
    }
}
