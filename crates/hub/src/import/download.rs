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

/// How often a file is fetched from its start before a wrong hash is taken to be the server's.
const WHOLE_ATTEMPTS: usize = 3;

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
            if let Err(fault) = self.receive().await {
                if self.furthest > before {
                    backoff = Backoff::default();
                }
                self.client.pause(fault, &mut backoff, path).await?;
            }
        }
        compare(path, &std::mem::replace(&mut self.hasher, digest.hasher(*size)).finish(), digest)
    }

    async fn receive(&mut self) -> Result<(), Fault> {
        let RemoteFile { path, size, .. } = self.file;
        let mut response = self.client.send(Method::GET, &self.url, self.len, path).await?;
        match first_byte(&response) {
            Some(start) if start == self.len => {}
            Some(0) => self.start_over()?,
            _ => {
                self.start_over()?;
                return Err(Fault::passing("it sent another range than was asked for"));
            }
        }
        let wrong_size = |found: String| {
            let detail = format!("it has {found} bytes, not {size}");
            Err(Error::Mismatch { path: path.clone(), detail }.into())
        };
        let whole_len = response.content_length().filter(|_| response.status() == StatusCode::OK);
        if let Some(len) = whole_len.filter(|len| len != size) {
            return wrong_size(len.to_string());
        }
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
        if self.len < *size { Err(Fault::passing("the stream ended early")) } else { Ok(()) }
    }

    fn start_over(&mut self) -> Result<()> {
        (self.len, self.hasher) = (0, self.file.digest.hasher(self.file.size));
        self.out.rewind().and_then(|()| self.out.get_ref().set_len(0)).at("write", self.location)
    }
}

/// Where in the file the body begins. A server may ignore the range and send all.
fn first_byte(response: &Response) -> Option<u64> {
    if response.status() != StatusCode::PARTIAL_CONTENT {
        return Some(0);
    }
    let range = text(response.headers(), CONTENT_RANGE.as_str())?.strip_prefix("bytes ")?;
    range.split_once('-')?.0.parse().ok()
}
