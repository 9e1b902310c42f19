//! Reads the records that `huggingface_hub` keeps beside a download.
//!
//! They are optional: a record that is absent or unreadable is skipped, as the client does.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

use serde::Deserialize;

const FILE_LIST_BYTES: u64 = 256 << 20;

/// What the Hub said of one file.
#[derive(Default)]
pub(super) struct Expected {
    pub size: Option<u64>,
    /// SHA-256 for a large file, the git blob SHA-1 for another.
    pub etag: Option<String>,
}

#[derive(Deserialize)]
struct FileList {
    format_version: u32,
    files: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    size: u64,
    blob_id: Option<String>,
    lfs_sha256: Option<String>,
    lfs_size: Option<u64>,
}

/// Reads a `trees/<commit>.json`.
pub(super) fn read_file_list(location: &Path) -> Option<BTreeMap<String, Expected>> {
    let list: FileList =
        serde_json::from_reader(BufReader::new(open(location)?.take(FILE_LIST_BYTES))).ok()?;
    let expected = |entry: Entry| Expected {
        size: entry.lfs_size.or(Some(entry.size)),
        etag: entry.lfs_sha256.or(entry.blob_id),
    };
    (list.format_version == 1)
        .then(|| list.files.into_iter().map(|(path, entry)| (path, expected(entry))).collect())
}

/// The `.metadata` that a `local_dir` download writes for each finished file.
pub(super) struct Receipt {
    pub commit: String,
    pub etag: String,
    pub time: f64,
}

pub(super) fn read_receipt(location: &Path) -> Option<Receipt> {
    let mut text = String::new();
    open(location)?.take(1024).read_to_string(&mut text).ok()?;
    let mut lines = text.lines().map(str::trim);
    Some(Receipt {
        commit: lines.next()?.to_owned(),
        etag: lines.next()?.to_owned(),
        time: lines.next()?.parse().ok()?,
    })
}

/// The name of the blob that a snapshot's entry links to, which is its etag.
pub(super) fn linked_blob(location: &Path) -> Option<String> {
    let target = fs::read_link(location).ok()?;
    target.parent()?.ends_with("blobs").then_some(target.file_name()?.to_str()?.to_owned())
}

/// Opening a FIFO would block.
fn open(location: &Path) -> Option<File> {
    location.is_file().then(|| File::open(location).ok())?
}
