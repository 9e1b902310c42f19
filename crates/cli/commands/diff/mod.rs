mod text;

use std::path::PathBuf;

use shardstore::diff::{DiffOptions, Side};
use shardstore::{Error, Globs};
use shardstore_views::html::report;

use crate::context::Context;
use crate::failure::Outcome;
use crate::hints::Hints;

/// Show what changed between two revisions or folders
///
/// It lists the files, JSON keys and tensors that differ, and says whether the weights are the
/// same. Start the path of a folder or file with `/`, `./` or `../`, because anything else is taken
/// for a revision. Comparing two folders needs no store.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  # What did the latest commit change, and by how much?
  shardstore diff my-model~1 my-model --values
  # Compare a revision with a folder
  shardstore diff my-model@best ./run/checkpoint-300")]
pub struct Args {
    /// The old revision or folder
    #[arg(value_name = "REV|DIR")]
    old: String,

    /// The new revision or folder
    #[arg(value_name = "REV|DIR")]
    new: String,

    /// Also read the changed tensors, and measure how much they changed
    #[arg(long)]
    values: bool,

    /// List and measure only the tensors that match
    #[arg(long, value_name = "GLOB")]
    tensors: Vec<String>,

    /// Exit with status 1 if any weights changed other than the tensors that match
    #[arg(long, value_name = "GLOB")]
    expect_only: Vec<String>,

    /// Exit with status 1 if any file differs. With --tensors, look only at those tensors
    #[arg(long)]
    exit_code: bool,

    /// Write an HTML report with a heat map and a sortable table; implies --values
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// List every changed file, key and tensor, instead of a summary that fits the screen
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
        let (old, new) = (store.side(&self.old)?, store.side(&self.new)?);
        let stored = [&self.new, &self.old].into_iter().find(|side| !Side::is_path(side));
        let hints = stored.map_or(context.hints(), |revision| context.hints().about(revision));
        let diff = store.diff(&old, &new, &options).map_err(|error| hints.add_to(error))?;

        if let Some(path) = &self.html {
            report::write(path, &diff, &options)
                .map_err(|cause| Error::io("write", path, cause))?;
        }
        context.remark(|page| {
            for side in [&diff.old, &diff.new].into_iter().filter(|side| !side.whole) {
                let name = &side.name;
                let command = match side.revision {
                    Some(_) => hints.command(&["show", name]),
                    None => Hints::default().command(&["check", name]),
                };
                page.line(format!("warning: {name} is not a whole model; {command} says why"));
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
