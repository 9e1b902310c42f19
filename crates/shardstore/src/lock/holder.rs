//! Who holds a lock, and whether that process is still running.

use std::{fmt, fs};

use jiff::Timestamp;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// Who took a lock. It prints as a phrase.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LockHolder {
    /// The operation, such as `commit`.
    pub operation: String,
    /// The machine's name.
    pub host: String,
    /// The process on that machine.
    pub pid: u32,
    /// When it asked for the lock, by its own clock.
    pub since: Timestamp,
}

impl LockHolder {
    pub(super) fn this_process(operation: &str) -> Self {
        let host = host_name();
        Self { operation: operation.into(), host, pid: std::process::id(), since: Timestamp::now() }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a holder is plain data")
    }
}

impl fmt::Display for LockHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, host, pid, since } = self;
        write!(f, "{operation} (process {pid} on {host}, since {since:.0})")
    }
}

/// What this machine can tell of a lock's holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HolderState {
    /// The process is there.
    Running,
    /// The process is not there any more.
    Ended,
    /// It ran on another machine or in another container.
    Unknown,
}

/// The content of a lock object.
#[derive(Serialize, Deserialize)]
pub(super) struct Signature {
    #[serde(flatten)]
    pub holder: LockHolder,
    /// Within it a process id means one process. Host names repeat, as containers share theirs.
    #[serde(default)]
    process_table: Option<String>,
}

impl Signature {
    pub fn of_this_process(operation: &str) -> Self {
        Self { holder: LockHolder::this_process(operation), process_table: process_table() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a signature is plain data")
    }

    pub fn parse(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_else(|_| {
            let (operation, host) = ("an unknown operation".into(), "an unknown host".into());
            let holder = LockHolder { operation, host, pid: 0, since: Default::default() };
            Self { holder, process_table: None }
        })
    }

    pub fn state(&self) -> HolderState {
        let is_here = self.holder.host == host_name()
            && (self.process_table.is_none() || self.process_table == process_table());
        let pid = i32::try_from(self.holder.pid).ok().and_then(Pid::from_raw);
        match pid.filter(|_| is_here) {
            None => HolderState::Unknown,
            Some(pid) if test_kill_process(pid) == Err(Errno::SRCH) => HolderState::Ended,
            Some(_) if is_zombie(self.holder.pid) => HolderState::Ended,
            Some(_) => HolderState::Running,
        }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn process_table() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// A process that was killed keeps its id until its parent asks after it.
fn is_zombie(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n")
}
