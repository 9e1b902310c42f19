//! Shows the library's progress on a terminal, and tells it of Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use shardstore::{Notice, Observer};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

use crate::failure::Status;
use crate::page::Page;

pub struct Progress {
    /// It draws only on a terminal.
    bar: Mutex<Option<ProgressBar>>,
    is_interrupted: Arc<AtomicBool>,
}

impl Progress {
    pub fn new() -> Self {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal cancels the operation, and the second exits at once. The store
            // survives either.
            let _ = flag::register_conditional_shutdown(
                signal,
                Status::Failed as i32,
                is_interrupted.clone(),
            );
            let _ = flag::register(signal, is_interrupted.clone());
        }
        // A closing terminal may send SIGHUP twice, so this signal only cancels and never exits.
        if !ignores_hangup() {
            let _ = flag::register(SIGHUP, is_interrupted.clone());
        }
        // A file size limit should fail the write with a message, and not kill.
        let _ = flag::register(SIGXFSZ, Arc::default());
        Self { bar: Mutex::default(), is_interrupted }
    }

    /// Clears the bar, so that something else can be printed.
    pub fn finish(&self) {
        self.replace(None);
    }

    fn replace(&self, next: Option<ProgressBar>) {
        let mut bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *bar, next).inspect(ProgressBar::finish_and_clear);
    }

    fn current(&self) -> Option<ProgressBar> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Whether the command was started under `nohup` or the like, and is meant to outlive its terminal.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    // If the mask cannot be read, assume so, which leaves the signal's handling unchanged.
    mask.is_none_or(|mask| mask & 1 << (SIGHUP - 1) != 0)
}

impl Observer for Progress {
    fn begin(&self, stage: &str, total: u64) {
        let template = match total {
            0 => "{msg}",
            _ => {
                "{msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left"
            }
        };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        self.replace(Some(
            ProgressBar::new(total).with_style(style).with_message(stage.to_owned()),
        ));
        self.advance(0);
    }

    fn advance(&self, bytes: u64) {
        self.current().inspect(|bar| bar.inc(bytes));
    }

    fn notice(&self, notice: &Notice) {
        let level = if matches!(notice, Notice::FoundDamage(_) | Notice::Healed(_)) {
            "warning"
        } else {
            "note"
        };
        let print = || {
            _ = Page::write(std::io::stderr().lock(), |page| {
                page.line(format!("{level}: {notice}"))
            })
        };
        self.current().map_or_else(print, |bar| bar.suspend(print));
    }

    fn is_cancelled(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }
}
