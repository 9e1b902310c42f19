use std::path::PathBuf;

use shardstore::export::ExportOptions;
use shardstore::{Error, Globs};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, parse_size, size};

/// Convert a revision to safetensors files of a size that you choose
///
/// The weights are written under the standard file names, with a new shard index
/// (model.safetensors.index.json) if they need several files. Other files, such as the config and
/// the tokenizer, are copied. Training state, such as the optimiser's, is left out. To get the
/// original files instead, use `checkout`.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore export my-model resharded --max-shard-size 2GB
  shardstore export my-model first-layer --tensors 'model.layers.0.*'")]
pub struct Args {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// The folder to write to, which must be new or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// The size limit for each file, such as 60MB or 1GiB. A tensor that is larger gets a file to
    /// itself
    #[arg(long, value_name = "SIZE", default_value = "5GB", value_parser = parse_size)]
    max_shard_size: u64,

    /// Export only the tensors that match
    #[arg(long, value_name = "GLOB")]
    tensors: Vec<String>,

    /// Export the tensors that are there, even if the model is incomplete
    #[arg(long)]
    allow_broken: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = ExportOptions::default();
        (options.max_shard_size, options.allow_broken) = (self.max_shard_size, self.allow_broken);
        options.tensors = Globs::new(self.tensors)?;
        let store = context.store()?;
        let revision = store.resolve(&self.revision)?;
        let report = store
            .export(&revision, &self.folder, &options)
            .map_err(|error| context.hints().about(&self.revision).add_to(with_own_hint(error)))?;
        context.print(&report, |page| {
            page.line(format!(
                "Exported {} to {}: {}, {}",
                revision.reference(),
                self.folder.display(),
                count(report.files, "file"),
                size(report.bytes)
            ));
            for set in &report.weight_sets {
                let (shards, tensors) =
                    (count(set.files.len(), "shard"), count(set.tensors, "tensor"));
                page.line(format!("{}: {shards}, {tensors}, {}", set.name, size(set.bytes)));
            }
            if !revision.files().iter().any(|file| file.path.ends_with("config.json")) {
                page.line("The revision has no config.json. Copy the model's into the folder before you call `from_pretrained`.");
            }
            if !report.left_out.is_empty() {
                let (shown, rest) = report.left_out.split_at(report.left_out.len().min(6));
                let rest = match rest.len() {
                    0 => String::new(),
                    more => format!(" and {more} more"),
                };
                page.line(format!("Left out: {}{rest}", shown.join(", ")));
            }
        })
    }
}

/// The usual hints for these errors name flags of other commands.
fn with_own_hint(error: Error) -> Failure {
    let hint = match &error {
        Error::BrokenModel { .. } => {
            "the exported files would look complete; to export them anyway, add --allow-broken"
                .into()
        }
        Error::InTheWay { .. } => "export to a new or empty folder".into(),
        Error::Nested { .. } => "export to a folder outside the store".into(),
        Error::NoSpace { needed, free, .. } => {
            format!("free {}, or export fewer tensors with --tensors", size(needed - free))
        }
        _ => return error.into(),
    };
    Failure { hint: Some(hint), findings: Vec::new(), ..error.into() }
}
