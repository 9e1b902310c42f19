//! A bucket in memory whose clients make requests only when the test lets them.
//!
//! A client that is not let go on is paused with a request under way. One that is killed leaves its
//! request behind, to arrive whenever the test likes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::backend::{Backend, Costs, IfPresent, Object};
use crate::{Error, Result};

#[derive(Default)]
pub struct Server(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    objects: BTreeMap<String, (Bytes, Duration)>,
    clock: Duration,
    late: Vec<Change>,
    /// Each request so far, as its kind and its key.
    log: Vec<String>,
}

#[derive(Clone)]
enum Change {
    Write(String, Bytes, IfPresent),
    Delete(String),
}

impl Contents {
    fn apply(&mut self, change: Change) -> bool {
        self.clock += Duration::from_millis(20);
        match change {
            Change::Write(key, _, IfPresent::Keep) if self.objects.contains_key(&key) => {
                return false;
            }
            Change::Write(key, bytes, _) => _ = self.objects.insert(key, (bytes, self.clock)),
            Change::Delete(key) => _ = self.objects.remove(&key),
        }
        true
    }

    fn below<'a>(
        &'a self,
        folder: &str,
    ) -> impl Iterator<Item = (&'a String, &'a (Bytes, Duration))> {
        let start = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.objects.range(start.clone()..).take_while(move |(key, _)| key.starts_with(&start))
    }
}

impl Server {
    pub fn let_time_pass(&self, time: Duration) {
        self.0.lock().clock += time;
    }

    /// Carries out one of the requests that killed clients left, and says whether there was any.
    pub fn deliver_one(&self, rng: &mut fastrand::Rng) -> bool {
        let mut contents = self.0.lock();
        let Some(at) = rng.choice(0..contents.late.len()) else { return false };
        let change = contents.late.remove(at);
        contents.apply(change);
        true
    }

    pub fn keys(&self, folder: &str) -> Vec<String> {
        self.0.lock().below(folder).map(|(key, _)| key.clone()).collect()
    }

    pub fn remove(&self, key: &str) {
        self.0.lock().objects.remove(key);
    }

    /// The requests since the last call.
    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().log)
    }
}

pub struct Client {
    server: Arc<Server>,
    gate: Mutex<Gate>,
    changed: Condvar,
}

type Halt = Box<dyn Fn(&str) -> bool + Send>;

#[derive(Default)]
struct Gate {
    allowed: u64,
    /// The first request for which this holds is not allowed, nor any after it.
    halt: Option<Halt>,
    waiting: usize,
    is_killed: bool,
    is_done: bool,
}

impl Client {
    pub fn new(server: &Arc<Server>, allowed: u64) -> Arc<Self> {
        let gate = Mutex::new(Gate { allowed, ..Gate::default() });
        Arc::new(Self { server: server.clone(), gate, changed: Condvar::new() })
    }

    /// Lets it make so many requests, or go on up to one that `halt` names, as in `PUT key`. Says
    /// whether it has finished.
    pub fn run(&self, requests: u64, halt: impl Fn(&str) -> bool + Send + 'static) -> bool {
        let mut gate = self.gate.lock();
        gate.allowed = requests;
        gate.halt = Some(Box::new(halt));
        self.changed.notify_all();
        self.changed.wait_while(&mut gate, |it| !it.is_done && (it.allowed > 0 || it.waiting == 0));
        gate.is_done
    }

    pub fn kill(&self) {
        let mut gate = self.gate.lock();
        gate.is_killed = true;
        self.changed.notify_all();
        self.changed.wait_while(&mut gate, |it| !it.is_done);
    }

    pub fn finish(&self) {
        self.gate.lock().is_done = true;
        self.changed.notify_all();
    }

    fn request<T>(
        &self,
        name: String,
        change: Option<Change>,
        answer: impl FnOnce(&mut Contents, bool) -> T,
    ) -> Result<T> {
        let mut gate = self.gate.lock();
        let was_sent = !gate.is_killed;
        if gate.halt.as_ref().is_some_and(|halt| halt(&name)) {
            gate.allowed = 0;
        }
        gate.waiting += 1;
        self.changed.notify_all();
        self.changed.wait_while(&mut gate, |it| it.allowed == 0 && !it.is_killed);
        gate.waiting -= 1;
        let mut contents = self.server.0.lock();
        if gate.is_killed {
            contents.late.extend(change.filter(|_| was_sent));
            return Err(Error::Bucket { location: "memory".into(), detail: "killed".into() });
        }
        gate.allowed -= 1;
        self.changed.notify_all();
        contents.log.push(name);
        let is_applied = change.is_some_and(|change| contents.apply(change));
        Ok(answer(&mut contents, is_applied))
    }
}

impl Backend for Client {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        self.request(format!("GET {key}"), None, |contents, _| {
            let (bytes, _) = contents.objects.get(key)?;
            let Range { start, end } = range.unwrap_or(0..u64::MAX);
            let end = end.min(bytes.len() as u64);
            Some(bytes.slice(start.min(end) as usize..end as usize))
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.request(format!("LIST {folder}"), None, |contents, _| {
            let object = |(key, (bytes, time)): (&String, &(Bytes, Duration))| Object {
                key: key.clone(),
                size: bytes.len() as u64,
                modified: SystemTime::UNIX_EPOCH + *time,
            };
            contents.below(folder).map(object).collect()
        })
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        let child = |object: Object| {
            object.key[folder.len()..].trim_start_matches('/').split('/').next().map(String::from)
        };
        Ok(Vec::from_iter(BTreeSet::from_iter(self.list(folder)?.into_iter().filter_map(child))))
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        let change = Change::Write(key.into(), parts.concat().into(), if_present);
        self.request(format!("PUT {key}"), Some(change), |_, is_applied| is_applied)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.request(format!("DELETE {key}"), Some(Change::Delete(key.into())), |_, _| ())
    }

    fn make_durable(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    fn costs(&self) -> &'static Costs {
        &Costs::DISK
    }
}
