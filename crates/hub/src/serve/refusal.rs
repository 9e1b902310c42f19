//! Answers that say no, in the form from which clients pick their exception.

use axum::http::header::{ACCEPT, CONTENT_RANGE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::json;
use shardstore::{Error, Revision};

use super::api;
use crate::wire::{ERROR_CODE, ERROR_MESSAGE, REPO_COMMIT};

const MAX_HEADER_CHARS: usize = 300;

pub(super) struct Refusal {
    status: StatusCode,
    message: String,
    headers: Vec<(HeaderName, String)>,
}

impl Refusal {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), headers: Vec::new() }
    }

    fn with(mut self, name: HeaderName, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    fn not_found(code: &str, message: String) -> Self {
        Self::new(StatusCode::NOT_FOUND, message).with(HeaderName::from_static(ERROR_CODE), code)
    }

    pub fn bad_path() -> Self {
        Self::new(StatusCode::BAD_REQUEST, "a path must be UTF-8, without `..` or empty parts")
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "this server has only the Hub's routes that read models")
    }

    /// A browser asks its user for a password only if it is told to, and only by that name.
    pub fn unauthorized(request: &Parts) -> Self {
        let accepted = request.headers.get(ACCEPT).and_then(|it| it.to_str().ok());
        let (challenge, how) = match accepted.is_some_and(|it| it.contains("text/html")) {
            true => ("Basic realm=\"shardstore: your token is the password\"", "the password"),
            false => ("Bearer", "HF_TOKEN"),
        };
        let message = format!("this needs one of the server's tokens; give it as {how}");
        Self::new(StatusCode::UNAUTHORIZED, message).with(WWW_AUTHENTICATE, challenge)
    }

    pub fn bad_range(size: u64) -> Self {
        Self::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("the file has {size} bytes"))
            .with(CONTENT_RANGE, format!("bytes */{size}"))
    }

    /// Clients remember this for the commit, so it is never the answer to a passing fault.
    pub fn no_entry(revision: &Revision, path: &str) -> Self {
        Self::not_found("EntryNotFound", format!("{} has no `{path}`", revision.reference()))
            .with(HeaderName::from_static(REPO_COMMIT), api::commit_of(revision.id()))
    }

    /// `None` if the fault is not the request's.
    pub fn of_unknown_name(error: &Error) -> Option<Self> {
        let code = match error {
            Error::UnknownModel { .. } | Error::Invalid { what: "model name", .. } => {
                "RepoNotFound"
            }
            Error::UnknownRevision { .. }
            | Error::AmbiguousRevision { .. }
            | Error::Forgotten { .. }
            | Error::Invalid { .. } => "RevisionNotFound",
            _ => return None,
        };
        Some(Self::not_found(code, error.to_string()))
    }

    /// The details name paths and buckets, so they are for whoever runs the server.
    pub fn of_failure(code: &str) -> Self {
        let message = format!("the store cannot give this ({code}); the server's log says why");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, api::json(&json!({ "error": self.message }))).into_response();
        let message: String = self.message.chars().take(MAX_HEADER_CHARS).collect();
        let message = utf8_percent_encode(&message, CONTROLS).to_string();
        let message = (HeaderName::from_static(ERROR_MESSAGE), message);
        for (name, value) in self.headers.into_iter().chain([message]) {
            response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (name, value)));
        }
        response
    }
}
