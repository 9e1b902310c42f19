//! Prevents a refused commit from getting in piece by piece.
//!
//! After any refusal, `huggingface_hub` offers the same files again in ever smaller commits. Those
//! without weights would pass the check, and leave half an upload. So it gets the same refusal
//! until it starts a new upload, which it always does by announcing its files.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::header::USER_AGENT;
use parking_lot::Mutex;

use super::Writer;
use crate::serve::refusal::Refusal;
use crate::serve::request;

/// Longer than the client pauses between its attempts.
const MEMORY: Duration = Duration::from_secs(20);

/// By author and model.
#[derive(Default)]
pub(super) struct Refused(Mutex<HashMap<(String, String), Noted>>);

struct Noted {
    when: Instant,
    refusal: Refusal,
    /// If the commit may be retried, its number of changes. That tells a retry from a part, which
    /// has fewer.
    retry: Option<usize>,
}

impl Refused {
    pub fn note(&self, writer: &Writer, model: &str, refusal: &Refusal, retry: Option<usize>) {
        let (mut refused, mut refusal) = (self.0.lock(), refusal.clone());
        refusal.cause = None;
        refused.retain(|_, noted| noted.when.elapsed() < MEMORY);
        refused.insert(key(writer, model), Noted { when: Instant::now(), refusal, retry });
    }

    pub fn forget(&self, writer: &Writer, model: &str) {
        self.0.lock().remove(&key(writer, model));
    }

    /// Repeats a recent refusal. `changes` is the commit's number of changes, if it could be read.
    pub fn check(
        &self,
        writer: &Writer,
        model: &str,
        changes: Option<usize>,
    ) -> Result<(), Refusal> {
        let splits_commits = request::header(writer.request, USER_AGENT).contains("hf_hub/");
        match self.0.lock().get_mut(&key(writer, model)).filter(|_| splits_commits) {
            Some(noted) if changes.is_some() && noted.retry == changes => Ok(()),
            Some(noted) if noted.when.elapsed() < MEMORY => {
                noted.when = Instant::now();
                Err(noted.refusal.clone())
            }
            _ => Ok(()),
        }
    }
}

fn key(writer: &Writer, model: &str) -> (String, String) {
    (writer.author.into(), model.into())
}
