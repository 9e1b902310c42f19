use crate::context::Context;
use crate::failure::Outcome;

/// Give a store that an earlier version made the features of this one
///
/// Nothing that is stored is rewritten. Earlier versions refuse the store afterwards, so first
/// update every machine that uses it.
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
                false => "Versions without these features refuse an upgraded store.",
            });
        })
    }
}
