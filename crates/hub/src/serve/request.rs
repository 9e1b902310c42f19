//! Reads the headers, query and body of a request.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::StatusCode;
use axum::http::header::AsHeaderName;
use axum::http::request::Parts;
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use url::form_urlencoded;

use super::refusal::Refusal;

/// The most that a form or a JSON request may hold.
pub(super) const MAX_FORM_LEN: usize = 4 << 20;
/// How long a client may pause in the middle of a body.
pub(super) const MAX_SILENCE: Duration = Duration::from_secs(120);
const MAX_DISCARDING: Duration = Duration::from_secs(10);

/// Empty if there is none.
pub(super) fn header(request: &Parts, name: impl AsHeaderName) -> &str {
    request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(super) fn parameter(request: &Parts, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri.query()?.as_bytes());
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.into())
}

pub(super) fn flag(request: &Parts, name: &str) -> bool {
    parameter(request, name).is_some_and(|it| it == "1" || it.eq_ignore_ascii_case("true"))
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(json).map_err(|cause| {
        Refusal::bad_request(format!("this is not the JSON that a Hub client sends: {cause}"))
    })
}

pub(super) fn broken_off(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the request did not arrive whole: {cause}"))
}

/// Reads and drops the rest of a body. A client reads the answer only after it has sent everything,
/// and would otherwise see just a connection reset.
pub(super) async fn discard(body: Body) {
    let mut rest = body.into_data_stream();
    let to_end = async { while let Some(Ok(_)) = rest.next().await {} };
    _ = tokio::time::timeout(MAX_DISCARDING, to_end).await;
}

/// A body for a thread that may block.
pub(super) struct BodyReader {
    stream: BodyDataStream,
    piece: Bytes,
}

impl BodyReader {
    pub fn new(body: Body) -> Self {
        Self { stream: body.into_data_stream(), piece: Bytes::new() }
    }

    pub fn at_most(&mut self, limit: usize) -> Result<Vec<u8>, Refusal> {
        let mut bytes = Vec::new();
        self.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(broken_off)?;
        match bytes.len() > limit {
            true => Err(Refusal::too_large(format!("this request may hold {limit} bytes"))),
            false => Ok(bytes),
        }
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        parse(&self.at_most(MAX_FORM_LEN)?)
    }

    pub fn into_rest(self) -> Body {
        Body::from_stream(self.stream)
    }
}

impl Read for BodyReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            let next = async { tokio::time::timeout(MAX_SILENCE, self.stream.next()).await };
            let next = Handle::current().block_on(next).map_err(io::Error::other);
            let next = next.and_then(|next| next.transpose().map_err(io::Error::other));
            match next? {
                Some(piece) => self.piece = piece,
                None => return Ok(0),
            }
        }
        let len = out.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut out[..len]);
        Ok(len)
    }
}
