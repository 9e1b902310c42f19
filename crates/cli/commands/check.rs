use std::path::PathBuf;

use shardstore::{CheckOptions, Severity};

use crate::context::Context;
use crate::failure::Outcome;
use crate::findings;
use crate::units::{count, size};

/// Say whether a folder is a whole, consistent model; needs no store
#[derive(clap::Args)]
pub struct Args {
    /// The folder, or one file
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Read the data too: compare the Hub's hashes, and look for NaN, Inf and long runs of zeros
    #[arg(long)]
    deep: bool,

    /// Fail on warnings
    #[arg(long)]
    strict: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = CheckOptions::default();
        (options.deep, options.strict) = (self.deep, self.strict);
        let report =
            shardstore::check(&self.folder, &options, &context.settings, &*context.progress)?;
        context.print_verdict(report.ok, &report, |page| {
            for set in &report.weight_sets {
                let (shards, tensors) =
                    (count(set.files.len(), "shard"), count(set.tensors, "tensor"));
                page.line(format!("{}: {shards}, {tensors}, {}", set.name, size(set.bytes)));
            }
            findings::list(page, &report.findings);
            let total = |severity, noun| {
                count(report.findings.iter().filter(|it| it.severity == severity).count(), noun)
            };
            let (errors, warnings) =
                (total(Severity::Error, "error"), total(Severity::Warning, "warning"));
            let unread = if report.contents_read {
                ""
            } else {
                " Contents were not read; --deep reads them."
            };
            page.line(format!(
                "{}: {errors}, {warnings}.{unread}",
                if report.ok { "OK" } else { "FAILED" }
            ));
        })
    }
}
