use std::time::Duration;

use shardstore::{Error, GcOptions};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, parse_duration, size};

/// Delete forgotten revisions for good, and free what nothing else needs
///
/// Commits go on meanwhile. It waits for those that began before it, since they may need what it is
/// about to delete.
#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and estimate what would be freed
    #[arg(long)]
    dry_run: bool,

    /// Leave nothing of a forgotten revision, even where that rewrites much to free little, and
    /// look for the sources of quantised, converted and merged files
    #[arg(long)]
    thorough: bool,

    /// Stop at the first chance after so long, such as 30m; the next gc goes on from there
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
            let mut failure = Failure::from(error);
            if let Some(hint) = failure.hint.as_mut().filter(|_| is_damage) {
                hint.push_str("; gc goes on once each damaged revision is healed or forgotten");
            }
            failure
        })?;
        context.print_verdict(report.damaged.is_empty(), &report, |page| {
            let (revisions, packs) = (count(report.removed_revisions, "revision"), count(report.removed_packs, "pack"));
            let (written, freed, left) = (size(report.written_bytes), size(report.freed_bytes), size(report.stored_bytes));
            if report.derived_chunks > 0 {
                page.line(format!("Found the sources of {}.", count(report.derived_chunks, "chunk")));
            }
            page.line(match self.dry_run {
                true => format!("Would remove {revisions} and {packs}, write about {written}, and free about {freed}."),
                false => format!("Removed {revisions} and {packs}, wrote {written}, and freed {freed}. {left} is left."),
            });
            if report.versioned {
                page.line("The bucket has versioning, so what is removed keeps its room until a lifecycle rule expires noncurrent versions.");
            }
            if report.stopped_early {
                page.line("The time ran out. Run gc again to go on from here.");
            }
            for damaged in &report.damaged {
                page.line(format!("Kept whatever {damaged} might need, since it is damaged."));
            }
            if !report.damaged.is_empty() {
                page.line("`shardstore verify` shows what is lost, and how to heal it.");
            }
        })
    }
}
