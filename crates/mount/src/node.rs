//! One folder, link or file of a mount.

use std::sync::Arc;
use std::time::SystemTime;

use shardstore::{FileEntry, Id};

use crate::nesting;

const LATEST: &str = "latest";
const REVISIONS: &str = "revisions";
const TAGS: &str = "tags";
/// What the folder of a model holds.
pub(crate) const PARTS_OF_MODEL: [&str; 3] = [LATEST, REVISIONS, TAGS];
const ID_LEN: usize = 64;

/// A node holds names only, since the kernel may remember a great many of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    Root,
    /// A model, an organisation, or both under one name.
    Name(String),
    Revisions {
        model: String,
    },
    /// `prefix` is empty or ends in `/`.
    Tags {
        model: String,
        prefix: String,
    },
    /// A link is followed anew each time. `prefix` leads from it to the folder of revisions.
    Link {
        model: String,
        target: Target,
        prefix: String,
    },
    /// A folder of a revision. `prefix` is empty or ends in `/`.
    Folder {
        revision: Arc<Pinned>,
        prefix: String,
    },
    File {
        revision: Arc<Pinned>,
        path: String,
        size: u64,
        executable: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Latest,
    Tag(String),
    Revision(Id),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pinned {
    pub model: String,
    pub id: Id,
    pub time: SystemTime,
}

impl Node {
    /// The length of a link's text, which is the same wherever it leads.
    pub fn link_len(prefix: &str) -> u64 {
        (prefix.len() + ID_LEN) as u64
    }
}

pub(crate) fn part_of_model(model: &str, name: &str) -> Option<Node> {
    match name {
        LATEST => Some(link(model, Target::Latest, format!("{REVISIONS}/"))),
        REVISIONS => Some(Node::Revisions { model: model.into() }),
        TAGS => Some(Node::Tags { model: model.into(), prefix: String::new() }),
        _ => None,
    }
}

pub(crate) fn tag_entry(model: &str, prefix: &str, name: &str, is_folder: bool) -> Node {
    if is_folder {
        return Node::Tags { model: model.into(), prefix: format!("{prefix}{name}/") };
    }
    let upwards = "../".repeat(1 + prefix.matches('/').count());
    let tag = format!("{prefix}{}", nesting::from_flat(name));
    link(model, Target::Tag(tag), format!("{upwards}{REVISIONS}/"))
}

pub(crate) fn link(model: &str, target: Target, prefix: String) -> Node {
    Node::Link { model: model.into(), target, prefix }
}

pub(crate) fn top_of(model: &str, (id, time): (Id, SystemTime)) -> Node {
    let revision = Arc::new(Pinned { model: model.into(), id, time });
    Node::Folder { revision, prefix: String::new() }
}

pub(crate) fn entry_at(revision: &Arc<Pinned>, files: &[FileEntry], path: String) -> Option<Node> {
    let revision = revision.clone();
    if let Ok(at) = files.binary_search_by(|file| file.path.cmp(&path)) {
        let FileEntry { size, executable, .. } = files[at];
        return Some(Node::File { revision, path, size, executable });
    }
    let prefix = path + "/";
    let is_folder = nesting::has_folder(files, |file| &file.path, &prefix);
    is_folder.then_some(Node::Folder { revision, prefix })
}
