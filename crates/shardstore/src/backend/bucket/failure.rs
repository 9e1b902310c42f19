//! What a failed request means, and how to say it.

use std::error::Error;
use std::time::Duration;

use object_store::client::{HttpError, HttpErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    NoObject,
    NoBucket,
    PastTheEnd,
    Conflict,
    Denied,
    /// The instance metadata service, which is asked last, gave no keys.
    NoKeys,
    Unreachable,
    Silent,
    /// The server asked for patience, or the connection broke.
    Busy,
    Other,
}

pub(super) struct Failure {
    pub kind: Kind,
    pub detail: String,
}

impl Failure {
    pub fn silent(limit: Duration) -> Self {
        Self { kind: Kind::Silent, detail: format!("no answer in {} s", limit.as_secs()) }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error::{AlreadyExists, NotFound};
        let first: &(dyn Error + 'static) = &error;
        let causes: Vec<_> = std::iter::successors(Some(first), |&it| it.source()).collect();
        let transport = causes.iter().find_map(|it| it.downcast_ref::<HttpError>());
        // The client's type for a refusal is private, so the status is taken from its text.
        let text = error.to_string();
        let status = between(&text, "status code: ", ':');
        let number = status.and_then(|it| it.get(..3)?.parse::<u16>().ok());
        // A server's XML can quote the request, signature and all, so only its code is shown.
        let code = between(&text, "<Code>", '<');
        let kind = match (code, number, transport.map(HttpError::kind)) {
            _ if text.contains("/latest/api/token") => Kind::NoKeys,
            (Some("NoSuchBucket" | "ContainerNotFound"), ..) => Kind::NoBucket,
            _ if matches!(error, NotFound { .. }) => Kind::NoObject,
            _ if matches!(error, AlreadyExists { .. }) => Kind::Conflict,
            (Some("ExpiredToken" | "InvalidToken"), ..) | (_, Some(401 | 403), _) => Kind::Denied,
            (Some("RequestTimeout" | "IncompleteBody"), ..) => Kind::Busy,
            (_, Some(416), _) => Kind::PastTheEnd,
            (_, Some(408 | 429 | 500 | 502..=599), _) => Kind::Busy,
            (.., Some(HttpErrorKind::Connect | HttpErrorKind::Timeout)) => Kind::Unreachable,
            (.., Some(_)) => Kind::Busy,
            _ => Kind::Other,
        };
        let detail = match (status, code) {
            (_, Some(code)) if kind == Kind::Denied => code.to_owned(),
            (Some(status), Some(code)) => format!("{status} ({code})"),
            (Some(status), None) => status.to_owned(),
            (None, _) => {
                let root = causes.last().unwrap_or(&first).to_string();
                root.split('<').next().unwrap_or_default().trim().to_owned()
            }
        };
        Self { kind, detail }
    }
}

fn between<'a>(text: &'a str, start: &str, end: char) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}
