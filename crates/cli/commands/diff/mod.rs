mod text;

use std::path::PathBuf;

use shardstore::diff::{DiffOptions, Side};
use shardstore::{Error, Globs};
use shardstore_views::html::report;

use crate::context::Context;
use crate::failure::Outcome;

/// Show what changed between two revisions or folders
///
/// A folder or file begins with `/`, `./` or `../`; anything else is a revision. Two folders need
/// no store.
#[derive(clap::Args)]
pub struct Args {
    /// The old side
    #[arg(value_name = "REV|DIR")]
    old: String,

    /// The new side
    #[arg(value_name = "REV|DIR")]
    new: String,

    /// Read the changed tensors and measure by how much they changed
    #[arg(long)]
    values: bool,

    /// List and measure only the tensors that match
    #[arg(long, value_name = "GLOB")]
    tensors: Vec<String>,

    /// Exit with 1 if any of the model's tensors changed that does not match
    #[arg(long, value_name = "GLOB")]
    expect_only: Vec<String>,

    /// Exit with 1 if any file differs or, with --tensors, any of those tensors
    #[arg(long)]
    exit_code: bool,

    /// Write a page with the heat map and a sortable table; implies --values
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// List every changed file, key and tensor, and do not fold them to fit a screen
    #[arg(long)]
    all: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = DiffOptions::default();
        options.values = self.values || self.html.is_some();
        options.tensors = Globs::new(self.tensors)?;
        options.expect_only = Globs::new(self.expect_only)?;
        let store = match context.store() {
            // No store is read then, so it does not matter that none can be named.
            Err(_) if Side::is_path(&self.old) && Side::is_path(&self.new) => {
                context.other_store(".".as_ref())?
            }
            store => store?,
        };
        let diff = store.diff(&store.side(&self.old)?, &store.side(&self.new)?, &options)?;

        if let Some(path) = &self.html {
            report::write(path, &diff, &options)
                .map_err(|cause| Error::io("write", path, cause))?;
        }
        context.remark(|page| {
            for side in [&diff.old, &diff.new].into_iter().filter(|side| !side.whole) {
                let command = if side.revision.is_some() { "show" } else { "check" };
                let name = &side.name;
                page.line(format!(
                    "warning: {name} is not a whole model; `shardstore {command} {name}` says why"
                ));
            }
        });
        let differs =
            if options.tensors.is_empty() { !diff.identical } else { !diff.tensors.is_empty() };
        let differs = differs || !diff.unread_weights.is_empty();
        let is_as_expected = diff.unexpected.as_ref().is_none_or(Vec::is_empty);
        context.print_verdict(is_as_expected && !(self.exit_code && differs), &diff, |page| {
            text::describe(page, &diff, &options, self.all);
            self.html.iter().for_each(|path| page.line(format!("Wrote {}", path.display())));
        })
    }
}
