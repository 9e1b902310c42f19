//! Makes a revision from a repo on the Hub or in its local cache.

mod cache;
mod client;
mod download;
mod held;
mod listing;
mod peek;
mod remote;
mod retry;
mod shards;
mod spool;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use shardstore::{CommitOptions, CommitReport, Draft, Globs, Notice, Observer, Store};

pub use self::cache::{CacheImportReport, ImportedSnapshot, UnimportedSnapshot, import_cache};
pub(crate) use self::listing::Listing;
pub(crate) use self::peek::peek;
pub(crate) use self::spool::Spool;
use crate::digest::Digest;
use crate::{Error, HubSettings, Result, wire};

/// What to take from a repo, and what to record with it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// A branch, tag or commit of the repo. By default `main`.
    pub revision: Option<String>,
    /// The model to add the revision to. By default it is named like the repo.
    pub model: Option<String>,
    /// If not empty, only files that match are taken.
    pub include: Globs,
    /// Tags, metadata, and files to leave out. `hub.repo` and `hub.commit` are added to the
    /// metadata.
    pub commit: CommitOptions,
    /// Read a snapshot in the local Hub cache, and never the network.
    pub from_cache: bool,
    /// How many files are downloaded at once. Zero means four.
    pub downloads: usize,
    /// Where downloaded files wait until they are stored. By default, the system's temporary
    /// folder.
    pub download_dir: Option<PathBuf>,
    /// If set, stored files are reused only from the model's own revisions for which this returns
    /// true. Otherwise a Hub could name the hash of a restricted file, and a server's client would
    /// get that file.
    pub(crate) reusable: Option<fn(&shardstore::Revision) -> bool>,
    /// The files to take, if the Hub has been asked already.
    pub(crate) listing: Option<Listing>,
}

/// What an import stored, and where it came from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImportReport {
    /// The new revision, and how much space it took.
    #[serde(flatten)]
    pub stored: CommitReport,
    /// The repo's name.
    pub repo: String,
    /// The repo's commit.
    pub commit: String,
    /// The size of the files that had to be downloaded.
    pub downloaded_bytes: u64,
    /// What is missing, if the cached snapshot was partial. It is then stored under a model name
    /// that ends in `+partial`, so that it never becomes the latest revision of the real model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacks: Option<String>,
}

/// Stores the files of `repo` as the next revision of a model, each checked against the Hub's hash.
///
/// Files that the store already has are not downloaded. The others are on disk only a few at a
/// time. `observer` is used instead of the store's own.
pub fn import(
    store: &Store,
    repo: &str,
    options: &ImportOptions,
    hub: &HubSettings,
    observer: Arc<dyn Observer>,
) -> Result<ImportReport> {
    if !wire::is_repo_name(repo) {
        let reason = "it must look like `org/name`, without an address or a revision";
        return Err(Error::invalid("repo", repo, reason));
    }
    let job = Job::new(store, repo, options, observer);
    if !wire::is_plain_path(job.revision) {
        return Err(Error::invalid("revision", job.revision, "it must be a branch, tag or commit"));
    }
    if options.from_cache { cache::import(&job, hub) } else { remote::import(&job, hub) }
}

/// One import, from either source.
#[derive(Clone)]
struct Job<'a> {
    store: Store,
    model: &'a str,
    repo: &'a str,
    revision: &'a str,
    options: &'a ImportOptions,
    observer: Arc<dyn Observer>,
}

impl<'a> Job<'a> {
    fn new(
        store: &Store,
        repo: &'a str,
        options: &'a ImportOptions,
        observer: Arc<dyn Observer>,
    ) -> Self {
        Self {
            store: store.with_observer(Arc::new(WithoutProgress(observer.clone()))),
            model: options.model.as_deref().unwrap_or(repo),
            repo,
            revision: options.revision.as_deref().unwrap_or("main"),
            options,
            observer,
        }
    }

    fn wants(&self, path: &str) -> bool {
        let ImportOptions { include, commit, .. } = self.options;
        (include.is_empty() || include.matches_path(path)) && !commit.exclude.matches_path(path)
    }

    /// Begins the revision that will hold files of these sizes.
    fn draft(&self, commit: &str, sizes: impl ExactSizeIterator<Item = u64>) -> Result<Draft> {
        if sizes.len() == 0 {
            return Err(Error::NothingToImport { repo: self.repo.into() });
        }
        let mut options = self.options.commit.clone();
        options.meta.insert("hub.repo".into(), self.repo.into());
        options.meta.insert("hub.commit".into(), commit.into());
        Ok(self.store.draft(self.model, &options, sizes.fold(0, u64::saturating_add))?)
    }

    fn finish(&self, draft: Draft, commit: String, left_out: Vec<String>) -> Result<ImportReport> {
        let mut stored = draft.finish()?;
        stored.left_out = left_out;
        Ok(ImportReport {
            stored,
            repo: self.repo.into(),
            commit,
            downloaded_bytes: 0,
            lacks: None,
        })
    }
}

/// Adds a file that has been checked against `digest`. A content id can only be checked here, once
/// the file is in the draft.
fn add_hashed(draft: &mut Draft, path: &str, source: &Path, digest: &Digest) -> Result<()> {
    draft.add_file(path, source, digest.to_record())?;
    match draft.file(path).map(|file| Digest::Content(file.content)) {
        Some(found) if matches!(digest, Digest::Content(_)) => compare(path, &found, digest),
        _ => Ok(()),
    }
}

pub(crate) fn compare(path: &str, found: &Digest, expected: &Digest) -> Result<()> {
    let detail = format!("it hashes to {found}, not {expected}");
    if found == expected { Ok(()) } else { Err(Error::Mismatch { path: path.into(), detail }) }
}

/// An import counts bytes as they arrive, so the store must not count them again.
struct WithoutProgress(Arc<dyn Observer>);

impl Observer for WithoutProgress {
    fn notice(&self, notice: &Notice) {
        self.0.notice(notice);
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }
}
