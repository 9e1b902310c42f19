//! What an operator sees of a server, and how it stops.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};
use shardstore_fixtures::{noise, write_file};

use super::served::Answer;
use super::uploads::{offer, serve, small};
use crate::sandbox::Sandbox;

#[test]
fn requests_are_counted_and_logged_without_secrets() {
    let sandbox = Sandbox::new();
    write_file(&sandbox.path("data"), noise(1, 1000));
    sandbox.ok("commit data a/m");
    let served = serve(&sandbox, "--access-log log");
    assert_eq!(served.get("/healthz").json(), json!({ "ok": true }));
    assert_eq!(served.get("/metrics").status, 401);
    served.send("ann-key", "GET /a/m/resolve/main/data?token=ann-key", "").bytes();
    let address = offer(&served, "ann-key", "a/m", b"new").unwrap();
    served.send("", &format!("PUT {address}"), "new").json();
    assert_eq!(served.metric("eve-key", r#"requests_total{route="file",status="200"}"#), 1);
    assert!(!served.send("eve-key", "GET /metrics", "").text().contains("a/m"));
    served.stop();

    let log = std::fs::read_to_string(sandbox.path("log")).unwrap();
    assert!(!log.contains("-key") && !log.contains(address.rsplit('/').nth(2).unwrap()));
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lines =
        Vec::from_iter(lines.map(|it| json!([it["user"], it["path"], it["status"], it["bytes"]])));
    assert!(lines.contains(&json!(["ann", "/a/m/resolve/main/data", 200, 1000])), "{log}");
    assert!(lines.contains(&json!(["ann", "/api/-/uploads/", 200, 2])), "{log}");
}

#[test]
fn a_commit_that_is_under_way_outlasts_the_signal() {
    let sandbox = Sandbox::new();
    let (served, line) = (serve(&sandbox, "--grace 2min"), small("f", "late").to_string());
    let mut stream = served.begin("ann-key", "POST /api/models/a/m/commit/main", line.len());
    while served.metric("eve-key", "open_requests") < 2 {}
    served.signal();
    while TcpStream::connect(&served.url["http://".len()..]).is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    stream.write_all(line.as_bytes()).unwrap();
    assert_eq!(Answer::on(stream).json()["success"], true);
    served.end();
    assert_eq!(sandbox.ok("cat a/m f"), "late");
}
