//! When a request is made again, and after how long.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How many failures in a row are retried. The pause doubles each time.
const RETRIES: u32 = 6;
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

/// Why one attempt failed.
pub(super) enum Fault {
    /// Another attempt may work, perhaps after a wait that the server named.
    Passing {
        detail: String,
        wait: Option<Duration>,
    },
    Final(Error),
}

impl Fault {
    pub fn passing(detail: impl Into<String>) -> Self {
        Self::Passing { detail: detail.into(), wait: None }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        // A redirect's address is signed, so it must be kept out of messages.
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::passing(cause.to_string())
    }
}

/// Counts the failures since the last progress.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// The pause before the next attempt, or `None` to give up.
    pub fn next(&mut self, asked: Option<Duration>) -> Option<Duration> {
        let pause = (FIRST_PAUSE * (1 << self.failures)).max(asked.unwrap_or_default());
        self.failures += 1;
        (self.failures <= RETRIES && pause <= LONGEST_WAIT).then_some(pause)
    }
}

/// The wait that `Retry-After`, or `RateLimit: "api";r=0;t=55`, asks for.
pub(super) fn asked_wait(headers: &HeaderMap) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    let until = |date: &str| {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?;
        Timestamp::now().duration_until(time).try_into().ok()
    };
    let values = |name| headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    let after = values(RETRY_AFTER.as_str()).filter_map(|it| seconds(it).or_else(|| until(it)));
    let limits = values("ratelimit").flat_map(|limits| limits.split(',')).filter_map(|limit| {
        let field = |name| limit.split(';').find_map(|it| it.trim().strip_prefix(name));
        seconds(field("t=").filter(|_| field("r=").is_none_or(|left| left == "0"))?)
    });
    after.chain(limits).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_limit_that_is_used_up_sets_the_wait() {
        let wait = |name: &'static str, value: &str| {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            asked_wait(&headers).map(|wait| wait.as_secs())
        };
        assert_eq!(wait("ratelimit", r#""day";r=9;t=8000, "api";r=0;t=55"#), Some(55));
        assert_eq!(wait("ratelimit", r#""api";r=9;t=55"#), None);
        assert_eq!(wait("retry-after", "7"), Some(7));
        assert_eq!(wait("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), None);
        assert!(wait("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT").is_some());
    }
}
