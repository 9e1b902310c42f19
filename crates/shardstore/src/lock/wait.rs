//! Waiting for a lock.

use std::time::{Duration, Instant};

use crate::parallel::Workers;
use crate::{Notice, Result};

/// Spaces out the tries for a lock. Once the wait gets noticeable, it tells the user who holds the
/// lock.
pub(super) struct Wait<'a> {
    workers: &'a Workers,
    began: Instant,
    is_announced: bool,
}

impl<'a> Wait<'a> {
    pub fn new(workers: &'a Workers) -> Self {
        Self { workers, began: Instant::now(), is_announced: false }
    }

    pub fn pause(&mut self, longest: Duration, holder: impl FnOnce() -> String) -> Result<()> {
        let waited = self.began.elapsed();
        if !self.is_announced && waited > Duration::from_millis(250) {
            self.is_announced = true;
            self.workers.observer().notice(&Notice::Waiting(holder()));
        }
        let longest = if cfg!(test) { longest / 100 } else { longest };
        let pause = (waited / 4).clamp(longest / 32, longest);
        std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.workers.go_on()
    }
}
