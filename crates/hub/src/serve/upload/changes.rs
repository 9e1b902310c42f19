//! Reads a commit, which is a line of JSON for each change, and applies it to a list of files.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use shardstore::{Error, FileEntry, HubHashes, Revision, Store};

use super::Writer;
use super::staging::Staged;
use crate::digest::Digest;
use crate::serve::refusal::Refusal;
use crate::serve::request::{self, BodyReader, broken_off};
use crate::wire;

/// Clients put files of under 10 MB in a line, and larger ones only when they copy.
const MAX_LINE_LEN: u64 = 64 << 20;
const MAX_CHANGES: usize = 25_000;
const MAX_MESSAGE_LEN: usize = 64 << 10;
/// Leaves room for the staging folder under the system's limit on a path.
pub(super) const MAX_PATH_LEN: usize = 3000;

#[derive(Deserialize)]
#[serde(tag = "key", content = "value", rename_all = "camelCase")]
enum Line {
    #[serde(rename_all = "camelCase")]
    Header {
        summary: String,
        description: Option<String>,
        parent_commit: Option<String>,
    },
    File {
        path: String,
        content: String,
        encoding: Option<String>,
    },
    LfsFile {
        path: String,
        oid: String,
        size: Option<u64>,
    },
    DeletedFile {
        path: String,
    },
    DeletedFolder {
        path: String,
    },
}

/// Where a file of the new revision comes from.
#[derive(Clone)]
pub(super) enum Content {
    Sent(Staged, Digest),
    Stored(Revision, FileEntry),
}

enum Change {
    Add(Box<Content>),
    DeleteFile,
    DeleteFolder,
}

#[derive(Default)]
pub(super) struct Changes {
    pub message: String,
    /// The commit that the client takes to be the latest.
    pub parent: Option<String>,
    /// The SHA-256 of each file that was sent ahead.
    pub sent_ahead: Vec<String>,
    by_path: Vec<(String, Change)>,
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Sent(staged, _) => staged.size(),
            Self::Stored(_, file) => file.size,
        }
    }
}

impl Changes {
    pub fn read(writer: &Writer, model: &str, body: &mut BodyReader) -> Result<Self, Refusal> {
        let (mut changes, mut lines, mut held) = (Self::default(), BufReader::new(body), None);
        for _ in 0..MAX_CHANGES + 2 {
            let mut line = Vec::new();
            match (&mut lines)
                .take(MAX_LINE_LEN)
                .read_until(b'\n', &mut line)
                .map_err(broken_off)?
            {
                0 => return Ok(changes),
                len if len as u64 == MAX_LINE_LEN => break,
                _ if line.trim_ascii().is_empty() => {}
                _ => changes.add(writer, model, request::parse(&line)?, &mut held)?,
            }
        }
        Err(Refusal::too_large(format!(
            "a commit may have {MAX_CHANGES} changes, each of {MAX_LINE_LEN} bytes at most"
        )))
    }

    fn add(
        &mut self,
        writer: &Writer,
        model: &str,
        line: Line,
        held: &mut Option<Held>,
    ) -> Result<(), Refusal> {
        let (path, change) = match line {
            Line::Header { summary, description, parent_commit } => {
                let message = format!("{summary}\n\n{}", description.unwrap_or_default());
                (self.message, self.parent) = (message.trim().into(), parent_commit);
                return match self.message.len() > MAX_MESSAGE_LEN {
                    true => Err(Refusal::too_large("a commit's message may have 64 KiB")),
                    false => Ok(()),
                };
            }
            Line::File { path, content, encoding } => {
                let content = inline(writer, &path, content, encoding)?;
                (path, Change::Add(content.into()))
            }
            Line::LfsFile { path, oid, size } => {
                let content = named(writer, model, &oid, held)?;
                let content = content.filter(|it| size.is_none_or(|size| size == it.size()));
                let content = content.ok_or_else(|| {
                    Refusal::bad_request(format!("the bytes of `{path}` have not been uploaded"))
                })?;
                self.sent_ahead.push(oid);
                (path, Change::Add(content.into()))
            }
            Line::DeletedFile { path } => (path, Change::DeleteFile),
            Line::DeletedFolder { path } => {
                (path.trim_end_matches('/').into(), Change::DeleteFolder)
            }
        };
        check_path(&path)?;
        self.by_path.push((path, change));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.by_path.len()
    }

