//! The numbers by which the kernel knows what it has opened.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::FileHandle;
use parking_lot::Mutex;

pub(crate) struct Handles<T> {
    last: AtomicU64,
    open: Mutex<HashMap<u64, Arc<T>>>,
}

impl<T> Handles<T> {
    pub fn new() -> Self {
        Self { last: AtomicU64::new(0), open: Mutex::default() }
    }

    pub fn add(&self, value: T) -> FileHandle {
        let handle = self.last.fetch_add(1, Ordering::Relaxed);
        self.open.lock().insert(handle, Arc::new(value));
        FileHandle(handle)
    }

    pub fn get(&self, handle: FileHandle) -> Option<Arc<T>> {
        self.open.lock().get(&handle.0).cloned()
    }

    pub fn remove(&self, handle: FileHandle) {
        self.open.lock().remove(&handle.0);
    }
}
