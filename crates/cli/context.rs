//! What every command is given: the store, the settings and the way to print.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use serde::Serialize;
use shardstore::{Settings, Store};

use crate::failure::{Failure, Outcome, Status};
use crate::hints::Hints;
use crate::page::{self, Page};
use crate::progress::Progress;

pub struct Context {
    pub settings: Settings,
    pub progress: Arc<Progress>,
    pub json: bool,
    /// Whether the command line had `--store`, which the commands in hints must then repeat.
    pub has_store_flag: bool,
}

impl Context {
    pub fn new(store: Option<OsString>, threads: Option<u16>, json: bool) -> Self {
        let mut settings = Settings::from_variables(std::env::vars_os());
        settings.threads = threads.map_or(0, usize::from);
        let has_store_flag = store.is_some();
        settings.default_store = store.or(settings.default_store);
        Self { settings, progress: Arc::new(Progress::new()), json, has_store_flag }
    }

    pub fn store(&self) -> Result<Store, Failure> {
        let unnamed = || Failure::usage("no store is named; give --store or set SHARDSTORE_STORE");
        self.other_store(self.settings.default_store.as_deref().ok_or_else(unnamed)?)
    }

    pub fn other_store(&self, location: &OsStr) -> Result<Store, Failure> {
        Ok(Store::open(location, &self.settings)?.with_observer(self.progress.clone()))
    }

    pub fn hints(&self) -> Hints<'_> {
        Hints::for_store(self.settings.default_store.as_deref().filter(|_| self.has_store_flag))
    }

    /// Prints the result: `report` as JSON, or what `describe` writes.
    pub fn print(&self, report: &impl Serialize, describe: impl FnOnce(&mut Page)) -> Outcome {
        self.progress.finish();
        let printed = match self.json {
            true => page::print_json(report),
            false => Page::write(std::io::stdout().lock(), describe),
        };
        printed.map(|()| Status::Done).map_err(Failure::of_output)
    }

    /// Like [`Self::print`], for a report that says whether the data is in order.
    pub fn print_verdict(
        &self,
        ok: bool,
        report: &impl Serialize,
        describe: impl FnOnce(&mut Page),
    ) -> Outcome {
        self.print(report, describe)?;
        Ok(if ok { Status::Done } else { Status::DataProblem })
    }

    /// Prints warnings and the like, which go to stderr with or without `--json`.
    pub fn remark(&self, describe: impl FnOnce(&mut Page)) {
        self.progress.finish();
        let _ = Page::write(std::io::stderr().lock(), describe);
    }
}
