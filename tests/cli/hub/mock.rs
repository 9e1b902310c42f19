//! A Hub with one repo, `org/tiny`, whose every answer a test can tamper with.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use shardstore_fixtures::{Model, Tree, read_tree, write_file};

use crate::sandbox::{Ran, Sandbox};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const SHARD: &str = "model-00002-of-00006.safetensors";
/// What `git hash-object` gives for the repo's README.
pub const README_ID: &str = "ce013625030ba8dba906f756967f9e9ca394464a";

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
    /// How often this target was asked for before.
    pub attempt: usize,
}

impl Request {
    pub fn is_for_shard(&self) -> bool {
        self.target.ends_with(SHARD)
    }

    pub fn is_for_tree(&self) -> bool {
        self.target.contains("/tree/")
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Close the connection after this much of the body.
    pub cut_at: Option<usize>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), cut_at: None }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn edit_listing(&mut self, edit: impl FnOnce(&mut Vec<Value>)) {
        let mut entries = serde_json::from_slice(&self.body).unwrap();
        edit(&mut entries);
        self.body = serde_json::to_vec(&entries).unwrap();
    }
}

pub struct MockHub {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// A sandbox whose folder `repo` holds a model in six shards.
pub fn sandbox_with_repo() -> Sandbox {
    let sandbox = Sandbox::new();
    Model::new(1, 5, 64).save(&sandbox.path("repo"), 6);
    write_file(&sandbox.path("repo/README.md"), "hello\n");
    write_file(&sandbox.path("repo/notes/a b#1%.txt"), "odd name");
    write_file(&sandbox.path("repo/notes/empty"), "");
    sandbox
}

impl MockHub {
    pub fn honest(sandbox: &Sandbox) -> Self {
        Self::start(sandbox, |_, _| {})
    }

    /// Serves the folder `repo` as it is now. `tamper` sees each honest reply before it is sent.
    pub fn start(
        sandbox: &Sandbox,
        tamper: impl Fn(&Request, &mut Reply) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let shared = Arc::new((read_tree(&sandbox.path("repo")), tamper, requests.clone()));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let (files, tamper, requests) = &*shared;
                    let request = receive(&stream, requests)?;
                    let mut reply = answer(files, &request);
                    tamper(&request, &mut reply);
                    send(&stream, reply).ok()
                });
            }
        });
        Self { url, requests }
    }

    pub fn command(&self, sandbox: &Sandbox, rest: &str) -> Command {
        let mut command = sandbox.command(&format!("import {rest}"));
        command.env("HF_ENDPOINT", &self.url);
        command
    }

    pub fn import(&self, sandbox: &Sandbox, rest: &str) -> Ran {
        Ran::of(&mut self.command(sandbox, rest))
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    /// The files that were asked for since the last call, sorted.
    pub fn take_downloads(&self) -> Vec<String> {
        let mut paths: Vec<_> = self.take_requests().iter().filter_map(path_of).collect();
        paths.sort();
        paths
    }
}

fn receive(stream: &TcpStream, requests: &Mutex<Vec<Request>>) -> Option<Request> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers = (lines.take_while(|line| !line.is_empty()))
        .filter_map(|line| line.split_once(": ").map(|(a, b)| (a.to_lowercase(), b.to_owned())))
        .collect();
    let mut requests = requests.lock().unwrap();
    let attempt = requests.iter().filter(|earlier| earlier.target == target).count();
    requests.push(Request { target, headers, attempt });
    requests.last().cloned()
}

fn send(mut stream: &TcpStream, reply: Reply) -> std::io::Result<()> {
    let Reply { status, headers, body, cut_at } = reply;
    let headers: String = headers.iter().map(|(a, b)| format!("{a}: {b}\r\n")).collect();
    let len = body.len();
    write!(stream, "HTTP/1.1 {status} X\r\n{headers}Content-Length: {len}\r\n")?;
    stream.write_all(b"Connection: close\r\n\r\n")?;
    stream.write_all(&body[..cut_at.unwrap_or(len).min(len)])
}

fn path_of(request: &Request) -> Option<String> {
    let (_, path) = request.target.split_once(&format!("/org/tiny/resolve/{COMMIT}/"))?;
    Some(path.replace("%20", " ").replace("%23", "#").replace("%25", "%"))
}

fn answer(files: &Tree, request: &Request) -> Reply {
    let missing = |code: &str| Reply::new(404, "").with("X-Error-Code", code);
    if let Some(path) = path_of(request) {
        let Some(bytes) = files.get(&path) else { return missing("EntryNotFound") };
        let Some(range) = request.headers.get("range") else { return Reply::new(200, &**bytes) };
        let (start, last) = range["bytes=".len()..].split_once('-').unwrap();
        let (start, last) = (start.parse().unwrap(), (bytes.len() - 1).min(last.parse().unwrap()));
        let range = format!("bytes {start}-{last}/{}", bytes.len());
        return Reply::new(206, &bytes[start..=last]).with("Content-Range", range);
    }
    let Some((_, route)) = request.target.split_once("/api/models/org/tiny/") else {
        return Reply::new(401, "").with("X-Error-Code", "RepoNotFound");
    };
    if ["revision/main", &format!("revision/{COMMIT}"), "revision/refs%2Fpr%2F1"].contains(&route) {
        let siblings = Vec::from_iter(files.keys().map(|path| json!({ "rfilename": path })));
        return Reply::new(200, json!({ "sha": COMMIT, "siblings": siblings }).to_string());
    }
    if !route.starts_with(&format!("tree/{COMMIT}?recursive=true")) {
        return missing("RevisionNotFound");
    }
    let folder = json!({ "type": "directory", "path": "notes", "oid": COMMIT, "size": 0 });
    let entries = files.iter().map(|(path, bytes)| entry(path, bytes)).chain([folder]);
    Reply::new(200, Value::from_iter(entries).to_string())
}

fn entry(path: &str, bytes: &[u8]) -> Value {
    let mut entry = json!({ "type": "file", "path": path, "size": bytes.len(), "oid": README_ID });
    if path.ends_with(".safetensors") {
        entry["lfs"] = json!({ "oid": etag(path, bytes), "size": bytes.len(), "pointerSize": 130 });
    } else {
        entry["oid"] = etag(path, bytes).into();
    }
    entry
}

/// One of each kind of hash that the Hub has.
pub fn etag(path: &str, bytes: &[u8]) -> String {
    let digest = match path {
        "README.md" => return README_ID.into(),
        _ if path.ends_with(".safetensors") => Sha256::digest(bytes),
        _ => Sha256::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()),
    };
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[track_caller]
pub fn assert_no_revision(sandbox: &Sandbox) {
    sandbox.run("resolve org/tiny").ends_with(2);
}
