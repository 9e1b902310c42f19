//! Faults of the kinds that people have reported against other tools.

use std::fs;

use shardstore_fixtures::{Model, Tree, write_file};

use super::saves::{Save, fixture, twin};
use super::{all_tensors, exported, says_same, tensors_in, write};
use crate::sandbox::Sandbox;

fn with_folders(folders: &[(&str, &Tree)]) -> Sandbox {
    let sandbox = Sandbox::new();
    folders.iter().for_each(|(name, files)| write(&sandbox, name, files));
    sandbox
}

fn lone(path: &str, bytes: Vec<u8>) -> Tree {
    Tree::from([(path.to_owned(), bytes)])
}

#[test]
fn check_does_not_say_ok_of_what_it_has_not_read() {
    let sandbox = with_folders(&[("f", &Save::safetensors(2).files)]);
    sandbox.run("check f --strict").ends_with(0).says("OK: ");
    write_file(&sandbox.path("f/tf_model.h5"), [0x89; 99]);
    let ran = sandbox.run("check f --deep").ends_with(0).says("not read: tf_model.h5: ");
    assert!(!ran.says("PARTLY CHECKED").stdout.contains("OK"));
    sandbox.run("check f --strict").ends_with(1).says("FAILED").says("1 place could not be read");
    assert_eq!(sandbox.json("check f")["unread"][0]["path"], "tf_model.h5");
    assert_eq!(exported(&sandbox, "f").unwrap()["tf_model.h5"], [0x89; 99]);
}

#[test]
fn a_distributed_save_changes_with_training_and_not_with_its_layout() {
    let [first, second] = ["fsdp-step-1", "fsdp-step-2"].map(|name| Save::real(name, name));
    let gathered = lone("model.safetensors", twin("fsdp-step-2"));
    let sandbox = with_folders(&[("a", &first.files), ("b", &second.files), ("c", &gathered)]);
    assert!(!says_same(&sandbox, "./a", "./b") && says_same(&sandbox, "./b", "./c"));
    assert_eq!(all_tensors(&exported(&sandbox, "b").unwrap()), second.tensors);
}

#[test]
fn a_distributed_save_without_its_metadata_passes_no_gate() {
    let mut files = Save::real("dcp-rows-2", "weights").files;
    let whole = files.clone();
    files.remove(".metadata");
    let sandbox = with_folders(&[("whole", &whole), ("f", &files)]);
    sandbox.run("check f").ends_with(1).says(".metadata");
    sandbox.run("diff ./whole ./f --expect-only *").ends_with(1).says("could not be read whole");
    assert!(exported(&sandbox, "f").is_none());
}

#[test]
fn thinning_keeps_the_optimiser_files_that_hold_the_only_weights() {
    const RANK: &str = "global_step1/bf16_zero_pp_rank_1_mp_rank_00_optim_states.pt";
    let whole = Save::real("zero3-2", "zero3-2").files;
    let (mut partial, mut with_model) = (whole.clone(), whole.clone());
    partial.remove(RANK);
    with_model.insert("model.safetensors".into(), twin("zero3-2"));
    for (files, may_go) in [(whole, false), (partial, false), (with_model, true)] {
        let sandbox = with_folders(&[("f", &files)]);
        sandbox.ok("commit f m --allow-broken");
        sandbox.commit(&Model::new(1, 1, 8), "later", "m");
        let ran = sandbox.run("forget m --files *optim_states* --keep-last 1");
        assert_eq!(ran.status == Some(0), may_go, "{}{}", ran.stdout, ran.stderr);
        assert_eq!(sandbox.json("show m~1")["files"].to_string().contains("optim_states"), !may_go);
    }
}

#[test]
fn export_does_not_lose_a_shard_that_the_index_omits() {
    const INDEX: &str = "model.safetensors.index.json";
    let mut save = Save::safetensors(2);
    let mut index: serde_json::Value = serde_json::from_slice(&save.files[INDEX]).unwrap();
    let map = index["weight_map"].as_object_mut().unwrap();
    map.retain(|_, shard| shard == "model-00001-of-00002.safetensors");
    save.files.insert(INDEX.into(), index.to_string().into());
    let sandbox = with_folders(&[("f", &save.files)]);
    assert!(!sandbox.ok("check f").contains("delete"));
    assert!(exported(&sandbox, "f").is_none());
}

#[test]
fn a_stale_index_does_not_stop_the_export_of_a_whole_file() {
    let mut save = Save::safetensors(1);
    save.files.extend(Save::safetensors(2).files.into_iter().filter(|it| it.0.contains("index")));
    let sandbox = with_folders(&[("f", &save.files)]);
    sandbox.run("check f").ends_with(0).says("warning: model.safetensors.index.json");
    assert_eq!(all_tensors(&exported(&sandbox, "f").unwrap()), save.tensors);
}

#[test]
fn names_that_share_a_storage_are_all_exported_unless_the_config_ties_them() {
    let sandbox = with_folders(&[("f", &Save::tied_torch().files)]);
    write_file(&sandbox.path("f/config.json"), r#"{"tie_word_embeddings": false}"#);
    let written = all_tensors(&exported(&sandbox, "f").unwrap());
    let tied = tensors_in(&fixture("tied.safetensors"));
    assert!(tied.values().any(|bytes| *bytes == written["lm_head.weight"]));
    assert_eq!(written.len(), tied.len() + 1);
}

#[test]
fn memory_layout_does_not_change_what_a_tensor_is() {
    let (strided, plain) = (Save::real("single/strided.bin", "weights"), twin("weights"));
    let sandbox = with_folders(&[("a", &lone("model.safetensors", plain)), ("b", &strided.files)]);
    assert!(says_same(&sandbox, "./a", "./b"));
    assert_eq!(all_tensors(&exported(&sandbox, "b").unwrap()), strided.tensors);
}

#[test]
fn the_attribute_files_of_a_mac_are_not_weights() {
    let save = Save::safetensors(2);
    let sandbox = with_folders(&[("clean", &save.files), ("copied", &save.files)]);
    let attributes = [&[0, 5, 0x16, 7, 0, 2][..], &[0; 4090]].concat();
    for path in save.files.keys() {
        fs::write(sandbox.path(&format!("copied/._{path}")), &attributes).unwrap();
    }
    sandbox.ok("check copied --strict");
    assert!(says_same(&sandbox, "./clean", "./copied"));
}
