//! Files that a loader would take in place of the ones meant, or would not find.

use crate::model::{FIRST, INDEX, Model, SECOND};

const FILE: &str = "model.safetensors";

#[test]
fn a_shard_with_tensors_of_its_own_is_never_advised_away() {
    let model = Model::sharded();
    model.index(INDEX, &[("a", FIRST)]);
    let findings = model.expect(&[
        &format!("warning unlisted-weights {SECOND}"),
        &format!("note shard-names {INDEX}"),
    ]);
    assert!(findings[0].message.contains(r#"only copy of tensor "b""#));
    model.expect_unread(&[&format!("{SECOND} missing")]);
    let findings = [findings, model.shard(FILE, &["c"]).check().findings].concat();
    assert!(findings.iter().all(|it| !it.message.contains("delete")), "{findings:#?}");
}

#[test]
fn a_stale_index_is_harmless_beside_the_whole_model_but_not_beside_one_shard() {
    let model = Model::sharded();
    model.remove(SECOND).rename(FIRST, FILE).expect_one(
        "error stale-index",
        INDEX,
        "only one shard",
    );
    for tensors in [["a", "b"], ["a.qweight", "b.qweight"]] {
        model
            .shard(FILE, &tensors)
            .expect_unread(&[])
            .expect(&[&format!("warning stale-index {INDEX}")]);
    }
}

#[test]
fn the_index_of_an_original_that_was_not_downloaded_is_only_a_warning() {
    let (model, index) = (Model::sharded(), format!("original/{INDEX}"));
    model.index(&index, &[("a", FIRST)]).expect(&[&format!("warning stale-index {index}")]);
}

#[test]
fn a_renamed_file_is_read_and_told_its_name() {
    for name in [
        "model (1).safetensors",
        "model(2).safetensors",
        "model copy 2.safetensors",
        "model - Copy.safetensors",
        "model.SAFETENSORS",
        "model.safetensors.1",
        "model.safetensors?download=true",
    ] {
        let model = Model::empty();
        model.shard(name, &["a"]).expect_one(
            "warning renamed-file",
            name,
            r#"for "model.safetensors""#,
        );
        assert_eq!(model.expect_unread(&[]).check().tensors, 1);
        model.shard(FILE, &["a"]).expect_one("warning renamed-file", name, "second copy");
    }
    Model::empty().shard("My Style (2).SAFETENSORS", &["a"]).expect(&[]);
}

#[test]
fn a_renamed_shard_is_still_one_of_its_series() {
    for name in ["model-00001-of-00002 (1).safetensors", "model-00001-of-00002.SAFETENSORS"] {
        let (model, renamed) = (Model::sharded(), format!("warning renamed-file {name}"));
        model.rename(FIRST, name).expect(&[
            &format!("error missing-shard {FIRST}"),
            &renamed,
            &format!("warning unlisted-weights {name}"),
        ]);
        model.remove(INDEX).expect(&[&format!("warning missing-index {name}"), &renamed]);
        assert_eq!(model.set_names(), ["model"]);
        assert_eq!(model.remove(SECOND).check().findings[0].code, "shard-gap");
    }
}

#[test]
fn safetensors_that_differ_from_the_torch_file_hide_it() {
    let model = Model::empty();
    model.fixture("pytorch_model.bin", "tied.bin").fixture(FILE, "tied.safetensors").expect(&[]);
    let mut bytes = model.read(FILE);
    *bytes.last_mut().unwrap() ^= 1;
    model.write(FILE, bytes).expect_one("warning shadowed-weights", "pytorch_model.bin", FILE);
}

#[test]
fn an_adapter_config_hides_a_full_model() {
    let model = Model::sharded();
    model
        .write("adapter_config.json", "{}")
        .expect(&["warning shadowed-weights adapter_config.json"]);
}
