//! The hashes by which the Hugging Face Hub identifies a file: SHA-256, and git's blob id.
//!
//! A commit does not compute them, since neither can be spread over cores. The first reader that
//! needs them does, and keeps them in the machine's cache. They are not kept in the store, where no
//! id would cover them (invariant 13).

use std::io::{self, Write};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::snapshot::Snapshot;
use crate::storage::Storage;
use crate::{FileEntry, Result, machine_cache};

const CACHE_FOLDER: &str = "hashes-1";
/// The Hub puts a file of this size or more in LFS, whatever its name.
const LARGE_LEN: u64 = 10_000_000;
/// The Hub puts files with these endings in LFS, whatever their size.
const LARGE_ENDINGS: [&str; 17] = [
    "safetensors",
    "gguf",
    "bin",
    "pt",
    "pth",
    "ckpt",
    "distcp",
    "onnx",
    "h5",
    "msgpack",
    "model",
    "npy",
    "npz",
    "pkl",
    "ot",
    "tflite",
    "zip",
];

/// A file's hashes as the Hugging Face Hub lists them, in hex.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HubHashes {
    /// The id of its blob in git. For a large file, that blob is an LFS pointer.
    pub blob_id: String,
    /// Its SHA-256, if it is a large file.
    pub sha256: Option<String>,
    /// The size of its LFS pointer, if it is a large file.
    pub pointer_size: Option<u64>,
}

impl HubHashes {
    /// Whether the Hub would keep such a file in LFS, and know it by its SHA-256.
    pub fn is_large(path: &str, size: u64) -> bool {
        let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
        size >= LARGE_LEN || (size > 0 && LARGE_ENDINGS.contains(&ending))
    }

    /// The hashes of a file of `size` bytes that has this [`FileEntry::source_digest`].
    pub fn of_digest(digest: &str, size: u64) -> Option<Self> {
        let (kind, hex) = digest.split_once(':')?;
        match (kind, hex::decode(hex).ok()?) {
            ("sha256", hash) if hash.len() == 32 => Some(Self::of_large(&hash, size)),
            ("git-sha1", hash) if hash.len() == 20 => Some(Self::of_small(&hash)),
            _ => None,
        }
    }

    /// The file's etag, which is also its name among the blobs of a Hub cache.
    pub fn etag(&self) -> &str {
        self.sha256.as_deref().unwrap_or(&self.blob_id)
    }

    fn of_small(blob_id: &[u8]) -> Self {
        Self { blob_id: hex::encode(blob_id), sha256: None, pointer_size: None }
    }

    fn of_large(sha256: &[u8], size: u64) -> Self {
        let sha256 = hex::encode(sha256);
        let pointer = format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"
        );
        let pointer_size = pointer.len() as u64;
        let blob_id = hex::encode(blob_hasher(pointer_size).chain_update(pointer).finalize());
        Self { blob_id, sha256: Some(sha256), pointer_size: Some(pointer_size) }
    }
}

impl Snapshot {
    /// The hashes under which a Hub would serve the file at `path`. Unless an import or an upload
    /// recorded them, the first call on each machine reads the file.
    pub fn hub_hashes(&self, path: &str) -> Result<HubHashes> {
        let file = self.revision().file(path)?;
        recorded(file).map_or_else(|| Ok(self.hashes(file)?.as_on_hub(file)), Ok)
    }

    /// Like [`Self::sha256`], but cached, so only the first call on each machine reads the file.
    /// The result is always computed from the file's bytes, and never taken from what a revision
    /// claims.
    pub fn kept_sha256(&self, path: &str) -> Result<String> {
        Ok(hex::encode(self.hashes(self.revision().file(path)?)?.sha256))
    }

    fn hashes(&self, file: &FileEntry) -> Result<Hashes> {
        let storage = self.reader().storage();
        if let Some(kept) = Hashes::kept(storage, file) {
            return Ok(kept);
        }
        let blob = (file.size < LARGE_LEN).then(|| blob_hasher(file.size));
        let mut hashing = Hashing { sha256: Sha256::new(), blob };
        self.read_file(&file.path, .., &mut hashing)?;
        let hashes = Hashes {
            sha256: hashing.sha256.finalize().into(),
            blob_id: hashing.blob.map(|blob| blob.finalize().to_vec()).unwrap_or_default(),
        };
        let bytes = [&hashes.sha256[..], &hashes.blob_id].concat();
        machine_cache::keep(storage, CACHE_FOLDER, &cache_name(file), bytes);
        Ok(hashes)
    }
}

pub(crate) fn known_hub_hashes(storage: &Storage, file: &FileEntry) -> Option<HubHashes> {
    recorded(file).or_else(|| Some(Hashes::kept(storage, file)?.as_on_hub(file)))
}

fn recorded(file: &FileEntry) -> Option<HubHashes> {
    HubHashes::of_digest(file.source_digest.as_deref()?, file.size)
}

fn cache_name(file: &FileEntry) -> String {
    format!("{}-{}", file.content, file.size)
}

fn blob_hasher(size: u64) -> Sha1 {
    Sha1::new_with_prefix(format!("blob {size}\0"))
}

/// What one reading of a file gives.
struct Hashes {
    sha256: [u8; 32],
    /// Empty for a file that is too long for git.
    blob_id: Vec<u8>,
}

impl Hashes {
    fn kept(storage: &Storage, file: &FileEntry) -> Option<Self> {
        let bytes = machine_cache::kept(storage, CACHE_FOLDER, &cache_name(file))?;
        let (sha256, blob_id) = bytes.split_first_chunk()?;
        Some(Self { sha256: *sha256, blob_id: blob_id.to_vec() })
    }

    fn as_on_hub(&self, file: &FileEntry) -> HubHashes {
        match HubHashes::is_large(&file.path, file.size) {
            true => HubHashes::of_large(&self.sha256, file.size),
            false => HubHashes::of_small(&self.blob_id),
        }
    }
}

struct Hashing {
    sha256: Sha256,
    blob: Option<Sha1>,
}

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sha256.update(bytes);
        self.blob.iter_mut().for_each(|blob| blob.update(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
