//! Follows a request to the last byte of its answer, and then counts and logs it.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use axum::body::Body;
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::route::TRANSFERS;
use super::site::Site;
use crate::error::IoContext;

/// What proxies log for a client that left before its answer began.
const CLIENT_LEFT: u16 = 499;

pub(super) struct AccessLog(Mutex<Box<dyn Write + Send>>);

impl AccessLog {
    pub fn open(path: &Path) -> crate::Result<Self> {
        Ok(Self(Mutex::new(match path == Path::new("-") {
            true => Box::new(std::io::stderr()),
            false => {
                Box::new(File::options().append(true).create(true).open(path).at("write", path)?)
            }
        })))
    }
}

pub(super) struct Visit {
    site: Arc<Site>,
    client: SocketAddr,
    method: Method,
    path: String,
    began: Instant,
    pub route: &'static str,
    /// The name of the token.
    pub user: Option<String>,
    status: u16,
    sent: u64,
}

impl Visit {
    pub fn begin(site: &Arc<Site>, client: SocketAddr, request: &Parts) -> Self {
        site.metrics.open_requests.inc();
        // The query is not logged, since it may hold secrets. Nor is the rest of a transfer's path,
        // which is a secret ticket.
        let path = request.uri.path();
        Self {
            site: site.clone(),
            client,
            method: request.method.clone(),
            path: if path.starts_with(TRANSFERS) { TRANSFERS } else { path }.into(),
            began: Instant::now(),
            route: "other",
            user: None,
            status: CLIENT_LEFT,
            sent: 0,
        }
    }

    pub fn follow(mut self, response: Response) -> Response {
        self.status = response.status().as_u16();
        response.map(|body| Body::new(Followed { body, visit: self }))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let (metrics, took) = (&self.site.metrics, self.began.elapsed());
        metrics.open_requests.dec();
        metrics.count_request(self.route, self.status, took.as_secs_f64());
        if let Some(AccessLog(file)) = &self.site.access_log {
            let line = json!({
                "time": format!("{:.3}", Timestamp::now()),
                "client": self.client.ip().to_canonical(),
                "user": self.user,
                "method": self.method.as_str(),
                "path": self.path,
                "status": self.status,
                "bytes": self.sent,
                "seconds": took.as_millis() as f64 / 1000.0,
            });
            if file.lock().write_all(format!("{line}\n").as_bytes()).is_err() {
                metrics.failures.inc();
            }
        }
    }
}

struct Followed {
    body: Body,
    visit: Visit,
}

impl http_body::Body for Followed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let next = Pin::new(&mut self.body).poll_frame(context);
        if let Poll::Ready(Some(Ok(frame))) = &next {
            let len = frame.data_ref().map_or(0, |bytes| bytes.len() as u64);
            self.visit.sent += len;
            self.visit.site.metrics.sent_bytes.inc_by(len);
        }
        next
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
