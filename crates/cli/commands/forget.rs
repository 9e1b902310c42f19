use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use shardstore::{ForgetOptions, Forgotten, Globs, Retention, Spacing};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::hints::Hints;
use crate::page::Page;
use crate::units::{count, parse_duration, time};

const MOST_NAMED: usize = 20;
/// Beyond this many revisions, the command that undoes a `forget` names their models instead.
const MOST_UNDONE_BY_ID: usize = 3;

/// Mark revisions for deletion; `gc` then frees their space
///
/// Either name the revisions to forget, or name a model and say with the --keep options which of
/// its revisions to keep. Until you run `gc`, --undo brings them back. Tagged revisions are never
/// forgotten.
///
/// A revision stays if any --keep option selects it. These options also always keep the latest
/// revision, the highest step, the most recently saved checkpoint, and the revision that each tag
/// was on before its last move.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  # See what would go if you kept the last 2 and every 1000th step
  shardstore forget my-model --keep-last 2 --keep-every 1000 --dry-run
  # Forget one revision, and free its space
  shardstore forget my-model@step=100
  shardstore gc")]
pub struct Args {
    /// The revisions to forget or, with a --keep option, the model's name
    #[arg(required = true, value_name = "REV|MODEL")]
    names: Vec<String>,

    /// Keep the newest N revisions
    #[arg(long, value_name = "N")]
    keep_last: Option<usize>,

    /// Keep the revisions committed at most this long before the latest one, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_within: Option<Duration>,

    /// Keep every Nth training step, such as 1000, or one revision per period, such as 1w.
    /// Revisions without `step` metadata are counted instead
    #[arg(long, value_name = "N|DURATION", value_parser = parse_spacing)]
    keep_every: Option<Spacing>,

    /// Remove only the files that match. Each revision is replaced by a copy without them, which
    /// has a new id
    #[arg(long, value_name = "GLOB")]
    files: Vec<String>,

    /// Remove only the training state, such as the optimiser's. Each revision is replaced by a copy
    /// without it, which has a new id
    #[arg(long, conflicts_with = "files")]
    training_state: bool,

    /// Bring back forgotten revisions that `gc` has not deleted yet. Name each by its id, or give a
    /// model's name for all of its forgotten revisions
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
                let replacement =
                    it.replaced_by.map_or(String::new(), |id| format!("  becomes {}", id.short()));
                page.line(format!(
                    "{}@{}  {}{replacement}",
                    it.model,
                    it.revision.short(),
                    time(it.time)
                ));
            }
            let dropped: BTreeSet<&str> =
                report.forgotten.iter().flat_map(|it| &it.dropped).map(String::as_str).collect();
            if !dropped.is_empty() {
                page.line("The new revisions leave out:");
            }
            dropped.iter().take(MOST_NAMED).for_each(|name| page.line(format!("  {name}")));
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
            page.line(format!(
                "{verb} {}; {} kept.",
                count(report.forgotten.len(), "revision"),
                report.kept
            ));
            if !self.dry_run && !report.forgotten.is_empty() {
                advise(page, context.hints(), &report.forgotten);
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

fn advise(page: &mut Page, hints: Hints, forgotten: &[Forgotten]) {
    let by_id = forgotten.len() <= MOST_UNDONE_BY_ID;
    let name = |it: &Forgotten| match by_id {
        true => format!("{}@{}", it.model, it.revision.short()),
        false => it.model.clone(),
    };
    let names: BTreeSet<String> = forgotten.iter().map(name).collect();
    let undo = Vec::from_iter(["forget", "--undo"].into_iter().chain(names.iter().map(|it| &**it)));
    let effect = if by_id { "reverses this" } else { "brings back every forgotten revision" };
    page.line(format!("Run {} to free the space.", hints.command(&["gc"])));
    page.line(format!("Until then, {} {effect}.", hints.command(&undo)));
}
