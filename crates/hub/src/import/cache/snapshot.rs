//! One commit of a repo, as far as the cache has it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::digest::Digest;
use crate::{Result, cache};

pub(super) struct Snapshot {
    pub commit: String,
    /// The branches and tags that name it, sorted.
    pub refs: Vec<String>,
    pub files: BTreeMap<String, PathBuf>,
    /// Every file of the commit. Only some calls of newer clients write such a listing.
    pub listing: Option<BTreeMap<String, Listed>>,
    /// Paths that a client asked for, and that the commit does not have.
    known_absent: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Listing {
    files: BTreeMap<String, Listed>,
}

#[derive(Deserialize)]
pub(super) struct Listed {
    blob_id: Option<String>,
    lfs_sha256: Option<String>,
}

impl Snapshot {
    pub fn read(repo: &Path, commit: &str) -> Result<Self> {
        let listing = fs::read(repo.join("trees").join(format!("{commit}.json"))).ok();
        let listing = listing.and_then(|json| serde_json::from_slice::<Listing>(&json).ok());
        let refs = cache::files_in(&repo.join("refs"))?.into_keys();
        Ok(Self {
            commit: commit.into(),
            refs: refs.filter(|name| commit_of(repo, name).as_deref() == Some(commit)).collect(),
            files: cache::files_in(&repo.join("snapshots").join(commit))?,
            listing: listing.map(|listing| listing.files),
            known_absent: cache::files_in(&repo.join(".no_exist").join(commit))?
                .into_keys()
                .collect(),
        })
    }

    /// Whether the commit has the file `path`, cached or not. `None` if the cache does not say.
    pub fn commit_has(&self, path: &str) -> Option<bool> {
        let listed = self.listing.as_ref().map(|listing| listing.contains_key(path));
        listed.or(self.known_absent.contains(path).then_some(false))
    }

    /// The hash that the cache has on record for one of its files, in the listing or as the name of
    /// the blob that the file links to.
    pub fn recorded_digest(&self, path: &str) -> Option<Digest> {
        let listed = || {
            let listed = self.listing.as_ref()?.get(path)?;
            match &listed.lfs_sha256 {
                Some(sha256) => Digest::from_etag(sha256),
                None => Digest::from_blob_id(listed.blob_id.as_ref()?),
            }
        };
        listed().or_else(|| {
            let blob = fs::read_link(self.files.get(path)?).ok()?;
            let name = blob.parent()?.ends_with("blobs").then(|| blob.file_name())??;
            Digest::from_etag(name.to_str()?)
        })
    }
}

/// The commit that a branch or a tag names.
pub(super) fn commit_of(repo: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(repo.join("refs").join(name)).ok()?.trim().to_ascii_lowercase())
}
