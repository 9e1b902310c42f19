//! Compares a folder with what the Hub client recorded when it downloaded it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use shardstore_formats::{Severity, quoted};

use super::hub_records::{Expected, linked_blob, read_file_list, read_receipt};
use crate::findings::{Finding, Findings, counted, first_few};
use crate::names;
use crate::scan::{Listing, SourceFile, scan_past_problems};

const LOCAL_RECORDS: &str = ".cache/huggingface";

/// Empty for a folder that did not come from the Hub.
#[derive(Default)]
pub(crate) struct HubDownload {
    expected: BTreeMap<String, Expected>,
    /// Partial downloads, each with a severity that reflects how surely this folder lacks the file.
    unfinished: Vec<(String, Severity)>,
    /// Whether this is a cache snapshot. Nobody edits one on purpose, so any change is an error.
    in_cache: bool,
}

impl HubDownload {
    pub fn find(listing: &Listing) -> Self {
        Self::of_snapshot(listing).unwrap_or_else(|| Self::of_local_folder(listing))
    }

    /// A folder or file at or under `<repo>/snapshots/<commit>`.
    fn of_snapshot(listing: &Listing) -> Option<Self> {
        let folder = match listing.is_lone_file() {
            true => std::path::absolute(&listing.root).ok()?.parent()?.canonicalize().ok()?,
            false => listing.root.canonicalize().ok()?,
        };
        let (snapshot, repo) = folder.ancestors().find_map(|snapshot| {
            let repo =
                snapshot.parent().filter(|parent| parent.ends_with("snapshots"))?.parent()?;
            (repo.join("blobs").is_dir() || repo.join("trees").is_dir()).then_some((snapshot, repo))
        })?;
        let list =
            read_file_list(&repo.join(format!("trees/{}.json", snapshot.file_name()?.to_str()?)));
        let has_list = list.is_some();
        let within = folder.strip_prefix(snapshot).ok()?;
        let mut expected: BTreeMap<String, Expected> = (list.into_iter().flatten())
            .filter_map(|(path, file)| {
                Some((Path::new(&path).strip_prefix(within).ok()?.to_str()?.to_owned(), file))
            })
            .collect();
        for file in &listing.files {
            if let Some(etag) = linked_blob(&file.location) {
                expected.entry(file.path.clone()).or_default().etag.get_or_insert(etag);
            }
        }

        // Blobs are shared by all snapshots, so a partial one may belong to another.
        let only_snapshot = entry_names(&repo.join("snapshots")).len() == 1 && folder == snapshot;
        let awaited = awaited_etags(&expected, listing);
        let blobs = repo.join("blobs");
        let unfinished = entry_names(&blobs).into_iter().filter_map(|name| {
            let etag = name.strip_suffix(".incomplete")?.split('.').next()?;
            let severity = match has_list {
                _ if listing.is_lone_file() || blobs.join(etag).exists() => return None,
                true => awaited.contains(etag).then_some(Severity::Error)?,
                false if only_snapshot => Severity::Error,
                false => Severity::Warning,
            };
            Some((
                format!("{}blobs/{name}", "../".repeat(2 + within.components().count())),
                severity,
            ))
        });
        let unfinished = unfinished.collect();
        Some(Self { expected, unfinished, in_cache: true })
    }

    /// A `local_dir` download.
    fn of_local_folder(listing: &Listing) -> Self {
        let records = listing.root.join(LOCAL_RECORDS);
        let Ok((downloads, _)) = scan_past_problems(&records, &|_| false) else {
            return Self::default();
        };
        let receipts: Vec<_> = (downloads.files.iter())
            .filter_map(|record| {
                let path = record.path.strip_prefix("download/")?.strip_suffix(".metadata")?;
                Some((path, read_receipt(&record.location)?))
            })
            .collect();

        let lists = downloads.files.iter().filter(|record| record.path.starts_with("trees/"));
        let list = match receipts.iter().max_by(|a, b| a.1.time.total_cmp(&b.1.time)) {
            Some((_, latest)) => downloads.file(&format!("trees/{}.json", latest.commit)),
            None => lists.max_by_key(|record| record.stamp.mtime_ns),
        };
        let mut expected = list.and_then(|list| read_file_list(&list.location)).unwrap_or_default();
        let mut finished = HashSet::new();
        for (path, receipt) in receipts
            .iter()
            .filter(|(path, _)| listing.file(path).is_some() || listing.leaves_out(path))
        {
            finished.insert(receipt.etag.as_str());
            let file = expected.entry((*path).to_owned()).or_default();
            // The file may have come from another commit than the latest download did.
            if file.etag.as_ref() != Some(&receipt.etag) {
                *file = Expected { size: None, etag: Some(receipt.etag.clone()) };
            }
        }

        let unfinished = (downloads.files.iter())
            .filter(|record| record.path.ends_with(".incomplete"))
            .filter(|record| !record.path.split('.').any(|part| finished.contains(part)))
            .map(|record| (names::join(LOCAL_RECORDS, &record.path), Severity::Error))
            .collect();
        Self { expected, unfinished, in_cache: false }
    }

