//! Quantised, converted and merged files: what they cost, and what becomes of them.

use std::path::Path;

use serde_json::Value;
use shardstore::{CommitOptions, Settings, Store, TensorData};
use shardstore_fixtures::{Model, Tensor, copy_tree, read_tree, tree_size, write_file};

use crate::sandbox::Sandbox;

/// Written by llama.cpp, transformers, peft and torch from `source.safetensors`.
const REAL_FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/derive/tests/fixtures");

fn number(report: &Value, field: &str) -> f64 {
    report[field].as_f64().unwrap_or_else(|| panic!("no {field} in {report}"))
}

fn cost(report: &Value) -> f64 {
    number(report, "stored_bytes") / number(report, "bytes")
}

fn sources_of(report: &Value) -> Vec<&str> {
    let sources = report["derived_from"].as_array().unwrap().iter();
    let mut models: Vec<_> = sources.map(|it| it["model"].as_str().unwrap()).collect();
    models.sort_unstable();
    models
}

fn source() -> Model {
    Model::new(1, 2, 256)
}

/// Rounds as ggml's reference quantiser does.
fn q8_0(tensor: &Tensor) -> Tensor {
    let mut bytes = Vec::new();
    for block in tensor.values().chunks(32) {
        let step = block.iter().fold(0f32, |most, it| most.max(it.abs())) / 127.0;
        bytes.extend(Tensor::of_values("", "F16", &[1], [step]).bytes);
        bytes.extend(block.iter().map(|it| (it * step.recip()).round() as i8 as u8));
    }
    Tensor::new(&tensor.name, "Q8_0", &tensor.shape, bytes)
}

/// The model under other names, with its matrices in `dtype`, which is `F16` or `Q8_0`.
fn gguf(model: &Model, dtype: &str) -> Vec<u8> {
    let count = model.tensors.len() as u64;
    let mut head = [&b"GGUF"[..], &3u32.to_le_bytes(), &count.to_le_bytes(), &[0; 8]].concat();
    let mut data = Vec::new();
    for tensor in &model.tensors {
        let (code, stored) = match (tensor.shape.len(), dtype) {
            (1, _) => (0u32, tensor.cast("F32")),
            (_, "F16") => (1, tensor.cast("F16")),
            _ => (8, q8_0(&tensor.cast("F16"))),
        };
        let name = tensor.name.replace("model.layers", "blk").replace("_proj", "");
        head.extend((name.len() as u64).to_le_bytes().into_iter().chain(name.bytes()));
        head.extend((tensor.shape.len() as u32).to_le_bytes());
        head.extend(tensor.shape.iter().rev().flat_map(|&extent| (extent as u64).to_le_bytes()));
        head.extend(code.to_le_bytes().into_iter().chain((data.len() as u64).to_le_bytes()));
        data.extend(stored.bytes);
        data.resize(data.len().next_multiple_of(32), 0);
    }
    head.resize(head.len().next_multiple_of(32), 0);
    [head, data].concat()
}

fn mean(first: &Model, second: &Model) -> Model {
    let mut others = second.tensors.iter();
    first.map(|tensor| {
        let pairs = tensor.values().into_iter().zip(others.next().unwrap().values());
        Tensor::of_values(&tensor.name, "BF16", &tensor.shape, pairs.map(|(a, b)| (a + b) / 2.0))
    })
}

impl Sandbox {
    /// Saves `model` as a GGUF file in `folder`, and commits that with `rest` of the line.
    #[track_caller]
    fn commit_gguf(&self, (model, dtype): (&Model, &str), folder: &str, rest: &str) -> Value {
        write_file(&self.path(&format!("{folder}/{dtype}.gguf")), gguf(model, dtype));
        self.json(&format!("commit {folder} {rest}"))
    }

    fn packs_size(&self) -> f64 {
        tree_size(&self.path("store/packs")) as f64
    }

    /// What `show` gives as the stored size of the revision's first file, as a share of its size.
    fn stored_share(&self, revision: &str) -> f64 {
        let file = &self.json(&format!("show {revision}"))["files"][0];
        number(file, "stored_bytes") / number(file, "size")
    }

    #[track_caller]
    fn assert_stands_alone(&self, revision: &str, folder: &str) {
        for file in self.json(&format!("show {revision}"))["files"].as_array().unwrap() {
            assert_eq!(file["read_bytes"], file["stored_bytes"], "{file}");
        }
        self.assert_checks_out(revision, folder);
    }
}

