//! What a token may not do, and what it may not learn.

use serde_json::json;
use shardstore_fixtures::{Model, read_tree, write_file};

use super::served::Served;
use super::uploads::{commit, large, offer, serve, sha256, small};
use crate::sandbox::Sandbox;

const READS: [&str; 9] = [
    "GET /api/models/{}",
    "GET /api/models/{}/revision/v1",
    "GET /api/models/{}/revision/v2",
    "GET /api/models/{}/refs",
    "GET /api/models/{}/tree/main",
    "GET /api/models/{}/commits/main",
    "GET /api/models/{}/auth-check",
    "POST /api/models/{}/paths-info/main",
    "GET /{}/resolve/main/model.safetensors",
];
const WRITES: [&str; 9] = [
    "POST /api/repos/create",
    "GET /api/models/{}/auth-check/write",
    "POST /api/models/{}/preupload/main",
    "GET /api/models/{}/xet-write-token/main",
    "POST /{}.git/info/lfs/objects/batch",
    "POST /api/models/{}/commit/main",
    "POST /api/models/{}/tag/main",
    "DELETE /api/models/{}/tag/v1",
    "POST /api/models/{}/branch/main",
];
const NEW_MODEL: &str = r#"{"organization": "b", "name": "secret"}"#;

fn with_secret() -> (Sandbox, Vec<u8>) {
    let (sandbox, weights) = (Sandbox::new(), Model::new(1, 2, 64).to_safetensors());
    write_file(&sandbox.path("secret/model.safetensors"), &weights);
    sandbox.ok("commit secret b/secret --tag v1");
    (sandbox, weights)
}

#[test]
fn a_read_token_cannot_write() {
    let (sandbox, _) = with_secret();
    let (served, before) = (serve(&sandbox, ""), read_tree(&sandbox.path("store/models")));
    for line in WRITES {
        let line = line.replace("{}", "b/secret");
        served.send("eve-key", &line, NEW_MODEL).refuses(403, "may only read");
    }
    assert_eq!(served.send("eve-key", "GET /api/whoami-v2", "").json()["name"], "eve");
    assert!(read_tree(&sandbox.path("store/models")) == before);
}

#[test]
fn a_browsers_password_reads_and_never_writes() {
    let (sandbox, _) = with_secret();
    let served = serve(&sandbox, "");
    let challenge = served.ask("GET", "/", &["Accept: text/html"]);
    assert!(challenge.status == 401 && challenge.headers["www-authenticate"].starts_with("Basic"));
    let bob = ["Authorization: Basic eDpib2Ita2V5"];
    assert_eq!(served.ask("GET", "/api/models", &bob).json()[0]["id"], "b/secret");
    assert_eq!(served.ask("DELETE", "/api/models/b/secret/tag/v1", &bob).status, 401);
}

/// The same requests go to a store that has the other prefix's model, and to one that has not.
#[test]
fn no_answer_depends_on_another_prefix() {
    let (sandbox, weights) = with_secret();
    let (bare, served) = (Sandbox::new(), serve(&sandbox, ""));
    for line in READS.iter().filter(|line| !line.ends_with("v2")) {
        assert_eq!(
            served.send("bob-key", &line.replace("{}", "b/secret"), "").status,
            200,
            "{line}"
        );
    }
    let answers = |served: &Served| {
        let names = ["b/secret", "a/secret", "b", "a%2F..%2Fb/secret", "a/..%2Fb%2Fsecret"];
        let lines = READS.iter().chain(&WRITES).filter(|line| !line.contains("xet"));
        let lines = lines.flat_map(|line| names.map(|name| line.replace("{}", name)));
        let others = [
            "/api/models",
            "/api/models?search=secret",
            "/api/models?author=b",
            "/api/models/b/secret/xet-write-token/main",
            "/api/models/a/x/revision/..%2F..%2Fb%2Fsecret",
            "/metrics",
            "/healthz",
            "/",
        ];
        let answers = lines.chain(others.map(|target| format!("GET {target}"))).map(|line| {
            let mut answer = served.send("ann-key", &line, NEW_MODEL);
            answer.headers.remove("date");
            (line, answer.status, answer.headers.clone(), answer.text())
        });
        Vec::from_iter(answers)
    };
    for (with, without) in answers(&served).into_iter().zip(answers(&serve(&bare, ""))) {
        assert_eq!(with, without);
    }

    // Neither the stored file nor one that the other team has just sent can be had by its hash.
    let fresh = Model::new(2, 1, 32).to_safetensors();
    let address = offer(&served, "bob-key", "b/secret", &fresh).unwrap();
    served.send("", &format!("PUT {address}"), &fresh).json();
    for bytes in [&weights, &fresh] {
        assert!(offer(&served, "ann-key", "a/m", bytes).is_some());
        commit(&served, "ann-key", "a/m", &[large("model.safetensors", bytes)])
            .refuses(400, "have not been uploaded");
    }
    let xet = served.send("ann-key", "GET /api/models/a/m/xet-write-token/main", "").json();
    let chunk =
        format!("GET {}/v1/chunks/default/{}", xet["casUrl"].as_str().unwrap(), sha256(&weights));
    assert_eq!(served.send("ann-key", &chunk, "").status, 404);
}

#[test]
fn a_base_under_another_prefix_saves_room_and_is_not_named() {
    let (sandbox, _) = with_secret();
    let (served, tuned) =
        (serve(&sandbox, ""), Model::new(1, 2, 64).stepped(0.1, 2).to_safetensors());
    let address = offer(&served, "ann-key", "a/m", &tuned).unwrap();
    served.send("", &format!("PUT {address}"), &tuned).json();
    let lines = [large("model.safetensors", &tuned), small("README.md", "tuned")];
    let mut answers = vec![commit(&served, "ann-key", "a/m", &lines).text().into_bytes()];
    let base = &sandbox.json("show a/m")["base"];
    assert_eq!(base["model"], json!("b/secret"));
    answers.extend(READS.map(|it| served.send("ann-key", &it.replace("{}", "a/m"), "").bytes()));
    for answer in answers.iter().map(|answer| String::from_utf8_lossy(answer)) {
        assert!(
            !answer.contains("secret")
                && !answer.contains(&base["revision"].as_str().unwrap()[..8])
        );
    }
}
