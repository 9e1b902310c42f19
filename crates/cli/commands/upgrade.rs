use crate::context::Context;
use crate::failure::Outcome;

/// Turn on this version's new features in an older store
///
/// No stored data is rewritten. Earlier versions of shardstore cannot open the store afterwards, so
/// first update every machine that uses it.
#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and say what would be added
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let report = context.store()?.upgrade(self.dry_run)?;
        context.print(&report, |page| {
            let verb = if self.dry_run { "Would add" } else { "Added" };
            for feature in &report.added {
                page.line(format!("{verb} `{}`: {}.", feature.name, feature.benefit));
            }
            page.line(match report.added.is_empty() {
                true => "The store has every feature already.",
                false => "Earlier versions of shardstore cannot open an upgraded store.",
            });
        })
    }
}