/// The models `source` and `q`, from folders of those names.
fn source_and_quantised() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.commit(&source(), "source", "source");
    sandbox.commit_gguf((&source(), "Q8_0"), "q", "q");
    sandbox
}

#[test]
fn the_real_tools_files_are_derived_and_come_back_exact() {
    let sandbox = Sandbox::new();
    let commit = |name: &str| {
        let bytes = std::fs::read(Path::new(REAL_FILES).join(name)).unwrap();
        write_file(&sandbox.path(&format!("in/{name}/{name}")), bytes);
        sandbox.json(&format!("commit in/{name} {name} --allow-broken"))
    };
    commit("source.safetensors");
    commit("adapter.safetensors");
    let quantised = ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q6_K-imatrix"].map(|it| format!("{it}.gguf"));
    let others = ["fp8-block", "uint8-channel", "lora-bf16"].map(|it| format!("{it}.safetensors"));
    for name in quantised.iter().chain(&others) {
        let report = commit(name);
        assert!(
            number(&report, "derived_bytes") > number(&report, "bytes") * 0.6,
            "{name}: {report}"
        );
        sandbox.assert_checks_out(name, &format!("in/{name}"));
    }
    sandbox.ok("verify");
}

#[test]
fn a_source_is_found_in_another_model_or_an_earlier_revision() {
    let sandbox = Sandbox::new();
    for seed in [2, 1, 3] {
        sandbox.commit(&Model::new(seed, 2, 256), &format!("v{seed}"), &format!("m{seed}"));
    }
    for (dtype, model) in [("F16", "m1"), ("Q8_0", "m1"), ("Q8_0", "other")] {
        // The last is of a later version, and its base is of no use.
        let tuned = source().stepped(1.0, 2);
        let (weights, from) = if model == "m1" { (source(), "m1") } else { (tuned, "tuned") };
        sandbox.commit(&weights, "weights", from);
        let folder = format!("{dtype}-{model}");
        let report = sandbox.commit_gguf((&weights, dtype), &folder, model);
        assert!(cost(&report) < 0.02, "{report}");
        assert_eq!(sources_of(&report), [from]);
        sandbox.assert_checks_out(model, &folder);
    }
}

#[test]
fn rows_that_straddle_chunks_and_windows_are_predicted() {
    let model = Model { tensors: vec![Tensor::weights("w", "BF16", &[4700, 992], 1)] };
    let sandbox = Sandbox::new();
    sandbox.commit(&model, "source", "source");
    let turned = Model { tensors: vec![Tensor::weights("t", "F32", &[800, 1500], 2)] };
    sandbox.commit(&turned, "turned", "turned");
    for (folder, model) in [("plain", model), ("transposed", turned.map(Tensor::transposed))] {
        for dtype in ["Q8_0", "F16"] {
            let name = format!("{folder}-{dtype}");
            let report = sandbox.commit_gguf((&model, dtype), &name, &name);
            assert!(cost(&report) < 0.005, "{report}");
            sandbox.assert_checks_out(&name, &name);
        }
    }
}

#[test]
fn files_of_one_commit_are_derived_from_its_original() {
    let alone = number(&Sandbox::new().commit(&source(), "v", "m"), "stored_bytes");
    let sandbox = Sandbox::new();
    for dtype in ["F16", "Q8_0"] {
        write_file(&sandbox.path(&format!("all/a-{dtype}.gguf")), gguf(&source(), dtype));
    }
    copy_tree(&sandbox.path("all"), &sandbox.path("only-gguf"));
    write_file(&sandbox.path("all/model.safetensors"), source().to_safetensors());
    let shown = sandbox.ok("commit all m");
    assert!(shown.contains("from its other files"), "{shown}");
    assert!(sandbox.packs_size() < alone * 1.03);
    let files = &sandbox.json("show m")["files"];
    assert_eq!(files[2]["read_bytes"], files[2]["stored_bytes"]);
    sandbox.assert_checks_out("m", "all");

    sandbox.ok("--store other commit only-gguf m");
    let quantised = &sandbox.json("--store other show m")["files"][1];
    assert!(number(quantised, "stored_bytes") < number(quantised, "size") * 0.02, "{quantised}");
    assert!(number(&sandbox.json("push m third"), "transferred_bytes") < alone * 1.03);
    sandbox.assert_checks_out("m --store third", "all");
}

