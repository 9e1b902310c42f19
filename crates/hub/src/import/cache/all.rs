//! An import of every snapshot in a cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use shardstore::{Draft, Id, Observer, Revision, Store};

use super::Plan;
use super::snapshot::{Snapshot, commit_of};
use crate::cache::{self, PARTIAL_SUFFIX, REFS_KEY};
use crate::import::{ImportOptions, Job};
use crate::{Error, HubSettings, Result};

/// What became of each snapshot in a cache.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CacheImportReport {
    /// The cache's folder.
    pub cache: PathBuf,
    /// The snapshots that the store now holds.
    pub snapshots: Vec<ImportedSnapshot>,
    /// The snapshots that could not be stored.
    pub failed: Vec<UnimportedSnapshot>,
    /// The cache's folders that hold no model, such as those of datasets.
    pub left_out: Vec<String>,
}

/// A snapshot that a revision holds.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ImportedSnapshot {
    /// The repo's name.
    pub repo: String,
    /// The repo's commit.
    pub commit: String,
    /// The branches and tags by which the cache knows it.
    pub refs: Vec<String>,
    /// The revision's model.
    pub model: String,
    /// The revision.
    pub revision: Id,
    /// Whether that revision is new.
    pub created: bool,
    /// See [`ImportReport::lacks`](crate::ImportReport::lacks).
    pub lacks: Option<String>,
    /// The size of the revision's files.
    pub bytes: u64,
    /// How much the store grew for a new revision.
    pub stored_bytes: u64,
}

/// A snapshot that could not be stored.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct UnimportedSnapshot {
    /// The repo's name.
    pub repo: String,
    /// The repo's commit.
    pub commit: String,
    /// See [`Error::code`].
    pub code: &'static str,
    /// What went wrong.
    pub message: String,
}

/// Stores every snapshot in the local Hub cache, or only those of `repo`. The cache is not changed.
///
/// A repo's snapshots are stored in the order in which they were downloaded, with `main` last. If
/// the model already has revisions, only `main` becomes the latest. A snapshot that fails does not
/// stop the others. One that is already stored is checked again, and makes no new revision.
pub fn import_cache(
    store: &Store,
    repo: Option<&str>,
    options: &ImportOptions,
    hub: &HubSettings,
    observer: Arc<dyn Observer>,
) -> Result<CacheImportReport> {
    let root = cache::root(hub)?;
    let mut report = CacheImportReport { cache: root.into(), ..CacheImportReport::default() };
    for folder in cache::folders_in(root)?.into_iter().filter(|name| name.contains("--")) {
        match cache::repo_of(&folder) {
            Some(name) if repo.is_none_or(|wanted| wanted == name) => {
                let job = Job::new(store, &name, options, observer.clone());
                report.add_repo(&job, &root.join(folder))?;
            }
            None if repo.is_none() => report.left_out.push(folder),
            _ => {}
        }
    }
    if report.snapshots.is_empty() && report.failed.is_empty() {
        return Err(Error::EmptyCache { cache: root.into(), repo: repo.map(Into::into) });
    }
    Ok(report)
}

impl CacheImportReport {
    fn add_repo(&mut self, job: &Job, repo: &Path) -> Result<()> {
        let (snapshots, main) = (repo.join("snapshots"), commit_of(repo, "main"));
        let mut commits = cache::folders_in(&snapshots)?;
        commits.sort_by_cached_key(|commit| {
            let written = snapshots.join(commit).metadata().and_then(|it| it.modified());
            (main.as_ref() == Some(commit), written.ok())
        });
        let has_latest = job.store.resolve(job.model).is_ok();
        for commit in commits {
            let before_latest = has_latest && main.as_ref() != Some(&commit);
            match import_snapshot(job, repo, &commit, before_latest) {
                Ok(imported) => self.snapshots.extend(imported),
                Err(error) if job.observer.is_cancelled() => return Err(error),
                Err(error) => self.failed.push(UnimportedSnapshot {
                    repo: job.repo.into(),
                    commit,
                    code: error.code(),
                    message: error.to_string(),
                }),
            }
        }
        Ok(())
    }
}

/// `None` for a snapshot without files, which a failed download leaves.
fn import_snapshot(
    job: &Job,
    repo: &Path,
    commit: &str,
    before_latest: bool,
) -> Result<Option<ImportedSnapshot>> {
    let snapshot = Snapshot::read(repo, commit)?;
    if snapshot.files.is_empty() {
        return Ok(None);
    }
    let mut plan = Plan::new(job, &snapshot)?;
    // An incomplete download is stored too, so that the whole cache can be deleted afterwards.
    plan.options.commit.allow_broken |= plan.lacks.is_some();
    plan.options.commit.before_latest = before_latest;
    let mut draft = plan.fill()?;
    let holder = plan.holder(&mut draft)?;
    let lacks = plan.lacks.clone();
    let (model, revision, created, bytes, stored_bytes) = match holder {
        Some(holder) => (holder.model().into(), holder.id(), false, holder.bytes(), 0),
        None => {
            let stored = plan.finish(draft)?.stored;
            (stored.model, stored.revision, stored.created, stored.bytes, stored.stored_bytes)
        }
    };
    let lacks = lacks.filter(|_| model.ends_with(PARTIAL_SUFFIX));
    let (repo, commit, refs) = (job.repo.into(), commit.into(), snapshot.refs);
    Ok(Some(ImportedSnapshot {
        repo,
        commit,
        refs,
        model,
        revision,
        created,
        lacks,
        bytes,
        stored_bytes,
    }))
}

impl Plan<'_> {
    /// An earlier import of the same commit that has all the files of `draft`, and is intact.
    fn holder(&self, draft: &mut Draft) -> Result<Option<Revision>> {
        let refs = self.options.commit.meta.get(REFS_KEY);
        let holds_all = |revision: &&Revision| {
            revision.meta().get("hub.commit") == Some(&self.snapshot.commit)
                && (self.lacks.is_some() || revision.model() == self.model)
                && (refs.is_none() || revision.meta().get(REFS_KEY) == refs)
                && self.wanted().all(|(path, _)| {
                    revision.file(path).ok().map(|it| it.content)
                        == draft.file(path).map(|it| it.content)
                })
        };
        let Some(holder) = self.earlier.iter().rfind(holds_all) else { return Ok(None) };
        // If the store had lost parts of these files, the draft has stored them again. Flushing
        // makes that count.
        draft.flush()?;
        for (path, _) in self.wanted() {
            let file = holder.file(path)?;
            if draft.file(path) != Some(file)
                && !draft.reuse_file(path, file, file.source_digest.clone())?
            {
                return Ok(None);
            }
        }
        Ok(Some(holder.clone()))
    }
}
