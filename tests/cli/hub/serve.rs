//! What `serve` answers, to good requests and bad ones.

use std::fs;

use serde_json::Value;
use shardstore_fixtures::{Model, noise, read_tree, write_file};

use super::mock::{COMMIT, MockHub, README_ID, Reply, SHARD, etag, sandbox_with_repo};
use super::served::Served;
use crate::sandbox::{Ran, Sandbox};

fn commit_of(report: &Value) -> &str {
    &report["revision"].as_str().unwrap()[..40]
}

#[test]
fn tags_main_and_ids_are_revisions_and_new_commits_show_at_once() {
    let sandbox = Sandbox::new();
    let first = sandbox.commit(&Model::new(1, 1, 32), "one", "tiny --tag release/1");
    let served = Served::start(&sandbox, "");
    assert_eq!(served.get("/api/models/tiny").json()["sha"], commit_of(&first));
    let second = sandbox.commit(&Model::new(2, 1, 32), "two", "tiny --meta step=2");

    let expect = |revision: &str, report: &Value, folder: &str| {
        let info = served.get(&format!("/api/models/tiny/revision/{revision}")).json();
        assert_eq!(info["sha"], commit_of(report), "{revision}");
        for (path, bytes) in read_tree(&sandbox.path(folder)) {
            let answer = served.get(&format!("/tiny/resolve/{revision}/{path}"));
            assert_eq!(answer.headers["x-repo-commit"], commit_of(report));
            assert!(answer.bytes() == bytes, "{revision}: {path}");
        }
    };
    for revision in ["release%2F1", commit_of(&first), first["revision"].as_str().unwrap()] {
        expect(revision, &first, "one");
    }
    for revision in ["main", "refs%2Fheads%2Fmain", "step%3D2"] {
        expect(revision, &second, "two");
    }
    let refs = served.get("/api/models/tiny/refs").json();
    assert_eq!(refs["branches"][0]["targetCommit"], commit_of(&second));
    assert_eq!(refs["tags"][0]["ref"], "refs/tags/release/1");

    sandbox.ok("tag tiny~1 main");
    expect("main", &first, "one");
    assert_eq!(served.get("/api/models").json()[0]["id"], "tiny");
    served.stop();
}

#[test]
fn a_tree_lists_one_folder_or_all() {
    let sandbox = sandbox_with_repo();
    sandbox.ok("commit repo org/tiny");
    let served = Served::start(&sandbox, "");
    let paths = |rest: &str| {
        let entries = served.get(&format!("/api/models/org/tiny/tree/main{rest}")).json();
        let paths = entries.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
        Vec::from_iter(paths.filter(|path| path.starts_with("notes")).map(str::to_owned))
    };
    assert_eq!(paths("?recursive=False"), ["notes"]);
    assert_eq!(paths("?recursive=True"), ["notes", "notes/a b#1%.txt", "notes/empty"]);
    assert_eq!(paths("/notes"), ["notes/a b#1%.txt", "notes/empty"]);
}

#[test]
fn files_have_the_hubs_hashes_which_are_worked_out_once() {
    let sandbox = sandbox_with_repo();
    sandbox.ok("commit repo plain");
    MockHub::honest(&sandbox).import(&sandbox, "org/tiny").ends_with(0);
    let served = Served::start(&sandbox, "");
    let etag_of = |model: &str, path: &str| {
        let answer = served.ask("HEAD", &format!("/{model}/resolve/main/{path}"), &[]);
        let size = fs::metadata(sandbox.path("repo").join(path)).unwrap().len();
        assert_eq!(answer.headers["content-length"], size.to_string());
        answer.headers["etag"].trim_matches('"').to_owned()
    };
    let shard = fs::read(sandbox.path("repo").join(SHARD)).unwrap();
    for model in ["org/tiny", "plain", "plain"] {
        assert_eq!(etag_of(model, SHARD), etag(SHARD, &shard));
        assert_eq!(etag_of(model, "README.md"), README_ID);
    }
    assert_eq!(served.metric("", "hashed_bytes_total"), shard.len() as u64 + 6);

    let tree = served.get("/api/models/plain/tree/main?recursive=true").json();
    served.stop();
    let served = Served::start(&sandbox, "");
    assert_eq!(served.get("/api/models/plain/tree/main?recursive=true").json(), tree);
    assert_eq!(served.metric("", "hashed_bytes_total"), 0);
    let imported = served.get(&format!("/org/tiny/resolve/{COMMIT}/README.md"));
    assert_eq!(
        (imported.headers["x-repo-commit"].clone(), imported.text()),
        (COMMIT.into(), "hello\n".into())
    );
}

