//! Where a store lies and how it is reached, and how a place becomes a store.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};

use crate::backend::disk::RealDisk;
use crate::backend::{Backend, Bucket, Costs, IfPresent, Local};
use crate::format::config::{self, Config, Feature, LockKind};
use crate::id::PackId;
use crate::parallel::{self, Workers};
use crate::parity::{Healer, KnownConfig, Layer};
use crate::{Error, Notice, Observer, Result, Settings, files};

/// Has an empty object for each feature, so that a lost config can be written anew.
const FEATURES: &str = "features";

/// A store's objects and its config, and the threads that work on them. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Storage {
    shared: Arc<Shared>,
    backend: Arc<dyn Backend>,
    pub healer: Arc<Healer>,
    pub workers: Workers,
    /// The author that is recorded in new revisions and tag moves.
    pub author: Arc<str>,
    /// How far ahead this machine's clock is taken to be. Only tests set it.
    pub clock_skew: SignedDuration,
    /// A store with more packs keeps a journal. Only tests change it.
    pub packs_worth_listing: usize,
    /// Lets a test show that it notices when `gc` does not wait for writers.
    #[cfg(test)]
    pub deletes_in_one_step: bool,
}

struct Shared {
    location: String,
    /// The folder of a local store, free of links.
    root: Option<PathBuf>,
    settings: Settings,
    config: KnownConfig,
}

impl Storage {
    pub fn open(location: &OsStr, settings: &Settings) -> Result<Self> {
        match location.to_string_lossy() {
            blank if blank.trim().is_empty() => Err(Error::invalid(
                "store",
                blank,
                "it is empty; give a folder or s3://bucket/prefix",
            )),
            address if address.contains("://") => {
                let address = address.trim_end_matches('/');
                let bucket = Bucket::open(address, settings)?;
                Self::over(address.to_owned(), None, Arc::new(bucket), settings)
            }
            _ => {
                let root = files::resolved(location.as_ref())?;
                let backend = Arc::new(Local::new(root.clone(), Arc::new(RealDisk)));
                Self::over(root.display().to_string(), Some(root), backend, settings)
            }
        }
    }

    pub fn over(
        location: String,
        root: Option<PathBuf>,
        backend: Arc<dyn Backend>,
        settings: &Settings,
    ) -> Result<Self> {
        let workers = Workers::new(settings.threads)?;
        let author = settings.author.as_str().into();
        let (settings, config) = (settings.clone(), KnownConfig::default());
        let healer = Arc::new(Healer::over(backend.clone(), &config));
        let backend = Arc::new(Layer::over(backend, &config));
        let shared = Arc::new(Shared { location, root, settings, config });
        Ok(Self {
            shared,
            backend,
            healer,
            workers,
            author,
            clock_skew: SignedDuration::ZERO,
            // One request lists this many objects.
            packs_worth_listing: 1000,
            #[cfg(test)]
            deletes_in_one_step: false,
        })
    }

    /// The same store, with its operations reporting to `observer`.
    pub fn with_observer(&self, observer: Arc<dyn Observer>) -> Self {
        Self { workers: self.workers.with_observer(observer), ..self.clone() }
    }

    /// The same store, reached through `backend`.
    pub fn through(&self, backend: Arc<dyn Backend>) -> Self {
        Self { backend, ..self.clone() }
    }

    /// The same store, with a healer that has met no damage yet.
    pub fn with_new_healer(&self) -> Self {
        Self { healer: Arc::new(self.healer.anew()), ..self.clone() }
    }

    /// See [`Healer::or_mended`].
    pub fn or_mended<T>(
        &self,
        key: &str,
        read: Result<Option<T>>,
        is_whole: impl FnOnce(&T) -> bool,
        take: impl FnOnce(Bytes) -> T,
    ) -> Result<Option<T>> {
        self.healer.or_mended((key, self.observer()), read, is_whole, take)
    }

    /// The store's absolute path or its address.
    pub fn location(&self) -> &str {
        &self.shared.location
    }

    pub fn root(&self) -> Option<&Path> {
        self.shared.root.as_deref()
    }

    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn costs(&self) -> &'static Costs {
        self.backend.costs()
    }

    pub fn observer(&self) -> &dyn Observer {
        self.workers.observer()
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.clock_skew
    }

    /// Makes one or a few backend requests per item, as many at once as the backend likes.
    pub fn request_each<T: Sync, R: Send + Sync>(
        &self,
        items: &[T],
        call: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let width = self.costs().requests_at_once.max(self.workers.threads());
        parallel::fan_out(width, items, |item| self.workers.go_on().and_then(|()| call(item)))
    }

    /// Fails unless a store that this version can use is there.
    pub fn config(&self) -> Result<Config> {
        let mut known = self.shared.config.lock();
        if let Some(config) = &*known {
            return Ok(config.clone());
        }
        Ok(known.insert(self.read_config()?).clone())
    }

    pub fn create_if_absent(&self) -> Result<()> {
        match self.config() {
            Err(Error::NoStore { location }) => {
                let config = Config::new(self.lock_kind()).with(Feature::ALL.map(Feature::name));
                if self.backend().put(config::KEY, config.to_bytes(), IfPresent::Keep)? {
                    self.mark_features()?;
                    self.observer().notice(&Notice::CreatedStore(location));
                }
                self.config().map(drop)
            }
            // Whoever made the store may have died before that was durable.
            outcome => outcome.and_then(|_| self.backend().make_durable(config::KEY)),
        }
    }

    /// Reads the config again, since `upgrade` may have changed it while the lock was not held.
    pub fn reload_config(&self) -> Result<Config> {
        let config = self.read_config()?;
        Ok(self.shared.config.lock().insert(config).clone())
    }

    /// Gives the store every feature. The caller holds the store's lock alone.
    pub fn add_all_features(&self) -> Result<()> {
        self.mark_features()?;
        self.replace_config(self.config()?.with(Feature::ALL.map(Feature::name)))
    }

    /// Writes a config in place of one that is missing or damaged, with the features that it had.
    pub fn restore_config(&self) -> Result<()> {
        let damaged = self.backend().read(config::KEY, None)?.unwrap_or_default();
        let mut features = self.backend().children(FEATURES)?;
        features.retain(|name| !name.starts_with('.'));
        self.replace_config(Config::in_place_of(&damaged, self.lock_kind()).with(features))
    }

    pub fn replace_config(&self, config: Config) -> Result<()> {
        // This refuses a feature that only a later version knows.
        let config = Config::parse(&config.to_bytes(), self.location())?;
        self.backend().put(config::KEY, config.to_bytes(), IfPresent::Replace)?;
        *self.shared.config.lock() = Some(config);
        Ok(())
    }

    fn mark_features(&self) -> Result<()> {
        let keys = Feature::ALL.map(|feature| format!("{FEATURES}/{}", feature.name()));
        keys.iter().try_for_each(|key| self.backend().put(key, "", IfPresent::Replace).map(drop))
    }

    fn lock_kind(&self) -> LockKind {
        let is_one_machines = self.root().is_some_and(|root| !files::is_on_network(root));
        if is_one_machines { LockKind::Flock } else { LockKind::Objects }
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
