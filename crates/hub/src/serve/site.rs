//! What all requests share, and the way from a request to its answer.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::json;
use shardstore::{Error, Observer, Revision, Snapshot, Store};
use tokio::sync::Semaphore;

use super::access::Gate;
use super::hashing::Hashing;
use super::metrics::Metrics;
use super::refusal::{Answer, Refusal};
use super::repo::Repo;
use super::route::{self, Read, Route};
use super::upload::{self, Uploads};
use super::upstream::Upstream;
use super::visit::{AccessLog, Visit};
use super::{Server, View, api, file, request};
use crate::pages::Pages;

/// Opening a snapshot lists the packs and opens the index, so a few are kept.
const OPEN_SNAPSHOTS: usize = 8;
/// Windows that are decoded at once. More would only take memory, as they share the same cores.
const READS_AT_ONCE: usize = 8;

type OnFailure = Box<dyn Fn(&Error) + Send + Sync>;

pub(super) struct Site {
    pub store: Store,
    pub gate: Gate,
    pages: Pages,
    /// The most recently used comes first.
    snapshots: Mutex<VecDeque<Arc<Snapshot>>>,
    pub reads: Semaphore,
    pub hashing: Hashing,
    pub uploads: Option<Uploads>,
    pub upstream: Option<Upstream>,
    pub metrics: Metrics,
    pub access_log: Option<AccessLog>,
    on_failure: OnFailure,
}

/// Lets the answers that are under way finish when the server is told to stop.
pub(super) struct Unobserved;

impl Observer for Unobserved {}

/// Runs `work` where it may block.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Cancelled)?
}

pub(super) async fn answer(
    State(site): State<Arc<Site>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let (request, mut body) = request.into_parts();
    let mut visit = Visit::begin(&site, client, &request);
    let answer = try_answer(&site, request, &mut body, &mut visit).await;
    request::discard(body).await;
    let mut response = answer.map_err(|refusal| site.report(refusal)).into_response();
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    visit.follow(response)
}

async fn try_answer(
    site: &Arc<Site>,
    request: Parts,
    body: &mut Body,
    visit: &mut Visit,
) -> Answer {
    if request.uri.path() == "/healthz" {
        visit.route = "health";
        return Ok(api::json(&json!({ "ok": true })));
    }
    if let Some(rest) = request.uri.path().strip_prefix(route::TRANSFERS) {
        visit.route = "transfer";
        return upload::transfer(site, rest, &request.method, body, visit).await;
    }
    let view = site.view(&request).ok_or_else(|| Refusal::unauthorized(&request))?;
    visit.user = view.access().name().map(Into::into);
    if matches!(request.method, Method::GET | Method::HEAD) {
        let (site, view, request) = (site.clone(), view.clone(), request.clone());
        if let Some(page) = blocking(move || Ok(site.page(&view, &request))).await? {
            visit.route = "page";
            return Ok(page);
        }
    }
    let routes = route::readings(&request.method, request.uri.path())?;
    let (last, mut route) = (routes[routes.len() - 1].clone(), routes[0].clone());
    if route != last && names_a_model(&view, &last).await? && !names_a_model(&view, &route).await? {
        route = last.clone();
    }
    visit.route = route.name();
    match follow(site, &view, route.clone(), &request, body).await {
        // The upstream may have the model of the other interpretation.
        Err(unknown) if unknown.is_unknown_model() && route != last => {
            let other = follow(site, &view, last, &request, body).await;
            other.map_err(|other| if other.is_unknown_model() { unknown } else { other })
        }
        answer => answer,
    }
}

async fn names_a_model(view: &View, route: &Route) -> Result<bool, Refusal> {
    let (Route::Read(model, _) | Route::Write(model, _)) = route else { return Ok(false) };
    let (view, model) = (view.clone(), model.clone());
    blocking(move || Ok(view.may_name(&model))).await
}

