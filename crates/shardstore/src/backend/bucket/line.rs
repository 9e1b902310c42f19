//! Watches the answers that pass between the client and the server.
//!
//! The client keeps a refusal's status in a private type, and drops the headers of most answers.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use parking_lot::Mutex;

/// An answer that is no success.
#[derive(Debug, thiserror::Error)]
#[error("{status}")]
pub(super) struct Refusal {
    pub status: http::StatusCode,
    /// The server's error code. The rest of its text is dropped, since it may quote the request and
    /// its signature.
    pub code: Option<String>,
    /// Where S3 says that the bucket is.
    pub region: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Line {
    versions: Arc<Mutex<Versions>>,
}

#[derive(Debug, Default)]
struct Versions {
    are_named: bool,
    /// Whether a deletion left a marker. This is better evidence than version ids, which some
    /// servers send without keeping versions.
    are_left: Option<bool>,
}

impl Line {
    /// Whether the answers so far show that the bucket keeps what is deleted.
    pub fn keeps_deleted(&self) -> bool {
        let versions = self.versions.lock();
        versions.are_left.unwrap_or(versions.are_named)
    }

    fn note(&self, method: &http::Method, answer: &HttpResponse) {
        let mut versions = self.versions.lock();
        versions.are_named |= header(answer, "x-amz-version-id").is_some_and(|id| id != "null");
        if header(answer, "x-ms-version-id").is_some()
            || header(answer, "x-amz-delete-marker") == Some("true")
        {
            versions.are_left = Some(true);
        } else if method == http::Method::DELETE && answer.status().is_success() {
            versions.are_left.get_or_insert(false);
        }
    }
}

impl HttpConnector for Line {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Watched { client, line: self.clone() }))
    }
}

#[derive(Debug)]
struct Watched {
    client: HttpClient,
    line: Line,
}

#[async_trait]
impl HttpService for Watched {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let method = request.method().clone();
        // The client must see this request's refusal itself, to fall back on IMDSv1.
        let asks_for_token = request.headers().contains_key("x-aws-ec2-metadata-token-ttl-seconds");
        let answer = self.client.execute(request).await?;
        self.line.note(&method, &answer);
        let status = answer.status();
        if status.is_success() || asks_for_token {
            return Ok(answer);
        }
        let region = header(&answer, "x-amz-bucket-region").map(String::from);
        let (head, body) = answer.into_parts();
        let body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
        // These statuses may be about one object, and the client has its own error types for them.
        if [304, 404, 409, 412].contains(&status.as_u16()) && !code.is_some_and(is_no_bucket) {
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
        let refusal = Refusal { status, code: code.map(String::from), region };
        Err(HttpError::new(HttpErrorKind::Unknown, refusal))
    }
}

pub(super) fn is_no_bucket(code: &str) -> bool {
    ["NoSuchBucket", "ContainerNotFound"].contains(&code)
}

fn header<'a>(answer: &'a HttpResponse, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use http::Method;

    use super::*;

    #[test]
    fn versioning_shows_in_the_answers_and_a_deletion_settles_it() {
        let keeps_after = |answers: &[(Method, &str, &str)]| {
            let line = Line::default();
            for (method, name, value) in answers {
                let answer = http::Response::builder().header(*name, *value);
                line.note(method, &answer.body(bytes::Bytes::new().into()).unwrap());
            }
            line.keeps_deleted()
        };
        let named = |id| (Method::PUT, "x-amz-version-id", id);
        let marked = (Method::DELETE, "x-amz-delete-marker", "true");
        assert!(keeps_after(&[named("1")]) && keeps_after(&[named("null"), marked]));
        assert!(!keeps_after(&[named("null")]));
        let plain = (Method::DELETE, "server", "any");
        assert!(!keeps_after(&[named("1"), plain.clone()]));
        assert!(keeps_after(&[(Method::PUT, "x-ms-version-id", "1"), plain]));
    }
}
