//! Asks the Hub which files a revision has.

use std::collections::{BTreeMap, HashSet};

use reqwest::Method;
use reqwest::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::client::{Client, Page, text};
use crate::digest::{Digest, is_hex};
use crate::wire::{self, TreeEntry};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct RemoteFile {
    pub path: String,
    pub size: u64,
    pub digest: Digest,
}

/// One commit of a repo.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub commit: String,
    /// The wanted files, sorted by path.
    pub files: Vec<RemoteFile>,
    pub left_out: Vec<String>,
}

#[derive(Deserialize)]
struct RepoInfo {
    sha: String,
    siblings: Option<Vec<Sibling>>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

/// Lists the files of `revision`. All later requests name its commit, so a branch that moves cannot
/// mix two commits.
pub(super) fn list(
    client: &Client,
    repo: &str,
    revision: &str,
    wants: impl Fn(&str) -> bool,
) -> Result<Listing> {
    let what = &format!("the listing of {repo}");
    let page = client.page(Method::GET, &client.api_url("revision", revision), what)?;
    let RepoInfo { sha: commit, siblings } = parse(&page, what)?;
    if !is_hex(&commit, 40) && !is_hex(&commit, 64) {
        return Err(Error::bad_answer(what, "it names no commit"));
    }
    // Only 40 digits are compared: a shardstore server also accepts a 64-digit id, but answers with
    // the first 40.
    if is_hex(revision, 40) && !commit.eq_ignore_ascii_case(revision) {
        return Err(Error::bad_answer(what, format!("it is for another commit, {commit}")));
    }
    let entries = read_tree(client, &commit, what)?;
    if let Some(lost) = siblings.iter().flatten().find(|it| !entries.contains_key(&it.rfilename)) {
        return Err(Error::bad_answer(what, format!("it ends without `{}`", lost.rfilename)));
    }
    let (wanted, left_out): (Vec<_>, Vec<_>) =
        entries.into_values().partition(|it| wants(&it.path));
    let files = wanted.into_iter().map(|entry| describe(client, &commit, entry));
    let files = files.collect::<Result<_>>()?;
    Ok(Listing { commit, files, left_out: left_out.into_iter().map(|it| it.path).collect() })
}

fn read_tree(client: &Client, commit: &str, what: &str) -> Result<BTreeMap<String, TreeEntry>> {
    let mut first = client.api_url("tree", commit);
    first.set_query(Some("recursive=true&expand=false"));
    let (mut next, mut seen, mut files) = (Some(first), HashSet::new(), BTreeMap::new());
    while let Some(url) = next {
        if !seen.insert(url.clone()) {
            return Err(Error::bad_answer(what, "its pages form a loop"));
        }
        let page = client.page(Method::GET, &url, what)?;
        for entry in parse::<Vec<TreeEntry>>(&page, what)? {
            let path = &entry.path;
            if !wire::is_plain_path(path)
                || path.split('/').any(|it| it.eq_ignore_ascii_case(".git"))
            {
                return Err(Error::bad_answer(what, format!("the path `{path}` is not allowed")));
            }
            if entry.kind == "file"
                && let Some(twin) = files.insert(path.clone(), entry)
            {
                return Err(Error::bad_answer(what, format!("`{}` is there twice", twin.path)));
            }
        }
        next = next_page(&page, what)?;
    }
    Ok(files)
}

fn next_page(page: &Page, what: &str) -> Result<Option<Url>> {
    let links = page.headers.get_all(LINK).into_iter().filter_map(|links| links.to_str().ok());
    let mut links = links.flat_map(|links| links.split('<')).filter_map(|it| it.split_once('>'));
    let is_next = |parameter: &str| parameter.replace([' ', '"'], "") == "rel=next";
    let next = links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next));
    let next = next.map(|(address, _)| page.url.join(address)).transpose();
    next.map_err(|cause| Error::bad_answer(what, format!("the link to its next page: {cause}")))
}

fn describe(client: &Client, commit: &str, entry: TreeEntry) -> Result<RemoteFile> {
    let TreeEntry { path, oid, size, lfs, .. } = entry;
    let (size, digest) = match lfs {
        Some(lfs) => (lfs.size, Digest::from_etag(&lfs.oid)),
        None => {
            let size = size.ok_or_else(|| Error::bad_answer(&path, "it has no size"))?;
            (size, Digest::from_blob_id(&oid))
        }
    };
    // The listing of a gated repo hides hashes. Asking for the file gives one, or the reason.
    let digest = digest.map_or_else(|| ask_digest(client, commit, &path), Ok)?;
    Ok(RemoteFile { path, size, digest })
}

fn ask_digest(client: &Client, commit: &str, path: &str) -> Result<Digest> {
    let Page { headers, .. } = client.page(Method::HEAD, &client.file_url(commit, path), path)?;
    let etag = text(&headers, "x-linked-etag").or_else(|| text(&headers, "etag"));
    (etag.and_then(Digest::from_etag))
        .ok_or_else(|| Error::bad_answer(path, "it has no hash to check the file against"))
}

fn parse<T: DeserializeOwned>(page: &Page, what: &str) -> Result<T> {
    serde_json::from_slice(&page.body).map_err(|cause| {
        Error::bad_answer(what, format!("it is not the JSON that a Hub sends ({cause})"))
    })
}
