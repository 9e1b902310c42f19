//! `serve --upstream`, before a mock Hub or a second server.

use std::sync::{Arc, Mutex};

use serde_json::json;
use shardstore_fixtures::{Model, read_tree, tree_size};

use super::mock::{COMMIT, MockHub, Reply, SHARD, etag, sandbox_with_repo};
use super::served::Served;
use super::uploads::{commit, serve, small};
use crate::sandbox::Sandbox;

#[test]
fn eight_clients_cause_one_download_which_outlasts_the_upstream() {
    let (source, cache) = (sandbox_with_repo(), Sandbox::new());
    let report = source.json("commit repo org/tiny");
    let upstream = Served::start(&source, "--access-log log");
    let served = Served::start(&cache, &format!("--upstream {}", upstream.url));
    let mut files = read_tree(&source.path("repo"));
    files.retain(|path, _| !path.starts_with("notes"));
    let download = || {
        for (path, bytes) in &files {
            let answer = served.get(&format!("/org/tiny/resolve/main/{path}"));
            assert_eq!(answer.headers["x-repo-commit"], report["revision"].as_str().unwrap()[..40]);
            assert!(answer.bytes() == *bytes, "{path}");
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(download)));
    upstream.stop();
    let log = std::fs::read_to_string(source.path("log")).unwrap();
    let log = log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let downloads = log.filter(|it| it["path"].as_str().unwrap().contains("/resolve/"));
    let sent: u64 = downloads.map(|it| it["bytes"].as_u64().unwrap()).sum();
    assert_eq!(sent, tree_size(&source.path("repo")));

    download();
    assert_eq!(served.metric("", "fetches_total"), 1);
    served.get("/api/models/org/other").refuses(502, "must be fetched");
    cache.assert_checks_out("org/tiny", source.path("repo").to_str().unwrap());
}

#[test]
fn another_revision_does_not_become_main_and_own_models_gain_none() {
    let (source, cache) = (Sandbox::new(), Sandbox::new());
    source.commit(&Model::new(4, 1, 32), "older", "tiny --tag v0");
    for model in ["tiny", "own"] {
        source.commit(&Model::new(1, 1, 32), "old", &format!("{model} --tag v1"));
    }
    source.commit(&Model::new(2, 1, 32), "new", "tiny");
    cache.commit(&Model::new(3, 1, 32), "own", "own");
    let upstream = Served::start(&source, "");
    let served = Served::start(&cache, &format!("--upstream {}", upstream.url));
    assert_eq!(served.get("/api/models/tiny/refs").json()["branches"][0]["name"], "main");
    for (revision, folder) in [("v1", "old"), ("main", "new"), ("v0", "older"), ("main", "new")] {
        let (path, bytes) = (read_tree(&source.path(folder)).into_iter())
            .find(|(path, _)| path.ends_with(".safetensors"))
            .unwrap();
        assert!(served.get(&format!("/tiny/resolve/{revision}/{path}")).bytes() == bytes);
    }
    assert_eq!(served.metric("", "fetches_total"), 3);
    cache.assert_checks_out("tiny", source.path("new").to_str().unwrap());
    for (target, code) in [
        ("own/revision/v1", "RevisionNotFound"),
        ("tiny/revision/v9", "RevisionNotFound"),
        ("org/none", "RepoNotFound"),
    ] {
        assert_eq!(served.get(&format!("/api/models/{target}")).headers["x-error-code"], code);
    }
}

