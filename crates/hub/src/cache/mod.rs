//! The folder in which `huggingface_hub` keeps its downloads.
//!
//! Each repo has three parts: the files in `blobs/<etag>`, links to them in
//! `snapshots/<commit>/<path>`, and the commit of each branch or tag in `refs/<name>`.

mod names;
mod restore;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use shardstore::Observer;

pub use self::restore::{ToCacheOptions, ToCacheReport, checkout_to_cache};
use crate::digest::Digest;
use crate::error::IoContext;
use crate::{Error, HubSettings, Result};

/// The suffix of the model that holds a repo's partial snapshots. No repo on the Hub has a `+` in
/// its name.
pub(crate) const PARTIAL_SUFFIX: &str = "+partial";
/// The metadata that lists a snapshot's refs other than `main`, with spaces between them.
pub(crate) const REFS_KEY: &str = "hub.refs";
const MODELS_PREFIX: &str = "models--";

pub(crate) fn root(hub: &HubSettings) -> Result<&Path> {
    hub.cache.as_deref().ok_or_else(|| Error::invalid("Hub cache", "", "set HF_HUB_CACHE or HOME"))
}

pub(crate) fn folder_name(repo: &str) -> String {
    format!("{MODELS_PREFIX}{}", repo.replace('/', "--"))
}

/// `None` for the folder of a dataset or a Space.
pub(crate) fn repo_of(folder_name: &str) -> Option<String> {
    Some(folder_name.strip_prefix(MODELS_PREFIX)?.replace("--", "/"))
}

/// The names of the folders in `folder`, sorted. It need not exist.
pub(crate) fn folders_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if folder.try_exists().at("read", folder)? {
        for entry in fs::read_dir(folder).at("read", folder)? {
            let entry = entry.at("read", folder)?;
            if entry.path().is_dir() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
    }
    names.sort();
    Ok(names)
}

/// The files and links below `folder`, by their relative paths. It need not exist.
pub(crate) fn files_in(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    if folder.try_exists().at("read", folder)? {
        walk(folder, "", &mut files)?;
    }
    Ok(files)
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

/// The digest of the file at `location`, of the same kind as `kind`.
pub(crate) fn hash(
    location: &Path,
    size: u64,
    kind: &Digest,
    observer: &dyn Observer,
) -> Result<Digest> {
    let mut file = File::open(location).at("read", location)?;
    let (mut hasher, mut buffer) = (kind.hasher(size), vec![0; 1 << 20]);
    while let len @ 1.. = file.read(&mut buffer).at("read", location)? {
        if observer.is_cancelled() {
            return Err(Error::cancelled());
        }
        hasher.update(&buffer[..len]);
        observer.advance(len as u64);
    }
    Ok(hasher.finish())
}
