//! What `import` fetches, skips and records.

use std::fs;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use shardstore_fixtures::{read_tree, tree_size, write_file};

use super::mock::{COMMIT, MockHub, Reply, SHARD, assert_no_revision, sandbox_with_repo};
use crate::sandbox::{Ran, end_of};

const DOWNLOADS: &str = "home/.cache/shardstore/downloads";

#[test]
fn an_import_checks_out_equal_and_a_second_moves_nothing() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::honest(&sandbox);
    let first = hub.import(&sandbox, "org/tiny --tag v1 --json").ends_with(0).json();
    assert_eq!(first["downloaded_bytes"], tree_size(&sandbox.path("repo")));
    assert_eq!((&first["commit"], &first["created"]), (&COMMIT.into(), &true.into()));
    assert!(hub.take_requests()[2].target.ends_with("/model.safetensors.index.json"));
    sandbox.assert_checks_out("org/tiny@v1", "repo");
    sandbox.assert_checks_out(&format!("org/tiny@hub.commit={COMMIT}"), "repo");
    assert_eq!(sandbox.json("log org/tiny")[0]["meta"]["hub.repo"], "org/tiny");
    assert_eq!(fs::read_dir(sandbox.path(DOWNLOADS)).unwrap().count(), 0);

    let second = hub.import(&sandbox, "org/tiny --json").ends_with(0).json();
    assert_eq!((&second["revision"], &second["created"]), (&first["revision"], &false.into()));
    assert_eq!((&second["downloaded_bytes"], &second["stored_bytes"]), (&0.into(), &0.into()));
    hub.import(&sandbox, "org/tiny --as copy --revision refs/pr/1").ends_with(0);
    assert_eq!(hub.take_downloads(), [""; 0]);
    sandbox.assert_checks_out("copy", "repo");
}

#[test]
fn files_from_a_plain_commit_are_hashed_and_only_the_changed_one_is_fetched() {
    let sandbox = sandbox_with_repo();
    sandbox.ok("commit repo org/tiny");
    let shard = sandbox.path("repo").join(SHARD);
    let mut bytes = fs::read(&shard).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    write_file(&shard, bytes);
    let hub = MockHub::honest(&sandbox);
    hub.import(&sandbox, "org/tiny").ends_with(0);
    assert_eq!(hub.take_downloads(), [SHARD]);
    sandbox.assert_checks_out("org/tiny", "repo");
}

#[test]
fn files_whose_packs_are_gone_are_fetched_again() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::honest(&sandbox);
    hub.import(&sandbox, "org/tiny").ends_with(0);
    fs::remove_dir_all(sandbox.path("store/packs")).unwrap();
    hub.import(&sandbox, "org/tiny").ends_with(0);
    sandbox.assert_checks_out("org/tiny", "repo");
}

#[test]
fn patterns_pick_files_and_half_a_model_is_refused_before_its_weights_move() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::honest(&sandbox);
    hub.import(&sandbox, "org/tiny --include *.onnx").ends_with(2).says("no file of org/tiny");
    hub.import(&sandbox, &format!("org/tiny --exclude {SHARD}")).ends_with(1).says(SHARD);
    assert_eq!(hub.take_downloads(), ["model.safetensors.index.json"]);
    assert_no_revision(&sandbox);

    hub.import(&sandbox, "org/tiny --include model* --include *.json --exclude tokenizer.json")
        .ends_with(0)
        .says("left out README.md");
    sandbox.ok("checkout org/tiny copy");
    let mut expected = read_tree(&sandbox.path("repo"));
    expected.retain(|path, _| path.starts_with("model") || path == "config.json");
    assert!(read_tree(&sandbox.path("copy")) == expected);
}

