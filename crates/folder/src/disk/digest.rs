//! The two hashes by which the Hub knows a file.

use sha1::Sha1;
use sha2::{Digest, Sha256};

pub(super) enum HubHasher {
    Lfs(Sha256),
    GitBlob(Sha1),
}

impl HubHasher {
    /// The hasher that would give `etag` for a file of `size` bytes, if the etag is a hash.
    pub fn for_etag(etag: &str, size: u64) -> Option<Self> {
        match etag.len() {
            _ if !etag.bytes().all(|byte| byte.is_ascii_hexdigit()) => None,
            64 => Some(Self::Lfs(Sha256::new())),
            40 => Some(Self::GitBlob(Sha1::new_with_prefix(format!("blob {size}\0")))),
            _ => None,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Lfs(hasher) => hasher.update(bytes),
            Self::GitBlob(hasher) => hasher.update(bytes),
        }
    }

    pub fn into_hex(self) -> String {
        let digest = match self {
            Self::Lfs(hasher) => hasher.finalize().to_vec(),
            Self::GitBlob(hasher) => hasher.finalize().to_vec(),
        };
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
