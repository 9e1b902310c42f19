//! The store as pages for a browser.
//!
//! Models and revisions are always looked up through the request's [`View`], which hides what the
//! reader may not see. A request shows one page of rows, and waits about a second at most. Longer
//! work continues as a [job](jobs), and the page polls for it.

mod address;
mod card;
mod compare;
mod drift;
mod files;
mod filter;
mod frame;
mod jobs;
mod models;
mod overview;
mod picker;
mod revisions;
mod tags;
mod tensors;

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, VARY,
    X_DNS_PREFETCH_CONTROL,
};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use maud::html;
use shardstore::{Error, Result, Revision};
use shardstore_views::html::Assets;
use shardstore_views::text::escape;

use self::address::{Address, Tab};
use self::frame::Page;
use self::jobs::{Job, Outcome, PATIENCE, State};
use crate::serve::View;

static ASSETS: LazyLock<Assets> =
    LazyLock::new(|| Assets::new(include_str!("site.css"), include_str!("site.js")));
/// What the pages need beyond their own style and script.
const MORE_POLICY: &str =
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'";

/// The jobs that all browsers share. Their keys come from what a view has resolved, so nobody gets
/// a result that is hidden from them.
#[derive(Default)]
pub(crate) struct Pages {
    models: models::Work,
    cards: card::Work,
    descriptions: files::Work,
    tensors: tensors::Work,
    comparisons: compare::Work,
    drifts: drift::Work,
}

/// One request for a page.
struct Visit<'a> {
    pages: &'a Pages,
    view: &'a View,
    request: &'a Parts,
    address: Address,
    /// Until when it waits for jobs.
    deadline: Instant,
    /// Whether one of them was not done by then.
    is_waiting: Cell<bool>,
    on_failure: &'a dyn Fn(&Error),
}

impl Pages {
    /// `None` if the request is not for a page. `on_failure` hears of the store's own faults.
    pub fn answer(
        &self,
        view: &View,
        request: &Parts,
        on_failure: &dyn Fn(&Error),
    ) -> Option<Response> {
        let (address, deadline) = (Address::of(request)?, Instant::now() + PATIENCE);
        let is_waiting = Cell::new(false);
        let visit = Visit { pages: self, view, request, address, deadline, is_waiting, on_failure };
        let (status, page) = match visit.page() {
            Ok(page) => (StatusCode::OK, page),
            Err(error) => visit.refusal(&error),
        };
        let policy = format!("{}; {MORE_POLICY}", ASSETS.policy);
        let headers = [
            (CONTENT_TYPE, "text/html; charset=utf-8"),
            (CONTENT_SECURITY_POLICY, &policy),
            (CACHE_CONTROL, "private, no-cache"),
            (VARY, "Accept"),
            (REFERRER_POLICY, "no-referrer"),
            (X_DNS_PREFETCH_CONTROL, "off"),
        ];
        Some((status, headers, frame::document(&visit, page).into_string()).into_response())
    }
}

impl Visit<'_> {
    fn page(&self) -> Result<Page> {
        let Some(tab) = self.address.tab else { return models::page(self) };
        self.view.check(self.model())?;
        let body = match tab {
            Tab::Overview => overview::body(self),
            Tab::Files => files::body(self),
            Tab::Tensors => tensors::body(self),
            Tab::Revisions => revisions::body(self),
            Tab::Tags => tags::body(self),
            Tab::Compare => compare::body(self),
            Tab::Drift => drift::body(self),
        };
        Ok(frame::of_model(self, tab, body?))
    }

    /// A part that shows a pending job needs an id and `aria-busy`, for the script to replace it.
    fn wait_for<V: Outcome>(&self, job: &Job<V>) -> State<V> {
        let state = job.wait(self.deadline);
        self.is_waiting.set(self.is_waiting.get() || matches!(state, State::Pending(_)));
        state
    }

    fn model(&self) -> &str {
        &self.address.model
    }

    /// The revision that the address names, by default the one that clients get.
    fn revision(&self) -> Result<Revision> {
        self.view.resolve(self.model(), self.address.get("rev").unwrap_or("main"))
    }

    fn refusal(&self, error: &Error) -> (StatusCode, Page) {
        let (status, title, message) = match error {
            Error::UnknownModel { .. }
            | Error::UnknownRevision { .. }
            | Error::AmbiguousRevision { .. }
            | Error::Forgotten { .. }
            | Error::Invalid { .. } => (StatusCode::NOT_FOUND, "Not found", error.to_string()),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "The store failed", self.report(error)),
        };
        let body = html! {
            h1 { (title) }
            p { (escape(&message)) }
            p {
                @if self.address.tab.is_some() && self.view.may_name(self.model()) {
                    a href=(Address::new(self.model(), Tab::Revisions)) {
                        "The revisions of " (self.model())
                    }
                } @else {
                    a href="/" { "All models" }
                }
            }
        };
        (status, Page { title: title.into(), body })
    }

    /// Logs `error`, and returns a message without its details. Those may name paths, buckets and
    /// other models.
    fn report(&self, error: &Error) -> String {
        (self.on_failure)(error);
        format!("The store could not read this ({}); the server's log says why.", error.code())
    }
}
