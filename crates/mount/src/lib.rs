//! Shows a store as a read-only filesystem, through FUSE.
//!
//! ```text
//! MODEL/revisions/ID/…      the revision's files
//! MODEL/latest              a link to one of those folders
//! MODEL/tags/NAME           likewise
//! ```
//!
//! Only the links ever change, so an open file keeps its revision and the kernel may cache its
//! pages for good. A [`Mount`] holds no lock, and other processes use the store as usual.
//!
//! `filesystem` answers the kernel. It finds names in `tree`, and gets bytes from `contents`, which
//! fills `cache` as far ahead as `read_ahead` says.

mod cache;
mod contents;
mod error;
mod filesystem;
mod handles;
mod inodes;
mod memo;
mod mount_point;
mod nesting;
mod node;
mod read_ahead;
mod tree;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fuser::{Config, MountOption, Session, SessionACL, SessionUnmounter};
use shardstore::{Observer, Store};

use self::contents::Contents;
pub use self::error::Error;
use self::filesystem::Filesystem;
use self::tree::Tree;

/// A request may wait for a bucket, so there are more threads than the kernel has read-ahead
/// requests.
const THREADS: usize = 24;
/// A cache must hold the largest chunk.
const LEAST_CACHE_SIZE: u64 = 16 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How to mount.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MountOptions {
    /// The most decoded bytes to keep in memory, of which half may be read ahead. At least 16 MiB.
    pub cache_size: u64,
    /// Let every user of the machine read the mount.
    pub allow_other: bool,
}

impl Default for MountOptions {
    fn default() -> Self {
        Self { cache_size: 128 << 20, allow_other: false }
    }
}

/// A mounted store. Dropping it unmounts.
pub struct Mount {
    folder: PathBuf,
    unmounter: SessionUnmounter,
    session: Option<JoinHandle<std::io::Result<()>>>,
    tree: Arc<Tree>,
    contents: Arc<Contents>,
}

impl Mount {
    /// Mounts `store` on `folder`, which must be absent or empty. It can be used once this returns.
    ///
    /// Programs that read the mount only see `EIO`, so `warn` is called with the cause of each
    /// failure.
    pub fn new(
        store: &Store,
        folder: &Path,
        options: &MountOptions,
        warn: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        if options.cache_size < LEAST_CACHE_SIZE {
            return Err(Error::CacheTooSmall);
        }
        // A store that cannot be reached should fail the command, and not its first reader.
        store.model_names()?;
        let point = mount_point::prepare(folder, store)?;
        let tree = Arc::new(Tree::new(store));
        let contents = Contents::start(store, options.cache_size);

        let mut config = Config::default();
        config.n_threads = Some(THREADS);
        config.acl = if options.allow_other { SessionACL::All } else { SessionACL::Owner };
        config.mount_options = vec![
            MountOption::RO,
            MountOption::NoAtime,
            MountOption::DefaultPermissions,
            MountOption::FSName("shardstore".into()),
        ];
        let filesystem = Filesystem::new(tree.clone(), contents.clone(), Box::new(warn));
        let mut session = Session::new(filesystem, &point.folder, &config).map_err(|cause| {
            point.remove_if_new();
            mount_point::explain(&point.folder, cause)
        })?;
        let unmounter = session.unmount_callable();
        let session = Some(thread::spawn(move || session.run()));
        Ok(Self { folder: point.folder, unmounter, session, tree, contents })
    }

    /// The absolute path of the mount.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Serves until `observer` is cancelled, and then unmounts, or until someone else unmounts.
    ///
    /// Open files do not hold up the unmounting. Reading them fails once this process has ended.
    pub fn run(mut self, observer: &dyn Observer) -> Result<(), Error> {
        while !observer.is_cancelled() && !self.has_ended() {
            thread::sleep(POLL_INTERVAL);
            self.tree.drop_idle();
            self.contents.drop_idle();
        }
        self.unmounter.unmount().map_err(|cause| self.failure("unmount", cause))?;
        let deadline = Instant::now() + 10 * POLL_INTERVAL;
        while !self.has_ended() && Instant::now() < deadline {
            thread::sleep(POLL_INTERVAL / 10);
        }
        match self.session.take_if(|session| session.is_finished()).map(JoinHandle::join) {
            Some(Ok(Err(cause))) => Err(self.failure("serve", cause)),
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            _ => Ok(()),
        }
    }

    fn has_ended(&self) -> bool {
        self.session.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn failure(&self, action: &'static str, cause: std::io::Error) -> Error {
        shardstore::Error::io(action, &self.folder, cause).into()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = self.unmounter.unmount();
    }
}