#[test]
fn what_takes_the_servers_token_is_only_for_those_who_may_borrow_it() {
    let mut sandbox = sandbox_with_repo();
    // The files are in the store already, and the gated repo's listing gives their hashes.
    MockHub::honest(&sandbox).import(&sandbox, "org/tiny --as b/held").ends_with(0);
    let hub = MockHub::start(&sandbox, |request, reply| {
        let is_allowed = request.headers.get("authorization").is_some_and(|it| it == "Bearer up");
        if request.target.contains("/resolve/") && !is_allowed {
            *reply = Reply::new(401, "").with("X-Error-Code", "GatedRepo");
        }
    });
    sandbox.variables.insert("HF_TOKEN", "up".into());
    let served = serve(&sandbox, &format!("--upstream {} --allow-anonymous", hub.url));
    let get = |token, revision| {
        served.send(token, &format!("GET /org/tiny/resolve/{revision}/{SHARD}"), "")
    };
    let assert_refused = || {
        for (token, revision) in [("eve-key", "main"), ("", "main"), ("eve-key", COMMIT)] {
            get(token, revision).refuses(403, "gated");
        }
        assert_eq!(served.send("eve-key", "GET /api/models?search=tiny", "").json(), json!([]));
        assert!(hub.take_requests().iter().all(|it| !it.headers.contains_key("authorization")));
        get("ann-key", "main").refuses(404, "no model");
        assert!(hub.take_requests().is_empty());
    };
    assert_refused();
    served.send("lee-key", "GET /api/models/org/tiny", "").json();
    hub.take_requests();
    assert_refused();
    assert!(
        get("lee-key", "main").bytes() == std::fs::read(sandbox.path("repo").join(SHARD)).unwrap()
    );
    assert!(hub.take_downloads().contains(&SHARD.to_owned()));
    assert_refused();

    std::fs::write(sandbox.path("all"), "max max-key write").unwrap();
    let later = Served::start(&sandbox, "--tokens all --allow-uploads");
    later.send("max-key", "GET /api/models/org/tiny", "").refuses(404, "no model");
    commit(&later, "max-key", "org/tiny", &[small("f", "")]).refuses(403, "may not write");
}

#[test]
fn a_listing_answers_at_once_and_wrong_bytes_never_pass() {
    let sandbox = sandbox_with_repo();
    let gate = Arc::new(Mutex::new(()));
    let waiting = gate.clone();
    let hub = MockHub::start(&sandbox, move |request, reply| {
        // The first request for a shard may only ask whether it can be had.
        if request.is_for_shard() && request.attempt > 0 {
            drop(waiting.lock());
        }
        if request.is_for_shard() {
            reply.body[5000] ^= 1;
        }
    });
    let (served, closed) =
        (Served::start(&sandbox, &format!("--upstream {}", hub.url)), gate.lock());
    let target = format!("/org/tiny/resolve/main/{SHARD}");
    let shard = std::fs::read(sandbox.path("repo").join(SHARD)).unwrap();
    let head = served.ask("HEAD", &target, &[]);
    assert_eq!(head.headers["etag"].trim_matches('"'), etag(SHARD, &shard));
    drop(closed);
    served.get(&target).refuses(502, "does not match");
    sandbox.run("resolve org/tiny").ends_with(2);
    served.stop().says("cannot fetch org/tiny");

    let limited = Served::start(&sandbox, &format!("--upstream {} --max-fetch-size 1kB", hub.url));
    limited.get(&target).refuses(403, "--max-fetch-size");
    sandbox.run("serve --upstream hub.example").ends_with(2).says("https://");
    sandbox
        .run(&format!("serve --upstream {}", hub.url.replace("//", "//x:y@")))
        .ends_with(2)
        .says("no user");
}

#[test]
fn a_probe_that_fails_makes_nothing_public() {
    let mut sandbox = sandbox_with_repo();
    let hub = MockHub::start(&sandbox, |request, reply| {
        if request.target.contains("/resolve/") && !request.headers.contains_key("authorization") {
            *reply = Reply::new(if request.attempt == 0 { 401 } else { 503 }, "");
        }
    });
    sandbox.variables.insert("HF_TOKEN", "up".into());
    let served = serve(&sandbox, &format!("--upstream {}", hub.url));
    let line = format!("GET /org/tiny/resolve/main/{SHARD}");
    assert_eq!(served.send("lee-key", &line, "").status, 200);
    served.send("eve-key", &line, "").refuses(502, "503");
    assert_eq!(sandbox.json("log org/tiny").as_array().unwrap().len(), 1);
}

#[test]
fn an_upload_does_not_hide_the_files_that_the_upstream_has_shown() {
    let (source, cache) = (sandbox_with_repo(), Sandbox::new());
    source.ok("commit repo a/m");
    let upstream = Served::start(&source, "");
    let served = serve(&cache, &format!("--upstream {}", upstream.url));
    let upload = || commit(&served, "ann-key", "a/m", &[small("README.md", "ours")]);
    served.send("ann-key", "GET /api/models/a/m", "").json();
    upload().refuses(409, "would hide its files");
    served.send("ann-key", "GET /a/m/resolve/main/README.md", "").bytes();
    upload().json();
    assert_eq!(cache.json("show a/m")["bytes"], tree_size(&source.path("repo")) - 2);
}
