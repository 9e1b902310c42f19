use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use shardstore::{ForgetOptions, Globs, Retention, Spacing};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, parse_duration, time};

const MOST_NAMED: usize = 20;

/// Mark revisions for removal, by name or by what to keep; `gc` then frees them
///
/// Tagged revisions always stay. With --keep options, a revision stays if any of them keeps it, and
/// so do the latest, the highest step, the newest save and each tag's previous revision.
#[derive(clap::Args)]
pub struct Args {
    /// The revisions or, with a --keep option, the model
    #[arg(required = true, value_name = "REV|MODEL")]
    names: Vec<String>,

    /// Keep the newest N
    #[arg(long, value_name = "N")]
    keep_last: Option<usize>,

    /// Keep those this close to the latest, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_within: Option<Duration>,

    /// Keep every Nth step (or revision, where none has a step), or one per period, such as 1w
    #[arg(long, value_name = "N|DURATION", value_parser = parse_spacing)]
    keep_every: Option<Spacing>,

    /// Drop only the files that match: each revision is replaced by one without them
    #[arg(long, value_name = "GLOB")]
    files: Vec<String>,

    /// Drop only the training state: each revision is replaced by one with just its model
    #[arg(long, conflicts_with = "files")]
    training_state: bool,

    /// Bring back forgotten revisions, by id or all of a model's, if gc has not run
    #[arg(long, conflicts_with_all = ["keep_last", "keep_within", "keep_every", "files", "training_state"])]
    undo: bool,

    /// Change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,
}

fn parse_spacing(text: &str) -> Result<Spacing, String> {
    text.parse().map(Spacing::Steps).or_else(|_| parse_duration(text).map(Spacing::Period))
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        if self.undo {
            return self.undo(context);
        }
        let (mut retention, mut options) = (Retention::default(), ForgetOptions::default());
        (retention.keep_last, retention.keep_within, retention.keep_every) =
            (self.keep_last, self.keep_within, self.keep_every);
        (options.files, options.dry_run) = (Globs::new(self.files)?, self.dry_run);
        options.training_state = self.training_state;
        let has_policy =
            self.keep_last.is_some() || self.keep_within.is_some() || self.keep_every.is_some();
        let report = match &self.names[..] {
            names if !has_policy => context.store()?.forget(names, &options)?,
            [model] => context.store()?.retain(model, &retention, &options)?,
            _ => return Err(Failure::usage("the --keep options take one model at a time")),
        };
        context.print(&report, |page| {
            for it in &report.forgotten {
                let replacement = it.replaced_by.map_or(String::new(), |id| format!("  becomes {}", id.short()));
                page.line(format!("{}@{}  {}{replacement}", it.model, it.revision.short(), time(it.time)));
            }
            let dropped: BTreeSet<&str> = report.forgotten.iter().flat_map(|it| &it.dropped).map(String::as_str).collect();
            dropped.iter().take(MOST_NAMED).for_each(|name| page.line(format!("  without {name}")));
            if dropped.len() > MOST_NAMED {
                page.line(format!("  and {} more; --json lists them", dropped.len() - MOST_NAMED));
            }
            let verb = match (self.dry_run, options.files.is_empty()) {
                (true, _) if self.training_state => "Would drop the training state of",
                (false, _) if self.training_state => "Dropped the training state of",
                (true, true) => "Would forget",
                (true, false) => "Would drop files from",
                (false, true) => "Forgot",
                (false, false) => "Dropped files from",
            };
            page.line(format!("{verb} {}; {} kept.", count(report.forgotten.len(), "revision"), report.kept));
            if !self.dry_run && !report.forgotten.is_empty() {
                page.line("`shardstore gc` frees the room. Until then, `shardstore forget --undo` reverses this.");
            }
        })
    }

    fn undo(self, context: &Context) -> Outcome {
        let (store, mut restored) = (context.store()?, Vec::new());
        for name in &self.names {
            restored.extend(store.unforget(name, self.dry_run)?);
        }
        context.print(&json!({ "restored": restored, "dry_run": self.dry_run }), |page| {
            restored.iter().for_each(|revision| page.line(revision));
            let verb = if self.dry_run { "Would bring back" } else { "Brought back" };
            page.line(format!("{verb} {}.", count(restored.len(), "revision")));
        })
    }
}
