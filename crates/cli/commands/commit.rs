use std::path::{Path, PathBuf};

use shardstore::{CommitOptions, CommitReport, Globs, Severity};

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::findings;
use crate::page::Page;
use crate::units::{count, share, size};

/// Store a folder or one file as a new revision of a model
///
/// It first checks that the files are a complete model, and then stores only what is new. A tensor
/// that has changed is stored as its difference from an earlier revision. Your files are left as
/// they are. The store and the model are created if they do not exist.
#[derive(clap::Args)]
#[command(
    override_usage = "shardstore commit [OPTIONS] <DIR> <MODEL>\n       shardstore commit --each [OPTIONS] <DIR>... <MODEL>"
)]
#[command(after_long_help = "Examples:
  # Store one checkpoint
  shardstore commit run/checkpoint-300 my-model -m 'Longer run' --tag v2
  # Store all checkpoints of a run; a second call stores only the new ones
  shardstore commit --each run/checkpoint-* my-run")]
pub struct Args {
    /// The folder or file to store, then a name for the model, such as my-model or org/my-model
    #[arg(required = true, value_name = "DIR MODEL")]
    paths: Vec<PathBuf>,

    /// Make one revision from each DIR, in numeric order. Folders that are already stored, or that
    /// you have since forgotten, are skipped
    #[arg(long)]
    each: bool,

    #[command(flatten)]
    recorded: Recorded,

    /// Leave out files and folders that match
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
}

/// The options that `commit` and `import` share.
#[derive(clap::Args)]
pub struct Recorded {
    /// A message that describes the revision
    #[arg(short, long, value_name = "MSG")]
    message: Option<String>,

    /// Give the revision a tag, so that you can call it my-model@TAG
    #[arg(long, value_name = "TAG")]
    tag: Vec<String>,

    /// Attach metadata such as step=200, so that you can call the revision my-model@step=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    meta: Vec<(String, String)>,

    /// Store the differences from this revision [default: the model's latest or, for a new model,
    /// the most similar one]
    #[arg(long, value_name = "REV")]
    base: Option<String>,

    /// Store nothing as a difference. That takes more space, but a checkout has less to read
    #[arg(long, conflicts_with = "base")]
    standalone: bool,

    /// Store the files even if the check finds errors, such as a missing shard
    #[arg(long)]
    allow_broken: bool,
}

impl Recorded {
    pub fn into_options(self) -> CommitOptions {
        let mut options = CommitOptions::default();
        options.message = self.message.unwrap_or_default();
        options.tags = self.tag;
        options.meta = self.meta.into_iter().collect();
        options.base = self.base;
        options.standalone = self.standalone;
        options.allow_broken = self.allow_broken;
        options
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("it must look like step=500")
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let Some((model, sources @ [_, ..])) = self.paths.split_last() else {
            return Err(Failure::usage(
                "give a folder and then a name for the model, as in `shardstore commit ./run my-model`",
            ));
        };
        let (model, mut options) = (model.to_string_lossy(), self.recorded.into_options());
        options.exclude = Globs::new(self.exclude)?;
        if !self.each {
            let [source] = sources else {
                return Err(Failure::usage(
                    "to commit several folders, one revision each, add --each",
                ));
            };
            return print(context, &context.store()?.commit(source, &model, &options)?);
        }
        // If the user forgot the model's name after a glob, the last checkpoint would be taken for
        // it.
        if Path::new(&*model).is_dir()
            && Path::new(&*model).parent() == sources[0].parent()
            && is_numbered(&model)
        {
            return Err(Failure::usage(format!(
                "`{model}` looks like one more folder to commit; add the model's name as the last argument"
            )));
        }
        let reports =
            context.store()?.commit_each(sources, &model, &options, |source, report| {
                context.remark(|page| {
                    let outcome = if report.created {
                        format!("stored in {}", size(report.stored_bytes))
                    } else if report.forgotten {
                        "was forgotten earlier, so it is not stored again".into()
                    } else if report.thinned {
                        "was thinned earlier, so the files that `forget` dropped are not stored again".into()
                    } else {
                        "already stored".into()
                    };
                    page.line(format!(
                        "{}: {}@{}, {outcome}",
                        source.display(),
                        report.model,
                        report.revision.short()
                    ));
                    remarks(page, report);
                });
            })?;
        context.print(&reports, |page| {
            let created: Vec<_> = reports.iter().filter(|report| report.created).collect();
            let (bytes, stored) = (
                created.iter().map(|it| it.bytes).sum(),
                reports.iter().map(|it| it.stored_bytes).sum(),
            );
            let let_go = reports.iter().filter(|it| it.forgotten || it.thinned).count();
            let (made, present) =
                (count(created.len(), "revision"), reports.len() - created.len() - let_go);
            let let_go =
                if let_go > 0 { format!(", {let_go} forgotten or thinned") } else { String::new() };
            page.line(format!("Committed {made} of {model}; {present} already stored{let_go}."));
            page.line(cost(stored, bytes));
        })
    }
}

fn is_numbered(name: &str) -> bool {
    name.trim_end_matches('/').ends_with(|c: char| c.is_ascii_digit())
}

/// Prints the end of a commit or an import.
pub fn print(context: &Context, report: &CommitReport) -> Outcome {
    context.remark(|page| remarks(page, report));
    context.print(report, |page| summary(page, report))
}

pub fn summary(page: &mut Page, report: &CommitReport) {
    let name = format!("{}@{}", report.model, report.revision.short());
    let tags = if report.tags.is_empty() {
        String::new()
    } else {
        format!(" ({})", report.tags.join(", "))
    };
    if !report.created {
        page.line(format!("{name}{tags} already holds these files."));
        if report.stored_bytes > 0 {
            page.line(format!("Stored {} that was missing or damaged.", size(report.stored_bytes)));
        }
        return;
    }
    let tensors = count(report.new_tensors + report.reused_tensors, "tensor");
    page.line(format!(
        "Committed {name}{tags}: {}, {tensors}, {}",
        count(report.files, "file"),
        size(report.bytes)
    ));
    if report.new_bytes > 0 {
        page.line(format!("  new      {:>8}", size(report.new_bytes)));
    }
    let changed = report.delta_bytes - report.derived_bytes;
    if let Some(base) = report.base.as_ref().filter(|_| changed > 0) {
        page.line(format!("  changed  {:>8}  from {base}", size(changed)));
    }
    if report.derived_bytes > 0 {
        let sources: Vec<_> = report.derived_from.iter().map(ToString::to_string).collect();
        let sources =
            if sources.is_empty() { "its other files".into() } else { sources.join(", ") };
        page.line(format!("  derived  {:>8}  from {sources}", size(report.derived_bytes)));
    }
    if report.reused_bytes > 0 {
        let tensors = count(report.reused_tensors, "whole tensor");
        page.line(format!("  reused   {:>8}  {tensors}", size(report.reused_bytes)));
    }
    page.line(cost(report.stored_bytes, report.bytes));
}

fn cost(stored: u64, bytes: u64) -> String {
    match bytes {
        0 => format!("The store grew by {}.", size(stored)),
        _ => format!(
            "The store grew by {}, {} of {}.",
            size(stored),
            share(stored, bytes),
            size(bytes)
        ),
    }
}

pub fn remarks(page: &mut Page, report: &CommitReport) {
    findings::list(
        page,
        report.findings.iter().filter(|it| report.created || it.severity != Severity::Note),
    );
    if !report.left_out.is_empty() {
        let (shown, more) = report.left_out.split_at(report.left_out.len().min(8));
        let more =
            if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        page.line(format!("note: left out {}{more}", shown.join(", ")));
    }
}
