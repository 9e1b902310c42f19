//! What a model and a revision in a request stand for.

use std::sync::Arc;

use axum::http::HeaderName;
use jiff::Timestamp;
use shardstore::{Error, HubHashes, Revision};

use super::hashing::{self, Patience};
use super::refusal::Refusal;
use super::site::{Site, blocking};
use super::upstream::{self, Fetch};
use super::view::{UPSTREAM_KEY, short_ref};
use super::{View, api};
use crate::digest::Digest;
use crate::wire::{LargeFile, REPO_COMMIT, TreeEntry};

/// What git calls the commit of a branch that has none.
pub(super) const NO_COMMIT: &str = "0000000000000000000000000000000000000000";

/// A model's files at one commit.
pub(super) struct Repo {
    pub model: String,
    /// As clients know it, which may be by the upstream's id.
    pub commit: String,
    pub files: Files,
}

pub(super) enum Files {
    Stored(Revision),
    Upstream(Arc<Fetch>),
    /// The model was created, and awaits its first upload.
    None,
}

impl Repo {
    pub async fn find(
        site: &Arc<Site>,
        view: &View,
        model: &str,
        revision: &str,
    ) -> Result<Self, Refusal> {
        let name = short_ref(revision);
        let (finder, asked) = (view.clone(), (model.to_owned(), name.to_owned()));
        let unknown = match blocking(move || Ok(finder.resolve(&asked.0, &asked.1))).await? {
            Ok(found) => return Ok(Self::stored(found, name)),
            Err(unknown @ (Error::UnknownModel { .. } | Error::UnknownRevision { .. }))
                if view.access().covers(model) =>
            {
                unknown
            }
            Err(other) => return Err(other.into()),
        };
        if site.uploads.as_ref().is_some_and(|uploads| uploads.is_empty_model(model)) {
            let selector = format!("{model}@{name}");
            return match name {
                "main" | NO_COMMIT => {
                    Ok(Self { model: model.into(), commit: NO_COMMIT.into(), files: Files::None })
                }
                _ => Err(Error::UnknownRevision { selector, near: Vec::new() }.into()),
            };
        }
        upstream::find(site, view, model, name).await?.ok_or_else(|| unknown.into())
    }

    /// A client caches files under the commit id, and looks for them there when offline. So the
    /// upstream's commit id is kept if the client asked for it, or if it was given out before the
    /// fetch.
    pub fn stored(revision: Revision, asked: &str) -> Self {
        let (own, meta) = (api::commit_of(revision.id()), revision.meta());
        let is_kept = |commit: &&String| {
            commit.eq_ignore_ascii_case(asked) || (meta.contains_key(UPSTREAM_KEY) && own != asked)
        };
        let commit = meta.get("hub.commit").filter(is_kept);
        let commit = commit.filter(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let commit = commit.cloned().unwrap_or(own);
        Self { model: revision.model().into(), commit, files: Files::Stored(revision) }
    }

    /// The revision's time, or the current time if it is not stored.
    pub fn time(&self) -> Timestamp {
        match &self.files {
            Files::Stored(revision) => revision.time(),
            Files::Upstream(_) | Files::None => Timestamp::now(),
        }
    }

    pub fn paths(&self) -> Vec<&str> {
        match &self.files {
            Files::Stored(revision) => revision.files().iter().map(|it| &*it.path).collect(),
            Files::Upstream(fetch) => fetch.listing.files.iter().map(|it| &*it.path).collect(),
            Files::None => Vec::new(),
        }
    }

    /// The files whose paths are `wanted`. If a file's hashes are not available, its content id is
    /// used instead.
    pub async fn entries(
        &self,
        site: &Arc<Site>,
        wanted: impl Fn(&str) -> bool,
        patience: Patience,
    ) -> Result<Vec<TreeEntry>, Refusal> {
        Ok(match &self.files {
            Files::Stored(revision) => {
                let files = Vec::from_iter(revision.files().iter().filter(|it| wanted(&it.path)));
                let hashes = hashing::of_files(site, revision, &files, patience).await?;
                let entries = files.into_iter().zip(hashes).map(|(file, hashes)| {
                    entry(&file.path, file.size, hashes, &Digest::Content(file.content))
                });
                entries.collect()
            }
            Files::Upstream(fetch) => {
                let entries = fetch.listing.files.iter().filter(|it| wanted(&it.path)).map(|it| {
                    let hashes = HubHashes::of_digest(&it.digest.to_string(), it.size);
                    entry(&it.path, it.size, hashes, &it.digest)
                });
                entries.collect()
            }
            Files::None => Vec::new(),
        })
    }

    pub fn folder(&self, path: &str) -> TreeEntry {
        let oid = self.commit.clone();
        TreeEntry { kind: "directory".into(), path: path.into(), oid, size: Some(0), lfs: None }
    }

    /// The answer for a missing file. Clients cache it for the commit that it names, so it must
    /// never be sent for a temporary fault. It names no upstream commit, since that may have files
    /// that were left out here.
    pub fn no_entry(&self, path: &str) -> Refusal {
        let message = format!("{}@{:.12} has no `{path}`", self.model, self.commit);
        let refusal = Refusal::not_found("EntryNotFound", message);
        match &self.files {
            Files::Stored(revision) if api::commit_of(revision.id()) == self.commit => {
                refusal.with(HeaderName::from_static(REPO_COMMIT), &self.commit)
            }
            _ => refusal,
        }
    }
}

fn entry(path: &str, size: u64, hashes: Option<HubHashes>, otherwise: &Digest) -> TreeEntry {
    let lfs = hashes.as_ref().and_then(|hashes| {
        Some(LargeFile { oid: hashes.sha256.clone()?, size, pointer_size: hashes.pointer_size? })
    });
    let oid = hashes.map_or_else(|| otherwise.etag(), |hashes| hashes.blob_id);
    TreeEntry { kind: "file".into(), path: path.into(), oid, size: Some(size), lfs }
}
