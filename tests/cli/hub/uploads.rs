//! Uploads, request by request. `tests/hub_clients` has the real clients, and with them Xet.

use std::io::Write;

use serde_json::{Value, json};
use shardstore_fixtures::{Model, noise, read_tree, write_file};

use super::mock::etag;
use super::served::{Answer, Served};
use crate::sandbox::Sandbox;

const TOKENS: &str = "ann ann-key write a/\nbob bob-key write b\neve eve-key read\n\
                      lee lee-key read,upstream\n";

pub fn serve(sandbox: &Sandbox, flags: &str) -> Served {
    write_file(&sandbox.path("tokens"), TOKENS);
    Served::start(
        sandbox,
        &format!("--tokens tokens --allow-uploads --staging-dir staging {flags}"),
    )
}

pub fn sha256(bytes: &[u8]) -> String {
    etag(".safetensors", bytes)
}

/// The address to which the server wants these bytes, if it does.
pub fn offer(served: &Served, token: &str, model: &str, bytes: &[u8]) -> Option<String> {
    let objects = json!([{ "oid": sha256(bytes), "size": bytes.len() }]);
    let batch = json!({ "operation": "upload", "objects": objects }).to_string();
    let answer = served.send(token, &format!("POST /{model}.git/info/lfs/objects/batch"), batch);
    answer.json()["objects"][0]["actions"]["upload"]["href"].as_str().map(Into::into)
}

pub fn large(path: &str, bytes: &[u8]) -> Value {
    json!({ "key": "lfsFile", "value": { "path": path, "oid": sha256(bytes) } })
}

pub fn small(path: &str, text: &str) -> Value {
    json!({ "key": "file", "value": { "path": path, "content": text } })
}

pub fn commit(served: &Served, token: &str, model: &str, lines: &[Value]) -> Answer {
    let lines: String = lines.iter().map(|line| format!("{line}\n")).collect();
    served.send(token, &format!("POST /api/models/{model}/commit/main"), lines)
}

fn send_ahead(served: &Served, bytes: &[u8]) {
    let address = offer(served, "ann-key", "a/m", bytes).unwrap();
    served.send("", &format!("PUT {address}"), bytes).json();
}

fn staged_bytes(sandbox: &Sandbox) -> usize {
    read_tree(&sandbox.path("staging")).values().map(Vec::len).sum()
}

#[test]
fn a_commit_builds_on_the_last_and_names_its_author() {
    let sandbox = Sandbox::new();
    let (served, weights) = (serve(&sandbox, ""), Model::new(1, 1, 32).to_safetensors());
    let post = |lines: &[Value]| commit(&served, "ann-key", "a/m", lines);
    let header = |parent: &Value| json!({ "key": "header", "value": { "summary": "Move", "parentCommit": parent } });
    let delete = |key: &str, path: &str| json!({ "key": key, "value": { "path": path } });
    send_ahead(&served, &weights);
    let first = post(&[large("old/w.safetensors", &weights), small("kept", "1")]).json();
    assert_eq!((offer(&served, "ann-key", "a/m", &weights), staged_bytes(&sandbox)), (None, 0));

    let copy = large("model.safetensors", &weights);
    let moved = [header(&first["commitOid"]), copy, delete("deletedFolder", "old/")];
    let second = post(&moved).json();
    post(&moved).refuses(412, "`main` is at");
    assert_eq!(post(&[header(&Value::Null), small("kept", "1")]).json(), second);
    write_file(&sandbox.path("expected/model.safetensors"), &weights);
    write_file(&sandbox.path("expected/kept"), "1");
    sandbox.assert_checks_out("a/m", "expected");
    let log = sandbox.json("log a/m");
    assert_eq!((&log[0]["author"], &log[0]["message"]), (&json!("ann"), &json!("Move")));
    assert_eq!(log.as_array().unwrap().len(), 2);

    post(&[delete("deletedFile", "none")]).refuses(404, "no `none` to delete");
    post(&[small("kept/below", "")]).refuses(400, "a file and a folder");
    post(&[json!({ "key": "other" })]).refuses(400, "not the JSON");
    for path in ["../up", "/root", "a/.git/config", &"x".repeat(300)] {
        post(&[small(path, "")]).refuses(400, "must be relative");
    }
    served.send("ann-key", "POST /api/models/a/m/commit/dev", "").refuses(400, "only the branch");
    sandbox.ok("tag a/m main");
    post(&[small("kept", "2")]).refuses(409, "a tag named `main`");
    assert!(!served.stop().stderr.contains("warning"));
}

