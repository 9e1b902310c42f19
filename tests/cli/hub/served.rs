//! A running `serve`, and a client that sends requests exactly as they are written.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::sandbox::{Ran, Sandbox, end_of, start};

pub struct Served {
    child: Option<Child>,
    pub url: String,
}

pub struct Answer {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: BufReader<TcpStream>,
}

impl Served {
    pub fn start(sandbox: &Sandbox, flags: &str) -> Self {
        let mut child =
            start(sandbox.command(&format!("serve --listen 127.0.0.1:0 --json {flags}")));
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let report: Value = serde_json::from_str(&line).unwrap();
        Self { child: Some(child), url: report["url"].as_str().expect(&line).into() }
    }

    pub fn get(&self, target: &str) -> Answer {
        self.ask("GET", target, &[])
    }

    /// Sends `line`, which is a method and a target, with a token and a body.
    pub fn send(&self, token: &str, line: &str, body: impl AsRef<[u8]>) -> Answer {
        let mut stream = self.begin(token, line, body.as_ref().len());
        stream.write_all(body.as_ref()).unwrap();
        Answer::on(stream)
    }

    /// Sends all but the body.
    pub fn begin(&self, token: &str, line: &str, len: usize) -> TcpStream {
        let (method, target) = line.split_once(' ').unwrap();
        let headers = [format!("Authorization: Bearer {token}"), format!("Content-Length: {len}")];
        self.open(method, target.trim_start_matches(&self.url), &[&headers[0], &headers[1]])
    }

    /// Reads the head of the answer, and leaves its body on the socket.
    pub fn ask(&self, method: &str, target: &str, headers: &[&str]) -> Answer {
        Answer::on(self.open(method, target, headers))
    }

    /// The value of the metric that begins so, after `shardstore_`.
    pub fn metric(&self, token: &str, name: &str) -> u64 {
        let text = self.send(token, "GET /metrics", "").text();
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("shardstore_{name} ")));
        value.expect(&text).parse().unwrap()
    }

    pub fn signal(&self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::TERM).unwrap();
    }

    /// Asserts that it stops cleanly after [`Self::signal`].
    #[track_caller]
    pub fn end(mut self) -> Ran {
        end_of(self.child.take().unwrap()).ends_with(0)
    }

    fn open(&self, method: &str, target: &str, headers: &[&str]) -> TcpStream {
        let host = &self.url["http://".len()..];
        let mut stream = TcpStream::connect(host).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head = format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}");
        stream.write_all(format!("{head}Connection: close\r\n\r\n").as_bytes()).unwrap();
        stream
    }

    /// In bytes, where the system tells.
    pub fn peak_memory(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.as_ref()?.id()));
        let status = status.ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10)
    }

    /// Asserts that it stops cleanly when asked to.
    #[track_caller]
    pub fn stop(self) -> Ran {
        self.signal();
        self.end()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Answer {
    pub fn on(stream: TcpStream) -> Self {
        let mut body = BufReader::new(stream);
        let mut lines = (&mut body).lines().map(Result::unwrap);
        let status = lines.next().unwrap()["HTTP/1.1 ".len()..][..3].parse().unwrap();
        let headers = (lines.take_while(|line| !line.is_empty()))
            .filter_map(|line| line.split_once(": ").map(|(a, b)| (a.into(), b.into())))
            .collect();
        Self { status, headers, body }
    }

    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn refuses(self, status: u16, words: &str) {
        let (found, text) = (self.status, self.text());
        assert!(found == status && text.contains(words), "{found}: {text}");
    }

    /// All that comes before the connection ends.
    pub fn bytes(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self.body.read_to_end(&mut bytes) {
            Err(error) if error.kind() != std::io::ErrorKind::ConnectionReset => panic!("{error}"),
            _ => bytes,
        }
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let (status, text) = (self.status, self.text());
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }
}