#[test]
fn drafts_and_tensors_in_memory_are_derived_too() {
    let (sandbox, options) = (Sandbox::new(), CommitOptions::default());
    let store = Store::open(sandbox.path("store"), &Settings::default()).unwrap();
    let mut draft = store.draft("m", &options, 0).unwrap();
    for (path, bytes) in
        [("model.safetensors", source().to_safetensors()), ("q.gguf", gguf(&source(), "Q8_0"))]
    {
        let location = sandbox.path(&format!("both/{path}"));
        write_file(&location, bytes);
        draft.add_file(path, &location, None).unwrap();
    }
    assert!(draft.finish().unwrap().derived_bytes > gguf(&source(), "Q8_0").len() as u64 * 9 / 10);
    sandbox.assert_checks_out("m", "both");

    let turned = source().tensors[0].transposed();
    let shape = Vec::from_iter(turned.shape.iter().map(|&extent| extent as u64));
    let tensors = [TensorData::new("w", "BF16", &shape, &turned.bytes).unwrap()];
    let report = store.commit_tensors(&tensors, &[], "turned", &options).unwrap();
    assert!(report.stored_bytes < report.bytes / 100, "{report:?}");
}

#[test]
fn a_mean_is_derived_from_both_models_but_a_training_step_is_not_examined() {
    let (first, second) = (source(), source().stepped(1.0, 2).stepped(1.0, 3));
    let (sandbox, mean) = (Sandbox::new(), mean(&first, &second));
    sandbox.commit(&first, "a", "a");
    sandbox.commit(&second, "b", "b");
    copy_tree(&sandbox.path("store"), &sandbox.path("copy"));
    let report = sandbox.commit(&mean, "mean", "mean");
    assert!(cost(&report) < 0.01, "{report}");
    assert_eq!(sources_of(&report), ["a", "b"]);
    sandbox.assert_checks_out("mean", "mean");

    assert_eq!(sandbox.json("--store copy commit mean b --meta step=2")["derived_bytes"], 0);
}

#[test]
fn thorough_gc_finds_a_source_that_came_later() {
    let sandbox = Sandbox::new();
    assert!(cost(&sandbox.commit_gguf((&source(), "Q8_0"), "q", "q")) > 0.9);
    let source_size = number(&sandbox.commit(&source(), "source", "source"), "stored_bytes");
    assert_eq!(sandbox.json("gc")["derived_chunks"], 0);
    copy_tree(&sandbox.path("store/packs"), &sandbox.path("old-packs"));

    let before = sandbox.packs_size();
    let report = sandbox.json("gc --thorough");
    assert!(sandbox.packs_size() < source_size * 1.02, "{report}");
    assert_eq!(number(&report, "freed_bytes"), before - sandbox.packs_size());
    assert_eq!(sandbox.json("gc --thorough")["written_bytes"], 0);
    sandbox.assert_checks_out("q", "q");

    // As if that gc had died before it deleted anything.
    copy_tree(&sandbox.path("old-packs"), &sandbox.path("store/packs"));
    sandbox.ok("gc");
    assert!(sandbox.packs_size() < source_size * 1.02);
    sandbox.assert_checks_out("q", "q");
    sandbox.ok("verify");
}

#[test]
fn thorough_gc_derives_only_one_of_two_that_could_each_give_the_other() {
    let (sandbox, turned) = (Sandbox::new(), source().map(Tensor::transposed));
    write_file(&sandbox.path("both/a/model.safetensors"), source().to_safetensors());
    write_file(&sandbox.path("both/b/model.safetensors"), turned.to_safetensors());
    let before = number(&sandbox.json("commit both m"), "stored_bytes");
    for _ in 0..2 {
        sandbox.ok("gc --thorough");
        assert!(sandbox.packs_size() < before * 0.55, "{}", sandbox.packs_size() / before);
        sandbox.assert_checks_out("m", "both");
    }
}

#[test]
fn a_forgotten_source_goes_if_the_derived_file_is_smaller_alone() {
    let sandbox = source_and_quantised();
    sandbox.ok("forget source~0");
    sandbox.ok("gc");
    assert!(sandbox.packs_size() < tree_size(&sandbox.path("q")) as f64);
    assert!(sandbox.stored_share("q") > 0.9);
    sandbox.assert_checks_out("q", "q");
}

#[test]
fn a_forgotten_source_stays_if_that_is_smaller_until_gc_is_thorough() {
    let sandbox = source_and_quantised();
    sandbox.commit_gguf((&source(), "F16"), "f16", "f16");
    let before = sandbox.packs_size();
    sandbox.ok("forget source~0");
    sandbox.ok("gc");
    assert!(sandbox.packs_size() < before * 1.01 && sandbox.stored_share("f16") < 0.02);
    sandbox.assert_checks_out("f16", "f16");

    sandbox.ok("gc --thorough");
    sandbox.assert_stands_alone("f16", "f16");
    assert!(sandbox.stored_share("q") < 0.02);
    sandbox.assert_checks_out("q", "q");
}