#[test]
fn a_served_revision_is_imported_and_checked() {
    let (source, copy) = (sandbox_with_repo(), sandbox_with_repo());
    source.ok("commit repo org/tiny");
    let served = Served::start(&source, "");
    let import = || Ran::of(copy.command("import org/tiny --json").env("HF_ENDPOINT", &served.url));

    let listing = served.get("/api/models/org/tiny/tree/main?recursive=true").bytes();
    let tampering = MockHub::start(&source, move |request, reply| {
        if request.is_for_tree() {
            *reply = Reply::new(200, listing.clone());
        } else if request.is_for_shard() {
            reply.body[5000] ^= 1;
        }
    });
    tampering.import(&copy, "org/tiny").ends_with(1).says(SHARD).says("does not match");

    assert_eq!(import().ends_with(0).json()["created"], true);
    copy.assert_checks_out("org/tiny", "repo");
    assert_eq!(import().ends_with(0).json()["downloaded_bytes"], 0);
}

#[test]
fn ranges_are_cut_to_the_file_or_refused() {
    let sandbox = Sandbox::new();
    let (bytes, size) = (noise(1, 3_000_000), 3_000_000);
    write_file(&sandbox.path("data"), &bytes);
    sandbox.ok("commit data tiny");
    let served = Served::start(&sandbox, "");
    let get = |headers: &[&str]| served.ask("GET", "/tiny/resolve/main/data", headers);
    for (asked, part) in
        [("0-7", 0..8), ("77-", 77..size), ("-5", size - 5..size), ("9-9999999", 9..size)]
    {
        let answer = get(&[&format!("Range: bytes={asked}")]);
        let expected = format!("bytes {}-{}/{size}", part.start, part.end - 1);
        assert_eq!((answer.status, &answer.headers["content-range"]), (206, &expected));
        assert!(answer.bytes() == bytes[part], "{asked}");
    }
    for asked in ["3000000-", "9-2", "-0", "x-y", "é"] {
        let answer = get(&[&format!("Range: bytes={asked}")]);
        assert_eq!((answer.status, &*answer.headers["content-range"]), (416, "bytes */3000000"));
    }
    assert_eq!(get(&["Range: bytes=77-", "If-Range: \"older\""]).status, 200);
}