#[test]
fn shards_come_side_by_side_and_only_a_few_are_on_disk() {
    let sandbox = sandbox_with_repo();
    let (downloads, seen) = (sandbox.path(DOWNLOADS), Arc::new(AtomicUsize::new(0)));
    let (most_files, (arrive, arrival)) = (seen.clone(), mpsc::channel());
    let arrival = Mutex::new(arrival);
    let hub = MockHub::start(&sandbox, move |request, reply| {
        if request.target.ends_with(".safetensors") {
            let spools = fs::read_dir(&downloads).unwrap().flatten();
            let files = spools.filter_map(|it| fs::read_dir(it.path()).ok()).flatten().flatten();
            most_files.fetch_max(files.filter(|it| it.file_name() != "lock").count(), SeqCst);
        }
        // The first shard is held back until the second has been asked for.
        if request.is_for_shard() {
            arrive.send(()).unwrap();
        } else if request.target.contains("model-00001-")
            && arrival.lock().unwrap().recv_timeout(Duration::from_secs(60)).is_err()
        {
            *reply = Reply::new(400, "");
        }
    });
    hub.import(&sandbox, "org/tiny --downloads 2").ends_with(0);
    assert!((2..=3).contains(&seen.load(SeqCst)), "{seen:?} files were on disk");
}

#[test]
fn a_failed_import_goes_on_from_the_files_that_it_stored() {
    let sandbox = sandbox_with_repo();
    let is_mended = AtomicBool::new(false);
    let hub = MockHub::start(&sandbox, move |request, reply| {
        if request.target.contains("model-00006-") && !is_mended.swap(true, SeqCst) {
            *reply = Reply::new(404, "");
        }
    });
    hub.import(&sandbox, "org/tiny --downloads 1").ends_with(2).says("model-00006-");
    assert_no_revision(&sandbox);
    hub.take_requests();
    hub.import(&sandbox, "org/tiny").ends_with(0);
    let shards = hub.take_downloads().into_iter().filter(|path| path.ends_with(".safetensors"));
    assert_eq!(Vec::from_iter(shards), ["model-00006-of-00006.safetensors"]);
    sandbox.assert_checks_out("org/tiny", "repo");
}

#[test]
fn a_stopped_or_killed_import_leaves_no_revision_and_no_downloads() {
    for signal in [Signal::INT, Signal::KILL] {
        let sandbox = sandbox_with_repo();
        let (arrive, arrival) = mpsc::channel();
        let hub = MockHub::start(&sandbox, move |request, reply| {
            if request.is_for_shard() && request.attempt == 0 {
                *reply = Reply::new(429, "").with("Retry-After", "600");
                arrive.send(()).unwrap();
            }
        });
        let child = hub.command(&sandbox, "org/tiny").stderr(Stdio::piped()).spawn().unwrap();
        arrival.recv_timeout(Duration::from_secs(60)).unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        let ran = end_of(child);
        if signal == Signal::INT {
            ran.ends_with(2).says("interrupted");
        }
        assert_no_revision(&sandbox);
        hub.import(&sandbox, "org/tiny").ends_with(0);
        sandbox.assert_checks_out("org/tiny", "repo");
        assert_eq!(fs::read_dir(sandbox.path(DOWNLOADS)).unwrap().count(), 0);
    }
}

#[test]
fn the_saved_token_and_a_proxy_are_used() {
    let sandbox = sandbox_with_repo();
    let (hub, proxy) = (MockHub::honest(&sandbox), MockHub::honest(&sandbox));
    write_file(&sandbox.path("home/.cache/huggingface/token"), "\u{feff}hf_saved\r\n");
    Ran::of(hub.command(&sandbox, "org/tiny").env("http_proxy", &proxy.url)).ends_with(0);
    assert!(hub.take_requests().is_empty());
    let requests = proxy.take_requests();
    assert!(requests[0].target.starts_with(&hub.url));
    assert!(requests.iter().all(|request| request.headers["authorization"] == "Bearer hf_saved"));
}

#[test]
fn bad_names_and_settings_are_refused_before_any_request() {
    let sandbox = sandbox_with_repo();
    let hub = MockHub::honest(&sandbox);
    for repo in ["../tiny", "org/tiny@v1", "a/b/c", &format!("{}/org/tiny", hub.url)] {
        hub.import(&sandbox, repo).ends_with(2).says("must look like `org/name`");
    }
    hub.import(&sandbox, "org/tiny --revision ..").ends_with(2).says("branch, tag or commit");
    let with = |name, value| Ran::of(hub.command(&sandbox, "org/tiny").env(name, value));
    with("HF_HUB_OFFLINE", "1").ends_with(2).says("--from-cache");
    with("HF_ENDPOINT", "no address").ends_with(2).says("HF_ENDPOINT");
    assert!(!with("HF_TOKEN", "hf_two words").ends_with(2).says("token").stderr.contains("hf_two"));
    assert!(hub.take_requests().is_empty());
}
