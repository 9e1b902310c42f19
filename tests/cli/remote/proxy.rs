//! Stands between the binary and the server, to count requests and to spoil them.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the path.
    line: String,
    /// Bytes on the wire, headers included.
    pub sent: u64,
    pub received: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Resets the connection before the server hears of it.
    Reset,
    /// Closes it after the server has acted.
    LostAnswer,
    /// Closes it halfway through the answer's body.
    Cut,
    /// Answers with this status in the server's place.
    Status(u16),
    /// Changes a byte in the middle of an upload.
    Flip,
}

type Rule = Arc<dyn Fn(&Request) -> Option<Fault> + Send + Sync>;

#[derive(Default)]
struct State {
    rule: Option<Rule>,
    passed: Vec<Request>,
}

pub struct Proxy {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Request {
    /// Whether it has this method, and `part` in its path. Listings count as `LIST`.
    pub fn is(&self, method: &str, part: &str) -> bool {
        let own = self.line.split(' ').next().filter(|_| !self.line.contains("list-type="));
        own.unwrap_or("LIST") == method && self.line.contains(part)
    }

    pub fn line(&self) -> &str {
        &self.line
    }
}

impl Proxy {
    pub fn new() -> Self {
        let server = std::env::var("SHARDSTORE_TEST_S3").expect("scripts/with-s3 sets it");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, state) = (server.replace("http://", ""), shared.clone());
                std::thread::spawn(move || relay(client, &server, &state));
            }
        });
        Self { endpoint, state }
    }

    /// The rule is asked before each request goes on, and may hold it up.
    pub fn spoil(&self, rule: impl Fn(&Request) -> Option<Fault> + Send + Sync + 'static) {
        self.state.lock().unwrap().rule = Some(Arc::new(rule));
    }

    pub fn mend(&self) {
        self.spoil(|_| None);
    }

    /// The requests that the server has answered since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().passed)
    }
}

/// Serves one request per connection, so that an answer of no stated length ends with it.
fn relay(mut client: TcpStream, server: &str, state: &Mutex<State>) -> io::Result<()> {
    let head = peek_head(&client)?;
    let line = head.split(" HTTP/").next().unwrap().to_owned();
    let mut request =
        Request { line, sent: full_len(&head).unwrap_or(head.len() as u64), received: 0 };
    let rule = state.lock().unwrap().rule.clone();
    let fault = rule.and_then(|rule| rule(&request));
    if fault == Some(Fault::Reset) {
        // Closing with unread bytes resets the connection.
        return Ok(());
    }
    let mut bytes = vec![0; request.sent as usize];
    client.read_exact(&mut bytes)?;
    let body = &mut bytes[head.len()..];
    match fault {
        Some(Fault::Status(status)) => {
            let headers = "Content-Length: 0\r\nConnection: close";
            return write!(client, "HTTP/1.1 {status} Spoilt\r\n{headers}\r\n\r\n");
        }
        Some(Fault::Flip) => body[body.len() / 2] ^= 1,
        _ => {}
    }
    let (mut server, mut answer) = (TcpStream::connect(server)?, Vec::new());
    server.write_all(head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes())?;
    // A refusal can come, and close the connection, before the body is through.
    let _ = server.write_all(body);
    let len = full_len(&peek_head(&server)?).unwrap_or(u64::MAX);
    let _ = server.take(len).read_to_end(&mut answer);
    request.received = answer.len() as u64;
    state.lock().unwrap().passed.push(request);
    let shown = match fault {
        Some(Fault::LostAnswer) => 0,
        Some(Fault::Cut) => (head_len(&answer).unwrap_or(0) + answer.len() - 1) / 2,
        _ => answer.len(),
    };
    client.write_all(&answer[..shown])
}

fn peek_head(stream: &TcpStream) -> io::Result<String> {
    let mut bytes = [0; 8192];
    loop {
        let len = stream.peek(&mut bytes)?;
        match head_len(&bytes[..len]) {
            Some(len) => return Ok(String::from_utf8_lossy(&bytes[..len]).into()),
            None if len == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            None => std::thread::yield_now(),
        }
    }
}

fn head_len(bytes: &[u8]) -> Option<usize> {
    bytes.windows(4).position(|it| it == b"\r\n\r\n").map(|at| at + 4)
}

/// The length of the message that begins with `head`, if that states one.
fn full_len(head: &str) -> Option<u64> {
    let head = head.to_ascii_lowercase();
    let body = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    Some(head.len() as u64 + body.parse::<u64>().ok()?)
}
