mod follow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use shardstore::{CheckoutOptions, CheckoutReport, Globs, Revision, Store};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, parse_duration, size};

/// Make a folder hold a revision's exact files, verified
///
/// Files that are already right stay, and unrelated ones are left alone. A file is replaced or
/// removed only if some revision of the model holds it. Run it again to go on after an interruption.
/// The files of an earlier revision serve as the base, so only what has changed is read.
#[derive(clap::Args)]
pub struct Args {
    /// The revision
    #[arg(value_name = "REV")]
    revision: String,

    /// The folder, which is made if it is absent
    #[arg(value_name = "DIR", required_unless_present = "to_cache")]
    folder: Option<PathBuf>,

    /// Put it into the local Hub cache instead, where `from_pretrained` finds it offline
    #[arg(long, conflicts_with_all = ["folder", "skip_damaged", "signed_by"])]
    to_cache: bool,

    /// Take only the files that match
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,

    /// Leave out the files that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// Discard files in the way, even though no revision of the model holds them
    #[arg(long)]
    force: bool,

    /// From a damaged revision, take the files that are whole and name the others
    #[arg(long)]
    skip_damaged: bool,

    /// Keep running, and switch the folder whenever REV comes to name another revision
    #[arg(long, conflicts_with_all = ["skip_damaged", "to_cache"])]
    follow: bool,

    /// Run this shell command after each switch, with the id in $SHARDSTORE_REVISION
    #[arg(long, value_name = "COMMAND", requires = "follow")]
    exec: Option<String>,

    /// How long --follow waits between looks at the store [default: 1s]
    #[arg(long, value_name = "DURATION", requires = "follow", value_parser = parse_interval)]
    interval: Option<Duration>,

    /// Change nothing unless this key has signed all files, but for those listed as not covered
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
            return super::hub_cache::checkout(context, &store, &revision, &options);
        };
        if self.follow {
            return follow::run(&self, context, &store, (revision, folder), options);
        }
        print(context, &revision, folder, &self.check_out(&store, &revision, folder, &options)?)
    }

    fn check_out(
        &self,
        store: &Store,
        revision: &Revision,
        folder: &Path,
        options: &CheckoutOptions,
    ) -> Result<CheckoutReport, Failure> {
        store.checkout(revision, folder, options).map_err(|error| {
            let is_damage = matches!(error, shardstore::Error::Damaged { .. });
            let mut failure = Failure::from(error);
            if let Some(hint) = failure.hint.as_mut().filter(|_| is_damage && !self.follow) {
                hint.push_str("; --skip-damaged takes the whole files");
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
            page.line(format!("Shared {} with the files before.", size(report.shared_bytes)));
        }
        report.removed.iter().for_each(|path| page.line(format!("Removed {path}")));
        for path in &report.set_aside {
            page.line(format!(
                "Set aside as {path}.shardstore-kept, as the store may have no whole copy"
            ));
        }
        report
            .damaged
            .iter()
            .for_each(|path| page.line(format!("Left out, as it is damaged: {path}")));
    })
}
