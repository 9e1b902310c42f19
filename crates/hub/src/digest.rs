//! The hashes by which a Hub knows a file.

use std::fmt;
use std::io::{self, Write};

use sha1::Sha1;
use sha2::{Digest as _, Sha256};
use shardstore::{FileEntry, Id};

/// Marks an etag as a content id. Clients take any bare 64 hex digits for a SHA-256.
const CONTENT_PREFIX: &str = "shardstore-";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Digest {
    /// Of a large file.
    Sha256(String),
    /// Of a git blob: its length, then its bytes.
    GitSha1(String),
    GitSha256(String),
    /// A store's own content id, which can be checked only by storing the file.
    Content(Id),
}

impl Digest {
    pub fn from_etag(etag: &str) -> Option<Self> {
        let etag = etag.trim_start_matches("W/").trim_matches('"').to_ascii_lowercase();
        match etag.strip_prefix(CONTENT_PREFIX) {
            Some(id) => id.parse().ok().map(Self::Content),
            None if is_hex(&etag, 64) => Some(Self::Sha256(etag)),
            None => is_hex(&etag, 40).then_some(Self::GitSha1(etag)),
        }
    }

    /// Reads the id of a file that is kept in git itself.
    pub fn from_blob_id(oid: &str) -> Option<Self> {
        match Self::from_etag(oid)? {
            Self::Sha256(hex) => Some(Self::GitSha256(hex)),
            other => Some(other),
        }
    }

    /// What an import recorded for `file`.
    pub fn recorded(file: &FileEntry) -> Option<Self> {
        let (kind, hex) = file.source_digest.as_deref()?.split_once(':')?;
        match kind {
            "sha256" if is_hex(hex, 64) => Some(Self::Sha256(hex.into())),
            "git-sha1" if is_hex(hex, 40) => Some(Self::GitSha1(hex.into())),
            "git-sha256" if is_hex(hex, 64) => Some(Self::GitSha256(hex.into())),
            _ => None,
        }
    }

    pub fn to_record(&self) -> Option<String> {
        (!matches!(self, Self::Content(_))).then(|| self.to_string())
    }

    pub fn etag(&self) -> String {
        match self {
            Self::Sha256(hex) | Self::GitSha1(hex) | Self::GitSha256(hex) => hex.clone(),
            Self::Content(id) => format!("{CONTENT_PREFIX}{id}"),
        }
    }

    /// Makes a digest of this kind from the `size` bytes that are written to it.
    pub fn hasher(&self, size: u64) -> Hasher {
        let blob = format!("blob {size}\0");
        match self {
            Self::Sha256(_) => Hasher::Sha256(Sha256::new()),
            Self::GitSha1(_) => Hasher::GitSha1(Sha1::new_with_prefix(blob)),
            Self::GitSha256(_) => Hasher::GitSha256(Sha256::new_with_prefix(blob)),
            Self::Content(id) => Hasher::Deferred(*id),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(hex) => write!(f, "sha256:{hex}"),
            Self::GitSha1(hex) => write!(f, "git-sha1:{hex}"),
            Self::GitSha256(hex) => write!(f, "git-sha256:{hex}"),
            Self::Content(id) => write!(f, "content:{id}"),
        }
    }
}

pub(crate) enum Hasher {
    Sha256(Sha256),
    GitSha1(Sha1),
    GitSha256(Sha256),
    /// Passes a content id through, to be compared once the file is in a draft.
    Deferred(Id),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) | Self::GitSha256(hasher) => hasher.update(bytes),
            Self::GitSha1(hasher) => hasher.update(bytes),
            Self::Deferred(_) => {}
        }
    }

    pub fn finish(self) -> Digest {
        match self {
            Self::Sha256(hasher) => Digest::Sha256(hex::encode(hasher.finalize())),
            Self::GitSha1(hasher) => Digest::GitSha1(hex::encode(hasher.finalize())),
            Self::GitSha256(hasher) => Digest::GitSha256(hex::encode(hasher.finalize())),
            Self::Deferred(id) => Digest::Content(id),
        }
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_agree_with_git_and_sha256sum() {
        let git = "ce013625030ba8dba906f756967f9e9ca394464a";
        let plain = "W/\"5891B5B522D5DF086D0FF0B110FBD9D21BB4FC7163AF34D08286A2E846F6BE03\"";
        for etag in [git, plain] {
            let expected = Digest::from_etag(etag).unwrap();
            let mut hasher = expected.hasher(6);
            hasher.update(b"hello\n");
            assert_eq!(hasher.finish(), expected);
        }
        assert_eq!(Digest::from_etag(&"*".repeat(64)), None);
    }
}
