//! Sends a file, a window at a time.
//!
//! A window is decoded only when the client has received all but the previous one. So a stalled
//! client holds two windows and no thread, and one that has disconnected holds nothing.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE,
};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use shardstore::{Error, Revision, Snapshot};
use tokio::sync::mpsc;

use super::hashing::Patience;
use super::range::{self, Wanted};
use super::refusal::{Answer, Refusal};
use super::repo::{Files, Repo};
use super::site::{Site, blocking};
use crate::wire::REPO_COMMIT;

/// The first window is short, because the status line waits for it.
const FIRST_WINDOW: u64 = 1 << 20;
/// The chunk at each edge is decoded twice, which a longer window makes rarer.
const WINDOW: u64 = 4 << 20;

type Window = Result<Vec<Bytes>, Refusal>;

pub(super) async fn answer(site: &Arc<Site>, repo: Repo, path: String, request: &Parts) -> Answer {
    // A range request, such as for a file's header, should not make us hash the whole file.
    let is_part = request.headers.contains_key(RANGE) && !request.headers.contains_key(IF_RANGE);
    let patience = if is_part { Patience::None } else { Patience::Brief };
    let entry = repo.entries(site, |other| other == path, patience).await?.pop();
    let entry = entry.ok_or_else(|| repo.no_entry(&path))?;
    let size = entry.size.unwrap_or_default();
    let etag = format!("\"{}\"", entry.lfs.map_or(entry.oid, |large| large.oid));
    let is_current = request.headers.get(IF_RANGE).is_none_or(|known| *known == *etag);
    let asked = request.headers.get(RANGE).filter(|_| is_current);
    let head = Response::builder()
        .header(REPO_COMMIT, &repo.commit)
        .header(ETAG, etag)
        .header(ACCEPT_RANGES, "bytes")
        .header(CONTENT_TYPE, "application/octet-stream");
    let wanted = asked.map(|asked| range::parse(asked.to_str().unwrap_or_default(), size));
    let (head, range) = match wanted.unwrap_or(Wanted::Whole) {
        Wanted::Whole => (head, 0..size),
        Wanted::Part(part) => {
            let sent = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            (head.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, sent), part)
        }
        Wanted::Unsatisfiable => return Err(Refusal::bad_range(size)),
    };
    let head = head.header(CONTENT_LENGTH, range.end - range.start);
    let has_body = request.method != Method::HEAD && !range.is_empty();
    let body = match repo.files {
        Files::Stored(revision) if has_body => body(site.clone(), revision, path, range).await?,
        Files::Upstream(fetch) if has_body => {
            body(site.clone(), fetch.stored(site, request).await?, path, range).await?
        }
        Files::Upstream(fetch) => fetch.begin(site).map(|_| Body::empty())?,
        Files::Stored(_) | Files::None => Body::empty(),
    };
    Ok(head.body(body).expect("these headers are ASCII"))
}

/// A failure in the first window is an error status. A later one cuts the connection short of
/// its `Content-Length`.
async fn body(
    site: Arc<Site>,
    revision: Revision,
    path: String,
    range: Range<u64>,
) -> Result<Body, Refusal> {
    let (sender, mut windows) = mpsc::channel(1);
    tokio::spawn(read_windows(site, revision, path, range, sender));
    let first = windows.recv().await.ok_or(Error::Cancelled)??;
    let later = stream::poll_fn(move |context| windows.poll_recv(context));
    let pieces = stream::iter([Ok(first)]).chain(later).flat_map(|window| {
        stream::iter(match window {
            Ok(pieces) => pieces.into_iter().map(Ok).collect(),
            Err(_) => vec![Err(io::Error::other("the store cannot give the rest"))],
        })
    });
    Ok(Body::from_stream(pieces))
}

async fn read_windows(
    site: Arc<Site>,
    revision: Revision,
    path: String,
    mut left: Range<u64>,
    windows: mpsc::Sender<Window>,
) {
    let (mut snapshot, mut len) = (None::<Arc<Snapshot>>, FIRST_WINDOW);
    while !left.is_empty()
        && let Ok(slot) = windows.reserve().await
        && let Ok(_turn) = site.reads.acquire().await
    {
        let window = left.start..left.end.min(left.start + len);
        (left.start, len) = (window.end, WINDOW);
        let (opener, revision, path) = (site.clone(), revision.clone(), path.clone());
        let open = snapshot.take();
        let read = blocking(move || {
            let snapshot = open.map_or_else(|| opener.snapshot(&revision), Ok)?;
            let mut pieces = Pieces::default();
            snapshot.read_file(&path, window, &mut pieces)?;
            Ok((snapshot, pieces.0))
        });
        match read.await {
            Ok((open, pieces)) => {
                snapshot = Some(open);
                slot.send(Ok(pieces));
            }
            Err(refusal) => return slot.send(Err(site.report(refusal))),
        }
    }
}

/// Keeps each write apart, so that memory is freed as the pieces are sent.
#[derive(Default)]
struct Pieces(Vec<Bytes>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.push(Bytes::copy_from_slice(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
