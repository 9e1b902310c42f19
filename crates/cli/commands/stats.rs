use crate::context::Context;
use crate::failure::Outcome;
use crate::units::{count, share, size};

/// Show how much the store holds, and how much space that takes
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let stats = context.store()?.stats()?;
        context.print(&stats, |page| {
            let total = stats.stored_bytes + stats.index_bytes;
            page.line(&stats.location);
            page.line(format!(
                "{} of {}: {}",
                count(stats.revisions, "revision"),
                count(stats.models, "model"),
                size(stats.bytes)
            ));
            let parts = format!(
                "{}, and an index of {}",
                count(stats.packs, "pack"),
                size(stats.index_bytes)
            );
            match stats.bytes {
                0 => page.line(format!("Stored in {} ({parts})", size(total))),
                _ => page.line(format!(
                    "Stored in {}, {} of that ({parts})",
                    size(total),
                    share(total, stats.bytes)
                )),
            }
            if stats.forgotten > 0 {
                page.line(format!(
                    "{} would remove {}.",
                    context.hints().command(&["gc"]),
                    count(stats.forgotten, "forgotten revision")
                ));
            }
        })
    }
}
