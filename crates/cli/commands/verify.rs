use std::path::PathBuf;

use shardstore::{Damaged, Depth, VerifyReport};

use crate::context::Context;
use crate::failure::Outcome;
use crate::hints::Hints;
use crate::page::Page;
use crate::units::{count, size};

/// Check the store for damage, or check that a folder is safe to delete
///
/// It reads the stored data back and checks it against its hashes. If it finds damage, it lists the
/// revisions, files and tensors that are affected, and exits with status 1.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  # Check everything
  shardstore verify
  # Is this folder stored, so that I can delete it?
  shardstore verify my-model@step=100 --against run/checkpoint-100")]
pub struct Args {
    /// Check only this revision [default: the whole store]
    #[arg(value_name = "REV")]
    revision: Option<String>,

    /// Check that every file in this folder can be restored from the revision, byte for byte
    #[arg(long, value_name = "DIR", requires = "revision", conflicts_with_all = ["metadata_only", "sample"])]
    against: Option<PathBuf>,

    /// A quick check that does not read the files' contents. It finds data that is missing, but not
    /// data that has changed
    #[arg(long, conflicts_with = "sample")]
    metadata_only: bool,

    /// Do the quick check, and also read a random share of the contents, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    sample: Option<f64>,

    /// Also check that this key has signed the revision's files or, with --against, the folder's
    #[arg(long, value_name = "PUBLIC_KEY", requires = "revision", conflicts_with_all = ["metadata_only", "sample"])]
    signed_by: Option<PathBuf>,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').trim().parse::<f64>().ok();
    percent
        .filter(|it| *it > 0.0 && *it <= 100.0)
        .map(|it| it / 100.0)
        .ok_or("it must be above 0 and at most 100")
}

impl Args {
    pub fn run(self, context: &Context) -> Outcome {
        let depth = if self.metadata_only {
            Depth::Metadata
        } else {
            self.sample.map_or(Depth::Full, Depth::Sample)
        };
        let key = self.signed_by.as_ref().map(shardstore::PublicKey::read).transpose()?;
        let store = context.store()?;
        let revision =
            self.revision.as_ref().map(|selector| store.resolve(selector)).transpose()?;
        let signature = (revision.as_ref().zip(key))
            .map(|(revision, key)| store.verify_signature(revision, &key, self.against.as_deref()))
            .transpose()?;
        let report = match (&revision, &self.against) {
            (Some(revision), Some(folder)) => store.verify_against(revision, folder)?,
            (Some(revision), None) => store.verify_revision(revision, depth)?,
            (None, _) => store.verify(depth)?,
        };
        let shown = super::sign::WithSignature { report: &report, signature: signature.as_ref() };
        let hints = context.hints();
        context.print_verdict(report.ok, &shown, |page| {
            signature.iter().for_each(|check| super::sign::describe(page, check));
            list_damage(page, &report.damaged, &report.damaged_objects);
            for file in &report.not_stored {
                page.line(format!("not stored: {} ({})", file.path, file.reason));
            }
            page.line(self.verdict(&report, depth));
            if !report.ok && self.against.is_none() {
                advise(page, hints, &report.damaged, &report.damaged_objects);
            }
            advise_repair(page, hints, &report);
        })
    }

    fn verdict(&self, report: &VerifyReport, depth: Depth) -> String {
        let (revisions, checked) =
            (count(report.revisions, "revision"), size(report.checked_bytes));
        match (&self.against, report.ok) {
            (Some(folder), true) if report.left_out.is_empty() => {
                // Whoever checks a signature means to use the folder.
                let advice = if self.signed_by.is_some() { "" } else { " It can be deleted." };
                format!(
                    "OK: every file in {} is stored and reads back correctly.{advice}",
                    folder.display()
                )
            }
            (Some(folder), true) => {
                format!(
                    "OK: every file in {} is stored and reads back correctly, except {}.",
                    folder.display(),
                    report.left_out.join(", ")
                )
            }
            (Some(folder), false) => {
                format!("FAILED: do not delete {}. Commit it first.", folder.display())
            }
            (None, true) if depth == Depth::Full => format!("OK: {revisions}, {checked} checked."),
            (None, true) if depth == Depth::Metadata => {
                format!("OK: {revisions}; the files' contents were not read.")
            }
            (None, true) => format!("OK: {revisions}; a sample of {checked} was checked."),
            (None, false) if report.damaged.is_empty() => {
                "FAILED: the store has damage, but no revision is affected.".into()
            }
            (None, false) => {
                let reached = report
                    .damaged
                    .chunk_by(|a, b| (&a.model, a.revision) == (&b.model, b.revision));
                format!("FAILED: damage affects {} of {revisions}.", reached.count())
            }
        }
    }
}

fn advise_repair(page: &mut Page, hints: Hints, report: &VerifyReport) {
    let repair = hints.command(&["repair"]);
    if !report.healable.is_empty() {
        let objects = count(report.healable.len(), "object");
        page.line(format!("{repair} rewrites {objects} with nothing lost."));
    }
    let has_others_in = |folder| {
        let mut objects = report.damaged_objects.iter().chain(&report.awaiting_repair);
        objects.any(|object| object.starts_with(folder) && !report.healable.contains(object))
    };
    if has_others_in("packs/") {
        page.line(format!("{repair} saves what is still intact in the damaged pack files."));
    }
    if has_others_in("models/") {
        page.line(format!("To forget a revision that has vanished, first run {repair}."));
    }
    if report.unprotected_objects > 0 {
        let objects = count(report.unprotected_objects, "object");
        page.line(format!("Parity is missing for {objects}; {repair} adds it."));
    }
}

/// Says what to do about the damage that `repair` cannot fix.
pub fn advise(page: &mut Page, hints: Hints, damaged: &[Damaged], objects: &[String]) {
    if damaged.iter().any(|part| part.path.is_some()) {
        page.line(
            "To restore a damaged file, commit or pull a good copy of it. \
             If there is none, forget its revisions.",
        );
    }
    let is_signature = |object: &String| object.starts_with("signatures/");
    if objects.iter().any(is_signature) {
        page.line(
            "To replace a damaged signature, sign or pull its revision again. \
             You can also delete it from the store.",
        );
    }
    let tags = objects.iter().filter_map(|object| object.strip_prefix("the tag ")?.split_once('@'));
    for (model, tag) in tags {
        let untag = hints.command(&["untag", model, tag]);
        page.line(format!("Remove the damaged tag with {untag}, and then set it again."));
    }
}

pub fn list_damage(page: &mut Page, damaged: &[Damaged], objects: &[String]) {
    const SHOWN: usize = 4;
    objects.iter().for_each(|object| page.line(format!("damaged: {object}")));
    for parts in
        damaged.chunk_by(|a, b| (&a.model, a.revision, &a.path) == (&b.model, b.revision, &b.path))
    {
        let name = format!("{}@{}", parts[0].model, parts[0].revision.short());
        let tensors: Vec<&str> = parts.iter().filter_map(|part| part.tensor.as_deref()).collect();
        let what = match (&parts[0].path, tensors.len()) {
            (None, _) => "the revision itself; pull it from another store, or forget it".into(),
            (Some(path), 0) => path.clone(),
            (Some(path), 1..=SHOWN) => format!("{path}: {}", tensors.join(", ")),
            (Some(path), all) => {
                format!("{path}: {} and {} more", tensors[..SHOWN].join(", "), all - SHOWN)
            }
        };
        page.line(format!("damaged: {name}: {what}"));
    }
}
