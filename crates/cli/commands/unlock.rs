use serde_json::json;

use crate::context::Context;
use crate::failure::Outcome;
use crate::units::count;

/// Clear the locks that killed processes left in a bucket or on a network filesystem
///
/// Run it only when nothing else is using the store. A store on a local disk never needs it.
#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and say whose locks there are
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let locks = context.store()?.unlock(self.dry_run)?;
        context.print(&json!({ "locks": locks, "dry_run": self.dry_run }), |page| {
            locks.iter().for_each(|holder| page.line(holder));
            page.line(format!(
                "{} {}.",
                if self.dry_run { "Would clear" } else { "Cleared" },
                count(locks.len(), "lock")
            ));
        })
    }
}
