use std::path::PathBuf;

use shardstore::{CheckOptions, CheckReport, Severity};

use crate::context::Context;
use crate::failure::Outcome;
use crate::findings;
use crate::units::{count, size};

/// Check that a folder holds a complete model
///
/// It finds problems such as missing shards, truncated files and a config that does not fit the
/// weights. It needs no store. Without --deep, it reads only the files' headers and JSON.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore check run/checkpoint-100 --deep")]
pub struct Args {
    /// The folder, or one file
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Also read the weights, to look for NaN, Inf and long runs of zeros. Files that were
    /// downloaded from the Hub are compared with its hashes
    #[arg(long)]
    deep: bool,

    /// Also fail on warnings, and on weights that could not be read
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
