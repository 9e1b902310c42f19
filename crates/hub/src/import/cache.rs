//! An import from the folder in which `huggingface_hub` keeps its downloads.
//!
//! That client checks only a file's size, so every file is hashed here.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{ImportReport, Job, add_hashed, compare};
use crate::digest::Digest;
use crate::error::IoContext;
use crate::{Error, HubSettings, Result};

/// A `trees/<commit>.json`, which newer clients write.
#[derive(Default, Deserialize)]
struct FileList {
    files: BTreeMap<String, Listed>,
}

#[derive(Deserialize)]
struct Listed {
    blob_id: Option<String>,
    lfs_sha256: Option<String>,
}

pub(super) fn import(job: &Job, hub: &HubSettings) -> Result<ImportReport> {
    let unnamed = || Error::invalid("Hub cache", "", "set HF_HUB_CACHE or HOME");
    let cache = hub.cache.as_ref().ok_or_else(unnamed)?;
    let repo = cache.join(format!("models--{}", job.repo.replace('/', "--")));
    let commit = find_commit(&repo, job.revision).map_err(|cached| Error::NotCached {
        cache: cache.clone(),
        repo: job.repo.into(),
        revision: job.revision.into(),
        cached,
    })?;
    let list = fs::read(repo.join("trees").join(format!("{commit}.json"))).unwrap_or_default();
    let list: FileList = serde_json::from_slice(&list).unwrap_or_default();

    let mut files = BTreeMap::new();
    walk(&repo.join("snapshots").join(&commit), "", &mut files)?;
    let known = files.keys().chain(list.files.keys().filter(|path| !files.contains_key(*path)));
    let mut left_out: Vec<String> =
        known.filter(|path| !job.wants(path) || !files.contains_key(*path)).cloned().collect();
    left_out.sort();
    files.retain(|path, _| job.wants(path));
    let sizes = files.values().map(|location| Ok(stamp(location)?.0));
    let sizes = sizes.collect::<Result<Vec<u64>>>()?;

    let mut draft = job.draft(&commit, sizes.iter().copied())?;
    job.observer.begin("importing", sizes.iter().sum());
    for (path, location) in &files {
        let before = stamp(location)?;
        let digest = rehash(job, location, before.0, list.files.get(path))?;
        add_hashed(&mut draft, path, location, &digest)?;
        if stamp(location)? != before {
            return Err(shardstore::Error::SourceChanged { path: location.clone() }.into());
        }
    }
    job.finish(draft, commit, left_out)
}

/// The snapshot that a ref or the first digits of a commit name. Fails with all that there are.
fn find_commit(repo: &Path, revision: &str) -> Result<String, Vec<String>> {
    let snapshots = fs::read_dir(repo.join("snapshots")).into_iter().flatten().flatten();
    let snapshots = snapshots.filter(|entry| entry.path().is_dir());
    let mut commits: Vec<_> =
        snapshots.filter_map(|it| it.file_name().into_string().ok()).collect();
    commits.sort();
    let named = fs::read_to_string(repo.join("refs").join(revision));
    let digits = named.as_deref().unwrap_or(revision).trim().to_ascii_lowercase();
    let fits = |commit: &&String| digits.len() >= 7 && commit.starts_with(&digits);
    match commits.iter().filter(fits).collect::<Vec<_>>()[..] {
        [only] => Ok(only.clone()),
        _ => Err(commits),
    }
}

fn walk(folder: &Path, prefix: &str, files: &mut BTreeMap<String, PathBuf>) -> Result<()> {
    for entry in fs::read_dir(folder).at("read", folder)? {
        let entry = entry.at("read", folder)?;
        let name = entry
            .file_name()
            .into_string()
            .map_err(|_| Error::invalid("file name", entry.path().display(), "it is not UTF-8"))?;
        if entry.file_type().at("read", entry.path())?.is_dir() {
            walk(&entry.path(), &format!("{prefix}{name}/"), files)?;
        } else if name != ".DS_Store" || entry.path().is_symlink() {
            files.insert(format!("{prefix}{name}"), entry.path());
        }
    }
    Ok(())
}

/// The size of a file, and when it was last written.
fn stamp(location: &Path) -> Result<(u64, std::time::SystemTime)> {
    let found = fs::metadata(location).at("read", location)?;
    if !found.is_file() {
        return Err(Error::invalid("cached file", location.display(), "it is not a regular file"));
    }
    Ok((found.len(), found.modified().at("read", location)?))
}

/// The file's digest, which must be the one that the cache has on record, if it has any.
fn rehash(job: &Job, location: &Path, size: u64, listed: Option<&Listed>) -> Result<Digest> {
    let listed = listed.and_then(|listed| match &listed.lfs_sha256 {
        Some(sha256) => Digest::from_etag(sha256),
        None => Digest::from_blob_id(listed.blob_id.as_ref()?),
    });
    let Some(expected) = listed.or_else(|| linked_digest(location)) else {
        return hash(job, location, size, &Digest::Sha256(String::new()));
    };
    let found = hash(job, location, size, &expected)?;
    // The name of a blob does not tell a file's SHA-256 from its id in a SHA-256 git repo.
    if let Digest::Sha256(hex) = &expected
        && found != expected
        && let as_blob = Digest::GitSha256(hex.clone())
        && hash(job, location, size, &as_blob)? == as_blob
    {
        return Ok(as_blob);
    }
    compare(&location.display().to_string(), &found, &expected).map(|()| found)
}

/// A snapshot's entry links to a blob that is named by its etag.
fn linked_digest(location: &Path) -> Option<Digest> {
    let blob = fs::read_link(location)
        .ok()
        .filter(|it| it.parent().is_some_and(|it| it.ends_with("blobs")))?;
    Digest::from_etag(blob.file_name()?.to_str()?)
}

fn hash(job: &Job, location: &Path, size: u64, kind: &Digest) -> Result<Digest> {
    let mut file = File::open(location).at("read", location)?;
    let (mut hasher, mut buffer) = (kind.hasher(size), vec![0; 1 << 20]);
    while let len @ 1.. = file.read(&mut buffer).at("read", location)? {
        if job.observer.is_cancelled() {
            return Err(Error::cancelled());
        }
        hasher.update(&buffer[..len]);
        job.observer.advance(len as u64);
    }
    Ok(hasher.finish())
}
