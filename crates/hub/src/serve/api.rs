//! The JSON that describes models, revisions and their files.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use shardstore::{FileEntry, Id, ModelSummary, Revision};

use super::refusal::Refusal;
use crate::digest::Digest;
use crate::wire::{LargeFile, TreeEntry};

/// Clients want the 40 digits of a git commit.
pub(super) fn commit_of(revision: Id) -> String {
    format!("{revision:.40}")
}

pub(super) fn json(body: &impl Serialize) -> Response {
    let body = serde_json::to_vec(body).expect("an answer is plain data");
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

pub(super) fn models(models: &[ModelSummary]) -> Response {
    json(&Vec::from_iter(models.iter().map(|it| summary(&it.model, it.latest, it.time))))
}

fn summary(model: &str, revision: Id, time: Timestamp) -> Value {
    json!({
        "id": model,
        "modelId": model,
        "sha": commit_of(revision),
        "lastModified": format!("{time:.3}"),
        "private": false,
        "gated": false,
        "tags": [],
    })
}

pub(super) fn info(revision: &Revision) -> Response {
    let sibling = |file| {
        let TreeEntry { path, oid, size, lfs, .. } = file_entry(file);
        let lfs = lfs
            .map(|it| json!({ "sha256": it.oid, "size": it.size, "pointerSize": it.pointer_size }));
        json!({ "rfilename": path, "size": size, "blobId": oid, "lfs": lfs })
    };
    let mut info = summary(revision.model(), revision.id(), revision.time());
    info["siblings"] = revision.files().iter().map(sibling).collect();
    json(&info)
}

pub(super) fn refs(main: Option<Id>, tags: &[(String, Id)]) -> Response {
    let entry = |kind: &str, name: &str, id: Id| json!({ "name": name, "ref": format!("refs/{kind}/{name}"), "targetCommit": commit_of(id) });
    json(&json!({
        "branches": Vec::from_iter(main.map(|id| entry("heads", "main", id))),
        "tags": Vec::from_iter(tags.iter().map(|(name, id)| entry("tags", name, *id))),
        "converts": [],
        "pullRequests": [],
    }))
}

/// What lies in `folder`, which is empty for the top.
pub(super) fn tree(
    revision: &Revision,
    folder: &str,
    recursive: bool,
) -> Result<Response, Refusal> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let mut entries = BTreeMap::new();
    for file in revision.files().iter().filter(|file| file.path.starts_with(&prefix)) {
        let ends =
            file.path.match_indices('/').map(|(end, _)| end).filter(|end| *end > folder.len());
        let paths = ends.map(|end| &file.path[..end]).chain([&*file.path]);
        for path in paths.take(if recursive { usize::MAX } else { 1 }) {
            entries.entry(path).or_insert_with(|| match path == file.path {
                true => file_entry(file),
                false => folder_entry(revision, path),
            });
        }
    }
    match entries.is_empty() {
        true => Err(Refusal::no_entry(revision, folder)),
        false => Ok(json(&Vec::from_iter(entries.values()))),
    }
}

fn file_entry(file: &FileEntry) -> TreeEntry {
    let (oid, lfs) = match Digest::served(file) {
        Digest::Sha256(oid) => {
            let size = file.size;
            let pointer = format!(
                "version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
            );
            let pointer_size = pointer.len() as u64;
            let mut hasher = Digest::GitSha1(String::new()).hasher(pointer_size);
            hasher.update(pointer.as_bytes());
            (hasher.finish().etag(), Some(LargeFile { oid, size, pointer_size }))
        }
        other => (other.etag(), None),
    };
    TreeEntry { kind: "file".into(), path: file.path.clone(), oid, size: Some(file.size), lfs }
}

fn folder_entry(revision: &Revision, path: &str) -> TreeEntry {
    let oid = commit_of(revision.id());
    TreeEntry { kind: "directory".into(), path: path.into(), oid, size: Some(0), lfs: None }
}