    /// The files that `parent` has after these changes.
    pub fn applied(&self, parent: Option<&Revision>) -> Result<BTreeMap<String, Content>, Refusal> {
        let mut files = BTreeMap::from_iter(parent.into_iter().flat_map(|parent| {
            parent
                .files()
                .iter()
                .map(|it| (it.path.clone(), Content::Stored(parent.clone(), it.clone())))
        }));
        for (path, change) in &self.by_path {
            let count = files.len();
            match change {
                Change::Add(content) => {
                    files.insert(path.clone(), Content::clone(content));
                    continue;
                }
                Change::DeleteFile => _ = files.remove(path),
                Change::DeleteFolder => files
                    .retain(|it, _| !it.strip_prefix(path).is_some_and(|it| it.starts_with('/'))),
            }
            if files.len() == count {
                return Err(Refusal::not_found("EntryNotFound", format!("no `{path}` to delete")));
            }
        }
        let mut folders = files.keys().flat_map(|it| it.match_indices('/').map(|end| &it[..end.0]));
        if let Some(path) = folders.find(|folder| files.contains_key(*folder)) {
            return Err(Refusal::bad_request(format!("`{path}` would be a file and a folder")));
        }
        match files.is_empty() {
            true => Err(Refusal::bad_request("a revision must have at least one file")),
            false => Ok(files),
        }
    }
}

fn inline(
    writer: &Writer,
    path: &str,
    content: String,
    encoding: Option<String>,
) -> Result<Content, Refusal> {
    let bytes = match encoding.as_deref() {
        None | Some("utf-8") => Some(content.into_bytes()),
        Some("base64") => BASE64_STANDARD.decode(content).ok(),
        Some(_) => None,
    };
    let bytes = bytes.ok_or_else(|| Refusal::bad_request(format!("`{path}` is not base64")))?;
    let size = bytes.len() as u64;
    let kind = if HubHashes::is_large(path, size) { Digest::Sha256 } else { Digest::GitSha1 };
    let mut hasher = kind(String::new()).hasher(size);
    let room = writer.uploads.staging.room(writer.author);
    let piece = room.receive(&mut &bytes[..], |part| hasher.update(part))?;
    Ok(Content::Sent(Staged::Whole(piece.into()), hasher.finish()))
}

/// Finds the file that a commit names by its hash. It must be one that this author sent for this
/// model, or one that the model already has. So knowing a hash gives no access to other models.
fn named(
    writer: &Writer,
    model: &str,
    sha256: &str,
    held: &mut Option<Held>,
) -> Result<Option<Content>, Refusal> {
    if let Some(staged) = writer.uploads.staging.find(writer.author, model, sha256) {
        return Ok(Some(Content::Sent(staged, Digest::Sha256(sha256.into()))));
    }
    if held.is_none() {
        *held = Some(match writer.view.revisions(model) {
            Err(Error::UnknownModel { .. }) => Held::new(),
            revisions => held_in(writer.view.store(), &revisions?),
        });
    }
    let found = held.as_ref().and_then(|held| held.get(sha256)).cloned();
    Ok(found.map(|(revision, file)| Content::Stored(revision, file)))
}

/// Large files by their SHA-256.
type Held = HashMap<String, (Revision, FileEntry)>;

/// The large files of `revisions` whose SHA-256 is already known. A client cannot have learned any
/// other from this server, so no file is read.
pub(super) fn held_in(store: &Store, revisions: &[Revision]) -> Held {
    let files = revisions.iter().flat_map(|it| it.files().iter().map(move |file| (it, file)));
    let hashed = files.filter_map(|(revision, file)| {
        Some((store.known_hub_hashes(file)?.sha256?, (revision.clone(), file.clone())))
    });
    hashed.collect()
}

pub(super) fn check_path(path: &str) -> Result<(), Refusal> {
    let is_bad = |part: &str| part.len() > 255 || part.eq_ignore_ascii_case(".git");
    match wire::is_plain_path(path) && path.len() <= MAX_PATH_LEN && !path.split('/').any(is_bad) {
        true => Ok(()),
        false => Err(Refusal::bad_request(format!(
            "the path `{path:.200}` must be relative and not too long, without `..` or `.git`"
        ))),
    }
}
