use shardstore::{Globs, LogEntry, LogOptions};

use crate::context::Context;
use crate::failure::Outcome;
use crate::page::Align::{Left, Right};
use crate::units::{count, size, time};

/// List a model's revisions, newest first
#[derive(clap::Args)]
pub struct Args {
    /// The model's name
    model: String,

    /// Only those that added, changed or removed a tensor that matches
    #[arg(long, value_name = "GLOB")]
    tensor: Vec<String>,

    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,

    /// Also those that are forgotten and await gc
    #[arg(long)]
    forgotten: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = LogOptions::default();
        (options.tensors, options.limit, options.forgotten) =
            (Globs::new(self.tensor)?, self.limit, self.forgotten);
        let entries = context.store()?.log(&self.model, &options)?;
        context.print(&entries, |page| {
            page.table(
                [("REVISION", Left), ("TIME", Left), ("SIZE", Right), ("", Left), ("", Left)],
                entries.iter().map(|entry| {
                    let changed =
                        entry.changed_tensors.map(|it| count(it, "tensor")).unwrap_or_default();
                    [
                        entry.revision.short(),
                        time(entry.committed),
                        size(entry.bytes),
                        changed,
                        about(entry),
                    ]
                }),
            );
        })
    }
}

fn about(entry: &LogEntry) -> String {
    let forgotten = entry.forgotten.then(|| "[forgotten]".to_owned());
    let tags = (!entry.tags.is_empty()).then(|| format!("({})", entry.tags.join(", ")));
    let message = entry.message.lines().next().map(str::to_owned);
    let meta = entry.meta.iter().map(|(key, value)| format!("{key}={value}"));
    forgotten.into_iter().chain(tags).chain(message).chain(meta).collect::<Vec<_>>().join("  ")
}
