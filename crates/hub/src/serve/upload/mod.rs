//! Makes revisions from what the Hub's clients upload.
//!
//! A client first asks how to send each file. It then sends the large ones, by Xet or by LFS, to an
//! address that contains a secret *ticket*, and they wait outside the store. Its commit names those
//! by their SHA-256, and includes the small files directly. Only then is the store changed.

mod changes;
mod commit;
mod gitignore;
mod lfs;
mod refs;
mod refused;
mod staging;
mod xet;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use axum::body::Body;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use shardstore::{Error, HubHashes, Revision};

use self::gitignore::Ignored;
use self::refused::Refused;
use self::staging::Staging;
use super::refusal::{Answer, Refusal};
use super::request::{self, BodyReader};
use super::route::{TRANSFERS, Write};
use super::site::{Site, blocking};
use super::turns::Turns;
use super::view::short_ref;
use super::visit::Visit;
use super::{ServeOptions, View, api};

pub(super) struct Uploads {
    pub staging: Staging,
    /// A store has no empty models, so those that await their first upload are only known here.
    created: Mutex<VecDeque<String>>,
    turns: Turns,
    refused: Refused,
    /// The commits that are being stored, for which a server that stops waits.
    pub committing: AtomicUsize,
    public_url: Option<String>,
}

impl Uploads {
    pub fn new(options: &ServeOptions) -> crate::Result<Self> {
        Ok(Self {
            staging: Staging::new(options.staging_dir.as_deref(), options.max_upload_bytes)?,
            created: Mutex::default(),
            turns: Turns::default(),
            refused: Refused::default(),
            committing: AtomicUsize::new(0),
            public_url: options.public_url.as_ref().map(|url| url.trim_end_matches('/').into()),
        })
    }

    pub fn is_empty_model(&self, model: &str) -> bool {
        self.created.lock().iter().any(|created| created == model)
    }
}

/// A request that bears a write token, on a server that takes uploads.
struct Writer<'a> {
    site: &'a Site,
    uploads: &'a Uploads,
    view: &'a View,
    author: &'a str,
    request: &'a Parts,
}

/// Answers a request that writes to a model. Without one, the request is to create a model.
pub(super) async fn answer(
    site: &Arc<Site>,
    view: &View,
    target: Option<(String, Write)>,
    request: &Parts,
    body: &mut Body,
) -> Answer {
    Writer::admit(site, view, request)?;
    let (site, view, request) = (site.clone(), view.clone(), request.clone());
    with_body(body, move |body| {
        let writer = Writer::admit(&site, &view, &request)?;
        let Some((model, write)) = target else { return refs::create(&writer, body.json()?) };
        writer.check_model(&model)?;
        match write {
            Write::AuthCheck => Ok(api::json(&json!({}))),
            Write::Preupload { revision } => writer.preupload(&model, &revision, body.json()?),
            Write::XetToken => Ok(xet::token(&writer.open_session(&model)?)),
            Write::LfsBatch => lfs::batch(&writer, &model, body.json()?),
            Write::Commit { revision } => commit::answer(&writer, &model, &revision, body),
            Write::Tag { revision } => refs::tag(&writer, &model, &revision, body.json()?),
            Write::Untag { tag } => refs::untag(&writer, &model, &tag),
            Write::Branch { name } => refs::branch(&name),
        }
    })
    .await
}

/// Takes bytes at `path`, which begins with a ticket. Clients send no token there.
pub(super) async fn transfer(
    site: &Arc<Site>,
    path: &str,
    method: &Method,
    body: &mut Body,
    visit: &mut Visit,
) -> Answer {
    let (ticket, rest) = path.split_once('/').unwrap_or_default();
    let session = site.uploads.as_ref().and_then(|uploads| uploads.staging.session(ticket));
    let session = session.ok_or_else(|| {
        Refusal::forbidden("this upload has expired or the server has restarted; begin it again")
    })?;
    visit.user = Some(session.author.clone());
    let (method, rest) = (method.clone(), rest.to_owned());
    with_body(body, move |body| match (method, &Vec::from_iter(rest.split('/'))[..]) {
        (Method::PUT, ["lfs", sha256]) => lfs::receive(&session, sha256, body),
        (Method::POST, ["v1", "xorbs", _, hash]) => xet::receive_xorb(&session, hash, body),
        (Method::POST, ["v1", "shards"] | ["shards"]) => xet::receive_shard(&session, body),
        // This also refuses Xet's query whether a chunk is known, which would leak information
        // about other models.
        _ => Err(Refusal::no_route()),
    })
    .await
}

