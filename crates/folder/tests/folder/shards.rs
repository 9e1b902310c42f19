//! A sharded model, whole and with each thing that goes wrong.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use shardstore_folder::CHECKOUT_MARKER;

use crate::model::{FIRST, INDEX, Model, SECOND, check_with, safetensors, summary};

/// A shard for each file name, with one tensor that is named after it.
fn indexed(files: &[impl AsRef<str>]) -> Model {
    let model = Model::empty();
    let entries: Vec<_> = files.iter().map(|file| (file.as_ref(), file.as_ref())).collect();
    for (tensor, file) in &entries {
        model.shard(file, &[tensor]);
    }
    model.index(INDEX, &entries);
    model
}

#[test]
fn a_whole_model_has_no_findings() {
    let model = Model::sharded();
    model.expect(&[]);
    let report = model.check();
    assert_eq!((report.shards, report.tensors, report.contents_read), (2, 2, false));
    let set = &report.weight_sets[0];
    assert_eq!((&*set.name, set.shard_index.as_deref(), set.bytes), ("model", Some(INDEX), 64));
    assert_eq!(set.files, [FIRST, SECOND]);
}

#[test]
fn all_125_shards_of_126_are_whole_with_a_note() {
    let files: Vec<_> = (0..125).map(|n| format!("model-{n:05}-of-00126.safetensors")).collect();
    let model = indexed(&files);
    let note = model.expect_one("note shard-names", INDEX, r#"count from 0 and say "of 126""#);
    assert!(note.message.contains("125 shards"));
    assert_eq!(model.check().shards, 125);
    model.remove(&files[77]).expect_one("error missing-shard", &files[77], "missing");
}

#[test]
fn any_other_odd_naming_is_whole_with_a_note() {
    for stems in [
        ["model-00001-of-000002", "model-00002-of-000002"],
        ["model-1-of-2", "model-2-of-2"],
        ["model.safetensors-00001-of-00002", "model.safetensors-00002-of-00002"],
        ["model-00001-of-00005", "model-mtp-of-00005"],
        ["layers/0", "embeddings"],
    ] {
        let model = indexed(&stems.map(|stem| format!("{stem}.safetensors")));
        model.expect_one("note shard-names", INDEX, "2 shards");
        assert_eq!(model.set_names(), ["model"]);
    }
}

#[test]
fn a_listed_shard_that_is_not_whole_is_one_error() {
    let model = Model::sharded();
    let whole = model.read(SECOND);
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n";
    for (content, code, phrase) in [
        (&b""[..], "empty-file", "empty"),
        (&whole[..whole.len() - 16], "truncated", "16 bytes short"),
        (pointer.as_bytes(), "lfs-pointer", "git lfs pull"),
        (b"<html>502 Bad Gateway</html>", "error-page", "502 Bad Gateway"),
        (b"\0\0\0\0\0\0\0\x10{}", "malformed", "claims"),
    ] {
        model.write(SECOND, content).expect_one(&format!("error {code}"), SECOND, phrase);
    }
    model.remove(SECOND).expect_one("error missing-shard", SECOND, "1 tensor");
}

#[test]
fn every_problem_is_listed_at_once() {
    let model = indexed(&["a.safetensors", "b.safetensors", "c.safetensors"]);
    model.remove("a.safetensors").write("b.safetensors", "").shard("c.safetensors", &["other"]);
    model.expect(&[
        "error empty-file b.safetensors",
        "error missing-shard a.safetensors",
        "error missing-tensor c.safetensors",
        "warning unlisted-tensor c.safetensors",
    ]);
}

#[test]
fn the_index_names_a_tensor_that_its_shard_lacks() {
    let model = Model::sharded();
    model.write(
        INDEX,
        format!(r#"{{"weight_map": {{"a": "{FIRST}", "b": "{SECOND}", "c": "{FIRST}"}}}}"#),
    );
    let finding = model.expect_one("error missing-tensor", FIRST, r#""c""#);
    assert_eq!(finding.tensor.as_deref(), Some("c"));
}

#[test]
fn the_index_leads_out_of_the_folder() {
    for shard in ["../x.safetensors", "a/../../x", "/x", r"..\x", r"C:\x", "s3://a/x", "", "."] {
        let model = Model::sharded();
        model.index(INDEX, &[("a", FIRST), ("b", SECOND), ("c", shard)]);
        model.expect_one("error index-escapes", INDEX, "not a file inside the folder");
    }
}

#[test]
fn the_index_is_cut_off_or_empty() {
    let model = Model::sharded();
    model.write(INDEX, &model.read(INDEX)[..70]).expect_one("error bad-index", INDEX, "cut off");
    model.index(INDEX, &[]).expect_one("error bad-index", INDEX, "no tensors");
}

#[test]
fn an_index_with_a_bom_or_crlf_is_fine() {
    let model = Model::sharded();
    let index = String::from_utf8(model.read(INDEX)).unwrap();
    model.write(INDEX, format!("\u{feff}{}", index.replace('\n', "\r\n"))).expect(&[]);
}

#[test]
fn an_index_is_stale_if_only_other_shards_exist() {
    let model = Model::sharded();
    model.remove(FIRST).remove(SECOND);
    assert_eq!(model.check().findings.iter().filter(|f| f.code == "missing-shard").count(), 2);
    model.shard("model-00001-of-00001.safetensors", &["a", "b"]);
    model.expect_one("error stale-index", INDEX, "model-00001-of-00001");
}

#[test]
fn the_index_of_a_format_that_was_not_downloaded_is_only_a_warning() {
    let model = Model::sharded();
    model.index("pytorch_model.bin.index.json", &[("a", "pytorch_model-00001-of-00001.bin")]);
    model.expect(&["warning stale-index pytorch_model.bin.index.json"]);
}

#[test]
fn one_name_in_two_shards_is_an_error_if_the_bytes_differ() {
    let model = Model::sharded();
    model.write(INDEX, format!(r#"{{"weight_map": {{"a": "{FIRST}", "b": "{SECOND}"}}}}"#));
    let mut bytes = vec![1; 3 << 20];
    let second = |dtype, bytes: &[u8]| safetensors(&[("b", "U8", &[1]), ("a", dtype, bytes)]);
    model.write(FIRST, safetensors(&[("a", "U8", &bytes)]));
    model.write(SECOND, second("U8", &bytes)).expect_one("note duplicate-tensor", SECOND, FIRST);
    assert_eq!(model.check().tensors, 2);
    model.write(SECOND, second("I8", &bytes)).expect_one("error conflicting-tensor", SECOND, FIRST);
    *bytes.last_mut().unwrap() = 2;
    model.write(SECOND, second("U8", &bytes)).expect_one("error conflicting-tensor", SECOND, FIRST);
}

#[test]
fn a_leftover_that_a_loader_prefers_is_an_error() {
    let model = Model::sharded();
    model.shard("model.safetensors", &["a", "b"]);
    model.expect_one("error shadowed-index", "model.safetensors", "instead of");
}

#[test]
fn without_an_index_the_numbers_must_have_no_gap() {
    let model = Model::sharded();
    model.remove(INDEX).expect_one("warning missing-index", FIRST, INDEX);
    model.remove(FIRST).expect_one("error shard-gap", FIRST, FIRST);
    let endless = Model::empty();
    endless.shard("model-1-of-18446744073709551615.safetensors", &["a"]);
    endless.expect(&["error shard-gap model-2-of-18446744073709551615.safetensors"]);
}

#[test]
fn an_unfinished_download_or_checkout_is_an_error() {
    for (path, kind) in [
        ("vocab.txt.incomplete", "error unfinished-download"),
        ("extra.safetensors.aria2", "error unfinished-download"),
        (".cache/huggingface/download/a.b.incomplete", "error unfinished-download"),
        (CHECKOUT_MARKER, "error unfinished-checkout"),
    ] {
        Model::sharded().write(path, "").expect_one(kind, path, "did not finish");
    }
}

#[test]
fn what_the_index_omits_or_miscounts_is_a_warning() {
    let extra = "model-00003-of-00004.safetensors";
    Model::sharded().shard(extra, &["a"]).expect_one("warning unlisted-shard", extra, INDEX);
    let model = Model::sharded();
    let findings = model.shard(FIRST, &["a", "c"]).expect(&[
        &format!("warning total-size {INDEX}"),
        &format!("warning unlisted-tensor {FIRST}"),
    ]);
    assert!(findings[0].message.contains("says 64 bytes, but the tensors have 96"));
    assert_eq!(findings[1].tensor.as_deref(), Some("c"));
}

#[test]
fn trailing_bytes_are_a_warning() {
    let model = Model::sharded();
    model.write(FIRST, [model.read(FIRST), vec![0; 3]].concat());
    model.expect_one("warning trailing-bytes", FIRST, "3 bytes");
}

#[test]
fn holes_are_a_warning_where_the_file_system_keeps_them() {
    let model = Model::empty();
    let whole = safetensors(&[("a", "U8", &vec![1; 4 << 20])]);
    let file = File::create(model.path("model.safetensors")).unwrap();
    file.write_all_at(&whole[..1 << 20], 0).unwrap();
    file.write_all_at(&whole[3 << 20..], 3 << 20).unwrap();
    if file.metadata().unwrap().blocks() * 512 < whole.len() as u64 {
        let finding = model.expect_one("warning holes", "model.safetensors", "2097152 bytes");
        assert_eq!(finding.tensor.as_deref(), Some("a"));
    }
    assert!(summary(&model.check_deep()).contains(&"warning zeros model.safetensors".into()));
}

#[test]
fn only_a_full_model_that_takes_text_needs_a_tokenizer() {
    let model = Model::sharded();
    model.remove("tokenizer.json").expect_one("warning no-tokenizer", ".", "no tokenizer");
    model.write("config.json", r#"{"image_size": 224, "limit": [-Infinity, NaN]}"#).expect(&[]);
    let utf16 = "\u{feff}{\"image_size\": 224}".encode_utf16().flat_map(u16::to_le_bytes);
    model.write("config.json", Vec::from_iter(utf16)).expect(&[]);
}

#[test]
fn a_config_that_will_not_load_is_reported() {
    let model = Model::sharded();
    for (content, kind, phrase) in [
        (r#"{"limit": Infinity, "vocab_si"#, "error truncated", "cut off"),
        ("\n<html>", "error error-page", "web page"),
        ("version https://git-lfs.github.com/spec/v1\n", "error lfs-pointer", "LFS"),
        ("{\n\"a\": 1,\n}", "warning bad-json", "line 3"),
        ("", "warning empty-file", "empty"),
    ] {
        model.write("config.json", content).expect_one(kind, "config.json", phrase);
    }
}

#[test]
fn masses_of_one_finding_are_counted_not_listed() {
    let model = Model::empty();
    let names: Vec<_> = (0..1000).map(|n| format!("\u{1b}[2J{n}")).collect();
    let entries: Vec<_> = names.iter().map(|name| (name.as_str(), "a.safetensors")).collect();
    let findings = model.shard("a.safetensors", &[]).index(INDEX, &entries).check().findings;
    let missing: Vec<_> = findings.iter().filter(|f| f.code == "missing-tensor").collect();
    assert_eq!((missing.len(), &*missing[5].message), (6, "and 995 more of this kind"));
    assert!(findings.iter().all(|finding| !finding.message.contains(char::is_control)));
}

#[test]
fn one_shard_is_checked_without_its_companions() {
    let model = Model::sharded();
    let report = check_with(&model.remove(SECOND).path(FIRST), |_| {});
    assert_eq!((summary(&report), report.tensors), (vec![format!("note lone-shard {FIRST}")], 1));
}
