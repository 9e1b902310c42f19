//! A machine whose store is in the test bucket.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use serde_json::Value;
use shardstore_fixtures::{Model, Tensor, assert_same_tree, noise};

use super::proxy::{Proxy, Request};
use crate::sandbox::{Ran, Sandbox};

/// It has its own cache folder and its own line to the server. In a command, `BUCKET` stands for
/// the store's address.
pub struct Machine {
    pub sandbox: Sandbox,
    pub proxy: Proxy,
    pub address: String,
    role: &'static str,
}

/// A command that is stopped at one of its requests.
pub struct Held {
    child: Child,
    release: Arc<Barrier>,
}

impl Machine {
    pub fn new() -> Self {
        let (sandbox, proxy) = (Sandbox::new(), Proxy::new());
        let address = format!("s3://test/{:032x}/team", fastrand::u128(..));
        Self { sandbox, proxy, address, role: "writer" }
    }

    /// A new machine with the same store.
    pub fn other(&self) -> Self {
        Self { address: self.address.clone(), ..Self::new() }
    }

    pub fn with_read_only_keys(self) -> Self {
        Self { role: "reader", ..self }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(&line.replace("BUCKET", &self.address));
        command.envs([
            ("SHARDSTORE_STORE", &self.address),
            ("AWS_ENDPOINT_URL", &self.proxy.endpoint),
            ("AWS_ACCESS_KEY_ID", &format!("{}-key", self.role)),
            ("AWS_SECRET_ACCESS_KEY", &format!("{}-secret", self.role)),
        ]);
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ends_with(0).stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).ends_with(0).json()
    }

    /// The requests of a command that must succeed.
    #[track_caller]
    pub fn requests_of(&self, line: &str) -> Vec<Request> {
        self.proxy.take();
        self.ok(line);
        self.proxy.take()
    }

    #[track_caller]
    pub fn commit(&self, model: &Model, rest: &str) -> Value {
        model.save(&self.sandbox.path("saved"), 2);
        self.json(&format!("commit saved {rest}"))
    }

    /// `revision` may be followed by options.
    #[track_caller]
    pub fn assert_checks_out(&self, revision: &str, model: &Model) {
        let scratch = Sandbox::new();
        model.save(&scratch.path("expected"), 2);
        Ran::of(self.command(&format!("checkout {revision}")).arg(scratch.path("out")))
            .ends_with(0);
        assert_same_tree(&scratch.path("expected"), &scratch.path("out"));
    }

    /// Starts a command, and returns once it makes a request that `matches`, after `skipped` such.
    pub fn hold(&self, line: &str, skipped: usize, matches: fn(&Request) -> bool) -> Held {
        let (arrived, arrival) = mpsc::channel();
        let (release, seen) = (Arc::new(Barrier::new(2)), AtomicUsize::new(0));
        let released = release.clone();
        self.proxy.spoil(move |request| {
            let turn = matches(request).then(|| seen.fetch_add(1, Ordering::SeqCst))?;
            if turn == skipped {
                arrived.send(()).unwrap();
                released.wait();
            }
            None
        });
        let child = start(self.command(line));
        arrival.recv_timeout(Duration::from_secs(120)).unwrap();
        self.proxy.mend();
        Held { child, release }
    }
}

impl Held {
    pub fn finish(self) -> Ran {
        self.release.wait();
        self.child.wait_with_output().unwrap().into()
    }

    /// The request that was held never reaches the server.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub fn start(mut command: Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// A model of this many MiB that is quick to make and does not compress.
pub fn dense_model(seed: u64, mebibytes: usize) -> Model {
    let len = mebibytes << 19;
    let tensor = |half| Tensor::new(&format!("t{half}"), "U8", &[len], noise(2 * seed + half, len));
    Model { tensors: vec![tensor(0), tensor(1)] }
}

pub fn on_the_wire(requests: &[Request]) -> u64 {
    requests.iter().map(|it| it.sent + it.received).sum()
}
