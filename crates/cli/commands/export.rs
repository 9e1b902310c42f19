use std::path::PathBuf;

use shardstore::export::ExportOptions;
use shardstore::{Error, Globs};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::units::{count, parse_size, size};

/// Write a revision's tensors as safetensors, in a new shard layout
///
/// Every weight set gets standard names and a new shard index. The other files come along, and
/// training state does not. For the exact files, use `checkout`.
#[derive(clap::Args)]
pub struct Args {
    /// The revision
    #[arg(value_name = "REV")]
    revision: String,

    /// The folder, which must be absent or empty
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// The largest shard, such as 60MB or 1GiB; a larger tensor gets a shard to itself
    #[arg(long, value_name = "SIZE", default_value = "5GB", value_parser = parse_size)]
    max_shard_size: u64,

    /// Take only the tensors that match
    #[arg(long, value_name = "GLOB")]
    tensors: Vec<String>,

    /// Export the tensors that are there, even if the revision is not a whole model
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
        let report = store.export(&revision, &self.folder, &options).map_err(with_own_hint)?;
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
                page.line("The revision has no config.json; `from_pretrained` needs the model's.");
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
            "an export would hide that; --allow-broken exports the tensors that are there".into()
        }
        Error::InTheWay { .. } => "export to a new or empty folder".into(),
        Error::Nested { .. } => "export to a folder outside the store".into(),
        Error::NoSpace { needed, free, .. } => {
            format!("free {}, or take fewer tensors with --tensors", size(needed - free))
        }
        _ => return error.into(),
    };
    Failure { hint: Some(hint), findings: Vec::new(), ..error.into() }
}
