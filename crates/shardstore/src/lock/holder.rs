//! Who holds a lock, and whether that process is still running.

use std::{fmt, fs};

use jiff::Timestamp;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::Id;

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

/// Whether a lock's holder is still running, as far as this machine can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HolderState {
    /// The process is there.
    Running,
    /// The process is not there any more.
    Ended,
    /// The process ran on another machine or in another container.
    Unknown,
}

/// The content of a lock object.
#[derive(Serialize, Deserialize)]
pub(super) struct Signature {
    #[serde(flatten)]
    pub holder: LockHolder,
    /// Identifies the boot and the namespace in which `pid` is valid. The host name is not enough,
    /// since containers may share one.
    #[serde(default)]
    process_table: Option<String>,
}

impl Signature {
    pub fn of_this_process(operation: &str) -> Self {
        let holder = LockHolder::this_process(operation);
        Self { holder, process_table: process_table() }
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
        match is_here && self.holder.pid != 0 {
            false => HolderState::Unknown,
            true if has_ended(self.holder.pid) => HolderState::Ended,
            true => HolderState::Running,
        }
    }
}

/// Whether this machine has no running process with this id.
pub(super) fn has_ended(pid: u32) -> bool {
    let known = i32::try_from(pid).ok().and_then(Pid::from_raw);
    known.is_some_and(|known| test_kill_process(known) == Err(Errno::SRCH) || is_zombie(pid))
}

/// A short name that is the same for processes that can see each other.
pub(super) fn table_name() -> String {
    Id::of(format!("{} {:?}", host_name(), process_table()).as_bytes()).short()
}

/// A name that outlasts a restart, and that no other machine has.
pub(crate) fn machine_name() -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    format!("{} {}", host_name(), id.trim())
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

fn process_table() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// A killed process keeps its id until its parent waits for it.
fn is_zombie(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n")
}
