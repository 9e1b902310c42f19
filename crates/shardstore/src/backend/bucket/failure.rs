//! What a failed request means, and how to say it.

use std::error::Error;
use std::time::Duration;

use object_store::client::{HttpError, HttpErrorKind};

use super::line::{Refusal, is_no_bucket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    NoObject,
    NoBucket,
    PastTheEnd,
    Conflict,
    Denied,
    /// The keys have expired, and new ones may work.
    Expired,
    /// A bad request with no error code. That is how S3 answers a HEAD request with expired keys.
    Unexplained,
    /// No keys are set up.
    NoKeys,
    /// The source of the keys failed to give any this time.
    KeysFailed,
    Unsupported,
    Unreachable,
    Silent,
    /// The server asked us to slow down, or the connection broke.
    Busy,
    Other,
}

#[derive(Clone, Debug)]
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
        use object_store::Error::{AlreadyExists, NotFound, NotImplemented};
        if let Some(refusal) = causes(&error).find_map(|it| it.downcast_ref::<Refusal>()) {
            return refusal.into();
        }
        let transport = causes(&error).find_map(|it| it.downcast_ref::<HttpError>());
        let kind = match (&error, transport.map(HttpError::kind)) {
            (NotFound { .. }, _) => Kind::NoObject,
            (AlreadyExists { .. }, _) => Kind::Conflict,
            (NotImplemented { .. }, _) => Kind::Unsupported,
            (_, Some(HttpErrorKind::Connect | HttpErrorKind::Timeout)) => Kind::Unreachable,
            (_, Some(_)) => Kind::Busy,
            (_, None) => Kind::Other,
        };
        Self { kind, detail: root_cause(&error) }
    }
}

impl From<&Refusal> for Failure {
    fn from(Refusal { status, code, region }: &Refusal) -> Self {
        let kind = match (code.as_deref(), status.as_u16()) {
            (Some(code), _) if is_no_bucket(code) => Kind::NoBucket,
            (Some("ExpiredToken" | "InvalidToken" | "TokenRefreshRequired"), _) => Kind::Expired,
            (Some("RequestTimeout" | "IncompleteBody"), _) => Kind::Busy,
            (None, 400) => Kind::Unexplained,
            (_, 401 | 403) => Kind::Denied,
            (_, 416) => Kind::PastTheEnd,
            (_, 501) => Kind::Unsupported,
            (_, 408 | 429 | 500..=599) => Kind::Busy,
            _ => Kind::Other,
        };
        let detail = match (code, region) {
            (Some(code), _) if matches!(kind, Kind::Denied | Kind::Expired) => code.clone(),
            (_, Some(region)) if matches!(kind, Kind::Other | Kind::Unexplained) => {
                format!("{status}; the bucket is in {region}, so check AWS_REGION")
            }
            (Some(code), _) => format!("{status} ({code})"),
            (None, _) => status.to_string(),
        };
        Self { kind, detail }
    }
}

/// What lies at the bottom of `error`, without any XML that a server sent.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = causes(error).last().unwrap_or(error).to_string();
    root.split('<').next().unwrap_or_default().trim().to_owned()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&it| it.source())
}
