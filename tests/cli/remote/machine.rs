//! A machine whose store is in the test bucket.

use std::ops::Deref;
use std::process::Child;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use serde_json::Value;
use shardstore_fixtures::{Model, Tensor, assert_same_tree, noise};

use super::proxy::{Proxy, Request};
use crate::sandbox::{Ran, Sandbox, end_of, start};

/// It has its own cache folder and its own line to the server.
pub struct Machine {
    sandbox: Sandbox,
    pub proxy: Proxy,
    pub address: String,
}

/// A command that is stopped at one of its requests.
pub struct Held {
    child: Child,
    release: Arc<Barrier>,
}

impl Machine {
    pub fn new() -> Self {
        Self::at(format!("s3://test/{:032x}/team", fastrand::u128(..)))
    }

    fn at(address: String) -> Self {
        let (mut sandbox, proxy) = (Sandbox::new(), Proxy::new());
        sandbox.variables.insert("SHARDSTORE_STORE", address.clone());
        sandbox.variables.insert("AWS_ENDPOINT_URL", proxy.endpoint.clone());
        Self { sandbox, proxy, address }.with_keys_of("writer")
    }

    /// A new machine with the same store.
    pub fn other(&self) -> Self {
        Self::at(self.address.clone())
    }

    pub fn with_read_only_keys(self) -> Self {
        self.with_keys_of("reader")
    }

    fn with_keys_of(mut self, role: &str) -> Self {
        self.sandbox.variables.insert("AWS_ACCESS_KEY_ID", format!("{role}-key"));
        self.sandbox.variables.insert("AWS_SECRET_ACCESS_KEY", format!("{role}-secret"));
        self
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
        self.sandbox.commit(model, "saved", rest)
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

impl Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Held {
    pub fn finish(self) -> Ran {
        self.release.wait();
        end_of(self.child)
    }

    /// The request that was held never reaches the server.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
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
