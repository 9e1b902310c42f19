//! Commits a folder or one file.

use std::path::Path;

use shardstore_folder::{CHECKOUT_MARKER, CheckReport, Inspection, Listing, scan, survey};

use super::draft::{check_path, check_request, draft, refuse_broken};
use super::publish::{Sameness, Save};
use super::source::{Source, add_sets};
use super::{CommitOptions, CommitReport};
use crate::format::revision::folders_of;
use crate::source::LocalFiles;
use crate::storage::Storage;
use crate::{Error, Result, files};

/// A folder whose headers have been read, and that is fit to be committed.
pub(super) struct Surveyed {
    pub listing: Listing,
    pub inspections: Vec<Inspection>,
    pub check: CheckReport,
}

pub(crate) fn commit(
    storage: &Storage,
    source: impl AsRef<Path>,
    model: &str,
    options: &CommitOptions,
) -> Result<CommitReport> {
    check_request(model, options)?;
    commit_surveyed(
        storage,
        survey_source(storage, source.as_ref(), options)?,
        model,
        options,
        None,
    )
}

pub(super) fn survey_source(
    storage: &Storage,
    source: &Path,
    options: &CommitOptions,
) -> Result<Surveyed> {
    if let Some(root) = storage.root() {
        let folder = files::resolved(source)?;
        let is_left_out = |path: &str| {
            options.exclude.matches_path(path) || folders_of(path).any(|it| it == ".git")
        };
        let holds_store =
            root.strip_prefix(&folder).is_ok_and(|path| !is_left_out(&path.to_string_lossy()));
        if holds_store || folder.starts_with(root) {
            return Err(Error::Nested { store: root.to_owned(), folder });
        }
    }
    let listing = scan(source, &|path| options.exclude.matches_path(path))?;
    if listing.files.is_empty() {
        return Err(Error::NothingToCommit { path: source.to_owned() });
    }
    let (inspections, check) = storage.workers.install(|| survey(&listing))?;
    refuse_broken(&check, options)?;
    Ok(Surveyed { listing, inspections, check })
}

pub(super) fn commit_surveyed(
    storage: &Storage,
    Surveyed { listing, inspections, check }: Surveyed,
    model: &str,
    options: &CommitOptions,
    save: Option<Save>,
) -> Result<CommitReport> {
    let sources = listing.files.iter().zip(&inspections);
    let (markers, mut sources): (Vec<Source>, Vec<Source>) = sources
        .map(|(file, inspection)| Source::on_disk(file, inspection))
        .partition(|source| source.path == CHECKOUT_MARKER);
    sources.iter().try_for_each(|source| check_path(source.path))?;
    add_sets(&mut sources, &check);

    let bytes = sources.iter().map(|source| source.size).sum();
    let mut draft = draft(storage, model, options, bytes)?;
    storage.observer().begin("committing", bytes);
    draft.store_files(&sources)?;
    let sameness = if save.is_some() { Sameness::AsAnyOfItsStep } else { Sameness::AsLatest };
    let mut publication = draft.prepare(&check, sameness)?;
    if publication.is_new() {
        let files = LocalFiles::new(sources.iter().map(|it| (it.path, it.origin, it.size)));
        publication.reading.add_hashes(&storage.workers, &files, &|_| true)?;
    }
    if scan(&listing.root, &|path| options.exclude.matches_path(path))?.files != listing.files {
        return Err(Error::SourceChanged { path: listing.root.clone() });
    }
    let mut report = publication.publish(save)?;
    let markers = markers.iter().map(|marker| marker.path.to_owned());
    report.left_out.extend(listing.left_out.iter().cloned().chain(markers));
    Ok(report)
}
