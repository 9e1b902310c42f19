use shardstore::{DescribeOptions, Description, SetDescription};

use crate::context::Context;
use crate::failure::Outcome;
use crate::findings;
use crate::page::Align::{Left, Right};
use crate::page::Page;
use crate::units::{grouped, size, time};

/// Show a revision's files, weights and metadata
///
/// For each file, SIZE is its original size, STORED is the space that its own data takes in the
/// store, and TO READ is how much a checkout must read, including the data that it is a difference
/// from.
///
/// A weight set is a group of files that load together, such as a model's shards or an optimiser's
/// state. Its weights id depends only on the tensors, so it stays the same if they are sharded
/// differently.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  shardstore show my-model@best --tensors")]
pub struct Args {
    /// The revision, such as my-model (its latest) or my-model@best
    #[arg(value_name = "REV")]
    revision: String,

    /// Also list every tensor
    #[arg(long)]
    tensors: bool,

    /// Also compute each file's SHA-256, to compare with the Hub's. This reads the whole revision
    #[arg(long)]
    sha256: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let mut options = DescribeOptions::default();
        (options.tensors, options.sha256) = (self.tensors, self.sha256);
        let store = context.store()?;
        let shown = store.describe(&store.resolve(&self.revision)?, &options)?;
        context.print(&shown, |page| {
            head(page, &shown);
            page.blank();
            page.table(
                [
                    ("FILE", Left),
                    ("SIZE", Right),
                    ("STORED", Right),
                    ("TO READ", Right),
                    (if self.sha256 { "SHA-256" } else { "" }, Left),
                ],
                shown.files.iter().map(|file| {
                    let stored = file.stored_bytes.map_or("damaged".into(), size);
                    [
                        file.path.clone(),
                        size(file.size),
                        stored,
                        file.read_bytes.map(size).unwrap_or_default(),
                        file.sha256.clone().unwrap_or_default(),
                    ]
                }),
            );
            if !shown.weight_sets.is_empty() {
                page.blank();
                let columns = [
                    ("WEIGHT SET", Left),
                    ("SHARDS", Right),
                    ("TENSORS", Right),
                    ("WEIGHTS ID", Left),
                    ("ELEMENTS", Left),
                ];
                page.table(columns, shown.weight_sets.iter().map(set_row));
            }
            if let Some(tensors) = &shown.tensors {
                page.blank();
                page.table(
                    [
                        ("TENSOR", Left),
                        ("DTYPE", Left),
                        ("SHAPE", Left),
                        ("BLAKE3", Left),
                        ("FILE", Left),
                    ],
                    tensors.iter().map(|it| {
                        [
                            it.name.clone(),
                            it.dtype.clone(),
                            format!("{:?}", it.shape),
                            it.blake3.short(),
                            it.file.clone(),
                        ]
                    }),
                );
            }
            if !shown.findings.is_empty() {
                page.blank();
                findings::list(page, &shown.findings);
            }
        })
    }
}

fn head(page: &mut Page, shown: &Description) {
    let fields = [
        ("model", shown.model.clone()),
        ("revision", shown.revision.to_string()),
        ("time", time(shown.time)),
        ("author", shown.author.clone()),
        ("tags", shown.tags.join(", ")),
        ("parent", shown.parent.map(|id| id.short()).unwrap_or_default()),
        ("base", shown.base.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("replaces", shown.replaces.map(|id| id.short()).unwrap_or_default()),
        ("size", size(shown.bytes)),
        ("to read", to_read(shown)),
    ];
    let meta = shown.meta.iter().map(|(key, value)| ("meta", format!("{key}={value}")));
    let message = shown
        .message
        .lines()
        .enumerate()
        .map(|(at, line)| (if at == 0 { "message" } else { "" }, line.to_owned()));
    let rows = fields.into_iter().filter(|(_, value)| !value.is_empty()).chain(meta).chain(message);
    page.table([("", Left), ("", Left)], rows.map(|(name, value)| [name.into(), value]));
}

fn to_read(shown: &Description) -> String {
    let standalone = if shown.standalone { ", standalone" } else { "" };
    shown
        .read_bytes
        .map(|bytes| format!("{} for a checkout{standalone}", size(bytes)))
        .unwrap_or_default()
}

fn set_row(set: &SetDescription) -> [String; 5] {
    let elements: Vec<_> =
        set.elements.iter().map(|(dtype, count)| format!("{} {dtype}", grouped(*count))).collect();
    let name = if set.training_state {
        format!("{} (training state)", set.name)
    } else {
        set.name.clone()
    };
    [
        name,
        set.shards.to_string(),
        grouped(set.tensors as u64),
        set.weights_id.short(),
        elements.join(", "),
    ]
}
