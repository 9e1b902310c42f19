//! What all requests share, and the way from a request to its answer.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderValue;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use shardstore::{Error, Observer, Revision, Snapshot, Store};
use tokio::sync::Semaphore;

use super::access::Gate;
use super::refusal::Refusal;
use super::route::{self, Route};
use super::{View, api, file};
use crate::pages::Pages;

/// Opening a snapshot lists the packs and opens the index, so a few are kept.
const OPEN_SNAPSHOTS: usize = 8;
/// Windows that are decoded at once. More would only take memory, as they share the same cores.
const READS_AT_ONCE: usize = 8;

type OnFailure = Box<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Site {
    store: Store,
    gate: Gate,
    pages: Pages,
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
    let access = site.gate.admit(&request).ok_or_else(|| Refusal::unauthorized(&request))?;
    let view = View::new(site.store.clone(), access);
    let recursive = (request.uri.query().unwrap_or_default().split('&'))
        .any(|pair| pair.eq_ignore_ascii_case("recursive=true") || pair == "recursive=1");
    let (finder, asked) = (site.clone(), request.clone());
    let found = tokio::task::spawn_blocking(move || match finder.page(&view, &asked) {
        Some(page) => Ok(Found::Answer(page)),
        None => finder.find(&view, route::readings(asked.uri.path())?, recursive),
    })
    .await;
    match found.map_err(|_| Refusal::of_failure("interrupted"))?? {
        Found::Answer(response) => Ok(response),
        Found::File { revision, path } => file::answer(site, revision, path, &request).await,
    }
}

impl Site {
    pub fn new(store: &Store, gate: Gate, on_failure: OnFailure) -> Self {
        Self {
            store: store.with_observer(Arc::new(Unobserved)),
            gate,
            pages: Pages::default(),
            snapshots: Mutex::default(),
            reads: Semaphore::new(READS_AT_ONCE),
            on_failure,
        }
    }

    /// The page for a browser, if the request is for one.
    fn page(&self, view: &View, request: &Parts) -> Option<Response> {
        self.pages.answer(view, request, &self.on_failure)
    }

    /// Follows the first reading whose model exists.
    fn find(&self, view: &View, readings: Vec<Route>, recursive: bool) -> Result<Found, Refusal> {
        let mut first_refusal = None;
        for route in readings {
            match Self::follow(view, route, recursive) {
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

    fn follow(view: &View, route: Route, recursive: bool) -> shardstore::Result<Found> {
        Ok(Found::Answer(match route {
            Route::Models => api::models(&view.models()?),
            Route::Info { model, revision } => api::info(&view.resolve(&model, &revision)?),
            Route::Refs { model } => {
                let main = match view.resolve(&model, "main") {
                    Err(Error::UnknownRevision { .. }) => None,
                    main => Some(main?.id()),
                };
                api::refs(main, &view.tags(&model)?)
            }
            Route::Tree { model, revision, folder } => {
                api::tree(&view.resolve(&model, &revision)?, &folder, recursive).into_response()
            }
            Route::File { model, revision, path } => {
                return Ok(Found::File { revision: view.resolve(&model, &revision)?, path });
            }
        }))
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
