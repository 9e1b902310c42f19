//! Asks a Hub what an import would bring, for a client that is waiting.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::Method;
use shardstore::{Notice, Observer, Store};

use super::client::Client;
use super::listing::{Listing, list};
use super::{ImportOptions, Job};
use crate::{Error, HubSettings, Result};

const MAX_SILENCE: Duration = Duration::from_secs(8);

/// Lists a repo's files. Fails quickly if the Hub does not answer, and also if it lists the files
/// but refuses to send them.
pub(crate) fn peek(
    store: &Store,
    repo: &str,
    revision: &str,
    options: &ImportOptions,
    hub: &HubSettings,
) -> Result<Listing> {
    let impatience = Arc::new(Impatience::default());
    let observer = impatience.clone();
    let job = Job { store: store.clone(), model: repo, repo, revision, options, observer };
    let hub = HubSettings { timeout: hub.timeout.min(MAX_SILENCE), ..hub.clone() };
    let client = Client::new(&job, &hub)?;
    let list_and_try = || {
        let listing = list(&client, repo, revision, |path| job.wants(path))?;
        // A gated repo shows its listing and its card to anyone.
        let largest = listing.files.iter().max_by_key(|file| file.size);
        let path = &largest.ok_or_else(|| Error::NothingToImport { repo: repo.into() })?.path;
        client.page(Method::HEAD, &client.file_url(&listing.commit, path), path)?;
        Ok(listing)
    };
    list_and_try().map_err(|error: Error| {
        impatience.0.get().map_or(error, |wait| Error::Unavailable {
            hub: "the upstream".into(),
            what: repo.into(),
            detail: wait.rsplit(" again: ").next().unwrap_or_default().into(),
        })
    })
}

/// Gives up at the first pause that is long enough to be announced.
#[derive(Default)]
struct Impatience(OnceLock<String>);

impl Observer for Impatience {
    fn notice(&self, notice: &Notice) {
        if let Notice::Waiting(why) = notice {
            _ = self.0.set(why.clone());
        }
    }

    fn is_cancelled(&self) -> bool {
        self.0.get().is_some()
    }
}
