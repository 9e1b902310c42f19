//! `checkout --follow`: keeps a folder at whatever a selector names.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use shardstore::{CheckoutOptions, Error, Id, Observer, Revision, Store};

use super::{Args, print};
use crate::context::Context;
use crate::failure::{Failure, Outcome, Status};

const USUAL_INTERVAL: Duration = Duration::from_secs(1);
/// A checkout that fails may have hashed the whole folder, so each further try waits longer.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

struct Follower<'a> {
    args: &'a Args,
    context: &'a Context,
    store: &'a Store,
    folder: &'a Path,
    options: CheckoutOptions,
    /// The revision of the last checkout that succeeded.
    held: Option<Id>,
    /// A checkout that has failed since, and may have left the folder half switched.
    failed: Option<Failed>,
}

struct Failed {
    revision: Id,
    at: Instant,
    backoff: Duration,
}

/// Only the first checkout's failure ends this. Later ones are reported and tried again.
pub(super) fn run(
    args: &Args,
    context: &Context,
    store: &Store,
    (first, folder): (Revision, &Path),
    options: CheckoutOptions,
) -> Outcome {
    let mut follower = Follower { args, context, store, folder, options, held: None, failed: None };
    follower.switch_to(first)?;
    let mut last_warning = None;
    while wait(context, args.interval.unwrap_or(USUAL_INTERVAL)) {
        match follower.catch_up() {
            Ok(()) if follower.failed.is_none() => last_warning = None,
            Ok(()) => {}
            Err(_) if context.progress.is_cancelled() => break,
            Err(failure) if last_warning.as_ref() == Some(&failure.message) => {}
            Err(failure) => {
                let failure = context.hints().add_to(failure);
                context.remark(|page| {
                    page.line(format!("warning: {}; will try again", failure.message));
                    failure.hint.iter().for_each(|hint| page.line(format!("hint: {hint}")));
                });
                last_warning = Some(failure.message);
            }
        }
    }
    Ok(Status::Done)
}

impl Follower<'_> {
    fn catch_up(&mut self) -> Result<(), Failure> {
        let can_wait = |id| match &self.failed {
            Some(failed) => failed.revision == id && failed.at.elapsed() < failed.backoff,
            None => self.held == Some(id),
        };
        // For a plain tag this is cheaper than reading its revision.
        if let Some((model, tag)) = self.args.revision.split_once('@') {
            match self.store.tagged(model, tag) {
                Ok(Some(id)) if can_wait(id) => return Ok(()),
                Ok(_) | Err(Error::Invalid { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let revision = self.store.resolve(&self.args.revision)?;
        if can_wait(revision.id()) { Ok(()) } else { self.switch_to(revision) }
    }

    fn switch_to(&mut self, revision: Revision) -> Result<(), Failure> {
        let report =
            self.args.check_out(self.context, self.store, &revision, self.folder, &self.options);
        let failed_before = self.failed.take().filter(|failed| failed.revision == revision.id());
        let report = report.inspect_err(|_| {
            let backoff =
                failed_before.map_or(FIRST_BACKOFF, |it| LONGEST_BACKOFF.min(it.backoff * 2));
            self.failed = Some(Failed { revision: revision.id(), at: Instant::now(), backoff });
            self.options.previous = None;
        })?;
        let previous = self.held.replace(revision.id());
        // The folder has switched, so `--exec` must run even if printing fails.
        let printed = print(self.context, &revision, self.folder, &report);
        let has_switched = report.changed || previous.is_some_and(|id| id != revision.id());
        if let Some(command) = self.args.exec.as_ref().filter(|_| has_switched) {
            self.announce(command, &revision, previous);
        }
        self.options.previous = Some(revision);
        printed.map(drop)
    }

    fn announce(&self, command: &str, revision: &Revision, previous: Option<Id>) {
        let (mut shell, folder) = (Command::new("/bin/sh"), self.folder);
        shell.args(["-c", command]).stdin(Stdio::null());
        shell.env("SHARDSTORE_MODEL", revision.model());
        shell.env("SHARDSTORE_REVISION", revision.id().to_string());
        shell.env("SHARDSTORE_PREVIOUS", previous.map(|id| id.to_string()).unwrap_or_default());
        shell.env("SHARDSTORE_FOLDER", std::path::absolute(folder).unwrap_or(folder.into()));
        if self.context.json {
            shell.stdout(io::stderr());
        }
        let outcome = match shell.status() {
            Ok(status) if status.success() => return,
            Ok(status) => status.to_string(),
            Err(error) => error.to_string(),
        };
        let name = revision.reference();
        self.context
            .remark(|page| page.line(format!("warning: --exec failed for {name}: {outcome}")));
    }
}

/// Sleeps for `pause`. Returns `false` if the user interrupted.
fn wait(context: &Context, pause: Duration) -> bool {
    let began = Instant::now();
    while !context.progress.is_cancelled() {
        match pause.checked_sub(began.elapsed()) {
            Some(left) => std::thread::sleep(left.min(Duration::from_millis(50))),
            None => return true,
        }
    }
    false
}
