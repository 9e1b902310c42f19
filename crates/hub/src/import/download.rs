//! Downloads one file, picking up where a broken stream left off.

use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use reqwest::header::CONTENT_RANGE;
use reqwest::{Method, Response, StatusCode};
use tempfile::{NamedTempFile, TempPath};
use url::Url;

use super::client::{Client, text};
use super::compare;
use super::listing::RemoteFile;
use super::retry::{Backoff, Fault};
use crate::digest::Hasher;
use crate::error::IoContext;
use crate::{Error, Result};

/// After this many complete downloads with a wrong hash, the fault is taken to be the server's.
const WHOLE_ATTEMPTS: usize = 3;
/// The most that one request asks for. The Hub refuses to send more than 50 GB in one answer.
const LONGEST_RANGE: u64 = 4 << 30;

/// Gives a file in `folder` whose size and hash are the listed ones. It is deleted when dropped.
pub(super) fn download(
    client: &Client,
    commit: &str,
    file: &RemoteFile,
    folder: &Path,
) -> Result<TempPath> {
    let (out, location) = NamedTempFile::new_in(folder).at("write in", folder)?.into_parts();
    let mut transfer = Transfer {
        client,
        file,
        url: client.file_url(commit, &file.path),
        out: BufWriter::with_capacity(1 << 20, out),
        location: &location,
        hasher: file.digest.hasher(file.size),
        len: 0,
        furthest: 0,
    };
    let mut outcome = client.run(transfer.complete());
    for _ in 1..WHOLE_ATTEMPTS {
        if let Err(Error::Mismatch { .. }) = outcome {
            transfer.start_over()?;
            outcome = client.run(transfer.complete());
        }
    }
    outcome?;
    transfer.out.flush().at("write", &location)?;
    Ok(location)
}

struct Transfer<'a> {
    client: &'a Client,
    file: &'a RemoteFile,
    url: Url,
    out: BufWriter<std::fs::File>,
    location: &'a Path,
    hasher: Hasher,
    len: u64,
    /// The most that `len` has been. Only bytes beyond it are progress.
    furthest: u64,
}

impl Transfer<'_> {
    async fn complete(&mut self) -> Result<()> {
        let RemoteFile { path, size, digest } = self.file;
        let mut backoff = Backoff::default();
        while self.len < *size {
            let before = self.furthest;
            let outcome = self.receive().await;
            if self.furthest > before {
                backoff = Backoff::default();
            }
            if let Err(fault) = outcome {
                self.client.pause(fault, &mut backoff, path).await?;
            }
        }
        compare(path, &std::mem::replace(&mut self.hasher, digest.hasher(*size)).finish(), digest)
    }

    async fn receive(&mut self) -> Result<(), Fault> {
        let RemoteFile { path, size, .. } = self.file;
        let asked = self.len..self.len.saturating_add(LONGEST_RANGE).min(*size);
        let mut response = self.client.send(Method::GET, &self.url, Some(asked), path).await?;
        let sent = Sent::of(&response).filter(|sent| sent.start == self.len || sent.start == 0);
        if sent.as_ref().is_none_or(|sent| sent.start != self.len) {
            self.start_over()?;
        }
        let sent =
            sent.ok_or_else(|| Fault::passing("it sent another range than was asked for"))?;
        let wrong_size = |found: String| {
            let detail = format!("it has {found} bytes, not {size}");
            Err(Error::Mismatch { path: path.clone(), detail }.into())
        };
        if let Some(len) = sent.file_len.filter(|len| len != size) {
            return wrong_size(len.to_string());
        }
        let before = self.furthest;
        while let Some(bytes) = response.chunk().await? {
            self.len += bytes.len() as u64;
            if self.len > *size {
                return wrong_size(format!("at least {}", self.len));
            }
            self.out.write_all(&bytes).at("write", self.location)?;
            self.hasher.update(&bytes);
            self.client.observer.advance(self.len.saturating_sub(self.furthest));
            self.furthest = self.furthest.max(self.len);
        }
        // A server that keeps sending the same bytes must run out of attempts.
        let has_advanced = self.len == *size || self.furthest > before || sent.start > 0;
        match self.len >= sent.end.unwrap_or(*size) && has_advanced {
            true => Ok(()),
            false => Err(Fault::passing("the stream ended early")),
        }
    }

    fn start_over(&mut self) -> Result<()> {
        (self.len, self.hasher) = (0, self.file.digest.hasher(self.file.size));
        self.out.rewind().and_then(|()| self.out.get_ref().set_len(0)).at("write", self.location)
    }
}

/// Which bytes of the file an answer has. A server may send fewer than were asked for, or ignore the
/// range and send all.
struct Sent {
    start: u64,
    end: Option<u64>,
    file_len: Option<u64>,
}

impl Sent {
    fn of(response: &Response) -> Option<Self> {
        if response.status() != StatusCode::PARTIAL_CONTENT {
            return Some(Self { start: 0, end: None, file_len: response.content_length() });
        }
        let range = text(response.headers(), CONTENT_RANGE.as_str())?.strip_prefix("bytes ")?;
        let (range, file_len) = range.split_once('/')?;
        let (first, last) = range.split_once('-')?;
        let (start, end) = (first.parse().ok()?, last.parse::<u64>().ok()?.checked_add(1)?);
        (start < end).then(|| Self { start, end: Some(end), file_len: file_len.parse().ok() })
    }
}
