//! Finds the files of a listing that the store already holds.

use std::collections::{HashMap, HashSet};

use shardstore::{Draft, Error as StoreError, FileEntry, Revision, Store};

use super::Job;
use super::listing::RemoteFile;
use crate::Result;
use crate::digest::Digest;

/// Adds those of `files` that the store already has to `draft`, and returns the others.
pub(super) fn reuse<'a>(
    job: &Job,
    draft: &mut Draft,
    files: &'a [RemoteFile],
    noted: &[FileEntry],
) -> Result<Vec<&'a RemoteFile>> {
    let mut search = Search { draft, missing: files.iter().collect() };
    let mut own = revisions(&job.store, job.model)?;
    own.retain(|revision| job.options.reusable.is_none_or(|is_reusable| is_reusable(revision)));
    search.by_digest(own.iter().flat_map(Revision::files).chain(noted))?;
    if !search.missing.is_empty() && job.options.reusable.is_none() {
        for other in job.store.models()?.iter().filter(|other| other.model != job.model) {
            let revisions = revisions(&job.store, &other.model)?;
            search.by_digest(revisions.iter().flat_map(Revision::files))?;
            if search.missing.is_empty() {
                break;
            }
        }
    }
    // Hashing stored files is worthwhile only in a local store, since reading a bucket costs as
    // much as the download. In a long run all revisions have the same file names and sizes, so only
    // the first and the last are tried. Those are the likeliest to be on the Hub.
    if !job.store.location().contains("://") {
        for revision in own.last().into_iter().chain(own.first().filter(|_| own.len() > 1)) {
            search.by_hashing(job, revision)?;
        }
    }
    Ok(search.missing)
}

pub(super) fn revisions(store: &Store, model: &str) -> Result<Vec<Revision>> {
    match store.revisions(model) {
        Err(StoreError::UnknownModel { .. } | StoreError::NoStore { .. }) => Ok(Vec::new()),
        outcome => Ok(outcome?),
    }
}

struct Search<'a, 'd> {
    draft: &'d mut Draft,
    missing: Vec<&'a RemoteFile>,
}

impl Search<'_, '_> {
    fn by_digest<'e>(&mut self, stored: impl Iterator<Item = &'e FileEntry>) -> Result<()> {
        let wanted: HashSet<_> = self.missing.iter().map(|file| &file.digest).collect();
        let mut found = HashMap::new();
        for entry in stored {
            let digests =
                Digest::recorded(entry).into_iter().chain([Digest::Content(entry.content)]);
            found.extend(digests.filter(|it| wanted.contains(it)).map(|it| (it, entry)));
        }
        self.take(|file| Ok(found.get(&file.digest).copied()))
    }

    /// Tries the files of `revision` that have no digest, but the right path and size.
    fn by_hashing(&mut self, job: &Job, revision: &Revision) -> Result<()> {
        let candidate = |file: &RemoteFile| {
            let at = revision.files().binary_search_by(|it| it.path.cmp(&file.path)).ok()?;
            let entry = &revision.files()[at];
            let known = Digest::recorded(entry).map(|it| std::mem::discriminant(&it));
            let is_open = known != Some(std::mem::discriminant(&file.digest))
                && !matches!(file.digest, Digest::Content(_));
            (is_open && entry.size == file.size).then_some(entry)
        };
        let sizes = self.missing.iter().filter_map(|file| candidate(file)).map(|it| it.size);
        let Some(total) = sizes.reduce(u64::saturating_add) else { return Ok(()) };
        job.observer.begin("hashing stored files", total);
        let snapshot = job.store.with_observer(job.observer.clone()).snapshot(revision)?;
        self.take(|file| {
            let Some(entry) = candidate(file) else { return Ok(None) };
            let mut hasher = file.digest.hasher(file.size);
            match snapshot.read_file(&file.path, .., &mut hasher) {
                Ok(()) => Ok((hasher.finish() == file.digest).then_some(entry)),
                Err(StoreError::Damaged { .. }) => Ok(None),
                Err(other) => Err(other.into()),
            }
        })
    }

    fn take<'e>(
        &mut self,
        find: impl Fn(&RemoteFile) -> Result<Option<&'e FileEntry>>,
    ) -> Result<()> {
        for file in std::mem::take(&mut self.missing) {
            if let Some(entry) = find(file)?.filter(|entry| entry.size == file.size) {
                let mut entry = entry.clone();
                // The Hub has no executable bit, and the result must be the same as after a
                // download.
                entry.executable = false;
                let digest = file.digest.to_record().or_else(|| entry.source_digest.clone());
                if self.draft.reuse_file(&file.path, &entry, digest)? {
                    continue;
                }
            }
            self.missing.push(file);
        }
        Ok(())
    }
}
