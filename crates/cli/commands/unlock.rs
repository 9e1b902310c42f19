use shardstore::{HolderState, UnlockOptions};

use crate::context::Context;
use crate::failure::Outcome;
use crate::units::count;

/// Clear the locks that killed processes left in a bucket or on a network filesystem
///
/// It clears a lock only if it can see that the process has ended, so run it on the machine that
/// the lock names. A store on a local disk never needs it.
#[derive(clap::Args)]
pub struct Args {
    /// Also clear the locks of this other machine, on which you know that nothing is running
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,

    /// Clear every lock, even of a running process; that can lose data
    #[arg(long)]
    force: bool,

    /// Change nothing, and say whose locks there are
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = UnlockOptions::default();
        (options.hosts, options.force, options.dry_run) = (self.host, self.force, self.dry_run);
        let report = context.store()?.clear_locks(&options)?;
        context.print(&report, |page| {
            report.cleared.iter().for_each(|lock| page.line(lock));
            let verb = if self.dry_run { "Would clear" } else { "Cleared" };
            page.line(format!("{verb} {}.", count(report.cleared.len(), "lock")));
            for lock in &report.kept {
                page.line(format!("The lock of {lock} stays."));
                if lock.state == HolderState::Unknown {
                    page.line(format!(
                        "  Run this on that machine or, if it is gone, add --host '{}'.",
                        lock.holder.host
                    ));
                }
            }
        })
    }
}
