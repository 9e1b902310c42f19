use super::verify::{advise, list_damage};
use crate::context::Context;
use crate::failure::Outcome;
use crate::units::count;

/// Fix the damage that `verify` found, as far as possible
///
/// If the store keeps parity (see `protect`), damaged data is restored from it. Otherwise the
/// intact data is copied out of each damaged pack, which is a file in which the store keeps data.
/// To get back what is lost, commit or pull a good copy. The store's index is rebuilt too.
#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and say what would be done
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let report = context.store()?.repair(self.dry_run)?;
        context.print_verdict(report.ok, &report, |page| {
            let verb = if self.dry_run { "Would replace" } else { "Replaced" };
            if report.rewrote_config {
                page.line(format!("{verb} the store's config."));
            }
            let (rewrite, make) =
                if self.dry_run { ("Would rewrite", "Would make") } else { ("Rewrote", "Made") };
            for object in &report.rewritten_objects {
                page.line(format!("{rewrite} {object} as it was."));
            }
            if report.protected_objects > 0 {
                page.line(format!(
                    "{make} parity for {}.",
                    count(report.protected_objects, "object")
                ));
            }
            if !report.replaced_packs.is_empty() {
                let (packs, saved) = (
                    count(report.replaced_packs.len(), "damaged pack"),
                    count(report.saved_records, "intact record"),
                );
                let dropped = count(report.lost_records, "damaged one");
                page.line(format!("{verb} {packs}, keeping {saved} and dropping {dropped}."));
            }
            list_damage(page, &report.damaged, &report.damaged_objects);
            if report.ok {
                page.line("OK: every revision is whole.");
            }
            advise(page, context.hints(), &report.damaged, &report.damaged_objects);
        })
    }
}