#[test]
fn commits_at_the_same_time_lose_no_file() {
    let sandbox = Sandbox::new();
    let served = &serve(&sandbox, "");
    std::thread::scope(|scope| {
        for name in ["1", "2", "3", "4"] {
            scope.spawn(move || commit(served, "ann-key", "a/m", &[small(name, name)]).json());
        }
    });
    assert_eq!(sandbox.json("show a/m")["files"].as_array().unwrap().len(), 4);
}

#[test]
fn an_upload_that_is_cut_wrong_broken_or_too_large_leaves_nothing() {
    let sandbox = Sandbox::new();
    let served = serve(&sandbox, "--max-upload-size 1MB");
    let (weights, before) =
        (Model::new(1, 1, 32).to_safetensors(), read_tree(&sandbox.path("store")));
    let post =
        |bytes: &[u8]| commit(&served, "ann-key", "a/m", &[large("model.safetensors", bytes)]);
    let put = format!("PUT {}", offer(&served, "ann-key", "a/m", &weights).unwrap());
    let half = &weights[..weights.len() / 2];

    let mut cut = served.begin("", &put, weights.len());
    cut.write_all(half).unwrap();
    drop(cut);
    served.send("", &put, half).refuses(400, "has the SHA-256");
    served.send("", &put, noise(1, 1_100_000)).refuses(413, "--max-upload-size");
    served.send("", &put.replace("uploads/", "uploads/0"), &weights).refuses(403, "expired");
    post(&weights).refuses(400, "have not been uploaded");
    send_ahead(&served, half);
    post(half).refuses(400, "the model is not whole");
    let announced = json!({ "files": [{ "path": "w.bin", "size": 2_000_000 }] }).to_string();
    served
        .send("ann-key", "POST /api/models/a/m/preupload/main", announced)
        .refuses(413, "1000000");

    let xet = served.send("ann-key", "GET /api/models/a/m/xet-write-token/main", "").json();
    for route in ["shards", &format!("xorbs/default/{}", "0".repeat(64))] {
        let line = format!("POST {}/v1/{route}", xet["casUrl"].as_str().unwrap());
        served.send("", &line, noise(2, 999)).refuses(400, "HF_HUB_DISABLE_XET");
    }
    send_ahead(&served, &weights);
    assert!(!served.stop().stderr.contains("warning"));
    assert!(read_tree(&sandbox.path("store")) == before);
    assert_eq!(staged_bytes(&sandbox), 0);
}

#[test]
fn uploads_need_the_flag_and_a_write_token() {
    let sandbox = Sandbox::new();
    sandbox
        .run("serve --listen 127.0.0.1:0 --allow-uploads")
        .ends_with(2)
        .says("no token has the right to write");
    let served = serve(&sandbox, "--allow-anonymous");
    commit(&served, "", "a/m", &[small("f", "")]).refuses(401, "HF_TOKEN");
    let private = json!({ "name": "m", "visibility": "private" }).to_string();
    served.send("ann-key", "POST /api/repos/create", private).refuses(400, "anyone read");
    assert_eq!(served.get("/api/models").json(), json!([]));
    let read_only = Served::start(&sandbox, "--tokens tokens");
    commit(&read_only, "ann-key", "a/m", &[small("f", "")]).refuses(403, "--allow-uploads");
}

#[test]
fn a_refused_commit_does_not_get_in_piece_by_piece() {
    let sandbox = Sandbox::new();
    let (served, piece) = (serve(&sandbox, ""), small("config.json", "{}"));
    let line = "POST /api/models/a/m/commit/main";
    let offer_piece = || {
        let piece = piece.to_string();
        // The token's line carries a second header.
        served.send("ann-key\r\nUser-Agent: hf_hub/2", line, piece)
    };
    commit(&served, "ann-key", "a/m", &[piece.clone(), large("model.safetensors", b"unsent")])
        .refuses(400, "not been uploaded");
    offer_piece().refuses(400, "not been uploaded");
    served.send("ann-key", "POST /api/models/a/m/preupload/main", r#"{"files": []}"#).json();
    offer_piece().json();
}
