//! What all requests share, and the way from a request to its answer.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use shardstore::{Error, Observer, Revision, Snapshot, Store};
use tokio::sync::Semaphore;

use super::refusal::Refusal;
use super::route::{self, Route};
use super::{api, file};

/// Opening a snapshot lists the packs and opens the index, so a few are kept.
const OPEN_SNAPSHOTS: usize = 8;
/// Windows that are decoded at once. More would only take memory, as they share the same cores.
const READS_AT_ONCE: usize = 8;

type OnFailure = Box<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Site {
    store: Store,
    /// Hashes are compared, so that the time it takes says nothing of the token.
    token_hash: Option<[u8; 32]>,
    /// The most recently used comes first.
    snapshots: Mutex<VecDeque<Arc<Snapshot>>>,
    pub reads: Semaphore,
    on_failure: OnFailure,
}

/// Lets the answers that are under way finish when the server is told to stop.
struct Unobserved;

impl Observer for Unobserved {}

enum Found {
    Answer(Response),
    File { revision: Revision, path: String },
}

pub(super) async fn answer(State(site): State<Arc<Site>>, request: Parts) -> Response {
    let mut response = try_answer(site, request).await.into_response();
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

async fn try_answer(site: Arc<Site>, request: Parts) -> Result<Response, Refusal> {
    if !site.admits(&request.headers) {
        return Err(Refusal::unauthorized());
    }
    let readings = route::readings(request.uri.path())?;
    let recursive = (request.uri.query().unwrap_or_default().split('&'))
        .any(|pair| pair.eq_ignore_ascii_case("recursive=true") || pair == "recursive=1");
    let finder = site.clone();
    let found = tokio::task::spawn_blocking(move || finder.find(readings, recursive)).await;
    match found.map_err(|_| Refusal::of_failure("interrupted"))?? {
        Found::Answer(response) => Ok(response),
        Found::File { revision, path } => file::answer(site, revision, path, &request).await,
    }
}

impl Site {
    pub fn new(store: &Store, token: Option<&str>, on_failure: OnFailure) -> Self {
        Self {
            store: store.with_observer(Arc::new(Unobserved)),
            token_hash: token.map(|token| Sha256::digest(token).into()),
            snapshots: Mutex::default(),
            reads: Semaphore::new(READS_AT_ONCE),
            on_failure,
        }
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let shown = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        let shown = shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        self.token_hash.is_none()
            || self.token_hash == shown.map(|(_, token)| Sha256::digest(token.trim()).into())
    }

    /// Follows the first reading whose model exists.
    fn find(&self, readings: Vec<Route>, recursive: bool) -> Result<Found, Refusal> {
        let mut first_refusal = None;
        for route in readings {
            match self.follow(route, recursive) {
                Ok(found) => return Ok(found),
                Err(error @ Error::UnknownModel { .. }) => {
                    first_refusal = first_refusal.or(Refusal::of_unknown_name(&error));
                }
                Err(error) => {
                    return Err(
                        Refusal::of_unknown_name(&error).unwrap_or_else(|| self.fail(&error))
                    );
                }
            }
        }
        Err(first_refusal.unwrap_or_else(Refusal::no_route))
    }

    fn follow(&self, route: Route, recursive: bool) -> shardstore::Result<Found> {
        Ok(Found::Answer(match route {
            Route::Models => api::models(&self.store.models()?),
            Route::Info { model, revision } => api::info(&self.resolve(&model, &revision)?),
            Route::Refs { model } => {
                let main = match self.resolve(&model, "main") {
                    Err(Error::UnknownRevision { .. }) => None,
                    main => Some(main?.id()),
                };
                api::refs(main, &self.store.tags(&model)?)
            }
            Route::Tree { model, revision, folder } => {
                api::tree(&self.resolve(&model, &revision)?, &folder, recursive).into_response()
            }
            Route::File { model, revision, path } => {
                return Ok(Found::File { revision: self.resolve(&model, &revision)?, path });
            }
        }))
    }

    /// Asks the store each time, so new commits and moved tags show at once. `main` is the latest
    /// revision, unless a tag has that name.
    fn resolve(&self, model: &str, revision: &str) -> shardstore::Result<Revision> {
        let in_full = ["refs/heads/", "refs/tags/"].iter().find_map(|it| revision.strip_prefix(it));
        let revision = in_full.unwrap_or(revision);
        match self.store.resolve(&format!("{model}@{revision}")) {
            Err(Error::UnknownRevision { .. }) if revision == "main" => self.store.resolve(model),
            outcome => outcome,
        }
    }

    pub fn snapshot(&self, revision: &Revision) -> shardstore::Result<Arc<Snapshot>> {
        let is_wanted = |open: &Arc<Snapshot>| open.revision().id() == revision.id();
        let open = self.snapshots.lock().iter().find(|open| is_wanted(open)).cloned();
        let snapshot = open.map_or_else(|| self.store.snapshot(revision).map(Arc::new), Ok)?;
        let mut snapshots = self.snapshots.lock();
        snapshots.retain(|open| !is_wanted(open));
        snapshots.push_front(snapshot.clone());
        snapshots.truncate(OPEN_SNAPSHOTS);
        Ok(snapshot)
    }

    /// Reports a fault of the store. Open snapshots remember damage, so they are closed: the next
    /// request sees whether it has been healed.
    pub fn fail(&self, error: &Error) -> Refusal {
        self.snapshots.lock().clear();
        (self.on_failure)(error);
        Refusal::of_failure(error.code())
    }
}
