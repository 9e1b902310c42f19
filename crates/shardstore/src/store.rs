//! The handle that every operation hangs on, and how a place becomes a store.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::ThreadPool;

use crate::backend::disk::{Disk, RealDisk};
use crate::backend::{Backend, Bucket, IfPresent, Local};
use crate::format::config::{self, Config, LockKind};
use crate::id::PackId;
use crate::observer::Unobserved;
use crate::{Error, Notice, Observer, Result, Settings, files, parallel};

/// A store in a folder or a bucket.
///
/// Clones share their threads and connections, and may be used from many threads at once, as may
/// the store itself from many processes.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    backend: Arc<dyn Backend>,
    pub(crate) observer: Arc<dyn Observer>,
}

struct Shared {
    location: String,
    /// The folder of a local store, free of links.
    root: Option<PathBuf>,
    pool: ThreadPool,
    settings: Settings,
    config: Mutex<Option<Config>>,
}

impl Store {
    /// Names the store at a path or at `s3://bucket/prefix`, without touching it.
    ///
    /// The first write creates the store, if the place is absent or empty.
    pub fn open(location: impl AsRef<OsStr>, settings: &Settings) -> Result<Self> {
        let location = location.as_ref();
        match location.to_string_lossy() {
            blank if blank.trim().is_empty() => Err(Error::invalid(
                "store",
                blank,
                "it is empty; give a folder or s3://bucket/prefix",
            )),
            address if address.contains("://") => {
                let address = address.trim_end_matches('/');
                let bucket = Bucket::open(address, &settings.bucket)?;
                Self::over(address.to_owned(), None, Arc::new(bucket), settings)
            }
            _ => Self::on_disk(location.as_ref(), Arc::new(RealDisk), settings),
        }
    }

    pub(crate) fn on_disk(path: &Path, disk: Arc<dyn Disk>, settings: &Settings) -> Result<Self> {
        let root = files::resolved(path)?;
        let backend = Arc::new(Local::new(root.clone(), disk));
        Self::over(root.display().to_string(), Some(root), backend, settings)
    }

    pub(crate) fn over(
        location: String,
        root: Option<PathBuf>,
        backend: Arc<dyn Backend>,
        settings: &Settings,
    ) -> Result<Self> {
        let pool = parallel::pool(settings.threads)?;
        let (settings, config) = (settings.clone(), Mutex::default());
        let shared = Arc::new(Shared { location, root, pool, settings, config });
        Ok(Self { shared, backend, observer: Arc::new(Unobserved) })
    }

    /// The same store, with its operations reporting to `observer`.
    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Self {
        Self { observer, ..self.clone() }
    }

    /// The same store, reached through `backend`.
    pub(crate) fn through(&self, backend: Arc<dyn Backend>) -> Self {
        Self { backend, ..self.clone() }
    }

    /// The store's absolute path or its address.
    pub fn location(&self) -> &str {
        &self.shared.location
    }

    pub(crate) fn root(&self) -> Option<&Path> {
        self.shared.root.as_deref()
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub(crate) fn pool(&self) -> &ThreadPool {
        &self.shared.pool
    }

    /// See [`parallel::pipeline`].
    pub(crate) fn pipeline<J: Send, R: Send>(
        &self,
        jobs: impl IntoIterator<Item = Result<J>>,
        work: impl Fn(J) -> Result<R> + Sync,
        sink: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        parallel::pipeline(self.pool(), &*self.observer, jobs, work, sink)
    }

    /// Makes one or a few backend requests per item, as many at once as the backend likes.
    pub(crate) fn request_each<T: Sync, R: Send + Sync>(
        &self,
        items: &[T],
        call: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let width = self.backend().width().max(self.pool().current_num_threads());
        parallel::fan_out(width, items, |item| self.go_on().and_then(|()| call(item)))
    }

    /// Fails once the caller has asked to stop.
    pub(crate) fn go_on(&self) -> Result<()> {
        if self.observer.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Fails unless a store that this version can use is there.
    pub(crate) fn config(&self) -> Result<Config> {
        let mut known = self.shared.config.lock();
        if let Some(config) = &*known {
            return Ok(config.clone());
        }
        Ok(known.insert(self.read_config()?).clone())
    }

    pub(crate) fn create_if_absent(&self) -> Result<()> {
        match self.config() {
            Err(Error::NoStore { location }) => {
                if self.write_config(IfPresent::Keep)? {
                    self.observer.notice(&Notice::CreatedStore(location));
                }
                self.config().map(drop)
            }
            // Whoever made the store may have died before that was durable.
            outcome => outcome.and_then(|_| self.backend().settle(config::KEY)),
        }
    }

    pub(crate) fn write_config(&self, if_present: IfPresent) -> Result<bool> {
        let is_one_machines = self.root().is_some_and(|root| !files::is_on_network(root));
        let config = Config::new(if is_one_machines { LockKind::Flock } else { LockKind::Objects });
        self.backend().put(config::KEY, config.to_bytes(), if_present)
    }

    fn read_config(&self) -> Result<Config> {
        let location = self.location().to_owned();
        if self.root().is_some_and(|root| root.is_file() || root.join(config::KEY).is_dir()) {
            return Err(Error::NotAStore { location });
        }
        let read = || match self.backend().read(config::KEY, None)? {
            Some(bytes) => Config::parse(&bytes, &location),
            None => Err(Error::damaged(format!("{location}/{}", config::KEY), "it is missing")),
        };
        match read() {
            Err(Error::Damaged { .. }) => {}
            outcome => return outcome,
        }
        let names = self.backend().children("")?;
        if names.iter().all(|name| [Local::INCOMING, "lost+found", ".DS_Store"].contains(&&**name))
        {
            return Err(Error::NoStore { location });
        }
        // Another process may have created the store since the first look.
        match read() {
            Err(Error::Damaged { .. }) if !self.holds_packs()? => {
                Err(Error::NotAStore { location })
            }
            outcome => outcome,
        }
    }

    fn holds_packs(&self) -> Result<bool> {
        let is_pack = |key: &str| PackId::from_key(key).is_some();
        let is_folder = self.root().is_none_or(|root| root.join("packs").is_dir());
        Ok(is_folder && self.backend().list("packs")?.iter().any(|object| is_pack(&object.key)))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
