//! Commits a folder or one file.

use std::path::Path;

use shardstore_folder::{CHECKOUT_MARKER, Listing, scan, survey};

use super::draft::{Twin, check_path, check_request, refuse_broken};
use super::{CommitOptions, CommitReport, Source};
use crate::format::revision::folders_of;
use crate::{Error, Result, Store, files};

impl Store {
    /// Checks the folder or file at `source`, and stores it as the next revision of `model`.
    ///
    /// Once this returns, the revision is durable and the source may be deleted. If the latest
    /// revision has the same files and there is nothing new to record, no revision is made.
    pub fn commit(
        &self,
        source: impl AsRef<Path>,
        model: &str,
        options: &CommitOptions,
    ) -> Result<CommitReport> {
        check_request(model, options)?;
        let listing = self.list_source(source.as_ref(), options)?;
        self.commit_listing(listing, model, options, Twin::Latest)
    }

    pub(super) fn list_source(&self, source: &Path, options: &CommitOptions) -> Result<Listing> {
        if let Some(root) = self.root() {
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
        Ok(listing)
    }

    pub(super) fn commit_listing(
        &self,
        listing: Listing,
        model: &str,
        options: &CommitOptions,
        twin: Twin,
    ) -> Result<CommitReport> {
        let (inspections, check) = self.pool().install(|| survey(&listing))?;
        refuse_broken(&check, options)?;
        let sources = listing.files.iter().zip(&inspections);
        let (markers, sources): (Vec<Source>, Vec<Source>) = sources
            .map(|(file, inspection)| Source { file, layout: &inspection.layout })
            .partition(|source| source.file.path == CHECKOUT_MARKER);
        sources.iter().try_for_each(|source| check_path(&source.file.path))?;

        let bytes = sources.iter().map(|source| source.file.size).sum();
        let mut draft = self.draft(model, options, bytes)?;
        self.observer.begin("committing", bytes);
        draft.store_files(&sources)?;
        if scan(&listing.root, &|path| options.exclude.matches_path(path))?.files != listing.files {
            return Err(Error::SourceChanged { path: listing.root.clone() });
        }
        let markers = markers.iter().map(|marker| marker.file.path.clone());
        let mut report = draft.publish(check, twin)?;
        report.left_out.extend(listing.left_out.iter().cloned().chain(markers));
        Ok(report)
    }
}
