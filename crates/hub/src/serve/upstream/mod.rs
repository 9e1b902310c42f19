//! A pass-through cache: what the store lacks is imported from another Hub.
//!
//! Until a revision is stored, its upstream listing is used to answer everything except downloads.
//! The upstream is first asked without a token. A revision that needs the server's token is marked
//! as restricted, and is only ever shown to clients with the right `upstream`.

mod fetch;

use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use shardstore::{Error as StoreError, Observer, Store, TagOptions};
use tokio::sync::Semaphore;
use url::Url;

pub(super) use self::fetch::Fetch;
use super::refusal::Refusal;
use super::repo::{Files, Repo};
use super::site::{Site, blocking};
use super::turns::Turns;
use super::view::UPSTREAM_TAGS;
use super::{ServeOptions, View};
use crate::digest::is_hex;
use crate::import::{Listing, peek};
use crate::{Error, HubSettings, ImportOptions};

const FETCHES_AT_ONCE: usize = 4;
/// The listings that are kept of revisions whose files nobody has asked for.
const MAX_IDLE_LISTINGS: usize = 64;

pub(super) struct Upstream {
    anonymous: HubSettings,
    /// `None` if the server has no token.
    with_token: Option<HubSettings>,
    /// Its scheme, host and port.
    name: String,
    options: ImportOptions,
    max_bytes: u64,
    /// Oldest first.
    fetches: Mutex<Vec<Arc<Fetch>>>,
    listing_turns: Turns,
    fetch_turns: Semaphore,
    stop: Arc<dyn Observer>,
}

impl Upstream {
    pub fn new(
        hub: &HubSettings,
        serve: &ServeOptions,
        stop: Arc<dyn Observer>,
    ) -> crate::Result<Self> {
        let mut options =
            ImportOptions { download_dir: serve.staging_dir.clone(), ..ImportOptions::default() };
        options.commit.exclude = serve.excluded()?;
        // A cache must serve what the upstream has, even a broken model. The check's findings are
        // still recorded.
        options.commit.allow_broken = true;
        Ok(Self {
            anonymous: HubSettings { token: None, token_file: None, ..hub.clone() },
            with_token: hub.find_token()?.map(|_| hub.clone()),
            name: origin_of("upstream", &hub.endpoint)?,
            options,
            max_bytes: serve.max_fetch_bytes,
            fetches: Mutex::default(),
            listing_turns: Turns::default(),
            fetch_turns: Semaphore::new(FETCHES_AT_ONCE),
            stop,
        })
    }

    /// Whether clients have lately been shown the upstream's `model`.
    pub fn has_shown(&self, model: &str) -> bool {
        self.fetches.lock().iter().any(|it| it.model == model && (it.has_begun() || !it.is_stale()))
    }

    fn known(&self, view: &View, model: &str, name: &str) -> Option<Arc<Fetch>> {
        let mut fetches = self.fetches.lock();
        let mut excess = fetches.len().saturating_sub(MAX_IDLE_LISTINGS);
        fetches.retain(|fetch| {
            let is_excess = excess > 0;
            excess = excess.saturating_sub(1);
            fetch.has_begun() || !(is_excess || fetch.is_stale())
        });
        let is_open = |fetch: &Fetch| !fetch.is_restricted || view.access().may_borrow;
        fetches.iter().find(|it| it.model == model && it.answers_to(name) && is_open(it)).cloned()
    }

    /// Lists the upstream's revision, and returns whether that needed the server's token.
    fn list(&self, view: &View, model: &str, name: &str) -> Result<(Listing, bool), Refusal> {
        let list = |hub| peek(view.store(), model, name, &self.options, hub);
        match (list(&self.anonymous), &self.with_token) {
            (Err(refused), Some(hub)) if refused.is_refusal() && view.access().may_borrow => {
                list(hub).map(|listing| (listing, true))
            }
            (outcome, _) => outcome.map(|listing| (listing, false)),
        }
        .map_err(|error| refusal(model, error))
    }

