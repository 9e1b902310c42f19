//! The places that a check could not look at.

use crate::model::{FIRST, INDEX, Model, SECOND, check_with};

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n";

#[test]
fn companions_and_training_state_are_not_unread() {
    let model = Model::sharded();
    model.write("trainer_state.json", "{}");
    for path in ["rng_state.pth", "training_args.bin", "optimizer.pt", "data.csv", "spiece.model"] {
        model.write(path, [0x81; 99]);
    }
    for path in ["._model.safetensors", "._model.onnx", "._model.onnx_data", "._a.part"] {
        model.write(path, [0, 5, 0x16, 7, 0, 2, 0, 0]);
    }
    assert!(check_with(&model.expect_unread(&[]).root, |options| options.strict = true).ok);
}

#[test]
fn another_format_is_unread_and_fails_only_a_strict_check() {
    let model = Model::empty();
    model.write("tf_model.H5", "").expect_unread(&["tf_model.H5 missing"]);
    model.write("tf_model.H5", [1; 9]).expect_unread(&["tf_model.H5"]).expect(&[]);
    model.shard("model.safetensors", &["a"]).expect_unread(&["tf_model.H5 alternative"]);
    assert!(!check_with(&model.root, |options| options.strict = true).ok);
}

#[test]
fn a_file_of_any_name_may_hold_the_weights_where_none_were_found() {
    let model = Model::empty();
    model.write("README.md", "a").write("vae/weights.dat", [1; 9]);
    model.expect_unread(&["vae/weights.dat"]);
    model.shard("unet/model.safetensors", &["a"]).expect_unread(&[]);
    model.write("vae/config.json", "{}").expect_unread(&["vae/weights.dat"]);
}

#[test]
fn a_shard_that_is_missing_damaged_or_half_read_is_unread() {
    let model = Model::sharded();
    let whole = model.read(SECOND);
    model.write(SECOND, [&whole[..], &[1; 8]].concat()).expect_unread(&[SECOND]);
    let missing = format!("{SECOND} missing");
    model.write(SECOND, &whole[..whole.len() - 1]).expect_unread(&[&missing]);
    model.write(SECOND, POINTER).expect_unread(&[&missing]);
    model.shard(SECOND, &["other"]).expect_unread(&[&missing]);
    model.remove(SECOND).expect_unread(&[&missing]);
    model.remove(INDEX).expect_unread(&[&missing]);
}

#[test]
fn the_list_is_not_folded_as_findings_are() {
    let model = Model::empty();
    model.shard("model-00001-of-00900.safetensors", &["a"]);
    assert_eq!(model.check().unread.len(), 899);
    let names: Vec<_> = (1..=700).map(|n| format!("model-{n:05}-of-00900.safetensors")).collect();
    let entries: Vec<_> = names.iter().map(|name| (&**name, &**name)).collect();
    let report = model.index(INDEX, &entries).check();
    assert_eq!(report.unread.len(), 700);
    assert!(report.findings.len() < 300);
}

#[test]
fn an_optimiser_file_is_believed_only_beside_a_whole_model() {
    const STATES: &str = "global_step5/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt";
    let is_unread = |model: &Model| model.check().unread.iter().any(|place| place.path == STATES);
    let model = Model::sharded();
    assert!(!is_unread(model.fixture(STATES, "optimizer.pt")));
    assert!(is_unread(model.remove(SECOND)));
    assert!(is_unread(model.remove(FIRST).remove(INDEX)));
    assert!(is_unread(model.shaped("model.safetensors", 1, &[("a.weight", &[0]), ("b", &[4])])));
    assert!(!is_unread(model.shaped("model.safetensors", 1, &[("a.weight", &[4, 4])])));
}

#[test]
fn a_model_that_is_named_like_training_state_is_a_model() {
    for (path, fixture) in
        [("Optimizer-7B.safetensors", "tied.safetensors"), ("optim.gguf", "model.gguf")]
    {
        let model = Model::empty();
        model.fixture(path, fixture).expect_unread(&[]).expect(&[]);
        assert!(!model.check().weight_sets[0].training_state, "{path}");
    }
    let model = Model::empty();
    model
        .fixture("optimizer.pt", "optimizer.pt")
        .expect_unread(&[])
        .expect(&["warning no-weights ."]);
}

#[test]
fn formats_that_were_not_pulled_do_not_break_a_whole_model() {
    let model = Model::sharded();
    model.write("flax_model.msgpack", POINTER).write("pytorch_model.bin", POINTER);
    model.expect(&[
        "warning lfs-pointer flax_model.msgpack",
        "warning lfs-pointer pytorch_model.bin",
    ]);
    model.expect_unread(&["flax_model.msgpack alternative", "pytorch_model.bin alternative"]);
    model.write("2_Dense/pytorch_model.bin", POINTER);
    assert!(!model.check().ok && model.check().unread[0].missing);
}

#[test]
fn one_shard_on_its_own_does_not_vouch_for_the_model() {
    let model = Model::sharded();
    let report = check_with(&model.path(FIRST), |_| {});
    assert_eq!((report.ok, &*report.unread[0].path), (true, FIRST));
}