#[test]
fn unknown_names_and_escaping_paths_get_the_right_4xx() {
    let sandbox = sandbox_with_repo();
    let forgotten = sandbox.commit(&Model::new(2, 1, 32), "old", "org/tiny");
    let latest = sandbox.json("commit repo org/tiny");
    sandbox.ok("forget org/tiny~1");
    let served = Served::start(&sandbox, "");
    for (target, code) in [
        ("/api/models/org/nope", "RepoNotFound"),
        ("/api/models/.hidden/refs", "RepoNotFound"),
        ("/nope/resolve/main/config.json", "RepoNotFound"),
        ("/api/models/org/tiny/revision/v9", "RevisionNotFound"),
        ("/api/models/org/tiny/revision/main~x", "RevisionNotFound"),
        (&format!("/api/models/org/tiny/tree/{}", commit_of(&forgotten)), "RevisionNotFound"),
        ("/org/tiny/resolve/%0D%0AEvil:%20%C3%A9/config.json", "RevisionNotFound"),
        ("/api/models/org/tiny/tree/main/additional_chat_templates", "EntryNotFound"),
        ("/org/tiny/resolve/main/notes", "EntryNotFound"),
    ] {
        let answer = served.get(target);
        assert_eq!((answer.status, &*answer.headers["x-error-code"]), (404, code), "{target}");
        assert!(!answer.headers.keys().any(|name| name.eq_ignore_ascii_case("evil")));
        if code == "EntryNotFound" {
            assert_eq!(answer.headers["x-repo-commit"], commit_of(&latest));
        }
    }
    for path in
        ["../../config", "%2e%2e/config", "..%2F..%2Fconfig", "%2Fconfig", "a//b", "%00", "%FF"]
    {
        assert_eq!(served.get(&format!("/org/tiny/resolve/main/{path}")).status, 400, "{path}");
    }
    assert_eq!(served.get("/api/models/../refs").status, 400);
    assert_eq!(served.get("/config").status, 404);
    for method in ["POST", "PUT", "DELETE"] {
        served.ask(method, "/api/models/org/tiny", &[]).refuses(405, "only GET,HEAD");
        served.ask(method, "/api/repos/move", &[]).refuses(404, "lacks that part of the Hub");
    }
    assert_eq!(served.stop().stderr, "");
}

#[test]
fn damage_cuts_the_connection_until_a_commit_heals_it() {
    let sandbox = Sandbox::new();
    let bytes = noise(1, 4_000_000);
    write_file(&sandbox.path("data"), &bytes);
    sandbox.ok("commit data tiny");
    let packs = read_tree(&sandbox.path("store/packs"));
    let (name, mut pack) = packs.into_iter().max_by_key(|(_, pack)| pack.len()).unwrap();
    pack[3_000_000] ^= 1;
    let location = sandbox.path("store/packs").join(name);
    fs::remove_file(&location).unwrap();
    write_file(&location, pack);

    let served = Served::start(&sandbox, "");
    let answer = served.get("/tiny/resolve/main/data");
    assert_eq!((answer.status, &*answer.headers["content-length"]), (200, "4000000"));
    let got = answer.bytes();
    assert!(got.len() < 3_000_000 && bytes.starts_with(&got));
    let resumed = served.ask("GET", "/tiny/resolve/main/data", &["Range: bytes=2500000-"]);
    assert_eq!((resumed.status, resumed.headers.get("x-error-code")), (500, None));

    sandbox.ok("commit data tiny");
    assert!(served.get("/tiny/resolve/main/data").bytes() == bytes);
    served.stop().says("data is damaged");
}

#[test]
fn a_token_guards_every_route() {
    let sandbox = sandbox_with_repo();
    sandbox.ok("commit repo org/tiny");
    write_file(&sandbox.path("token"), "s3cret\r\n");
    let served = Served::start(&sandbox, "--token-file token");
    for target in ["/api/models", "/api/models/org/tiny", "/org/tiny/resolve/main/README.md"] {
        let status = |header: &str| served.ask("GET", target, &[header]).status;
        assert_eq!(served.get(target).status, 401);
        assert_eq!(status("Authorization: Bearer s3cre"), 401);
        assert_eq!(status("Authorization: Bearer s3cret"), 200);
    }
}

#[test]
fn it_does_not_start_exposed_or_without_a_store_or_port() {
    let sandbox = sandbox_with_repo();
    sandbox.run("serve --listen 127.0.0.1:0").ends_with(2).says("there is no store");
    sandbox.run("serve --listen 0.0.0.0:0").ends_with(2).says("--allow-anonymous");
    sandbox.ok("commit repo org/tiny");
    let mut blank_token = sandbox.command("serve --listen 127.0.0.1:0");
    Ran::of(blank_token.env("SHARDSTORE_SERVE_TOKEN", "")).ends_with(2).says("token");
    let served = Served::start(&sandbox, "");
    for address in [&served.url["http://".len()..], "8080"] {
        sandbox.run(&format!("serve --listen {address}")).ends_with(2).says("cannot listen on");
    }
}
