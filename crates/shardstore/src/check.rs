//! The check of a folder, which needs no store.

use std::path::Path;

use parking_lot::Mutex;

use crate::parallel::Workers;
use crate::{CheckOptions, CheckReport, Observer, Result, Settings};

/// Says whether the folder or file at `path` is a whole, consistent model, and lists every problem.
pub fn check(
    path: impl AsRef<Path>,
    options: &CheckOptions,
    settings: &Settings,
    observer: &dyn Observer,
) -> Result<CheckReport> {
    let (path, reported) = (path.as_ref(), Mutex::new(None));
    let progress = |done: u64, total: u64| {
        if total > 0 {
            let mut reported = reported.lock();
            let before = reported.get_or_insert_with(|| {
                observer.begin("reading", total);
                0
            });
            observer.advance(done.saturating_sub(*before));
            *before = done.max(*before);
        }
        !observer.is_cancelled()
    };
    Ok(Workers::new(settings.threads)?
        .install(|| shardstore_folder::check(path, options, &progress))?)
}
