//! A server on this machine that answers as a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::sandbox::Sandbox;

/// A status with any headers after it, and a body.
pub type Answer = (&'static str, String);

pub struct Mock {
    pub endpoint: String,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` is given each request whole, as text.
    pub fn new(answer: impl Fn(&str) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let log = heard.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(request) = read_request(&client) else { continue };
                let (status, body) = answer(&request);
                log.lock().unwrap().push(request);
                let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
                let _ = write!(client, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}");
            }
        });
        Self { endpoint, heard }
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }

    /// A machine with no keys, whose store is `s3://b/team` on this server.
    pub fn machine(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.variables.insert("SHARDSTORE_STORE", "s3://b/team".into());
        sandbox.variables.insert("AWS_ENDPOINT_URL", self.endpoint.clone());
        sandbox
    }
}

/// What S3 answers to a read of a bucket that holds nothing.
pub fn empty_bucket(request: &str) -> Answer {
    match request.contains("list-type=2") {
        true => ("200 OK", "<ListBucketResult></ListBucketResult>".into()),
        false => refusal("404 Not Found", "NoSuchKey"),
    }
}

pub fn refusal(status: &'static str, code: &str) -> Answer {
    (status, format!("<Error><Code>{code}</Code><Message>private</Message></Error>"))
}

fn read_request(client: &TcpStream) -> io::Result<String> {
    let (mut reader, mut request) = (BufReader::new(client), String::new());
    while reader.read_line(&mut request)? > 2 {}
    let len = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; len.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    Ok(request + &String::from_utf8_lossy(&body))
}
