//! A store in an object store. Async begins and ends in this module.

mod aws;
mod client;
mod failure;
mod line;
mod probe;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use self::client::Client;
use self::failure::{Failure, Kind};
use super::{Backend, Costs, IfPresent, Object};
use crate::{Error, Result, Settings};

/// How long a server may stay silent. A limit on whole requests would fail on slow lines.
const SILENCE: Duration = Duration::from_secs(30);
/// An upload shows no progress, so it gets the time that it would take at this many bytes a second.
const SLOWEST_UPLOAD: u64 = 32 << 10;
/// The number of attempts if the server has not been answering, since the address is then probably
/// wrong.
const FEW_ATTEMPTS: usize = 3;
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(3200))
    .with_jitter()
    .without_max_times();

pub(crate) struct Bucket {
    location: String,
    prefix: String,
    client: Client,
    /// Whether the last request that ended got its answer.
    is_answering: AtomicBool,
    /// Where this machine remembers which servers have passed the probe.
    cache_dir: Option<PathBuf>,
    has_passed_probe: Mutex<bool>,
    /// `None` only while dropping.
    runtime: Option<Runtime>,
}

impl Bucket {
    pub fn open(location: &str, settings: &Settings) -> Result<Self> {
        let invalid = |reason: &str| Error::invalid("store", location, reason);
        let (scheme, rest) = location.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains(['@', ':']) || rest.contains('?') {
            let reason = "give keys and the endpoint in the environment, not in the address";
            return Err(Error::invalid("store", format!("{scheme}://..."), reason));
        }
        if !["s3", "gs", "az"].contains(&scheme) {
            return Err(invalid("a store is a folder, or begins with s3://, gs:// or az://"));
        }
        if bucket.is_empty() {
            return Err(invalid("it names no bucket"));
        }
        if !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(invalid("a bucket's name has only letters, digits, `.`, `_` and `-`"));
        }
        let prefix = Path::parse(prefix).map_err(|e| invalid(&e.to_string()))?.to_string();
        let client = Client::new(location, (scheme, bucket), &settings.bucket)?;
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        Ok(Self {
            location: location.to_owned(),
            prefix,
            client,
            is_answering: false.into(),
            cache_dir: settings.cache_dir.clone(),
            has_passed_probe: false.into(),
            runtime: Some(runtime.map_err(|e| Error::io("start a client for", location, e))?),
        })
    }

    fn path(&self, key: &str) -> Result<Path> {
        Path::parse(format!("{}/{key}", self.prefix)).map_err(|e| Error::invalid("key", key, e))
    }

    /// Tries until the outcome is final. `None` when the object, but not the bucket, is missing.
    /// Every request here may be repeated.
    fn run<T>(
        &self,
        action: &str,
        request: impl AsyncFn(&Arc<dyn ObjectStore>) -> Result<T, Failure>,
    ) -> Result<Option<T>> {
        let runtime = self.runtime.as_ref().expect("the runtime lives as long as the bucket");
        let Client { objects, keys, .. } = &self.client;
        let attempt = async || {
            let Some(keys) = keys else { return request(objects).await };
            keys.prepare().await?;
            request(objects).await.map_err(|failure| keys.judge(failure))
        };
        let mut attempts = 0;
        let outcome = (|| runtime.block_on(attempt()))
            .retry(PAUSES)
            .when(|failure| {
                attempts += 1;
                attempts < self.attempts_after(failure.kind)
            })
            .call();
        let is_answered = outcome.as_ref().err().is_none_or(|it| it.kind == Kind::NoObject);
        self.is_answering.store(is_answered, Ordering::Relaxed);
        let failure = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(failure) => failure,
        };
        let (location, detail) = (self.location.clone(), self.client.explain(&failure));
        match failure.kind {
            Kind::NoObject => Ok(None),
            Kind::NoBucket => Err(Error::NoBucket { location }),
            Kind::Denied | Kind::Expired => {
                Err(Error::AccessDenied { location, detail: format!("{detail}, when {action}") })
            }
            _ => Err(Error::Bucket { location, detail }),
        }
    }

    /// How often in all a request is tried that fails in this way.
    fn attempts_after(&self, kind: Kind) -> usize {
        let (all, is_answering) = (self.client.attempts, self.is_answering.load(Ordering::Relaxed));
        match kind {
            Kind::Expired if self.client.keys.is_none() => 1,
            Kind::Busy => all,
            Kind::Unreachable | Kind::Expired if is_answering => all,
            Kind::Unreachable | Kind::Expired | Kind::KeysFailed | Kind::Silent => {
                all.min(FEW_ATTEMPTS)
            }
            _ => 1,
        }
    }

    fn failed(&self, detail: String) -> Error {
        Error::Bucket { location: self.location.clone(), detail }
    }

    fn key_of(&self, path: &Path) -> String {
        let path = path.as_ref();
        path.strip_prefix(&self.prefix).unwrap_or(path).trim_start_matches('/').to_owned()
    }
}

