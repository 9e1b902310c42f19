//! A FUSE filesystem over a folder that can do as little as one over a bucket: it has no links, no
//! modes and no flags for a rename, and cannot rename a folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use fuser::{
    BackgroundSession, BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyWrite, Request, TimeOrNow, WriteFlags,
};

const UNCACHED: &Duration = &Duration::ZERO;

pub struct BareFilesystem {
    /// By inode number, from 1. That of a removed file is empty.
    paths: Mutex<Vec<PathBuf>>,
}

/// Sends the outcome of a call on the backing folder.
macro_rules! answer {
    ($reply:ident, $outcome:expr, |$value:pat_param| $success:expr) => {
        match $outcome {
            Ok($value) => $success,
            Err(error) => $reply.error(Errno::from(error)),
        }
    };
}

impl BareFilesystem {
    /// It is unmounted when the result is dropped.
    pub fn mount(backing: &Path, at: &Path) -> BackgroundSession {
        [backing, at].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let filesystem = Self { paths: Mutex::new(vec![backing.into()]) };
        fuser::spawn_mount(filesystem, at, &Default::default()).unwrap()
    }

    fn path(&self, inode: INodeNo) -> PathBuf {
        self.paths.lock().unwrap()[inode.0 as usize - 1].clone()
    }

    fn rebind(&self, from: &Path, to: &Path) {
        self.paths
            .lock()
            .unwrap()
            .iter_mut()
            .filter(|it| *it == from)
            .for_each(|it| *it = to.into());
    }

    fn attributes(&self, path: &Path) -> io::Result<FileAttr> {
        let (found, mut paths) = (fs::metadata(path)?, self.paths.lock().unwrap());
        let place = paths.iter().position(|known| known == path).unwrap_or_else(|| {
            paths.push(path.into());
            paths.len() - 1
        });
        let (kind, perm) = if found.is_dir() {
            (FileType::Directory, 0o755)
        } else {
            (FileType::RegularFile, 0o644)
        };
        let (time, size) = (found.modified()?, found.len());
        Ok(FileAttr {
            ino: INodeNo(place as u64 + 1),
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm,
            nlink: 1,
            uid: rustix::process::getuid().as_raw(),
            gid: rustix::process::getgid().as_raw(),
            rdev: 0,
            blksize: 4096,
            flags: 0,
        })
    }

    fn writable(&self, inode: INodeNo) -> io::Result<File> {
        File::options().write(true).open(self.path(inode))
    }
}

#[rustfmt::skip]
impl Filesystem for BareFilesystem {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.attributes(&self.path(parent).join(name));
        answer!(reply, found, |found| reply.entry(UNCACHED, &found, Generation(0)));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, self.attributes(&self.path(inode)), |found| reply.attr(UNCACHED, &found));
    }

    fn setattr(
        &self, request: &Request, inode: INodeNo, mode: Option<u32>, _: Option<u32>, _: Option<u32>,
        size: Option<u64>, _: Option<TimeOrNow>, _: Option<TimeOrNow>, _: Option<SystemTime>,
        _: Option<FileHandle>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<BsdFileFlags>, _: bool, reply: ReplyAttr,
    ) {
        if mode.is_some() {
            return reply.error(Errno::ENOSYS);
        }
        let resized = size.map_or(Ok(()), |size| self.writable(inode)?.set_len(size));
        answer!(reply, resized, |()| self.getattr(request, inode, None, reply));
    }

    fn mkdir(
        &self, request: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        let made = fs::create_dir(self.path(parent).join(name));
        answer!(reply, made, |()| self.lookup(request, parent, name, reply));
    }

    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, _: u32, _: u32, _: i32, _: bool,
        _: Owner, reply: ReplyCreate,
    ) {
        let (path, flags) = (self.path(parent).join(name), FopenFlags::empty());
        let made = File::create_new(&path).and_then(|_| self.attributes(&path));
        answer!(reply, made, |made| reply.created(UNCACHED, &made, Generation(0), FileHandle(0), flags));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let path = self.path(parent).join(name);
        let removed = fs::remove_file(&path).map(|()| self.rebind(&path, Path::new("")));
        answer!(reply, removed, |()| reply.ok());
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let path = self.path(parent).join(name);
        let removed = fs::remove_dir(&path).map(|()| self.rebind(&path, Path::new("")));
        answer!(reply, removed, |()| reply.ok());
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let (from, to) = (self.path(parent).join(name), self.path(new_parent).join(new_name));
        if !flags.is_empty() || from.is_dir() {
            return reply.error(if flags.is_empty() { Errno::ENOTSUP } else { Errno::EINVAL });
        }
        answer!(reply, fs::rename(&from, &to), |()| {
            self.rebind(&to, Path::new(""));
            self.rebind(&from, &to);
            reply.ok()
        });
    }

    fn read(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        let read = File::open(self.path(inode)).and_then(|file| file.read_at(&mut bytes, offset));
        answer!(reply, read, |len| reply.data(&bytes[..len]));
    }

    fn write(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, bytes: &[u8], _: WriteFlags,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let written = self.writable(inode).and_then(|file| file.write_all_at(bytes, offset));
        answer!(reply, written, |()| reply.written(bytes.len() as u32));
    }

    /// The offset is the last inode number that was given, so removals meanwhile skip nothing.
    fn readdir(&self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let entries = fs::read_dir(self.path(inode)).into_iter().flatten().flatten();
        let described = entries.filter_map(|it| Some((self.attributes(&it.path()).ok()?, it.file_name())));
        let mut entries: Vec<_> = described.filter(|(found, _)| found.ino.0 > offset).collect();
        entries.sort_by_key(|(found, _)| found.ino.0);
        entries.into_iter().any(|(found, name)| reply.add(found.ino, found.ino.0, found.kind, name));
        reply.ok();
    }
}
