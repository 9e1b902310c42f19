//! Keeps `fork`, by which a DataLoader starts its workers, from hanging the child.
//!
//! A child has none of its parent's threads. So it opens stores again, and never drops those that
//! it inherited. Before the fork, the parent ends RocksDB's threads, which the whole process
//! shares. The GIL orders every access to the statics here.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{fs, mem, process, thread};

use pyo3::prelude::*;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// Whether RocksDB's threads are known to have ended, with no call since. Forking is then safe.
static IS_QUIET: AtomicBool = AtomicBool::new(true);
/// Whether this process was forked while those threads may have been running. Locks that they held
/// would never be released.
static IS_TORN: AtomicBool = AtomicBool::new(false);

/// A call under way.
pub struct Running(());

impl Running {
    pub fn begin(py: Python<'_>) -> PyResult<Self> {
        if IS_TORN.load(Relaxed) {
            let errors = py.import("shardstore._errors")?;
            return Err(PyErr::from_value(errors.call_method0("forked_during_call")?));
        }
        IS_QUIET.store(false, Relaxed);
        RUNNING.fetch_add(1, Relaxed);
        Ok(Self(()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

#[pyfunction]
pub fn before_fork() {
    if IS_QUIET.load(Relaxed) || RUNNING.load(Relaxed) > 0 {
        return;
    }
    let Ok(mut rocksdb) = rocksdb::Env::new() else { return };
    // The next index to be opened starts them again.
    rocksdb.set_background_threads(0);
    rocksdb.set_high_priority_background_threads(0);
    let deadline = Instant::now() + Duration::from_secs(5);
    while rocksdb_has_threads() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(200));
    }
    IS_QUIET.store(!rocksdb_has_threads(), Relaxed);
}

/// The threads end asynchronously, and RocksDB has no way to wait for them.
fn rocksdb_has_threads() -> bool {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let mut names = threads.filter_map(|thread| fs::read(thread.path().join("comm")).ok());
    names.any(|name| name.starts_with(b"rocksdb:"))
}

#[pyfunction]
pub fn after_fork_in_child() {
    IS_TORN.store(!IS_QUIET.load(Relaxed), Relaxed);
}

/// A value that only the process which made it drops.
pub struct OwnProcess<T> {
    value: Option<T>,
    process: u32,
}

impl<T> OwnProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }
}

impl<T> Deref for OwnProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is taken only on drop")
    }
}

impl<T> Drop for OwnProcess<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(self.value.take());
        }
    }
}
