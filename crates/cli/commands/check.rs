use std::path::PathBuf;

use shardstore::{CheckOptions, CheckReport, Severity};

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

    /// Fail on warnings, and on weights that could not be read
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
            for place in &report.unread {
                page.line(format!("not read: {}: {}", place.path, place.reason));
            }
            page.line(verdict(&report));
        })
    }
}

/// Says OK only if all of the weights were looked at.
fn verdict(report: &CheckReport) -> String {
    let total = |severity, noun| {
        count(report.findings.iter().filter(|it| it.severity == severity).count(), noun)
    };
    let (errors, warnings) = (total(Severity::Error, "error"), total(Severity::Warning, "warning"));
    let word = match (report.ok, report.unread.is_empty()) {
        (false, _) => "FAILED",
        (true, false) => "PARTLY CHECKED",
        (true, true) => "OK",
    };
    let unread = match report.unread.len() {
        0 => String::new(),
        places => format!(" Weights in {} could not be read.", count(places, "place")),
    };
    let depth = match report.contents_read {
        true => "",
        false => " Contents were not read; --deep reads them.",
    };
    format!("{word}: {errors}, {warnings}.{unread}{depth}")
}
