//! Keeps a commit that was refused from getting in piece by piece.
//!
//! `huggingface_hub` answers any refusal by offering the same files in ever smaller commits. Those
//! without weights would pass, and leave half an upload. It begins each new upload by announcing
//! its files, so until it does that, it gets the same answer again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::header::USER_AGENT;
use parking_lot::Mutex;

use super::Writer;
use crate::serve::refusal::Refusal;
use crate::serve::request;

/// The client's attempts follow one another at once.
const MEMORY: Duration = Duration::from_secs(20);

/// By author and model.
#[derive(Default)]
pub(super) struct Refused(Mutex<HashMap<(String, String), (Instant, Refusal)>>);

impl Refused {
    /// `None` ends what was noted.
    pub fn note(&self, writer: &Writer, model: &str, refusal: Option<&Refusal>) {
        let (mut refused, key) = (self.0.lock(), (writer.author.into(), model.into()));
        refused.retain(|other, (when, _)| *other != key && when.elapsed() < MEMORY);
        refused.extend(refusal.map(|refusal| (key, (Instant::now(), refusal.clone()))));
    }

    pub fn check(&self, writer: &Writer, model: &str) -> Result<(), Refusal> {
        let splits_commits = request::header(writer.request, USER_AGENT).contains("hf_hub/");
        match self.0.lock().get(&(writer.author.into(), model.into())) {
            Some((when, refusal)) if splits_commits && when.elapsed() < MEMORY => {
                Err(refusal.clone())
            }
            _ => Ok(()),
        }
    }
}
