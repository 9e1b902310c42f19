//! An import from the folder in which `huggingface_hub` keeps its downloads.
//!
//! That client checks only a file's size, so every file is hashed here.

mod all;
mod partial;
mod snapshot;

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use shardstore::{Draft, FileEntry, Revision};

pub use self::all::{CacheImportReport, ImportedSnapshot, UnimportedSnapshot, import_cache};
use self::snapshot::Snapshot;
use super::{ImportOptions, ImportReport, Job, add_hashed, compare, held};
use crate::cache::{self, PARTIAL_SUFFIX, REFS_KEY};
use crate::digest::Digest;
use crate::error::IoContext;
use crate::{Error, HubSettings, Result};

pub(super) fn import(job: &Job, hub: &HubSettings) -> Result<ImportReport> {
    let root = cache::root(hub)?;
    let repo = root.join(cache::folder_name(job.repo));
    let commits = cache::folders_in(&repo.join("snapshots"))?;
    let digits = snapshot::commit_of(&repo, job.revision);
    let digits = digits.unwrap_or_else(|| job.revision.to_ascii_lowercase());
    let fits = |commit: &&String| digits.len() >= 7 && commit.starts_with(&digits);
    let [commit] = commits.iter().filter(fits).collect::<Vec<_>>()[..] else {
        let (repo, revision) = (job.repo.into(), job.revision.into());
        return Err(Error::NotCached { cache: root.into(), repo, revision, cached: commits });
    };
    let snapshot = Snapshot::read(&repo, commit)?;
    let plan = Plan::new(job, &snapshot)?;
    let draft = plan.fill()?;
    plan.finish(draft)
}

/// Where one snapshot goes.
struct Plan<'a> {
    job: &'a Job<'a>,
    snapshot: &'a Snapshot,
    model: String,
    options: ImportOptions,
    lacks: Option<String>,
    /// The revisions of the model, and then those that hold its partial snapshots.
    earlier: Vec<Revision>,
}

impl<'a> Plan<'a> {
    fn new(job: &'a Job<'a>, snapshot: &'a Snapshot) -> Result<Self> {
        let mut earlier = held::revisions(&job.store, job.model)?;
        let lacks = partial::what_it_lacks(snapshot, earlier.last(), |path| job.wants(path))?;
        let aside = format!("{}{PARTIAL_SUFFIX}", job.model);
        earlier.extend(held::revisions(&job.store, &aside)?);
        let mut options = job.options.clone();
        let refs =
            Vec::from_iter(snapshot.refs.iter().map(String::as_str).filter(|it| *it != "main"));
        if !refs.is_empty() {
            options.commit.meta.insert(REFS_KEY.into(), refs.join(" "));
        }
        let model = if lacks.is_some() { aside } else { job.model.into() };
        Ok(Self { job, snapshot, model, options, lacks, earlier })
    }

    fn wanted(&self) -> impl Iterator<Item = (&String, &Path)> {
        let files = self.snapshot.files.iter().filter(|(path, _)| self.job.wants(path));
        files.map(|(path, location)| (path, location.as_path()))
    }

    /// Checks every wanted file, and stores those that no earlier revision has.
    fn fill(&self) -> Result<Draft> {
        let sizes = self.wanted().map(|(_, location)| Ok(stamp(location)?.0));
        let sizes = sizes.collect::<Result<Vec<u64>>>()?;
        let job = Job { model: &self.model, options: &self.options, ..self.job.clone() };
        let mut draft = job.draft(&self.snapshot.commit, sizes.iter().copied())?;
        let stored = self.earlier.iter().flat_map(Revision::files).filter(|file| !file.executable);
        let stored: HashMap<Digest, &FileEntry> =
            stored.filter_map(|file| Some((Digest::recorded(file)?, file))).collect();

        job.observer.begin(&format!("importing {}", job.repo), sizes.iter().sum());
        for (path, location) in self.wanted() {
            let before = stamp(location)?;
            let digest = rehash(&job, location, before.0, self.snapshot.recorded_digest(path))?;
            let is_reused = match stored.get(&digest).filter(|file| file.size == before.0) {
                Some(file) => draft.reuse_file(path, file, digest.to_record())?,
                None => false,
            };
            if !is_reused {
                add_hashed(&mut draft, path, location, &digest)?;
            }
            if stamp(location)? != before {
                return Err(shardstore::Error::SourceChanged { path: location.into() }.into());
            }
        }
        Ok(draft)
    }

    fn finish(self, draft: Draft) -> Result<ImportReport> {
        let Snapshot { commit, files, listing, .. } = self.snapshot;
        let known = files.keys().chain(listing.iter().flat_map(|listing| listing.keys()));
        let mut left_out = Vec::from_iter(known.filter(|it| draft.file(it).is_none()).cloned());
        left_out.sort();
        left_out.dedup();
        Ok(ImportReport { lacks: self.lacks, ..self.job.finish(draft, commit.clone(), left_out)? })
    }
}

/// The size of a file, and when it was last written.
fn stamp(location: &Path) -> Result<(u64, SystemTime)> {
    let found = fs::metadata(location).at("read", location)?;
    if !found.is_file() {
        return Err(Error::invalid("cached file", location.display(), "it is not a regular file"));
    }
    Ok((found.len(), found.modified().at("read", location)?))
}

/// The file's digest, which must be the one that the cache has on record, if it has any.
fn rehash(job: &Job, location: &Path, size: u64, recorded: Option<Digest>) -> Result<Digest> {
    let hash = |kind: &Digest| cache::hash(location, size, kind, &*job.observer);
    let Some(expected) = recorded else { return hash(&Digest::Sha256(String::new())) };
    let found = hash(&expected)?;
    // The name of a blob does not tell a file's SHA-256 from its id in a SHA-256 git repo.
    if let Digest::Sha256(hex) = &expected
        && found != expected
        && let as_blob = Digest::GitSha256(hex.clone())
        && hash(&as_blob)? == as_blob
    {
        return Ok(as_blob);
    }
    compare(&location.display().to_string(), &found, &expected).map(|()| found)
}
