//! `import --from-cache --all`, partial snapshots, and `checkout --to-cache`.

use std::fs;

use serde_json::{Value, json};
use shardstore_fixtures::{Model, Tree, read_tree, write_file};

use super::from_cache::{CACHE, REPO, cache_snapshot, fill_cache};
use super::mock::{COMMIT, SHARD, assert_no_revision, sandbox_with_repo};
use crate::sandbox::Sandbox;

const IMPORT_ALL: &str = "import --from-cache --all";

fn commit(digit: char) -> String {
    digit.to_string().repeat(40)
}

fn repo_without(sandbox: &Sandbox, is_left_out: impl Fn(&str) -> bool) -> Tree {
    read_tree(&sandbox.path("repo")).into_iter().filter(|(path, _)| !is_left_out(path)).collect()
}

fn latest_commit(sandbox: &Sandbox) -> Value {
    sandbox.json("show org/tiny")["meta"]["hub.commit"].clone()
}

fn snapshots(report: &Value) -> &[Value] {
    report["snapshots"].as_array().unwrap()
}

#[test]
fn a_whole_cache_goes_in_and_comes_back() {
    let sandbox = sandbox_with_repo();
    let (cache, repo) = (sandbox.path(CACHE), sandbox.path(REPO));
    fill_cache(&sandbox);
    Model::new(1, 5, 64).stepped(1.0, 2).save(&sandbox.path("old"), 2);
    cache_snapshot(&repo, &commit('a'), "refs/pr/1", read_tree(&sandbox.path("old")));
    cache_snapshot(&repo, &commit('b'), "v2", repo_without(&sandbox, |it| it != "config.json"));
    cache_snapshot(&repo, &commit('c'), "v3", repo_without(&sandbox, |it| it == SHARD));
    cache_snapshot(&cache.join("models--bare"), COMMIT, "main", read_tree(&sandbox.path("old")));
    fs::create_dir_all(cache.join("datasets--org--words")).unwrap();
    let before = read_tree(&cache);

    let report = sandbox.json(IMPORT_ALL);
    assert_eq!(report["left_out"], json!(["datasets--org--words"]));
    let mut models =
        Vec::from_iter(snapshots(&report).iter().map(|it| it["model"].as_str().unwrap()));
    models.sort();
    assert_eq!(models, ["bare", "org/tiny", "org/tiny", "org/tiny+partial", "org/tiny+partial"]);
    sandbox.assert_checks_out("org/tiny", "repo");
    assert!(snapshots(&sandbox.json(IMPORT_ALL)).iter().all(|it| it["created"] == false));
    assert!(read_tree(&cache) == before);

    fs::remove_dir_all(&cache).unwrap();
    for snapshot in snapshots(&report) {
        let [model, id] = ["model", "revision"].map(|key| snapshot[key].as_str().unwrap());
        sandbox.ok(&format!("checkout {model}@{id} --to-cache"));
    }
    fs::remove_dir_all(cache.join(".locks")).unwrap();
    assert!(read_tree(&cache) == before);
    assert_eq!(sandbox.json("checkout org/tiny --to-cache")["written_files"], 0);
}

#[test]
fn main_stays_the_latest_when_an_old_snapshot_comes_late() {
    let sandbox = sandbox_with_repo();
    fill_cache(&sandbox);
    sandbox.ok(IMPORT_ALL);
    cache_snapshot(&sandbox.path(REPO), &commit('a'), "v1", repo_without(&sandbox, |_| false));
    sandbox.run("import org/tiny --from-cache --all").ends_with(0).says("2 of 2 snapshots");
    assert_eq!(latest_commit(&sandbox), COMMIT);
    assert_eq!(sandbox.json("show org/tiny~1")["meta"]["hub.refs"], "v1");
    assert!(!sandbox.ok(&format!("{IMPORT_ALL} --exclude notes")).contains("hf cache rm"));
}

#[test]
fn a_partial_snapshot_is_never_the_latest() {
    let sandbox = sandbox_with_repo();
    let import = |digit, is_left_out: fn(&str) -> bool| {
        let files = repo_without(&sandbox, is_left_out);
        cache_snapshot(&sandbox.path(REPO), &commit(digit), "main", files);
        sandbox.run("import org/tiny --from-cache --allow-broken").ends_with(0)
    };
    import('a', |path| path != "config.json").says("lacks the weights").says("org/tiny+partial");
    assert_no_revision(&sandbox);

    import('b', |_| false);
    import('c', |path| path == SHARD).says(&format!("lacks {SHARD}"));
    import('d', |path| path == "tokenizer.json").says("lacks tokenizer.json");
    assert_eq!(latest_commit(&sandbox), commit('b'));

    // No loader misses a card, and a file that the commit does not have cannot be missing.
    import('e', |path| path == "README.md");
    assert_eq!(latest_commit(&sandbox), commit('e'));
    write_file(&sandbox.path(&format!("{REPO}/.no_exist/{}/tokenizer.json", commit('f'))), "");
    import('f', |path| path == "tokenizer.json");
    assert_eq!(latest_commit(&sandbox), commit('f'));
}

