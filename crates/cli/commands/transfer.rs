use std::ffi::OsString;

use shardstore::{CopyOptions, Store};

use crate::context::Context;
use crate::failure::Outcome;
use crate::units::{count, size};

/// Copy a revision and its tags to another store, moving only what that lacks
///
/// A tag that is there already moves too, unless the two stores have moved it different ways.
#[derive(clap::Args)]
pub struct PushArgs {
    /// The revision
    #[arg(value_name = "REV")]
    revision: String,

    /// The other store: a folder or s3://bucket/prefix
    #[arg(value_name = "STORE")]
    other: OsString,

    /// Take every revision of the model
    #[arg(long)]
    all: bool,
}

/// Copy a revision and its tags from another store, moving only what this one lacks
///
/// A tag that is here already moves too, unless the two stores have moved it different ways.
#[derive(clap::Args)]
pub struct PullArgs {
    /// The other store: a folder or s3://bucket/prefix
    #[arg(value_name = "STORE")]
    other: OsString,

    /// The revision there
    #[arg(value_name = "REV")]
    revision: String,

    /// Take every revision of the model
    #[arg(long)]
    all: bool,
}

impl PushArgs {
    pub fn run(self, context: &Context) -> Outcome {
        copy(
            context,
            &context.store()?,
            &context.other_store(&self.other)?,
            &self.revision,
            self.all,
        )
    }
}

impl PullArgs {
    pub fn run(self, context: &Context) -> Outcome {
        copy(
            context,
            &context.other_store(&self.other)?,
            &context.store()?,
            &self.revision,
            self.all,
        )
    }
}

fn copy(context: &Context, from: &Store, to: &Store, selector: &str, all: bool) -> Outcome {
    let mut options = CopyOptions::default();
    options.all = all;
    let report = from.copy_to(to, selector, &options)?;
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
            page.line(format!("The tag {tag} has moved on there since, and stays where it is."));
        }
        for conflict in &report.tag_conflicts {
            let (tag, kept, offered) = (&conflict.tag, conflict.destination.short(), conflict.source.short());
            page.line(format!("The tag {tag} stays at {kept} there, not {offered}, as the two stores have moved it different ways."));
            page.line(format!("`shardstore log {} --tag {tag}` shows how, and `shardstore tag --force` moves it.", report.model));
        }
    })
}