#[test]
fn push_sends_a_recipe_where_the_source_is_and_the_file_elsewhere() {
    let sandbox = source_and_quantised();
    let size = tree_size(&sandbox.path("q")) as f64;
    assert!(number(&sandbox.json("push q without"), "transferred_bytes") <= size);
    sandbox.ok("push source with");
    assert!(number(&sandbox.json("push q with"), "transferred_bytes") < size * 0.02);
    sandbox.assert_stands_alone("q --store without", "q");
    sandbox.assert_checks_out("q --store with", "q");
}

#[test]
fn show_says_what_a_checkout_must_read() {
    let sandbox = source_and_quantised();
    let (shown, of_source) = (sandbox.json("show q"), sandbox.json("show source"));
    let (read, own) = (number(&shown, "read_bytes"), number(&shown["files"][0], "stored_bytes"));
    assert!(((read - own) / number(&of_source, "read_bytes") - 1.0).abs() < 0.01, "{shown}");
    assert_eq!(shown["read_bytes"], shown["files"][0]["read_bytes"]);
    sandbox.run("show q").says("for a checkout").says("TO READ");
}

#[test]
fn a_standalone_revision_leans_on_nothing_whatever_gc_and_push_do() {
    let (sandbox, stepped) = (source_and_quantised(), source().stepped(1.0, 2));
    sandbox.commit(&stepped, "stepped", "source");
    for revision in ["source~1", "source", "q"] {
        sandbox.ok(&format!("push {revision} mirror"));
    }
    for (folder, model) in [("q", "q"), ("stepped", "source")] {
        let report = sandbox.json(&format!("commit {folder} {model} --standalone"));
        assert!(report["created"] == true && cost(&report) > 0.6, "{report}");
        assert_eq!(
            sandbox.json(&format!("commit {folder} {model} --standalone"))["stored_bytes"],
            0
        );
        sandbox.ok(&format!("push {model} mirror"));
        sandbox.assert_stands_alone(&format!("{model} --store mirror"), folder);
    }
    for line in ["gc", "gc --thorough"] {
        assert_eq!(sandbox.json(line)["derived_chunks"], 0);
        sandbox.assert_stands_alone("q", "q");
        sandbox.assert_stands_alone("source", "stepped");
    }
    sandbox.run("commit q q --standalone --base source").ends_with(2);
}

#[test]
fn a_standalone_revision_stays_so_when_it_is_thinned_to_its_weights() {
    let (sandbox, mut mixed) = (source_and_quantised(), source().stepped(0.01, 2));
    mixed.tensors.push(Tensor::weights("optimizer.state.0.exp_avg", "F32", &[64, 64], 3));
    for (path, bytes) in mixed.split_among(2, 0) {
        write_file(&sandbox.path(&format!("mixed/{path}")), bytes);
    }
    sandbox.ok("commit mixed source --standalone");
    sandbox.ok("forget source~0 --training-state");
    let shown = sandbox.json("show source");
    let own: f64 =
        shown["files"].as_array().unwrap().iter().map(|it| number(it, "stored_bytes")).sum();
    assert!(shown["standalone"] == true && !shown["replaces"].is_null(), "{shown}");
    assert_eq!(number(&shown, "read_bytes"), own);
}

#[test]
fn damage_to_a_source_names_every_file_that_it_reaches_and_is_healed_with_it() {
    let sandbox = source_and_quantised();
    sandbox.commit_gguf((&source(), "F16"), "f16", "f16");
    let packs = read_tree(&sandbox.path("store/packs"));
    let (name, mut bytes) = packs.into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    bytes[2000] ^= 1;
    let pack = sandbox.path(&format!("store/packs/{name}"));
    std::fs::remove_file(&pack).unwrap();
    write_file(&pack, bytes);

    let report = sandbox.run("verify --json").ends_with(1).json();
    let damaged = report["damaged"].as_array().unwrap().iter();
    let mut models: Vec<_> = damaged.map(|it| it["model"].as_str().unwrap()).collect();
    models.sort_unstable();
    assert_eq!(models, ["f16", "q", "source"], "{report}");
    sandbox.run("checkout q out").says("Q8_0.gguf");
    assert_eq!(sandbox.json("show q")["read_bytes"], Value::Null);

    sandbox.ok("commit source source");
    sandbox.assert_checks_out("q", "q");
}
