//! Answers the kernel's requests.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, Request,
};
use parking_lot::Mutex;
use rustix::process::{getgid, getuid};
use shardstore::{Error, Result};

use crate::contents::{Contents, OpenFile};
use crate::handles::Handles;
use crate::inodes::Inodes;
use crate::node::Node;
use crate::tree::{Tree, unless_absent};

/// How long the kernel may go on showing a name that has gone from the store.
const NAMES_HOLD_FOR: Duration = Duration::from_secs(1);
/// For attributes, and for the names inside a revision, none of which ever changes.
const FOR_GOOD: Duration = Duration::from_secs(365 * 86_400);
/// Limits repeated warnings, since the kernel retries each page of a read that failed.
const WARNING_REPEATS_AFTER: Duration = Duration::from_secs(10);
/// The most slices that one `writev` takes, less some for the header.
const MOST_SLICES: usize = 1000;

type Warn = Box<dyn Fn(&str) + Send + Sync>;
type Listing = Vec<(String, INodeNo, FileType)>;

pub(crate) struct Filesystem {
    tree: Arc<Tree>,
    contents: Arc<Contents>,
    inodes: Inodes,
    files: Handles<OpenFile>,
    /// Each as it was when it was opened, so that a listing in several parts skips nothing.
    folders: Handles<Listing>,
    mounted: SystemTime,
    owner: (u32, u32),
    warn: Warn,
    warned: Mutex<HashMap<INodeNo, Instant>>,
}

impl Filesystem {
    pub fn new(tree: Arc<Tree>, contents: Arc<Contents>, warn: Warn) -> Self {
        Self {
            tree,
            contents,
            inodes: Inodes::default(),
            files: Handles::new(),
            folders: Handles::new(),
            mounted: SystemTime::now(),
            owner: (getuid().as_raw(), getgid().as_raw()),
            warn,
            warned: Mutex::default(),
        }
    }

    /// Runs `ask` on a node. What is not there is `ENOENT`, and any failure `EIO`.
    fn about<T>(
        &self,
        number: INodeNo,
        ask: impl FnOnce(&Node) -> Result<Option<T>>,
    ) -> Result<T, Errno> {
        let node = self.inodes.node(number).ok_or(Errno::ESTALE)?;
        match unless_absent(ask(&node)) {
            Ok(answer) => answer.flatten().ok_or(Errno::ENOENT),
            Err(error) => Err(self.failed(number, &error, || error.to_string())),
        }
    }

    fn failed(&self, number: INodeNo, error: &Error, describe: impl FnOnce() -> String) -> Errno {
        let mut warned = self.warned.lock();
        warned.retain(|_, at| at.elapsed() < WARNING_REPEATS_AFTER);
        if !matches!(error, Error::Cancelled) && !warned.contains_key(&number) {
            warned.insert(number, Instant::now());
            drop(warned);
            (self.warn)(&describe());
        }
        Errno::EIO
    }

    fn failed_read(&self, file: &OpenFile, error: &Error) -> Errno {
        if error.is_data_problem() {
            self.contents.look_afresh(file);
        }
        self.failed(INodeNo(file.number), error, || {
            let cause = match error.is_data_problem() && self.tree.is_gone(&file.revision) {
                true => "the revision was forgotten, and `gc` has freed its bytes".into(),
                false => error.to_string(),
            };
            format!("cannot read {} of {}: {cause}", file.path, file.revision.reference())
        })
    }

    fn attributes(&self, ino: INodeNo, node: &Node) -> FileAttr {
        let (size, perm, time) = match node {
            Node::File { revision, size, executable, .. } => {
                (*size, if *executable { 0o555 } else { 0o444 }, revision.time)
            }
            Node::Folder { revision, .. } => (0, 0o555, revision.time),
            Node::Link { prefix, .. } => (Node::link_len(prefix), 0o777, self.mounted),
            _ => (0, 0o555, self.mounted),
        };
        FileAttr {
            ino,
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: kind_of(node),
            perm,
            nlink: 1,
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            blksize: 128 << 10,
            flags: 0,
        }
    }
}

