use shardstore::{Globs, Id, LogEntry, LogOptions, TagMove};

use crate::context::Context;
use crate::failure::Outcome;
use crate::page::Align::{Left, Right};
use crate::units::{count, size, time};

/// List a model's revisions, newest first
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore log my-model -n 10
  # Which revisions changed the embeddings?
  shardstore log my-model --tensor '*embed*'
  # Who moved the tag `best`, and when?
  shardstore log my-model --tag best")]
pub struct Args {
    /// The model's name
    model: String,

    /// List only the revisions that added, changed or removed a matching tensor
    #[arg(long, value_name = "GLOB")]
    tensor: Vec<String>,

    /// List only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,

    /// Also list forgotten revisions that `gc` has not deleted yet
    #[arg(long)]
    forgotten: bool,

    /// Show the history of this tag instead: who moved it, when, and to which revision
    #[arg(long, value_name = "NAME", conflicts_with_all = ["tensor", "forgotten"])]
    tag: Option<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        if let Some(name) = &self.tag {
            return print_moves(context, &context.store()?.tag_log(&self.model, name, self.limit)?);
        }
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

fn print_moves(context: &Context, moves: &[TagMove]) -> Outcome {
    let short = |id: Option<Id>| id.map_or("-".into(), |id| id.short());
    context.print(&moves, |page| {
        page.table(
            [
                ("MOVE", Right),
                ("TIME", Left),
                ("FROM", Left),
                ("TO", Left),
                ("BY", Left),
                ("", Left),
            ],
            moves.iter().map(|it| {
                let who = [&it.author, &it.host].into_iter().flatten().filter(|it| !it.is_empty());
                [
                    it.number.map(|number| number.to_string()).unwrap_or_default(),
                    it.time.map(time).unwrap_or_default(),
                    short(it.from),
                    short(it.to),
                    who.cloned().collect::<Vec<_>>().join(" on "),
                    remark_on(it),
                ]
            }),
        );
    })
}

fn remark_on(entry: &TagMove) -> String {
    let remarks = [
        entry.refused.then(|| "refused, as another move came first".into()),
        entry.to.is_none().then(|| "removed".into()),
        entry.undoes.map(|number| format!("undoes move {number}")),
        entry.time.is_none().then(|| "by an earlier version".into()),
        entry.copied.map(|copied| format!("copied here {}", time(copied))),
    ];
    remarks.into_iter().flatten().collect::<Vec<String>>().join("; ")
}

fn about(entry: &LogEntry) -> String {
    let forgotten = entry.forgotten.then(|| "[forgotten]".to_owned());
    let tags = (!entry.tags.is_empty()).then(|| format!("({})", entry.tags.join(", ")));
    let message = entry.message.lines().next().map(str::to_owned);
    let meta = entry.meta.iter().map(|(key, value)| format!("{key}={value}"));
    forgotten.into_iter().chain(tags).chain(message).chain(meta).collect::<Vec<_>>().join("  ")
}
