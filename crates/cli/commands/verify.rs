use std::path::PathBuf;

use shardstore::{Damaged, Depth, VerifyReport};

use crate::context::Context;
use crate::failure::Outcome;
use crate::page::Page;
use crate::units::{count, size};

/// Decode what is stored, and name the revisions, files and tensors that damage reaches
#[derive(clap::Args)]
pub struct Args {
    /// One revision [default: the whole store]
    #[arg(value_name = "REV")]
    revision: Option<String>,

    /// Say whether every file in this folder is safely in the revision, so that it can be deleted
    #[arg(long, value_name = "DIR", requires = "revision", conflicts_with_all = ["metadata_only", "sample"])]
    against: Option<PathBuf>,

    /// Check only revisions, tables and lists, and that every chunk has its records
    #[arg(long, conflicts_with = "sample")]
    metadata_only: bool,

    /// Check the metadata, and decode a random share of the rest, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    sample: Option<f64>,

    /// Also require that this key has signed exactly these files, or those in the --against folder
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
        context.print_verdict(report.ok, &shown, |page| {
            signature.iter().for_each(|check| super::sign::describe(page, check));
            list_damage(page, &report.damaged, &report.damaged_objects);
            for file in &report.not_stored {
                page.line(format!("not stored: {} ({})", file.path, file.reason));
            }
            page.line(self.verdict(&report, depth));
            if !report.ok && self.against.is_none() {
                advise(page, &report.damaged, &report.damaged_objects);
            }
            advise_repair(page, &report);
        })
    }

    fn verdict(&self, report: &VerifyReport, depth: Depth) -> String {
        let (revisions, checked) =
            (count(report.revisions, "revision"), size(report.checked_bytes));
        match (&self.against, report.ok) {
            (Some(folder), true) if report.left_out.is_empty() => {
                format!(
                    "OK: every file in {} is stored and decodes. It can be deleted.",
                    folder.display()
                )
            }
            (Some(folder), true) => {
                format!(
                    "OK: every file in {} is stored and decodes, except {}.",
                    folder.display(),
                    report.left_out.join(", ")
                )
            }
            (Some(folder), false) => format!("FAILED: keep {}, and commit it.", folder.display()),
            (None, true) if depth == Depth::Full => format!("OK: {revisions}, {checked} checked."),
            (None, true) if depth == Depth::Metadata => {
                format!("OK: {revisions}; no chunk was decoded.")
            }
            (None, true) => format!("OK: {revisions}; a sample of {checked} was checked."),
            (None, false) if report.damaged.is_empty() => {
                "FAILED: there is damage, but none that reaches a revision.".into()
            }
            (None, false) => {
                let reached = report
                    .damaged
                    .chunk_by(|a, b| (&a.model, a.revision) == (&b.model, b.revision));
                format!("FAILED: damage reaches {} of {revisions}.", reached.count())
            }
        }
    }
}

fn advise_repair(page: &mut Page, report: &VerifyReport) {
    if !report.healable.is_empty() {
        let objects = count(report.healable.len(), "object");
        page.line(format!("`shardstore repair` rewrites {objects} with nothing lost."));
    }
    let has_others_in = |folder| {
        let mut objects = report.damaged_objects.iter().chain(&report.awaiting_repair);
        objects.any(|object| object.starts_with(folder) && !report.healable.contains(object))
    };
    if has_others_in("packs/") {
        page.line("`shardstore repair` replaces the damaged packs with what is good in them.");
    }
    if has_others_in("models/") {
        page.line("A revision that has vanished can be forgotten after `shardstore repair`.");
    }
    if report.unprotected_objects > 0 {
        let objects = count(report.unprotected_objects, "object");
        page.line(format!("Parity is missing for {objects}; `shardstore repair` makes it."));
    }
}

/// What to do about the damage that `repair` cannot mend.
pub fn advise(page: &mut Page, damaged: &[Damaged], objects: &[String]) {
    if damaged.iter().any(|part| part.path.is_some()) {
        page.line(
            "Commit or pull a good copy of each damaged file to heal it, or forget its revisions.",
        );
    }
    let is_signature = |object: &String| object.starts_with("signatures/");
    if objects.iter().any(is_signature) {
        page.line(
            "Sign or pull each revision with a damaged signature again, or delete that object.",
        );
    }
    if objects.iter().any(|object| object.starts_with("the tag ")) {
        page.line("Set each damaged tag again with `shardstore tag --force`, or remove it with `shardstore untag`.");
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
