//! Whole training runs: `commit --each`, `forget --files`, and files that torch and gguf wrote.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use shardstore_fixtures::{Model, assert_same_tree, noise, tree_size, write_file};

use crate::sandbox::Sandbox;

const OPTIMIZER_BYTES: usize = 300_000;

fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/formats/tests/fixtures");
    fs::read(folder.join(name)).unwrap()
}

fn put(sandbox: &Sandbox, path: &str, bytes: &[u8]) {
    write_file(&sandbox.path(path), bytes);
}

/// Writes `run/checkpoint-STEP` as the Trainer does, and gives that path.
fn checkpoint(sandbox: &Sandbox, step: u64) -> String {
    let folder = format!("run/checkpoint-{step}");
    Model::new(1, 2, 32).stepped(0.5, step).save(&sandbox.path(&folder), 2);
    let state = json!({ "global_step": step }).to_string();
    put(sandbox, &format!("{folder}/trainer_state.json"), state.as_bytes());
    put(sandbox, &format!("{folder}/optimizer.pt"), &fixture("optimizer.pt"));
    put(sandbox, &format!("{folder}/optimizer_extra.dat"), &noise(step, OPTIMIZER_BYTES));
    folder
}

fn archive(sandbox: &Sandbox, steps: &[u64]) -> Value {
    let folders: Vec<_> = steps.iter().map(|&step| checkpoint(sandbox, step)).collect();
    sandbox.json(&format!("commit --each {} m", folders.join(" ")))
}

/// One field of each item, as text joined by spaces.
fn column(items: &Value, pointer: &str) -> String {
    let text = |it: &Value| it.as_str().map_or(it.to_string(), str::to_owned);
    let cells = items.as_array().unwrap().iter().map(|item| text(item.pointer(pointer).unwrap()));
    cells.collect::<Vec<_>>().join(" ")
}

fn steps(sandbox: &Sandbox) -> String {
    column(&sandbox.json("log m"), "/meta/step")
}

fn has_optimizer(sandbox: &Sandbox, step: u64) -> bool {
    column(&sandbox.json(&format!("show m@step={step}"))["files"], "/path").contains("optimizer")
}

#[test]
fn each_commits_in_natural_order_with_the_step_and_the_time() {
    let sandbox = Sandbox::new();
    let [late, early] = [10, 5].map(|step| checkpoint(&sandbox, step));
    for file in fs::read_dir(sandbox.path(&early)).unwrap() {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000);
        fs::File::open(file.unwrap().path()).unwrap().set_modified(time).unwrap();
    }
    sandbox.ok(&format!("commit --each {late} {early}/ m --meta run=a"));
    assert_eq!(steps(&sandbox), "10 5");
    let meta = json!({ "run": "a", "step": "5", "source_time": "2023-11-14T22:13:20Z" });
    assert_eq!(sandbox.json("log m")[1]["meta"], meta);
    sandbox.assert_checks_out("m@step=5", &early);
    sandbox.assert_checks_out("m", &late);
}

#[test]
fn each_run_again_stores_only_the_new_checkpoints() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10]);
    let again = archive(&sandbox, &[5, 10, 15]);
    assert_eq!(column(&again, "/created"), "false false true");
    assert!(column(&again, "/stored_bytes").starts_with("0 0 "));
    assert_eq!(steps(&sandbox), "15 10 5");
}

#[test]
fn each_takes_the_step_from_the_trainer_before_the_name() {
    let sandbox = Sandbox::new();
    fs::rename(sandbox.path(&checkpoint(&sandbox, 70)), sandbox.path("best-2")).unwrap();
    sandbox.ok("commit --each best-2 m");
    assert_eq!(steps(&sandbox), "70");
}