impl fuser::Filesystem for Filesystem {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        // Without it, one slow lookup holds up all others in its folder.
        let _ = config.add_capabilities(InitFlags::FUSE_PARALLEL_DIROPS);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.about(parent, |folder| {
            let Some(name) = name.to_str() else { return Ok(None) };
            let is_in_revision = matches!(folder, Node::Folder { .. });
            let holds_for = if is_in_revision { FOR_GOOD } else { NAMES_HOLD_FOR };
            Ok(self.tree.child(folder, name)?.map(|node| (node, holds_for)))
        });
        let entry = found.and_then(|(node, holds_for)| {
            let number = self.inodes.remember(parent, &node).ok_or(Errno::EIO)?;
            Ok((self.attributes(number, &node), holds_for))
        });
        match entry {
            Ok((attributes, holds_for)) => reply.entry(&holds_for, &attributes, Generation(0)),
            Err(errno) => reply.error(errno),
        }
    }

    fn forget(&self, _: &Request, number: INodeNo, lookups: u64) {
        self.inodes.forget(number, lookups);
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.about(number, |node| Ok(Some(self.attributes(number, node)))) {
            Ok(attributes) => reply.attr(&FOR_GOOD, &attributes),
            Err(errno) => reply.error(errno),
        }
    }

    fn readlink(&self, _: &Request, number: INodeNo, reply: ReplyData) {
        let text = self.about(number, |node| {
            let Node::Link { model, target, prefix } = node else { return Ok(None) };
            Ok(self.tree.follow(model, target)?.map(|id| format!("{prefix}{id}")))
        });
        match text {
            Ok(text) => reply.data(text.as_bytes()),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, _: &Request, number: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let file = self.about(number, |node| {
            let Node::File { revision, path, size, .. } = node else { return Ok(None) };
            let revision = self.tree.revision(revision)?;
            Ok(Some(OpenFile { number: number.0, revision, path: path.clone(), size: *size }))
        });
        match file {
            Ok(file) => reply.opened(self.files.add(file), FopenFlags::FOPEN_KEEP_CACHE),
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        len: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let Some(file) = self.files.get(handle) else { return reply.error(Errno::EBADF) };
        let parts = self.contents.read(&file, offset..offset.saturating_add(len.into()));
        match parts.as_ref().map_err(Error::clone).and_then(|parts| parts.slices()) {
            Ok(slices) if slices.len() <= MOST_SLICES => reply.data_vectored(&slices),
            Ok(slices) => reply.data(&Vec::from_iter(slices.iter().map(|it| &**it)).concat()),
            Err(error) => reply.error(self.failed_read(&file, &error)),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.files.remove(handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, number: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let listing = self.about(number, |folder| {
            let dots = [(".", number), ("..", self.inodes.parent(number))];
            let dots = dots.map(|(name, number)| (name.to_owned(), number, FileType::Directory));
            let entry = |(name, node)| (name, self.inodes.number_of(number, &node), kind_of(&node));
            let children = self.tree.children(folder)?.into_iter().map(entry);
            Ok(Some(dots.into_iter().chain(children).collect()))
        });
        match listing {
            Ok(listing) => reply.opened(self.folders.add(listing), FopenFlags::empty()),
            Err(errno) => reply.error(errno),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let Some(listing) = self.folders.get(handle) else { return reply.error(Errno::EBADF) };
        for (at, (name, number, kind)) in listing.iter().enumerate().skip(offset as usize) {
            let is_full = reply.add(*number, at as u64 + 1, *kind, name);
            if is_full {
                break;
            }
        }
        reply.ok();
    }

    fn releasedir(&self, _: &Request, _: INodeNo, it: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.folders.remove(it);
        reply.ok();
    }
}

fn kind_of(node: &Node) -> FileType {
    match node {
        Node::File { .. } => FileType::RegularFile,
        Node::Link { .. } => FileType::Symlink,
        _ => FileType::Directory,
    }
}
