//! The JSON that describes models, revisions and their files.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, USER_AGENT};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardstore::{Id, LogEntry};
use url::form_urlencoded;

use super::View;
use super::access::Access;
use super::hashing::Patience;
use super::refusal::{Answer, Refusal};
use super::repo::{Files, Repo};
use super::request::{self, MAX_FORM_LEN, MAX_SILENCE};
use super::site::{Site, blocking};
use crate::wire::TreeEntry;

/// Clients want the 40 digits of a git commit.
pub(super) fn commit_of(revision: Id) -> String {
    format!("{revision:.40}")
}

pub(super) fn json(body: &impl Serialize) -> Response {
    let body = serde_json::to_vec(body).expect("an answer is plain data");
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

pub(super) fn who(access: &Access) -> Response {
    let name = access.name().unwrap_or("reader");
    let role = if access.may_write { "write" } else { "read" };
    let auth =
        json!({ "type": "access_token", "accessToken": { "displayName": name, "role": role } });
    json(&json!({ "type": "user", "name": name, "fullname": name, "orgs": [], "auth": auth }))
}

pub(super) fn models(view: &View, request: &Parts) -> Answer {
    let parameter = |name| request::parameter(request, name);
    let search = parameter("search").unwrap_or_default().to_lowercase();
    let author = parameter("author").map_or(String::new(), |it| format!("{it}/")).to_lowercase();
    let limit = parameter("limit").map_or(Ok(usize::MAX), |limit| limit.parse());
    let limit = limit.map_err(|_| Refusal::bad_request("`limit` must be a number"))?;
    let mut models = view.models()?;
    models.retain(|it| {
        let name = it.model.to_lowercase();
        name.starts_with(&author) && search.split_whitespace().all(|word| name.contains(word))
    });
    if parameter("sort").is_some_and(|key| key == "lastModified") {
        models.sort_by_key(|it| std::cmp::Reverse(it.time));
    }
    let models = models.iter().take(limit);
    Ok(json(&Vec::from_iter(models.map(|it| summary(&it.model, &commit_of(it.latest), it.time)))))
}

fn summary(model: &str, commit: &str, time: Timestamp) -> Value {
    json!({
        "id": model,
        "modelId": model,
        "sha": commit,
        "lastModified": format!("{time:.3}"),
        "private": false,
        "gated": false,
        "tags": [],
    })
}

pub(super) async fn info(site: &Arc<Site>, repo: &Repo, request: &Parts) -> Answer {
    let sibling = |TreeEntry { path, oid, size, lfs, .. }| {
        let lfs = lfs
            .map(|it| json!({ "sha256": it.oid, "size": it.size, "pointerSize": it.pointer_size }));
        json!({ "rfilename": path, "size": size, "blobId": oid, "lfs": lfs })
    };
    let patience = if request::flag(request, "blobs") { Patience::Full } else { Patience::None };
    let mut info = summary(&repo.model, &repo.commit, repo.time());
    let entries = repo.entries(site, |_| true, patience).await?;
    info["siblings"] = entries.into_iter().map(sibling).collect();
    Ok(json(&info))
}

pub(super) async fn refs(site: &Arc<Site>, view: &View, model: &str) -> Answer {
    let entry = |kind: &str, name: &str, commit: &str| json!({ "name": name, "ref": format!("refs/{kind}/{name}"), "targetCommit": commit });
    let (lister, name) = (view.clone(), model.to_owned());
    let tags = blocking(move || Ok(lister.tags(&name)?)).await;
    let (main, tags) = match (Repo::find(site, view, model, "main").await, tags) {
        (Ok(main), Err(refusal)) if refusal.is_unknown_model() => (Some(main), Vec::new()),
        (Err(refusal), tags) if tags.is_err() || refusal.cause.is_some() => return Err(refusal),
        (main, tags) => (main.ok(), tags?),
    };
    Ok(json(&json!({
        "branches": Vec::from_iter(main.map(|main| entry("heads", "main", &main.commit))),
        "tags": Vec::from_iter(tags.iter().map(|(name, id)| entry("tags", name, &commit_of(*id)))),
        "converts": [],
        "pullRequests": [],
    })))
}

/// The revision and those before it, newest first.
pub(super) fn commits(view: &View, repo: &Repo) -> Answer {
    let revision = match &repo.files {
        Files::Stored(revision) => revision,
        Files::None => return Ok(json(&json!([]))),
        Files::Upstream(_) => {
            let message = "this revision is not fetched yet; ask the upstream for its history";
            return Err(Refusal::not_found("RevisionNotFound", message));
        }
    };
    let commit = |entry: LogEntry| {
        let (title, rest) = entry.message.split_once('\n').unwrap_or((&entry.message, ""));
        json!({
            "id": commit_of(entry.revision),
            "authors": [{ "user": entry.author }],
            "date": format!("{:.3}", entry.time),
            "title": title,
            "message": rest.trim_start(),
        })
    };
    let log = view.log(&repo.model)?.into_iter().skip_while(|it| it.revision != revision.id());
    Ok(json(&Vec::from_iter(log.map(commit))))
}

/// What lies in `folder`, which is empty for the top.
pub(super) async fn tree(site: &Arc<Site>, repo: &Repo, folder: &str, request: &Parts) -> Answer {
    let recursive = request::flag(request, "recursive");
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let is_listed =
        |path: &str| path.strip_prefix(&prefix).is_some_and(|it| recursive || !it.contains('/'));
    match listed(site, repo, is_listed, request).await? {
        entries if entries.is_empty() && !folder.is_empty() => Err(repo.no_entry(folder)),
        entries => Ok(json(&entries)),
    }
}

/// The files and folders that the body names, as a form or as JSON. Others are passed over.
pub(super) async fn paths(
    site: &Arc<Site>,
    repo: &Repo,
    request: &Parts,
    body: &mut Body,
) -> Answer {
    #[derive(Deserialize)]
    struct Asked {
        paths: HashSet<String>,
    }
    let body = axum::body::to_bytes(std::mem::take(body), MAX_FORM_LEN);
    let body = tokio::time::timeout(MAX_SILENCE, body).await;
    let body = body.map_err(request::broken_off)?;
    let body =
        body.map_err(|cause| Refusal::bad_request(format!("cannot read the paths: {cause}")))?;
    let paths = match request::header(request, CONTENT_TYPE).contains("json") {
        true => request::parse::<Asked>(&body)?.paths,
        false => (form_urlencoded::parse(&body).filter(|(key, _)| key == "paths"))
            .map(|(_, path)| path.trim_matches('/').to_owned())
            .collect(),
    };
    Ok(json(&listed(site, repo, |path| paths.contains(path), request).await?))
}

async fn listed(
    site: &Arc<Site>,
    repo: &Repo,
    wanted: impl Fn(&str) -> bool,
    request: &Parts,
) -> Result<Vec<TreeEntry>, Refusal> {
    // `import` would time out while large files are hashed, and it can check a content id instead.
    // Other clients need the real hashes.
    let is_import = request::header(request, USER_AGENT).starts_with("shardstore/");
    let patience = if is_import { Patience::Brief } else { Patience::Full };
    let mut entries = repo.entries(site, &wanted, patience).await?;
    let paths = repo.paths().into_iter();
    let folders = paths.flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    let folders = BTreeSet::from_iter(folders.filter(|folder| wanted(folder)));
    entries.extend(folders.into_iter().map(|folder| repo.folder(folder)));
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(entries)
}