#[test]
fn each_warns_of_a_checkpoint_that_is_still_being_written() {
    let sandbox = Sandbox::new();
    let folder = checkpoint(&sandbox, 5);
    fs::remove_file(sandbox.path(&folder).join("trainer_state.json")).unwrap();
    let ran = sandbox.run(&format!("commit --each {folder} m")).ends_with(0);
    let (_, under_folder) = ran.stderr.split_once(&format!("{folder}: m@")).unwrap();
    assert!(under_folder.contains("warning") && under_folder.contains("trainer_state.json"));
    assert_eq!(column(&archive(&sandbox, &[5]), "/created"), "true");
    sandbox.assert_checks_out("m@step=5", &folder);
}

#[test]
fn each_stops_at_a_broken_checkpoint_and_keeps_those_before() {
    let sandbox = Sandbox::new();
    let folders = [5, 10, 15].map(|step| checkpoint(&sandbox, step));
    put(&sandbox, "run/checkpoint-10/optimizer.pt", &fixture("optimizer.pt")[..2000]);
    let ran = sandbox.run(&format!("commit --each {} m", folders.join(" ")));
    ran.ends_with(1).says("optimizer.pt").says("checkpoint-10");
    assert_eq!(steps(&sandbox), "5");
}

#[test]
fn each_does_not_take_the_last_checkpoint_for_the_name() {
    let sandbox = Sandbox::new();
    let folders = [5, 10].map(|step| checkpoint(&sandbox, step)).join(" ");
    sandbox.run(&format!("commit --each {folders}")).ends_with(2).says("model's name");
    sandbox.run(&format!("commit {folders} m")).ends_with(2).says("--each");
    sandbox.run(&format!("commit --each {folders} m --tag v1")).ends_with(2).says("several");
    assert!(!sandbox.path("store").exists());
}

#[test]
fn forget_files_keeps_order_and_metadata_and_names_the_original() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10, 15, 20]);
    sandbox.ok("tag m@step=10 best");
    let before = sandbox.json("log m");
    sandbox.ok("forget m --files optimizer* --keep-last 1 --dry-run");
    assert_eq!(sandbox.json("log m"), before);

    let report = sandbox.json("forget m --files optimizer* --keep-last 1");
    let after = sandbox.json("log m");
    for field in ["/time", "/meta", "/tags", "/message"] {
        assert_eq!(column(&after, field), column(&before, field));
    }
    assert_eq!(
        [5, 10, 15, 20].map(|step| has_optimizer(&sandbox, step)),
        [false, true, false, true]
    );
    assert_eq!(after[1]["replaces"], before[1]["revision"]);
    assert_eq!(report["forgotten"][0]["replaced_by"], after[3]["revision"]);
    assert_eq!(sandbox.json("forget m --files optimizer* --keep-last 1")["forgotten"], json!([]));
}

#[test]
fn gc_frees_the_dropped_files_and_the_weights_still_check_out() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10, 15]);
    let before = tree_size(&sandbox.path("store/packs"));
    sandbox.ok("forget m --files optimizer* --keep-last 1");
    sandbox.ok("gc");
    assert!(before - tree_size(&sandbox.path("store/packs")) >= 2 * OPTIMIZER_BYTES as u64);
    for file in ["optimizer.pt", "optimizer_extra.dat"] {
        fs::remove_file(sandbox.path("run/checkpoint-5").join(file)).unwrap();
    }
    sandbox.assert_checks_out("m@step=5", "run/checkpoint-5");
    sandbox.assert_checks_out("m", "run/checkpoint-15");
    sandbox.ok("verify");
}

#[test]
fn each_does_not_bring_back_files_that_were_dropped() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10]);
    sandbox.ok("forget m --files optimizer* --keep-last 1");
    archive(&sandbox, &[5, 10]);
    assert_eq!(steps(&sandbox), "10 5");
}

#[test]
fn forget_files_can_be_undone_until_gc() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10]);
    let before = sandbox.json("log m");
    sandbox.ok("forget m --files optimizer* --keep-last 1");
    sandbox.ok("forget --undo m");
    sandbox.ok("gc");
    assert_eq!(sandbox.json("log m"), before);
    sandbox.assert_checks_out("m@step=5", "run/checkpoint-5");
}

