mod follow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use shardstore::{CheckoutOptions, CheckoutReport, Globs, Revision, Store};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, parse_duration, size};

/// Write a revision's exact files to a folder
///
/// Every byte is checked against its hash. If the folder holds another revision of the model, only
/// the differences are read from the store. If a checkout is interrupted, run it again to continue.
///
/// Your own files are safe: a file is replaced or removed only if it belongs to a revision of this
/// model. If any other file is in the way, the checkout stops and changes nothing.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  # Get the latest revision
  shardstore checkout my-model serving
  # Switch the same folder to the revision with the tag `best`
  shardstore checkout my-model@best serving
  # Get only some files
  shardstore checkout my-model configs --include '*.json'")]
pub struct Args {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// The folder to write to. It is created if it does not exist
    #[arg(value_name = "DIR", required_unless_present = "to_cache")]
    folder: Option<PathBuf>,

    /// Write to the local Hugging Face cache instead, where `from_pretrained` finds the model
    /// offline
    #[arg(long, conflicts_with_all = ["folder", "skip_damaged", "signed_by"])]
    to_cache: bool,

    /// Write only the files that match
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,

    /// Leave out the files that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// Replace or delete files that are in the way, even if the store has no copy of them
    #[arg(long)]
    force: bool,

    /// If the revision is damaged, write its intact files and list the others
    #[arg(long)]
    skip_damaged: bool,

    /// Keep running, and update the folder whenever REV changes, such as when its tag moves
    #[arg(long, conflicts_with_all = ["skip_damaged", "to_cache"])]
    follow: bool,

    /// With --follow, run this shell command after each update. $SHARDSTORE_REVISION holds the new
    /// revision's id
    #[arg(long, value_name = "COMMAND", requires = "follow")]
    exec: Option<String>,

    /// With --follow, how often to look for a new revision [default: 1s]
    #[arg(long, value_name = "DURATION", requires = "follow", value_parser = parse_interval)]
    interval: Option<Duration>,

    /// Check the files against a signature by this key, and change nothing if that fails. Files
    /// that the signature does not cover are listed
    #[arg(long, value_name = "PUBLIC_KEY")]
    signed_by: Option<PathBuf>,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text).ok().filter(|interval| !interval.is_zero());
    interval.ok_or_else(|| "it must be more than zero, and look like 200ms, 5s or 1min".into())
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = CheckoutOptions::default();
        (options.include, options.exclude) =
            (Globs::new(&self.include)?, Globs::new(&self.exclude)?);
        (options.force, options.skip_damaged) = (self.force, self.skip_damaged);
        options.signed_by = self.signed_by.as_ref().map(shardstore::PublicKey::read).transpose()?;
        let store = context.store()?;
        let revision = store.resolve(&self.revision)?;
        let Some(folder) = &self.folder else {
            return super::hub_cache::checkout(context, &store, &revision, &options)
                .map_err(|failure| context.hints().about(&self.revision).add_to(failure));
        };
        if self.follow {
            return follow::run(&self, context, &store, (revision, folder), options);
        }
        let report = self.check_out(context, &store, &revision, folder, &options)?;
        print(context, &revision, folder, &report)
    }

    fn check_out(
        &self,
        context: &Context,
        store: &Store,
        revision: &Revision,
        folder: &Path,
        options: &CheckoutOptions,
    ) -> Result<CheckoutReport, Failure> {
        store.checkout(revision, folder, options).map_err(|error| {
            let is_damage = matches!(error, shardstore::Error::Damaged { .. });
            let mut failure = context.hints().about(&self.revision).add_to(error);
            if let Some(hint) = failure.hint.as_mut().filter(|_| is_damage && !self.follow) {
                hint.push_str(". To get the intact files now, add --skip-damaged");
            }
            failure
        })
    }
}

fn print(
    context: &Context,
    revision: &Revision,
    folder: &Path,
    report: &CheckoutReport,
) -> Outcome {
    context.print_verdict(report.damaged.is_empty(), report, |page| {
        let (name, folder) = (revision.reference(), folder.display());
        report.signature.iter().for_each(|check| super::sign::describe(page, check));
        if !report.changed {
            return page.line(format!("{folder} already holds {name}."));
        }
        page.line(format!(
            "Checked out {name} to {folder}: {}, {}",
            count(report.files, "file"),
            size(report.bytes)
        ));
        page.line(format!(
            "Wrote and verified {}, {}.",
            count(report.written_files, "file"),
            size(report.written_bytes)
        ));
        if report.shared_bytes > 0 {
            page.line(format!("{} of that shares its disk blocks with the old files.", size(report.shared_bytes)));
        }
        report.removed.iter().for_each(|path| page.line(format!("Removed {path}")));
        for path in &report.set_aside {
            page.line(format!(
                "Kept the old file as {path}.shardstore-kept, because the store may have no intact copy"
            ));
        }
        report
            .damaged
            .iter()
            .for_each(|path| page.line(format!("Left out, as it is damaged: {path}")));
    })
}
