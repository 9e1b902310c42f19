//! AWS keys that expire. They are renewed ahead of time, and the old ones stay in use while renewal
//! fails.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;

use super::sources::Sources;
use crate::backend::bucket::failure::{Failure, Kind};

/// Renewal starts this long before the keys expire.
const LEAD: Duration = Duration::from_secs(5 * 60);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// A credential process may wait for a person.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub(in crate::backend::bucket) struct Keys {
    sources: Sources,
    state: Mutex<State>,
    /// Held while new keys are fetched, so that several waiting requests cause only one fetch.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    current: Option<Arc<AwsCredential>>,
    expiry: Option<SystemTime>,
    /// Whether the server has refused the current keys as expired.
    are_refused: bool,
    next_renewal: Option<Instant>,
    renewals: u64,
    /// Why the last renewal failed.
    failure: Option<Failure>,
}

impl State {
    fn time_left(&self) -> Option<Duration> {
        self.expiry.map(|expiry| expiry.duration_since(SystemTime::now()).unwrap_or_default())
    }
}

impl Keys {
    pub(super) fn new(sources: Sources) -> Self {
        Self { sources, state: Mutex::default(), asking: tokio::sync::Mutex::default() }
    }

    /// Call this before each request. It waits only if there are no keys that may still be valid.
    pub async fn prepare(self: &Arc<Self>) -> Result<(), Failure> {
        let (is_due, must_wait, seen) = {
            let mut state = self.state.lock();
            let is_due = state.next_renewal.take_if(|at| *at <= Instant::now()).is_some();
            let has_run_out = is_due && state.time_left() == Some(Duration::ZERO);
            (is_due, state.current.is_none() || state.are_refused || has_run_out, state.renewals)
        };
        if must_wait {
            self.clone().renew(seen).await;
        } else if is_due {
            tokio::spawn(self.clone().renew(seen));
        }
        // Whether old keys have run out is for the server to say, as the clocks may differ.
        let state = self.state.lock();
        state.failure.clone().filter(|_| state.current.is_none()).map_or(Ok(()), Err)
    }

    /// What a request's `failure` means, given what is known of the keys.
    pub fn judge(&self, mut failure: Failure) -> Failure {
        let mut state = self.state.lock();
        // Not every server has a code of its own for keys that have run out.
        let have_run_out = state.time_left() == Some(Duration::ZERO);
        if failure.kind == Kind::Unexplained || (failure.kind == Kind::Denied && have_run_out) {
            failure.kind = Kind::Expired;
        }
        if failure.kind == Kind::Expired {
            state.are_refused = true;
            failure.detail.extend(state.failure.as_ref().map(|it| format!(" ({})", it.detail)));
        }
        failure
    }

    /// Fetches new keys, unless another renewal has finished since the count was `seen`.
    async fn renew(self: Arc<Self>, seen: u64) {
        let _asking = self.asking.lock().await;
        if self.state.lock().renewals != seen {
            return;
        }
        let outcome = tokio::time::timeout(LONGEST_WAIT, self.sources.ask()).await;
        let mut state = self.state.lock();
        let pause = match outcome {
            Ok(Ok(keys)) => {
                state.current = Some(Arc::new(AwsCredential {
                    key_id: keys.access_key_id().into(),
                    secret_key: keys.secret_access_key().into(),
                    token: keys.session_token().map(Into::into),
                }));
                (state.expiry, state.are_refused, state.failure) = (keys.expiry(), false, None);
                state.time_left().map(|left| left.saturating_sub(LEAD).max(left / 2))
            }
            failed => {
                let detail = format!("no keys came in {} s", LONGEST_WAIT.as_secs());
                let silence = Failure { kind: Kind::NoKeys, detail };
                state.failure = Some(failed.ok().and_then(Result::err).unwrap_or(silence));
                state.time_left().map(|left| LONGEST_PAUSE.min(left / 4))
            }
        };
        state.next_renewal = pause.and_then(|it| Instant::now().checked_add(it.max(LEAST_PAUSE)));
        state.renewals += 1;
    }
}

#[async_trait]
impl CredentialProvider for Keys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let lacking = || object_store::Error::Generic { store: "S3", source: "no keys".into() };
        self.state.lock().current.clone().ok_or_else(lacking)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys")
    }
}
