//! One upstream revision on its way into the store, and the clients that wait for it.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, USER_AGENT};
use axum::http::request::Parts;
use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use shardstore::{Error as StoreError, Observer, Revision};

use super::{Upstream, is_foreign, pin, refusal};
use crate::import::Listing;
use crate::serve::refusal::Refusal;
use crate::serve::request;
use crate::serve::site::{Site, blocking};
use crate::serve::view::{ACCESS_KEY, RESTRICTED, UPSTREAM_KEY, is_restricted};

/// How long a listing stays valid if none of its files is requested.
const LISTING_LIFE: Duration = Duration::from_secs(300);
/// Just under the ten seconds after which `huggingface_hub` gives up on a silent server.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// The clients that time out like that, and that retry when they are told to.
const IMPATIENT_CLIENTS: [&str; 2] = ["hf_hub/", "shardstore/"];

type Outcome = Shared<BoxFuture<'static, Result<Revision, Refusal>>>;

pub(in crate::serve) struct Fetch {
    pub model: String,
    pub listing: Listing,
    /// Whether the upstream gives it only for the server's token.
    pub is_restricted: bool,
    /// The branches and tags by which it was asked for.
    names: Mutex<BTreeSet<String>>,
    listed: Instant,
    running: OnceLock<(Instant, Outcome)>,
    downloaded: AtomicU64,
}

impl Fetch {
    pub fn new(model: &str, listing: Listing, is_restricted: bool) -> Self {
        let (names, running, downloaded) = Default::default();
        let (model, listed) = (model.into(), Instant::now());
        Self { model, listing, is_restricted, names, listed, running, downloaded }
    }

    pub fn add_name(&self, name: &str) {
        self.names.lock().insert(name.into());
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.listing.commit == name || self.names.lock().contains(name)
    }

    pub fn has_begun(&self) -> bool {
        self.running.get().is_some()
    }

    pub fn is_stale(&self) -> bool {
        self.listed.elapsed() > LISTING_LIFE
    }

    fn bytes(&self) -> u64 {
        self.listing.files.iter().map(|file| file.size).fold(0, u64::saturating_add)
    }

    /// Starts the import unless it runs already. It goes on if every client leaves.
    pub fn begin(self: &Arc<Self>, site: &Arc<Site>) -> Result<&(Instant, Outcome), Refusal> {
        let (bytes, limit) = (self.bytes(), upstream(site).max_bytes);
        if bytes > limit {
            return Err(Refusal::forbidden(format!(
                "{} has {bytes} bytes, and this server fetches {limit} at most; its operator can \
                 import a part of it, or raise --max-fetch-size",
                self.model
            )));
        }
        Ok(self.running.get_or_init(|| {
            let (fetch, site) = (self.clone(), site.clone());
            let task = tokio::spawn(async move {
                let _turn = upstream(&site).fetch_turns.acquire().await;
                let (importer, context) = (fetch.clone(), site.clone());
                let outcome = blocking(move || importer.import(&context)).await;
                upstream(&site).fetches.lock().retain(|other| !Arc::ptr_eq(other, &fetch));
                outcome.map_err(|refusal| site.report(refusal))
            });
            let outcome = task.map(|ended| ended.unwrap_or(Err(StoreError::Cancelled.into())));
            (Instant::now(), outcome.boxed().shared())
        }))
    }

    /// No byte is sent before its file's hash has been checked, so a client waits for the import.
    pub async fn stored(
        self: &Arc<Self>,
        site: &Arc<Site>,
        request: &Parts,
    ) -> Result<Revision, Refusal> {
        let (began, outcome) = self.begin(site)?.clone();
        let client = request::header(request, USER_AGENT);
        if !IMPATIENT_CLIENTS.iter().any(|name| client.contains(name)) {
            return outcome.await;
        }
        tokio::time::timeout(LONGEST_SILENCE, outcome).await.unwrap_or_else(|_| {
            let (done, total) = (self.downloaded.load(Relaxed), self.bytes());
            let message =
                format!("{} is being fetched, and {done} of {total} bytes are here", self.model);
            let pause = pause(began.elapsed(), done, total).to_string();
            Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message).with(RETRY_AFTER, pause))
        })
    }

    fn import(self: Arc<Self>, site: &Site) -> Result<Revision, Refusal> {
        let (upstream, store, model) = (upstream(site), &site.store, &self.model);
        if !is_foreign(store, model)? {
            return Err(Refusal::new(StatusCode::CONFLICT, format!("{model} has just changed")));
        }
        let mut options = upstream.options.clone();
        options.revision = Some(self.listing.commit.clone());
        options.listing = Some(self.listing.clone());
        let access = if self.is_restricted { RESTRICTED } else { "public" };
        options.commit.meta.insert(UPSTREAM_KEY.into(), upstream.name.clone());
        options.commit.meta.insert(ACCESS_KEY.into(), access.into());
        // Only `main` becomes the latest revision. A reader who asks for a pull request must not
        // change what a checkout gets.
        options.commit.before_latest = !self.answers_to("main");
        options.reusable = Some(match self.is_restricted {
            true => |_| true,
            false => |revision| !is_restricted(revision.meta()),
        });
        // Public and restricted fetches use separate folders. An import resumes from the notes of a
        // failed one, and those may name files that were fetched with the token.
        let downloads = options.download_dir.unwrap_or_else(std::env::temp_dir);
        options.download_dir = Some(downloads.join(format!("shardstore-{access}")));
        let hub = upstream.with_token.as_ref().filter(|_| self.is_restricted);
        let hub = hub.unwrap_or(&upstream.anonymous);
        let progress = Arc::new(Progress { fetch: self.clone(), stop: upstream.stop.clone() });
        let report = crate::import(store, model, &options, hub, progress).map_err(|error| {
            let cause = StoreError::io("fetch", model, io::Error::other(error.to_string()));
            let mut refusal = refusal(model, error);
            refusal.cause = Some(cause.into());
            refusal
        })?;
        site.metrics.fetches.inc();
        site.metrics.fetched_bytes.inc_by(report.downloaded_bytes);
        site.metrics.stored_bytes.inc_by(report.stored.stored_bytes);
        let revision = store.resolve(&format!("{model}@{}", report.stored.revision))?;
        // A client that is listing this model may be about to add a name.
        let _turn = upstream.listing_turns.of(model).blocking_lock_owned();
        let names = self.names.lock().clone();
        names.iter().try_for_each(|name| pin(store, &revision, name))?;
        Ok(revision)
    }
}

fn upstream(site: &Site) -> &Upstream {
    site.upstream.as_ref().expect("only a site that has an upstream fetches")
}

/// The seconds until a client should ask again. It retries only five times, so the pauses grow.
fn pause(elapsed: Duration, done: u64, total: u64) -> u64 {
    let left = if done == 0 { 1.0 } else { total.saturating_sub(done) as f64 / done as f64 };
    (elapsed.as_secs_f64() * left.clamp(0.5, 8.0)) as u64
}

struct Progress {
    fetch: Arc<Fetch>,
    stop: Arc<dyn Observer>,
}

impl Observer for Progress {
    /// What the store holds already counts as done.
    fn begin(&self, _stage: &str, total: u64) {
        let held = if total == 0 { 0 } else { self.fetch.bytes().saturating_sub(total) };
        self.fetch.downloaded.store(held, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.fetch.downloaded.fetch_add(bytes, Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.stop.is_cancelled()
    }
}
