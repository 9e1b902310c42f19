use shardstore::{HolderState, UnlockOptions};

use crate::context::Context;
use crate::failure::Outcome;
use crate::units::count;

/// Clear the locks that killed commands left behind
///
/// You need this only for a store that an earlier version made and that has not been upgraded, and
/// only in a bucket or on a network filesystem. Elsewhere, such locks go away by themselves.
///
/// A lock is cleared only if its process is known to have ended, so run this on the machine that
/// the lock names.
#[derive(clap::Args)]
pub struct Args {
    /// Also clear the locks of this other machine. First make sure that shardstore is not running
    /// there
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,

    /// Clear every lock, even if its process is still running. This can lose data
    #[arg(long)]
    force: bool,

    /// Change nothing, and list who holds each lock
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
