//! A lock for each model, so that work on one model does not hold up the others.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;

#[derive(Default)]
pub(super) struct Turns(parking_lot::Mutex<HashMap<String, Weak<Mutex<()>>>>);

impl Turns {
    pub fn of(&self, model: &str) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(model).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(model.into(), Arc::downgrade(&lock));
        lock
    }
}
