//! The whole check, from a path or from a listing.

use std::path::Path;

use rayon::prelude::*;
use shardstore_formats::Severity;

use crate::assess::{self, Scope};
use crate::disk::{self, HubDownload};
use crate::error::{FolderError, FolderErrorKind};
use crate::findings::Findings;
use crate::inspect::{Inspection, external_data, inspect};
use crate::report::{CheckReport, WeightSet};
use crate::scan::{Listing, scan_past_problems};
use crate::tree::Tree;

/// How thorough and how strict a check is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckOptions {
    /// Read the data too: compare the Hub's hashes, and look for NaN, Inf and long runs of zeros.
    pub deep: bool,
    /// Fail on warnings, and on weights that were not read.
    pub strict: bool,
}

/// Inspects the files on the current rayon pool, assesses them, and adds what only the disk can
/// tell: holes, the Hub's file list and unfinished downloads. Inspections come in listing order.
pub fn survey(listing: &Listing) -> Result<(Vec<Inspection>, CheckReport), FolderError> {
    let inspections: Vec<_> = listing.files.par_iter().map(inspect).collect();
    let mut inspections = inspections.into_iter().collect::<Result<Vec<_>, _>>()?;
    lay_out_external_data(&mut inspections);
    let mut findings = Findings::default();
    let tree = Tree::new(&inspections);
    let sets = judge(listing, &tree, &HubDownload::find(listing), &mut findings)?;
    let report = CheckReport::new(&tree, sets, findings);
    Ok((inspections, report))
}

/// Says whether `path` is a whole, consistent model, on the current rayon pool.
///
/// What cannot be read inside the folder is a finding, so that every problem is listed at once.
/// `progress(done, total)` counts the bytes that a deep check reads, and is called with `(0, 0)`
/// while headers are read. Returning false cancels.
pub fn check(
    path: &Path,
    options: &CheckOptions,
    progress: &(dyn Fn(u64, u64) -> bool + Sync),
) -> Result<CheckReport, FolderError> {
    let (listing, mut problems) = scan_past_problems(path, &|_| false)?;
    let cancelled = || FolderError::new(path, FolderErrorKind::Cancelled);
    let results: Option<Vec<_>> =
        listing.files.par_iter().map(|file| progress(0, 0).then(|| inspect(file))).collect();
    let mut inspections = Vec::new();
    for (file, result) in listing.files.iter().zip(results.ok_or_else(cancelled)?) {
        match result {
            Ok(inspection) => inspections.push(inspection),
            Err(problem) => problems.push((file.path.clone(), problem)),
        }
    }
    lay_out_external_data(&mut inspections);
    let mut findings = Findings::default();
    for (path, problem) in problems {
        findings.error(problem.kind.code(), &path, problem.explanation());
        inspections.push(Inspection::unreadable(path));
    }

    let hub = HubDownload::find(&listing);
    let tree = Tree::new(&inspections);
    let sets = judge(&listing, &tree, &hub, &mut findings)?;
    if options.deep {
        disk::read_contents(&listing, &inspections, &sets, &hub, progress, &mut findings)
            .ok_or_else(cancelled)?;
    }
    let mut report = CheckReport::new(&tree, sets, findings);
    report.contents_read = options.deep;
    if options.strict {
        report.ok = report.unread.is_empty()
            && report.findings.iter().all(|finding| finding.severity == Severity::Note);
    }
    Ok(report)
}

/// `inspections` are sorted by path.
fn lay_out_external_data(inspections: &mut [Inspection]) {
    for data in external_data(inspections) {
        if let Ok(at) = inspections.binary_search_by(|file| file.path.cmp(&data.path)) {
            inspections[at] = data;
        }
    }
}

fn judge(
    listing: &Listing,
    tree: &Tree,
    hub: &HubDownload,
    findings: &mut Findings,
) -> Result<Vec<WeightSet>, FolderError> {
    let scope = if listing.is_lone_file() { Scope::LoneFile } else { Scope::Folder };
    let mut comparer = disk::Comparer::new(listing);
    let sets = assess::find_sets(tree, scope, &mut |a, b| comparer.same_bytes(a, b), findings);
    comparer.finish()?;

    disk::find_holes(listing, &Vec::from_iter(tree.files()), findings);
    hub.check(listing, findings);
    if scope == Scope::Folder
        && let Ok(root) = listing.root.canonicalize()
        && let Some(name) = root.file_name()
    {
        let holds = |name: &str| listing.file(name).is_some() || listing.leaves_out(name);
        assess::check_trainer_checkpoint("", &name.to_string_lossy(), &holds, findings);
    }
    Ok(sets)
}
