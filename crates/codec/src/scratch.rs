//! Buffers that a thread keeps between chunks, to spare it the allocation and the zeroing.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

/// Longer buffers serve only unusually long chunks, and are not worth holding on to.
const MAX_KEPT_BYTES: usize = 4 << 20;

type Pool<T> = RefCell<Vec<Vec<T>>>;

/// An item type that has a pool of spare buffers.
pub(crate) trait Pooled: Copy + Default + 'static {
    fn pool() -> &'static LocalKey<Pool<Self>>;
}

macro_rules! pooled {
    ($($item:ty),*) => {$(
        impl Pooled for $item {
            fn pool() -> &'static LocalKey<Pool<Self>> {
                thread_local!(static POOL: Pool<$item> = const { RefCell::new(Vec::new()) });
                &POOL
            }
        }
    )*};
}
pooled!(u8, u16, u32, u64, [u8; 4]);

/// A buffer on loan from the thread's pool. It starts with whatever its last user left in it.
pub(crate) struct Scratch<T: Pooled> {
    buffer: Vec<T>,
    len: usize,
}

impl<T: Pooled> Scratch<T> {
    pub fn new(len: usize) -> Self {
        let spare = T::pool().try_with(|pool| pool.borrow_mut().pop());
        let mut buffer = spare.ok().flatten().unwrap_or_default();
        if buffer.len() < len {
            buffer = vec![T::default(); len.next_power_of_two()];
        }
        Self { buffer, len }
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }
}

impl<T: Pooled> Deref for Scratch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.buffer[..self.len]
    }
}

impl<T: Pooled> DerefMut for Scratch<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.buffer[..self.len]
    }
}

impl<T: Pooled> Drop for Scratch<T> {
    fn drop(&mut self) {
        if size_of_val(&self.buffer[..]) > MAX_KEPT_BYTES {
            return;
        }
        // A thread that is ending has no pool left, and then the buffer is simply freed.
        let _ = T::pool().try_with(|pool| pool.borrow_mut().push(std::mem::take(&mut self.buffer)));
    }
}
