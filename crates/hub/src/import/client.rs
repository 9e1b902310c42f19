//! Requests to one repo of a Hub: where the token goes, and what a refusal means.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::header::{HeaderMap, LOCATION, RANGE};
use reqwest::{Method, Response, StatusCode};
use shardstore::{Notice, Observer};
use tokio::runtime::Runtime;
use url::Url;

use super::Job;
use super::retry::{Backoff, Fault, asked_wait};
use crate::error::IoContext;
use crate::{Error, HubSettings, Result, wire};

const MAX_REDIRECTS: usize = 10;
const MAX_PAGE_LEN: usize = 64 << 20;
const CANCEL_POLL: Duration = Duration::from_millis(50);

pub(super) struct Client {
    http: reqwest::Client,
    runtime: Runtime,
    endpoint: Url,
    token: Option<String>,
    repo: String,
    revision: String,
    pub observer: Arc<dyn Observer>,
    is_stopped: AtomicBool,
}

/// A whole answer.
pub(super) struct Page {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(job: &Job, hub: &HubSettings) -> Result<Self> {
        if hub.offline {
            return Err(Error::Offline);
        }
        let endpoint = Url::parse(hub.endpoint.trim()).ok();
        let Some(endpoint) = endpoint.filter(|url| ["http", "https"].contains(&url.scheme()))
        else {
            let without_password = hub.endpoint.rsplit('@').next().unwrap_or_default();
            let reason = "it must look like https://huggingface.co";
            return Err(Error::invalid("HF_ENDPOINT", without_password, reason));
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        // Shards download faster with a connection each than over one shared HTTP/2 connection.
        let http = (reqwest::Client::builder().http1_only())
            .user_agent(concat!("shardstore/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(hub.timeout)
            .read_timeout(hub.timeout)
            .build();
        Ok(Self {
            http: http.map_err(std::io::Error::other).at("set up", "the HTTP client")?,
            runtime: runtime.at("start", "the download threads")?,
            endpoint,
            token: hub.find_token()?.map(|it| it.secret().map(str::to_owned)).transpose()?,
            repo: job.repo.into(),
            revision: job.revision.into(),
            observer: job.observer.clone(),
            is_stopped: AtomicBool::new(false),
        })
    }

    /// The address of `/api/models/{repo}/{route}/{revision}`.
    pub fn api_url(&self, route: &str, revision: &str) -> Url {
        self.url(["api", "models"].into_iter().chain(self.repo.split('/')).chain([route, revision]))
    }

    pub fn file_url(&self, commit: &str, path: &str) -> Url {
        self.url(self.repo.split('/').chain(["resolve", commit]).chain(path.split('/')))
    }

    fn url<'a>(&self, parts: impl Iterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(parts);
        url
    }

    /// Runs `work` on this thread until it ends, or the import does.
    pub fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped = async {
            while !self.is_stopped.load(Ordering::Relaxed) && !self.observer.is_cancelled() {
                tokio::time::sleep(CANCEL_POLL).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = stopped => Err(Error::cancelled()),
                outcome = work => outcome,
            }
        })
    }

    /// Ends every call of [`Self::run`].
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// Makes a request whose answer fits in memory, with retries.
    pub fn page(&self, method: Method, url: &Url, what: &str) -> Result<Page> {
        let attempt = async || -> Result<Page, Fault> {
            let mut response = self.send(method.clone(), url, None, what).await?;
            let mut body = Vec::new();
            while let Some(bytes) = response.chunk().await? {
                body.extend_from_slice(&bytes);
                if body.len() > MAX_PAGE_LEN {
                    return Err(Error::bad_answer(what, "it is too long").into());
                }
            }
            Ok(Page { url: response.url().clone(), headers: response.headers().clone(), body })
        };
        self.run(async {
            let mut backoff = Backoff::default();
            loop {
                match attempt().await {
                    Ok(page) => return Ok(page),
                    Err(fault) => self.pause(fault, &mut backoff, what).await?,
                }
            }
        })
    }

    /// Waits until another attempt is due, or fails if none is.
    pub async fn pause(&self, fault: Fault, backoff: &mut Backoff, what: &str) -> Result<()> {
        let (detail, wait) = match fault {
            Fault::Passing { detail, wait } => (detail, wait),
            Fault::Final(error) => return Err(error),
        };
        let Some(pause) = backoff.next(wait) else {
            return Err(Error::Unavailable { hub: self.hub(), what: what.into(), detail });
        };
        if let seconds @ 1.. = pause.as_secs() {
            let why = format!("{seconds} s to ask for {what} again: {detail}");
            self.observer.notice(&Notice::Waiting(why));
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// Makes one attempt, for a range of bytes or for all. Redirects are followed here, so that the
    /// token is sent only to the Hub itself.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        range: Option<Range<u64>>,
        what: &str,
    ) -> Result<Response, Fault> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            if url.scheme() != "https" && url.scheme() != self.endpoint.scheme() {
                return Err(Error::bad_answer(what, "it leads to an address without TLS").into());
            }
            let is_hub = url.origin() == self.endpoint.origin();
            let mut request = self.http.request(method.clone(), url.clone());
            if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
                request = request.bearer_auth(token);
            }
            if let Some(Range { start, end }) = &range {
                request = request.header(RANGE, format!("bytes={start}-{}", end - 1));
            }
            let response = request.send().await?;
            let (status, headers) = (response.status(), response.headers());
            // For HEAD, a redirect to storage already has all the headers that we need.
            let is_described = method == Method::HEAD && headers.contains_key("x-linked-etag");
            if status.is_success() || (status.is_redirection() && is_described) {
                return Ok(response);
            }
            let target = text(headers, LOCATION.as_str()).and_then(|it| url.join(it).ok());
            url = (target.filter(|_| status.is_redirection()))
                .ok_or_else(|| self.refusal(status, headers, is_hub, what))?;
        }
        Err(Error::bad_answer(what, "its redirects do not end").into())
    }

    fn refusal(&self, status: StatusCode, headers: &HeaderMap, is_hub: bool, what: &str) -> Fault {
        let mut detail = match text(headers, wire::ERROR_MESSAGE) {
            Some(message) => format!("{message} ({status})"),
            None => status.to_string(),
        };
        if let Some(token) = &self.token {
            detail = detail.replace(token, "***");
        }
        let (hub, repo, what) = (self.hub(), self.repo.clone(), what.to_owned());
        Fault::Final(match (status.as_u16(), text(headers, wire::ERROR_CODE)) {
            (408 | 429 | 500.., _) => return Fault::Passing { detail, wait: asked_wait(headers) },
            // A signed address may have expired, and the Hub will give a new one.
            (401 | 403, _) if !is_hub => return Fault::passing(detail),
            (_, Some("GatedRepo")) => Error::Gated { repo, detail },
            (_, Some("RepoNotFound")) => Error::UnknownRepo { hub, repo },
            (_, Some("RevisionNotFound")) => {
                Error::UnknownRevision { repo, revision: self.revision.clone() }
            }
            (401 | 403, _) => Error::AccessDenied { hub, what, detail },
            _ => Error::Unavailable { hub, what, detail },
        })
    }

    fn hub(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