    fn find(&self, view: &View, model: &str, name: &str) -> Result<Repo, Refusal> {
        let (listing, is_restricted) = self.list(view, model, name)?;
        let commit = listing.commit.clone();
        let fetch = match (self.known(view, model, &commit), view.resolve(model, &commit)) {
            (_, Ok(stored)) => {
                pin(view.store(), &stored, name)?;
                return Ok(Repo::stored(stored, &commit));
            }
            (Some(fetch), _) => fetch,
            (None, _) => {
                let fetch = Arc::new(Fetch::new(model, listing, is_restricted));
                self.fetches.lock().push(fetch.clone());
                fetch
            }
        };
        fetch.add_name(name);
        Ok(repo_of(fetch))
    }
}

/// The upstream's revision `name` of `model`. `None` if the upstream is not to be asked.
pub(super) async fn find(
    site: &Arc<Site>,
    view: &View,
    model: &str,
    name: &str,
) -> Result<Option<Repo>, Refusal> {
    let Some(upstream) = site.upstream.as_ref().filter(|_| !name.contains(['=', '~'])) else {
        return Ok(None);
    };
    let turn = upstream.listing_turns.of(model).lock_owned().await;
    if let Some(fetch) = upstream.known(view, model, name) {
        return Ok(Some(repo_of(fetch)));
    }
    let (site, view, model, name) = (site.clone(), view.clone(), model.to_owned(), name.to_owned());
    blocking(move || {
        let _turn = turn;
        if let Ok(stored) = view.resolve(&model, &name) {
            return Ok(Some(Repo::stored(stored, &name)));
        }
        let is_foreign = is_foreign(view.store(), &model)?;
        let upstream = site.upstream.as_ref().filter(|_| is_foreign);
        upstream.map(|upstream| upstream.find(&view, &model, &name)).transpose()
    })
    .await
}

/// Whether `model` is absent or came from the upstream. A model of the team's own must never get
/// revisions from whoever owns that name upstream.
fn is_foreign(store: &Store, model: &str) -> shardstore::Result<bool> {
    match store.resolve(model) {
        Ok(latest) => Ok(latest.meta().get("hub.repo").is_some_and(|repo| repo == model)),
        Err(StoreError::UnknownModel { .. } | StoreError::UnknownRevision { .. }) => Ok(true),
        Err(other) => Err(other),
    }
}

fn repo_of(fetch: Arc<Fetch>) -> Repo {
    let (model, commit) = (fetch.model.clone(), fetch.listing.commit.clone());
    Repo { model, commit, files: Files::Upstream(fetch) }
}

/// Records which revision the upstream's branch or tag names. If its name is not valid for a tag,
/// the upstream is asked again next time.
fn pin(store: &Store, revision: &shardstore::Revision, name: &str) -> shardstore::Result<()> {
    if is_hex(name, 40) || is_hex(name, 64) {
        return Ok(());
    }
    let mut options = TagOptions::default();
    options.force = true;
    match store.tag(revision, &format!("{UPSTREAM_TAGS}{name}"), &options) {
        Ok(_) | Err(StoreError::Invalid { .. }) => Ok(()),
        Err(other) => Err(other),
    }
}

fn refusal(model: &str, error: Error) -> Refusal {
    const RIGHT: &str =
        "the server logs in to the upstream only for clients whose token has the right `upstream`";
    match error {
        Error::Store(error) => error.into(),
        Error::UnknownRepo { .. } | Error::AccessDenied { .. } => Refusal::unknown_model(format!(
            "there is no model `{model}` here, and the upstream has none or a private one; {RIGHT}"
        )),
        Error::Gated { .. } => {
            Refusal::forbidden(format!("{model} is gated upstream; {RIGHT}")).with_code("GatedRepo")
        }
        Error::UnknownRevision { .. } => Refusal::not_found("RevisionNotFound", error.to_string()),
        other => {
            Refusal::new(StatusCode::BAD_GATEWAY, format!("{model} must be fetched, but {other}"))
        }
    }
}

/// Fails unless `url` is an HTTP address. A password in it would be used for every client.
pub(super) fn origin_of(what: &'static str, url: &str) -> crate::Result<String> {
    let reason = match Url::parse(url.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            "it must hold no user or password; the upstream's token goes in HF_TOKEN"
        }
        Ok(url) if ["http", "https"].contains(&url.scheme()) => {
            return Ok(url.origin().ascii_serialization());
        }
        _ => "it must begin with https:// or http://",
    };
    Err(Error::invalid(what, url.rsplit('@').next().unwrap_or_default(), reason))
}