#[test]
fn forget_files_refuses_to_leave_half_a_model_or_nothing() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10]);
    let before = sandbox.json("log m");
    sandbox.run("forget m --keep-last 1 --files model-00001-*").ends_with(2).says("weight set");
    sandbox.run("forget m --keep-last 1 --files *").ends_with(2).says("every file");
    assert_eq!(sandbox.json("log m"), before);
}

#[test]
fn keep_every_goes_by_the_step() {
    let sandbox = Sandbox::new();
    archive(&sandbox, &[5, 10, 15, 20, 25]);
    sandbox.ok("forget m --keep-every 10");
    assert_eq!(steps(&sandbox), "25 20 10");
}

#[test]
fn optimiser_state_is_a_weight_set_of_its_own() {
    let sandbox = Sandbox::new();
    for (folder, optimizer) in [("a", "optimizer.pt"), ("b", "views.pt")] {
        put(&sandbox, &format!("{folder}/pytorch_model.bin"), &fixture("tied.bin"));
        put(&sandbox, &format!("{folder}/optimizer.pt"), &fixture(optimizer));
        sandbox.ok(&format!("commit {folder} m"));
    }
    let shown = sandbox.json("show m~1 --tensors");
    assert_eq!(column(&shown["weight_sets"], "/name"), "optimizer pytorch_model");
    assert!(column(&shown["tensors"], "/name").contains("state.0.exp_avg "));
    let diff = sandbox.json("diff m~1 m");
    assert_eq!((&diff["identical"], &diff["same_weights"]), (&json!(false), &json!(true)));
}

#[test]
fn a_torch_file_shares_its_tensors_with_safetensors() {
    let sandbox = Sandbox::new();
    put(&sandbox, "a/model.safetensors", &fixture("tied.safetensors"));
    put(&sandbox, "b/pytorch_model.bin", &fixture("tied.bin"));
    sandbox.ok("commit a m");
    assert_eq!(sandbox.json("commit b m")["new_tensors"], 0);
    assert_eq!(sandbox.json("diff m~1 m")["same_weights"], true);
    sandbox.assert_checks_out("m", "b");
}

#[test]
fn torch_and_gguf_files_come_back_exact_whether_understood_or_not() {
    let files = [
        ("model.gguf", true),
        ("dtypes.pt", true),
        ("views.pt", true),
        ("module-protocol-5.pt", true),
        ("deflated.pt", false),
        ("legacy.bin", true),
    ];
    let sandbox = Sandbox::new();
    for (name, is_understood) in files {
        put(&sandbox, &format!("in/{name}/model-{name}"), &fixture(name));
        let report = sandbox.json(&format!("commit in/{name} {name}"));
        let tensors = &sandbox.json(&format!("show {name} --tensors"))["tensors"];
        assert_eq!(*tensors != json!([]), is_understood, "{name}");
        assert!(
            is_understood || column(&report["findings"], "/severity").contains("note"),
            "{name}"
        );
        sandbox.ok(&format!("checkout {name} out/{name}"));
    }
    assert_same_tree(&sandbox.path("in"), &sandbox.path("out"));
}

#[test]
fn a_cut_off_zip_or_gguf_is_an_error() {
    for (name, source) in [("pytorch_model.bin", "tied.bin"), ("model.gguf", "model.gguf")] {
        let (sandbox, whole) = (Sandbox::new(), fixture(source));
        put(&sandbox, &format!("cut/{name}"), &whole[..whole.len() - 200]);
        sandbox.run("check cut").ends_with(1).says(name);
        sandbox.run("commit cut m").ends_with(1).says("--allow-broken");
        sandbox.ok("commit cut m --allow-broken");
        sandbox.assert_checks_out("m", "cut");
    }
}
