use std::time::Duration;

use shardstore::{Error, GcOptions};

use crate::context::Context;
use crate::failure::Outcome;
use crate::units::{count, parse_duration, size};

/// Delete forgotten revisions for good, and free their space
///
/// Data that other revisions still need is kept. It is safe to commit while `gc` runs. Before it
/// deletes anything, it waits for the commits that started earlier.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore gc --dry-run
  shardstore gc --max-time 30m")]
pub struct Args {
    /// Change nothing, and estimate what would be freed
    #[arg(long)]
    dry_run: bool,

    /// Remove every byte of forgotten revisions, even if much must be rewritten to free a little.
    /// Also try to shrink quantised, converted and merged files, by finding the weights that they
    /// were made from
    #[arg(long)]
    thorough: bool,

    /// Stop as soon as possible after this time, such as 30m. The next `gc` continues from there
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_time: Option<Duration>,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = GcOptions::default();
        (options.dry_run, options.thorough) = (self.dry_run, self.thorough);
        options.max_time = self.max_time;
        let report = context.store()?.gc(&options).map_err(|error| {
            let is_damage = matches!(error, Error::Damaged { .. });
            let mut failure = context.hints().add_to(error);
            if let Some(hint) = failure.hint.as_mut().filter(|_| is_damage) {
                hint.push_str(
                    ". gc will work again once each damaged revision is restored or forgotten",
                );
            }
            failure
        })?;
        context.print_verdict(report.damaged.is_empty(), &report, |page| {
            let (revisions, packs) = (count(report.removed_revisions, "revision"), count(report.removed_packs, "pack"));
            let removed = match report.removed_revisions {
                0 => packs,
                _ => format!("{revisions} and {packs}"),
            };
            let (written, freed, left) = (size(report.written_bytes), size(report.freed_bytes), size(report.stored_bytes));
            if report.derived_chunks > 0 {
                page.line(format!("Found the sources of {}.", count(report.derived_chunks, "chunk")));
            }
            page.line(match self.dry_run {
                true => format!("Would remove {removed}, write about {written}, and free about {freed}."),
                false => format!("Removed {removed}, wrote {written}, and freed {freed}. {left} is left."),
            });
            if report.versioned {
                page.line("The bucket has versioning, so deleted data takes up space until a lifecycle rule expires noncurrent versions.");
            }
            if report.stopped_early {
                page.line("The time ran out. Run gc again to continue.");
            }
            for damaged in &report.damaged {
                page.line(format!("Kept whatever {damaged} might need, since it is damaged."));
            }
            if !report.damaged.is_empty() {
                let verify = context.hints().command(&["verify"]);
                page.line(format!("{verify} shows what is damaged, and how to restore it."));
            }
        })
    }
}