async fn follow(
    site: &Arc<Site>,
    view: &View,
    route: Route,
    request: &Parts,
    body: &mut Body,
) -> Answer {
    match route {
        Route::Models => {
            let (view, request) = (view.clone(), request.clone());
            blocking(move || api::models(&view, &request)).await
        }
        Route::WhoAmI if !site.gate.has_tokens() => Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "this server has no tokens, so it has no users to log in as",
        )),
        Route::WhoAmI if view.access().is_anonymous => Err(Refusal::unauthorized(request)),
        Route::WhoAmI => Ok(api::who(view.access())),
        Route::Metrics if view.sees_everything() => Ok(site.metrics.answer()),
        Route::Metrics => Err(Refusal::forbidden("metrics need a token that has no prefix")),
        // Cards are stored as they come, and nothing here depends on their metadata.
        Route::CheckCard => Ok(api::json(&json!({ "errors": [], "warnings": [] }))),
        Route::Create => upload::answer(site, view, None, request, body).await,
        Route::Write(model, write) => {
            upload::answer(site, view, Some((model, write)), request, body).await
        }
        Route::Read(model, read) => answer_read(site, view, (&model, read), request, body).await,
    }
}

async fn answer_read(
    site: &Arc<Site>,
    view: &View,
    (model, read): (&str, Read),
    request: &Parts,
    body: &mut Body,
) -> Answer {
    let at = |revision: String| async move { Repo::find(site, view, model, &revision).await };
    match read {
        Read::Refs => api::refs(site, view, model).await,
        Read::AuthCheck => at("main".into()).await.map(|_| api::json(&json!({}))),
        Read::Info { revision } => api::info(site, &at(revision).await?, request).await,
        Read::Paths { revision } => api::paths(site, &at(revision).await?, request, body).await,
        Read::Tree { revision, folder } => {
            api::tree(site, &at(revision).await?, &folder, request).await
        }
        Read::File { revision, path } => {
            file::answer(site, at(revision).await?, path, request).await
        }
        Read::Commits { revision } => {
            let (repo, view) = (at(revision).await?, view.clone());
            blocking(move || api::commits(&view, &repo)).await
        }
    }
}

impl Site {
    pub fn new(
        server: &Server,
        stop: Arc<dyn Observer>,
        on_failure: OnFailure,
    ) -> crate::Result<Self> {
        let options = &server.options;
        let upstream = options.upstream.as_ref().map(|hub| Upstream::new(hub, options, stop));
        Ok(Self {
            store: server.store.with_observer(Arc::new(Unobserved)),
            gate: Gate::new(options.token.as_ref(), &options.tokens, options.allow_anonymous)?,
            pages: Pages::default(),
            snapshots: Mutex::default(),
            reads: Semaphore::new(READS_AT_ONCE),
            hashing: Hashing::default(),
            uploads: options.allow_uploads.then(|| Uploads::new(options)).transpose()?,
            upstream: upstream.transpose()?,
            metrics: Metrics::new(),
            access_log: options.access_log.as_deref().map(AccessLog::open).transpose()?,
            on_failure,
        })
    }

    /// `None` if the request is not admitted.
    pub fn view(&self, request: &Parts) -> Option<View> {
        Some(View::new(self.store.clone(), self.gate.admit(request)?))
    }

    /// The page for a browser, if the request is for one.
    fn page(&self, view: &View, request: &Parts) -> Option<Response> {
        self.pages.answer(view, request, &self.on_failure)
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

    /// Reports the fault behind `refusal`, if it is the server's. Open snapshots remember damage,
    /// so they are closed, and the next request sees whether it has been repaired.
    pub fn report(&self, mut refusal: Refusal) -> Refusal {
        if let Some(error) = refusal.cause.take() {
            self.snapshots.lock().clear();
            self.metrics.failures.inc();
            (self.on_failure)(&error);
        }
        refusal
    }
}
