use shardstore::{Error, GcOptions};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, size};

/// Delete forgotten revisions for good, and free what nothing else needs
#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and estimate what would be freed
    #[arg(long)]
    dry_run: bool,

    /// Leave nothing of a forgotten revision, even where that rewrites much to free little, and
    /// look for the sources of quantised, converted and merged files
    #[arg(long)]
    thorough: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = GcOptions::default();
        (options.dry_run, options.thorough) = (self.dry_run, self.thorough);
        let report = context.store()?.gc(&options).map_err(|error| {
            let is_damage = matches!(error, Error::Damaged { .. });
            let mut failure = Failure::from(error);
            if let Some(hint) = failure.hint.as_mut().filter(|_| is_damage) {
                hint.push_str("; gc goes on once each damaged revision is healed or forgotten");
            }
            failure
        })?;
        context.print(&report, |page| {
            let (revisions, packs) = (count(report.removed_revisions, "revision"), count(report.removed_packs, "pack"));
            let (written, freed, left) = (size(report.written_bytes), size(report.freed_bytes), size(report.stored_bytes));
            if report.derived_chunks > 0 {
                page.line(format!("Found the sources of {}.", count(report.derived_chunks, "chunk")));
            }
            page.line(match self.dry_run {
                true => format!("Would remove {revisions} and {packs}, write about {written}, and free about {freed}."),
                false => format!("Removed {revisions} and {packs}, wrote {written}, and freed {freed}. {left} is left."),
            });
        })
    }
}
