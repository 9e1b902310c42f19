//! Error responses, in the form from which Hub clients choose their exception.

use axum::body::Body;
use axum::http::header::{ACCEPT, ALLOW, CONTENT_RANGE, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::json;
use shardstore::Error;

use super::{api, request};
use crate::wire::{ERROR_CODE, ERROR_MESSAGE};

const MAX_HEADER_CHARS: usize = 300;
const UNKNOWN_MODEL: &str = "RepoNotFound";

pub(super) type Answer = Result<Response, Refusal>;

#[derive(Clone)]
pub(super) struct Refusal {
    status: StatusCode,
    message: String,
    headers: Vec<(HeaderName, String)>,
    has_body: bool,
    /// A fault of the server's own. It may name paths and buckets, so it is only for the log.
    pub cause: Option<Box<Error>>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), headers: Vec::new(), has_body: true, cause: None }
    }

    pub fn with(mut self, name: HeaderName, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn with_code(self, code: &str) -> Self {
        self.with(HeaderName::from_static(ERROR_CODE), code)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn not_found(code: &str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message).with_code(code)
    }

    pub fn unknown_model(message: impl Into<String>) -> Self {
        Self::not_found(UNKNOWN_MODEL, message)
    }

    pub fn is_unknown_model(&self) -> bool {
        self.headers.iter().any(|(name, code)| name == ERROR_CODE && code == UNKNOWN_MODEL)
    }

    pub fn is_broken_off(&self) -> bool {
        self.status == StatusCode::REQUEST_TIMEOUT
    }

    pub fn bad_path() -> Self {
        Self::bad_request("a path must be UTF-8, without `..` or empty parts")
    }

    pub fn no_route() -> Self {
        let message = "this server lacks that part of the Hub: it can list, send, receive and tag \
            models, and has no datasets, Spaces, pull requests or settings; \
            to delete a model, run `shardstore forget` on its store";
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// For one route, the released API sends no body with this answer. With `is_bare`, the message
    /// is therefore only in a header.
    pub fn wrong_method(allowed: &str, is_bare: bool) -> Self {
        let message = format!("this server takes only {allowed} at that address");
        let refusal = Self::new(StatusCode::METHOD_NOT_ALLOWED, message).with(ALLOW, allowed);
        Self { has_body: !is_bare, ..refusal }
    }

    /// A browser prompts for a password only on a `Basic` challenge, so the message calls the token
    /// a password there.
    pub fn unauthorized(request: &Parts) -> Self {
        let (challenge, how) = match request::header(request, ACCEPT).contains("text/html") {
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

    /// For an error of the store while it takes what a client sent.
    pub fn of_writing(error: Error) -> Self {
        match error {
            Error::Invalid { .. } => Self::bad_request(error.to_string()),
            Error::BrokenModel { .. } => Self::bad_request(format!(
                "{error}; no revision was made. Upload a whole model in one commit, and delete \
                 the files that it replaces, as with `hf upload --delete '*'`"
            )),
            Error::TagExists { .. } => Self::new(StatusCode::CONFLICT, error.to_string()),
            other => other.into(),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::UnknownModel { .. } | Error::Invalid { what: "model name", .. } => {
                return Self::unknown_model(error.to_string());
            }
            Error::UnknownRevision { .. }
            | Error::AmbiguousRevision { .. }
            | Error::Forgotten { .. }
            | Error::Invalid { .. } => {
                return Self::not_found("RevisionNotFound", error.to_string());
            }
            _ if error.code() == "no_space" => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let message =
            format!("the store cannot do this ({}); the server's log says why", error.code());
        Self { cause: Some(error.into()), ..Self::new(status, message) }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = match self.has_body {
            true => (self.status, api::json(&json!({ "error": self.message }))).into_response(),
            false => (self.status, Body::empty()).into_response(),
        };
        let message: String = self.message.chars().take(MAX_HEADER_CHARS).collect();
        let message = utf8_percent_encode(&message, CONTROLS).to_string();
        let message = (HeaderName::from_static(ERROR_MESSAGE), message);
        for (name, value) in self.headers.into_iter().chain([message]) {
            response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (name, value)));
        }
        response
    }
}