#[test]
fn neither_training_state_nor_one_part_of_a_pipeline_is_the_model() {
    let sandbox = Sandbox::new();
    let weights = Model::new(1, 1, 8).to_safetensors();
    let (unet, vae) = ("unet/model.safetensors", "vae/model.safetensors");
    let listing = json!({ "files": { "model_index.json": {}, unet: {}, vae: {} } });
    let cases: [(_, &[&str], _, _); 4] = [
        ('a', &["config.json", "training_args.bin"], false, "lacks the weights"),
        ('b', &[vae], false, "top folder"),
        ('c', &[vae], true, "lacks model_index.json"),
        ('d', &[vae, "model_index.json"], true, "the weights in unet/"),
    ];
    for (digit, paths, is_listed, lacks) in cases {
        let bytes = |path| if path == vae { weights.clone() } else { br#"{"unet": []}"#.to_vec() };
        let files = paths.iter().map(|&path| (path.to_owned(), bytes(path))).collect();
        cache_snapshot(&sandbox.path(REPO), &commit(digit), "main", files);
        if is_listed {
            let path = format!("{REPO}/trees/{}.json", commit(digit));
            write_file(&sandbox.path(&path), listing.to_string());
        }
        sandbox.run("import org/tiny --from-cache --allow-broken").ends_with(0).says(lacks);
    }
    assert_no_revision(&sandbox);
}

#[test]
fn a_partial_snapshot_does_not_displace_a_commit() {
    let sandbox = sandbox_with_repo();
    fill_cache(&sandbox);
    write_file(&sandbox.path("repo/merges.txt"), "a b");
    sandbox.ok("commit repo org/tiny");
    sandbox.run(IMPORT_ALL).ends_with(0).says("org/tiny+partial");
    sandbox.assert_checks_out("org/tiny", "repo");

    assert_eq!(sandbox.json("checkout org/tiny --to-cache --include *.json")["refs"], json!([]));
    assert_eq!(sandbox.json("checkout org/tiny --to-cache")["refs"], json!(["main"]));
}

#[test]
fn one_rotten_snapshot_does_not_stop_the_others() {
    let sandbox = sandbox_with_repo();
    sandbox.run(IMPORT_ALL).ends_with(2).says("no snapshot of any model");
    let other = sandbox.path(CACHE).join("models--zoo");
    cache_snapshot(&other, COMMIT, "main", repo_without(&sandbox, |_| false));
    let shard = fill_cache(&sandbox).join(SHARD);
    sandbox.ok(IMPORT_ALL);

    fs::write(&shard, "rotten").unwrap();
    let ran = sandbox.run(&format!("{IMPORT_ALL} --json")).ends_with(1).says(SHARD);
    assert_eq!(ran.json()["failed"][0]["code"], "hash_mismatch");
    assert_eq!(snapshots(&ran.json())[0]["model"], "zoo");
    assert_eq!(sandbox.json("checkout org/tiny --to-cache")["written_files"], 1);
    sandbox.ok(IMPORT_ALL);
}

#[test]
fn a_committed_revision_gets_its_tags_and_spares_other_peoples_files() {
    let sandbox = Sandbox::new();
    let model = Model::new(1, 2, 16);
    sandbox.commit(&model, "one", "org/tiny --tag v1");
    sandbox.commit(&model.stepped(1.0, 2), "two", "org/tiny");
    let latest = sandbox.json("checkout org/tiny --to-cache");
    let tagged = sandbox.json("checkout org/tiny@v1 --to-cache");
    assert_eq!((&latest["refs"], &tagged["refs"]), (&json!(["main"]), &json!(["v1"])));
    let main = fs::read_to_string(sandbox.path(REPO).join("refs/main")).unwrap();
    let snapshot = sandbox.path(REPO).join("snapshots").join(main);
    assert!(read_tree(&snapshot) == read_tree(&sandbox.path("two")));

    fs::remove_file(snapshot.join("config.json")).unwrap();
    fs::write(snapshot.join("config.json"), "edited").unwrap();
    sandbox.run("checkout org/tiny --to-cache").ends_with(2).says("config.json").says("--force");
    assert_eq!(fs::read(snapshot.join("config.json")).unwrap(), b"edited");
    sandbox.ok("checkout org/tiny --to-cache --force");
    assert!(read_tree(&snapshot) == read_tree(&sandbox.path("two")));

    sandbox.ok("commit one odd --meta hub.repo=org/tiny --meta hub.commit=../../x");
    sandbox.run("checkout odd --to-cache").ends_with(2).says("hub.commit");
}