async fn with_body(
    body: &mut Body,
    work: impl FnOnce(&mut BodyReader) -> Answer + Send + 'static,
) -> Answer {
    let mut reader = BodyReader::new(std::mem::take(body));
    let answer;
    (answer, *body) = blocking(move || Ok((work(&mut reader), reader.into_rest()))).await?;
    answer
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preupload {
    files: Vec<Announced>,
    git_ignore: Option<String>,
}

#[derive(Deserialize)]
struct Announced {
    path: String,
    size: u64,
}

impl<'a> Writer<'a> {
    fn admit(site: &'a Site, view: &'a View, request: &'a Parts) -> Result<Self, Refusal> {
        let uploads = site.uploads.as_ref().ok_or_else(|| {
            Refusal::forbidden(
                "this server is read-only; to accept uploads, start it with --allow-uploads",
            )
        })?;
        match view.access().name().filter(|_| view.access().may_write) {
            Some(author) => Ok(Self { site, uploads, view, author, request }),
            None if view.access().is_anonymous => Err(Refusal::unauthorized(request)),
            None => Err(Refusal::forbidden("this token may only read")),
        }
    }

    /// Fails unless this token may write to `model`. For a name outside its prefixes, the answer
    /// does not reveal whether the model exists.
    fn check_model(&self, model: &str) -> Result<(), Refusal> {
        let refusal = || Refusal::forbidden(format!("this token may not write to `{model}`"));
        if !self.view.access().covers(model) {
            return Err(refusal());
        }
        match self.view.check(model) {
            Err(Error::UnknownModel { .. }) if self.view.store().resolve(model).is_ok() => {
                Err(refusal())
            }
            Ok(()) | Err(Error::UnknownModel { .. }) => Ok(()),
            Err(other) => Err(Refusal::of_writing(other)),
        }
    }

    /// What a commit to the branch `revision` would build on.
    fn parent(&self, model: &str, revision: &str) -> Result<Option<Revision>, Refusal> {
        if short_ref(revision) != "main" || request::flag(self.request, "create_pr") {
            return Err(refs::no_branches());
        }
        match self.view.resolve(model, "main") {
            Ok(_) if self.view.tags(model)?.iter().any(|(tag, _)| tag == "main") => {
                let message = format!(
                    "a tag named `main` pins {model}, so an upload would not show; remove it with \
                     `shardstore untag {model} main`"
                );
                Err(Refusal::new(StatusCode::CONFLICT, message))
            }
            Ok(main) => Ok(Some(main)),
            Err(Error::UnknownModel { .. } | Error::UnknownRevision { .. }) => {
                let message = format!(
                    "{model} is a model of the upstream Hub, and an upload would hide its files; download its \
                     `main` through this server first, or use another name"
                );
                match self.is_upstreams(model) {
                    true => Err(Refusal::new(StatusCode::CONFLICT, message)),
                    false => Ok(None),
                }
            }
            Err(other) => Err(other.into()),
        }
    }

    /// Whether clients know `model`, which has no `main` here, as the upstream's.
    fn is_upstreams(&self, model: &str) -> bool {
        let is_shown = self.site.upstream.as_ref().is_some_and(|it| it.has_shown(model));
        (is_shown && !self.uploads.is_empty_model(model))
            || self.view.revisions(model).is_ok_and(|fetched| !fetched.is_empty())
    }

    /// Tells the client how to send each file. The hashes of existing files are withheld, because
    /// the client would then skip those files, and an upload could not repair damage.
    fn preupload(&self, model: &str, revision: &str, asked: Preupload) -> Answer {
        if !model.contains('/') {
            let message = "Hub clients can only upload to a name of two parts, like `org/name`";
            return Err(Refusal::bad_request(message));
        }
        self.uploads.refused.forget(self, model);
        let ignored = match (asked.git_ignore, self.parent(model, revision)?) {
            (None, Some(parent)) => Ignored::by_revision(self.site, &parent)?,
            (given, _) => Ignored::by(&given.unwrap_or_default()),
        };
        let (mut files, mut total) = (Vec::new(), 0u64);
        for Announced { path, size } in asked.files {
            let mode = if HubHashes::is_large(&path, size) { "lfs" } else { "regular" };
            let is_ignored = path.len() <= changes::MAX_PATH_LEN && ignored.has(&path);
            if !is_ignored {
                changes::check_path(&path)?;
                total = total.saturating_add(size);
            }
            files.push(json!({ "path": path, "uploadMode": mode, "shouldIgnore": is_ignored }));
        }
        self.uploads.staging.check_size(total)?;
        Ok(api::json(&json!({ "files": files })))
    }

    /// Gives the address to which the bytes of a new upload go.
    fn open_session(&self, model: &str) -> Result<String, Refusal> {
        let ticket = self.uploads.staging.open(self.author, model)?;
        Ok(format!("{}{TRANSFERS}{ticket}", self.address()))
    }

    /// The server's address as this client knows it.
    fn address(&self) -> String {
        let forwarded = |name| {
            let first = request::header(self.request, name).split(',').next();
            first.map(str::trim).filter(|value| !value.is_empty())
        };
        self.uploads.public_url.clone().unwrap_or_else(|| {
            let host = forwarded("x-forwarded-host").unwrap_or(request::header(self.request, HOST));
            format!("{}://{host}", forwarded("x-forwarded-proto").unwrap_or("http"))
        })
    }
}