impl Backend for Bucket {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let path = self.path(key)?;
        self.run("reading", async |objects| {
            if range.as_ref().is_some_and(Range::is_empty) {
                return within(SILENCE, objects.head(&path)).await.map(|_| Bytes::new());
            }
            let options = GetOptions::new().with_range(range.clone());
            let response = match within(SILENCE, objects.get_opts(&path, options)).await {
                Err(failure) if failure.kind == Kind::PastTheEnd => return Ok(Bytes::new()),
                response => response?,
            };
            let mut bytes = Vec::new();
            // The length is the server's claim, so a failure to reserve it is no reason to abort.
            let _ = bytes.try_reserve_exact((response.range.end - response.range.start) as usize);
            drain(response.into_stream(), |part| bytes.extend_from_slice(&part)).await?;
            Ok(bytes.into())
        })
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let path = self.path(folder)?;
        let found = self.run("listing", async |objects| {
            let mut found = Vec::new();
            drain(objects.list(Some(&path)), |it| {
                // Web consoles represent a folder as an empty object with the folder's name.
                if it.location != path {
                    let (key, modified) = (self.key_of(&it.location), it.last_modified.into());
                    found.push(Object { key, size: it.size, modified });
                }
            })
            .await?;
            Ok(found)
        })?;
        found.ok_or_else(|| self.failed(format!("{folder}/ was not listed")))
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.path(folder)?;
        let found = self.run("listing", async |objects| {
            within(SILENCE, objects.list_with_delimiter(Some(&path))).await
        })?;
        let found = found.ok_or_else(|| self.failed(format!("{folder}/ was not listed")))?;
        let paths = found.common_prefixes.iter().chain(found.objects.iter().map(|it| &it.location));
        Ok(paths.filter(|it| **it != path).filter_map(Path::filename).map(Into::into).collect())
    }

    fn names_after(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let (path, offset) = (self.path(folder)?, self.path(&format!("{folder}/{after}"))?);
        let found = self.run("listing", async |objects| {
            let listing = match after {
                "" => objects.list(Some(&path)),
                _ => objects.list_with_offset(Some(&path), &offset),
            };
            let listing = listing.try_filter(|it| std::future::ready(it.location != path));
            let mut names = Vec::new();
            drain(listing.take(limit), |it| names.extend(it.location.filename().map(String::from)))
                .await?;
            names.sort_unstable();
            Ok(names)
        })?;
        found.ok_or_else(|| self.failed(format!("{folder}/ was not listed")))
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        let path = self.path(key)?;
        self.check_conditional_writes()?;
        let mode = match if_present {
            IfPresent::Keep => PutMode::Create,
            IfPresent::Replace => PutMode::Overwrite,
        };
        let payload = PutPayload::from_iter(parts.iter().filter(|it| !it.is_empty()).cloned());
        let limit = SILENCE + Duration::from_secs(payload.content_length() as u64 / SLOWEST_UPLOAD);
        let written = self.run("writing", async |objects| {
            let put = objects.put_opts(&path, payload.clone(), mode.clone().into());
            let conflict = match within(limit, put).await {
                Err(failure) if failure.kind == Kind::Conflict => failure,
                outcome => return outcome.map(|_| true),
            };
            // S3 also reports a conflict while another write is under way, and that write may yet
            // fail. So check that the object exists.
            if if_present == IfPresent::Keep {
                match within(SILENCE, objects.head(&path)).await {
                    Err(failure) if failure.kind == Kind::NoObject => {}
                    outcome => return outcome.map(|_| false),
                }
            }
            Err(Failure { kind: Kind::Busy, ..conflict })
        })?;
        written.ok_or_else(|| self.failed(format!("{key} was not stored")))
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.path(key)?;
        self.run("deleting", async |objects| within(SILENCE, objects.delete(&path)).await).map(drop)
    }

    fn make_durable(&self, _key: &str) -> Result<()> {
        Ok(())
    }

    fn keeps_deleted(&self) -> bool {
        self.client.line.keeps_deleted()
    }

    fn costs(&self) -> &'static Costs {
        &Costs::BUCKET
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // A plain drop waits, which is not allowed when the last user is itself async.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = object_store::Result<T>>,
) -> Result<T, Failure> {
    Ok(tokio::time::timeout(limit, step).await.map_err(|_| Failure::silent(limit))??)
}

async fn drain<T>(
    mut stream: impl Stream<Item = object_store::Result<T>> + Unpin,
    mut take: impl FnMut(T),
) -> Result<(), Failure> {
    while let Some(item) = within(SILENCE, stream.try_next()).await? {
        take(item);
    }
    Ok(())
}
