//! `import --from-cache --all` and `checkout --to-cache`.

use shardstore::{CheckoutOptions, Revision, Store, shell_word};
use shardstore_hub::{CacheImportReport, Error, HubSettings, ImportOptions, ToCacheOptions};

use super::import::{explain, failure};
use crate::context::Context;
use crate::failure::Outcome;
use crate::page::Align::{Left, Right};
use crate::page::Page;
use crate::units::{count, share, size};

pub fn import_all(context: &Context, repo: Option<&str>, options: &ImportOptions) -> Outcome {
    let (store, hub) = (context.store()?, HubSettings::from_variables(std::env::vars_os()));
    let report =
        shardstore_hub::import_cache(&store, repo, options, &hub, context.progress.clone())
            .map_err(|error| explain(error, true))?;
    context.remark(|page| {
        for failed in &report.failed {
            page.line(format!(
                "error: {} at {:.12}: {}",
                failed.repo, failed.commit, failed.message
            ));
        }
        if let Some(first) = report.failed.first() {
            let import = ["import", &first.repo, "--from-cache", "--revision", &first.commit];
            page.line(format!(
                "hint: keep those in the cache; for details, import one alone, as with {}",
                context.hints().command(&import)
            ));
        }
        if !report.left_out.is_empty() {
            page.line(format!(
                "note: left out, because they are not models: {}",
                report.left_out.join(", ")
            ));
        }
    });
    context.print_verdict(report.failed.is_empty(), &report, |page| {
        list(page, &report);
        if !options.include.is_empty() || !options.commit.exclude.is_empty() {
            page.line("It holds only the files that --include and --exclude selected.");
        } else if let Some(last) = report.snapshots.last().filter(|_| report.failed.is_empty()) {
            let revision = format!("{}@{}", last.model, last.revision.short());
            page.line(format!(
                "You can now remove a repo from the cache, as with `hf cache rm {}`.",
                shell_word(&format!("model/{}", last.repo))
            ));
            let checkout = context.hints().command(&["checkout", &revision, "--to-cache"]);
            page.line(format!("{checkout} puts it back."));
        }
    })
}

fn list(page: &mut Page, report: &CacheImportReport) {
    let rows = report.snapshots.iter().map(|it| {
        [
            format!("{}@{}", it.model, it.revision.short()),
            format!("{:.12}", it.commit),
            it.refs.join(", "),
            size(it.bytes),
            if it.created { size(it.stored_bytes) } else { "held".into() },
            it.lacks.clone().unwrap_or_default(),
        ]
    });
    let lacks = if report.snapshots.iter().any(|it| it.lacks.is_some()) { "LACKS" } else { "" };
    let names = [("REVISION", Left), ("COMMIT", Left), ("REFS", Left)];
    page.table(
        [names[0], names[1], names[2], ("SIZE", Right), ("STORED", Right), (lacks, Left)],
        rows,
    );
    page.blank();

    let new = || report.snapshots.iter().filter(|it| it.created);
    let (bytes, stored) = (new().map(|it| it.bytes).sum(), new().map(|it| it.stored_bytes).sum());
    let (held, failed) = (report.snapshots.len(), report.failed.len());
    let (all, cache) = (count(held + failed, "snapshot"), report.cache.display());
    page.line(format!("The store holds {held} of {all} in {cache}."));
    if bytes > 0 {
        let share = share(stored, bytes);
        page.line(format!(
            "The store grew by {}, {share} of the {} imported.",
            size(stored),
            size(bytes)
        ));
    }
}

pub fn checkout(
    context: &Context,
    store: &Store,
    revision: &Revision,
    wanted: &CheckoutOptions,
) -> Outcome {
    let mut options = ToCacheOptions::default();
    (options.include, options.exclude) = (wanted.include.clone(), wanted.exclude.clone());
    options.force = wanted.force;
    let (hub, progress) =
        (HubSettings::from_variables(std::env::vars_os()), context.progress.clone());
    let outcome = shardstore_hub::checkout_to_cache(store, revision, &options, &hub, progress);
    let report = outcome.map_err(|error| {
        let is_in_the_way = matches!(error, Error::OtherFileCached { .. });
        failure(error, is_in_the_way.then(|| "move it away, or discard it with --force".into()))
    })?;
    context.print(&report, |page| {
        let (name, files) = (revision.reference(), count(report.files, "file"));
        page.line(format!(
            "{} holds {name}: {files}, {}",
            report.snapshot.display(),
            size(report.bytes)
        ));
        if report.written_files > 0 {
            let files = count(report.written_files, "file");
            page.line(format!("Wrote and verified {files}, {}.", size(report.written_bytes)));
        }
        let revision = match report.refs.iter().any(|name| name == "main") {
            true => String::new(),
            false => format!(", revision=\"{}\"", report.refs.first().unwrap_or(&report.commit)),
        };
        page.line(format!("from_pretrained(\"{}\"{revision}) finds it offline.", report.repo));
    })
}
