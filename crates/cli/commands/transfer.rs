use std::ffi::{OsStr, OsString};

use shardstore::{CopyOptions, Store};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::hints::Hints;
use crate::units::{count, size};

/// Copy a revision to another store
///
/// Only the data that the other store lacks is sent, and that store is created if it does not
/// exist. The revision's tags and signatures are copied too. A tag that already exists there is
/// moved, unless someone has also moved it in that store.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  # Back up every revision of a model
  shardstore push my-model ./backup --all")]
pub struct PushArgs {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// The other store: a folder or s3://bucket/prefix
    #[arg(value_name = "STORE")]
    other: OsString,

    /// Copy every revision of the model
    #[arg(long)]
    all: bool,
}

/// Copy a revision from another store
///
/// Only the data that your store lacks is fetched. The revision's tags and signatures are copied
/// too. A tag that already exists in your store is moved, unless someone has also moved it there.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore pull ./team-store my-model@best")]
pub struct PullArgs {
    /// The other store: a folder or s3://bucket/prefix
    #[arg(value_name = "STORE")]
    other: OsString,

    /// The revision in the other store, such as my-model or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// Copy every revision of the model
    #[arg(long)]
    all: bool,
}

/// One of the two stores, and the hints that name it.
type End<'a> = (Store, Hints<'a>);

fn own_end(context: &Context) -> Result<End<'_>, Failure> {
    Ok((context.store()?, context.hints()))
}

fn other_end<'a>(context: &Context, location: &'a OsStr) -> Result<End<'a>, Failure> {
    Ok((context.other_store(location)?, Hints::for_store(Some(location))))
}

impl PushArgs {
    pub fn run(self, context: &Context) -> Outcome {
        copy(context, own_end(context)?, other_end(context, &self.other)?, &self.revision, self.all)
    }
}

impl PullArgs {
    pub fn run(self, context: &Context) -> Outcome {
        copy(context, other_end(context, &self.other)?, own_end(context)?, &self.revision, self.all)
    }
}

fn copy(context: &Context, source: End, destination: End, selector: &str, all: bool) -> Outcome {
    let ((from, in_source), (to, in_destination)) = (source, destination);
    let mut options = CopyOptions::default();
    options.all = all;
    let report = from.copy_to(&to, selector, &options).map_err(|error| in_source.add_to(error))?;
    context.print_verdict(report.tag_conflicts.is_empty(), &report, |page| {
        let (copied, moved) = (count(report.revisions, "revision"), size(report.transferred_bytes));
        let present = if report.present > 0 { format!("; {} already there", report.present) } else { String::new() };
        page.line(format!("Copied {copied} of {} to {} in {moved}{present}.", report.model, to.location()));
        if report.signatures > 0 {
            page.line(format!("Copied {}.", count(report.signatures, "signature")));
        }
        if !report.tags.is_empty() {
            page.line(format!("New tags: {}", report.tags.join(", ")));
        }
        if !report.moved_tags.is_empty() {
            page.line(format!("Moved tags: {}", report.moved_tags.join(", ")));
        }
        for tag in &report.tags_ahead {
            page.line(format!("The tag {tag} has a newer move in the receiving store, so it stays where it is."));
        }
        for conflict in &report.tag_conflicts {
            let (tag, kept, offered) = (&conflict.tag, conflict.destination.short(), conflict.source.short());
            page.line(format!("The tag {tag} stays at {kept} and was not moved to {offered}, because the two stores have moved it in different ways."));
            let log = in_destination.command(&["log", &report.model, "--tag", tag]);
            let force = in_destination.command(&["tag", &format!("{}@{offered}", report.model), tag, "--force"]);
            page.line(format!("{log} shows its history. To move it anyway, run {force}."));
        }
    })
}