    /// The hash that the Hub gave for a file, unless its size already differs.
    pub(super) fn etag(&self, file: &SourceFile) -> Option<&str> {
        self.expected
            .get(&file.path)
            .filter(|hub| hub.size.is_none_or(|size| size == file.size))?
            .etag
            .as_deref()
    }

    /// How much it matters that a file is not what the Hub had. People do edit their configs.
    pub(super) fn severity_of_change(&self, path: &str) -> Severity {
        if self.in_cache || names::is_any_weight_file(path) {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    pub fn check(&self, listing: &Listing, findings: &mut Findings) {
        for (path, severity) in &self.unfinished {
            let message = "a download from the Hub did not finish; run it again, or delete this file if it is a leftover";
            findings.push(Finding::new(*severity, "unfinished-download", path, message));
        }
        for file in &listing.files {
            if let Some(size) = self
                .expected
                .get(&file.path)
                .and_then(|hub| hub.size)
                .filter(|&size| size != file.size)
            {
                let message = format!(
                    "the file has {} bytes where the Hub listed {size}; download it again, unless you changed it",
                    file.size
                );
                findings.push(Finding::new(
                    self.severity_of_change(&file.path),
                    "hub-size",
                    &file.path,
                    message,
                ));
            }
        }
        if !listing.is_lone_file() {
            self.report_missing(listing, findings);
        }
    }

    /// Reports files that the Hub has and this folder lacks. Most downloads take only part of a
    /// repository, so only files that the model needs count.
    fn report_missing(&self, listing: &Listing, findings: &mut Findings) {
        let is_model =
            |path: &str| names::is_any_weight_file(path) && !names::is_training_state(path);
        let accounted_for = |path: &str| listing.file(path).is_some() || listing.leaves_out(path);
        let have_weights: HashSet<&str> = (listing.files.iter().map(|file| &file.path))
            .chain(self.expected.keys().filter(|path| listing.leaves_out(path)))
            .filter(|path| is_model(path))
            .map(|path| names::split(path).0)
            .collect();

        let mut weightless: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        let mut optional = Vec::new();
        for path in self.expected.keys().filter(|path| !accounted_for(path)) {
            let (folder, name) = names::split(path);
            // Exports to other runtimes and sentence-transformers modules have configs of their own.
            let expects_weights = have_weights.is_empty()
                || (listing.file(&names::join(folder, "config.json")).is_some()
                    && !have_weights.contains(""));
            if is_model(path) && !have_weights.contains(folder) && expects_weights {
                weightless.entry(folder).or_default().push(name);
            } else if matches!(name, "config.json" | "adapter_config.json")
                && have_weights.contains(folder)
            {
                let message = format!(
                    "the Hub lists {} beside these weights, but it is missing; download it",
                    quoted(name)
                );
                findings.warning("hub-missing", path, message);
            } else {
                optional.push(path);
            }
        }
        for (folder, weights) in weightless {
            let weights = first_few(weights.iter(), weights.len() as u64);
            let message = format!(
                "none of the weights that the Hub lists here were downloaded ({weights}); run the download again"
            );
            findings.error("hub-missing", folder, message);
        }
        if !optional.is_empty() {
            let count = optional.len() as u64;
            let message = format!(
                "the download left out {} that the Hub lists: {}",
                counted(count, "file"),
                first_few(optional.iter(), count)
            );
            findings.note("hub-missing", "", message);
        }
    }
}

fn awaited_etags<'a>(
    expected: &'a BTreeMap<String, Expected>,
    listing: &Listing,
) -> HashSet<&'a str> {
    (expected.iter())
        .filter(|(path, _)| listing.file(path).is_none() && !listing.leaves_out(path))
        .filter_map(|(_, file)| file.etag.as_deref())
        .collect()
}

fn entry_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
