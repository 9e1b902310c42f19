//! How a library call runs under Python: without the GIL, open to Ctrl-C, and with typed errors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{panic, thread};

use pyo3::prelude::*;
use serde_json::json;
use shardstore::{Error, Notice, Observer};

use crate::fork;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

enum Event {
    Notice(Notice),
    Finished,
}

/// The observer of one call.
pub struct Call {
    cancelled: AtomicBool,
    events: Sender<Event>,
}

impl Observer for Call {
    fn notice(&self, notice: &Notice) {
        let _ = self.events.send(Event::Notice(notice.clone()));
    }

    fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }
}

/// Runs `work` on a thread of its own, since Python runs signal handlers only on the calling one.
/// If a handler raises, the work is cancelled, and has ended by the time that this returns.
pub fn run<T: Send>(
    py: Python<'_>,
    work: impl FnOnce(Arc<Call>) -> shardstore::Result<T> + Send,
) -> PyResult<T> {
    let _running = fork::Running::begin(py)?;
    let outcome = py.detach(|| {
        let (events, inbox) = mpsc::channel();
        let call = Arc::new(Call { cancelled: false.into(), events });
        thread::scope(|scope| {
            let worker = thread::Builder::new().spawn_scoped(scope, || {
                let outcome = work(call.clone());
                let _ = call.events.send(Event::Finished);
                outcome
            })?;
            let heard = loop {
                let heard = match inbox.recv_timeout(SIGNAL_INTERVAL) {
                    Ok(Event::Finished) => break Ok(()),
                    Ok(Event::Notice(notice)) => Python::attach(|py| log(py, &notice)),
                    Err(_) if worker.is_finished() => break Ok(()),
                    Err(_) => Python::attach(|py| py.check_signals()),
                };
                if heard.is_err() {
                    call.cancelled.store(true, Ordering::Relaxed);
                    break heard;
                }
            };
            let outcome = worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
            heard.map(|()| outcome)
        })
    });
    outcome?.map_err(|error| exception(py, &error))
}

/// An observer that passes everything on to the latest call.
#[derive(Default)]
pub struct Relay(Mutex<Option<Arc<Call>>>);

impl Relay {
    pub fn run<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> shardstore::Result<R> + Send,
    ) -> PyResult<R> {
        run(py, |call| {
            *locked(&self.0) = Some(call);
            work()
        })
    }
}

impl Observer for Relay {
    fn notice(&self, notice: &Notice) {
        locked(&self.0).iter().for_each(|call| call.notice(notice));
    }

    fn is_cancelled(&self) -> bool {
        locked(&self.0).as_ref().is_some_and(|call| call.is_cancelled())
    }
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn log(py: Python<'_>, notice: &Notice) -> PyResult<()> {
    let level = if matches!(notice, Notice::CreatedStore(_)) { "info" } else { "warning" };
    let logger = py.import("logging")?.call_method1("getLogger", ("shardstore",))?;
    logger.call_method1(level, ("%s", notice.to_string())).map(drop)
}

pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let findings = if let Error::BrokenModel { findings } = error { &findings[..] } else { &[] };
    let report = json!({
        "code": error.code(),
        "message": error.to_string(),
        "suggestions": error.suggestions(),
        "findings": findings,
    });
    let errors = py.import("shardstore._errors");
    errors
        .and_then(|errors| errors.call_method1("from_json", (report.to_string(),)))
        .map_or_else(|failure| failure, PyErr::from_value)
}
