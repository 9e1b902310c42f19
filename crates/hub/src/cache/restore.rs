//! Puts a revision into the cache, as if `huggingface_hub` had downloaded it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use shardstore::{FileEntry, Globs, Id, Observer, Revision, Snapshot, Store};

use super::names::Names;
use crate::digest::{Digest, Hasher};
use crate::error::IoContext;
use crate::import::compare;
use crate::{Error, HubSettings, Result};

/// In a repo's folder. No client looks there, so what a killed run leaves does no harm.
const STAGING: &str = ".shardstore-staging";

/// Which files to put into the cache.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ToCacheOptions {
    /// If not empty, take only the files that match.
    pub include: Globs,
    /// Leave out the files that match.
    pub exclude: Globs,
    /// Replace files of the snapshot that hold other bytes.
    pub force: bool,
}

/// Where a revision now lies in the cache.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ToCacheReport {
    /// The model's name.
    pub model: String,
    /// The revision.
    pub revision: Id,
    /// The name to give to `from_pretrained`.
    pub repo: String,
    /// The commit id by which clients know the revision.
    pub commit: String,
    /// The branches and tags that were pointed at it.
    pub refs: Vec<String>,
    /// The snapshot's folder.
    pub snapshot: PathBuf,
    /// The number of files asked for.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// How many of them were written; the cache had the others.
    pub written_files: usize,
    /// Their size.
    pub written_bytes: u64,
}

/// Makes the local Hub cache hold `revision`, so that `from_pretrained` finds it offline.
///
/// An imported revision is cached under its original repo and commit. Any other is cached under its
/// model's name, and the commit that a [`Server`](crate::Server) would give it. Files that are
/// already cached are hashed, and kept if they are correct. No link or ref is written until all
/// files are complete and durable.
pub fn checkout_to_cache(
    store: &Store,
    revision: &Revision,
    options: &ToCacheOptions,
    hub: &HubSettings,
    observer: Arc<dyn Observer>,
) -> Result<ToCacheReport> {
    let ToCacheOptions { include, exclude, force } = options;
    let files = Vec::from_iter(revision.files().iter().filter(|file| {
        (include.is_empty() || include.matches_path(&file.path))
            && !exclude.matches_path(&file.path)
    }));
    if files.is_empty() {
        let patterns = if include.is_empty() { exclude } else { include };
        return Err(Error::invalid("pattern", patterns, "it leaves no file to check out"));
    }
    let (root, names) = (super::root(hub)?, Names::of(revision)?);
    let repo = root.join(super::folder_name(&names.repo));
    let source = store.with_observer(observer.clone()).snapshot(revision)?;
    let folder = repo.join("snapshots").join(&names.commit);
    let _lock = lock(&root.join(".locks").join(super::folder_name(&names.repo)))?;
    let staging = Staging::new(&repo)?;

    let bytes = files.iter().map(|file| file.size).sum();
    let digests = files.iter().map(|file| digest_of(&source, file)).collect::<Result<Vec<_>>>()?;
    observer.begin("checking out", bytes);
    let (mut links, mut written) = (Vec::new(), Vec::new());
    for (&file, digest) in files.iter().zip(&digests) {
        let (entry, blob) = (folder.join(&file.path), repo.join("blobs").join(digest.etag()));
        refuse_linked_folders(&folder, &file.path)?;
        if holds(&entry, file, digest, &*observer)? {
            continue;
        }
        if entry.exists() && entry.canonicalize().ok() != blob.canonicalize().ok() && !force {
            return Err(Error::OtherFileCached { path: entry });
        }
        if !holds(&blob, file, digest, &*observer)? {
            staging.place(&blob, |at| write_blob(&source, file, digest, at))?;
            written.push(file.size);
        }
        let up = "../".repeat(2 + file.path.matches('/').count());
        links.push((file.path.as_str(), format!("{up}blobs/{}", digest.etag())));
    }
    staging.link(&folder, &links)?;

    let refs = names.refs(store, revision, &repo)?;
    for name in &refs {
        staging.place(&repo.join("refs").join(name), |at| {
            let mut out = File::create(at).at("write", at)?;
            out.write_all(names.commit.as_bytes()).and_then(|()| out.sync_all()).at("write", at)
        })?;
    }
    Ok(ToCacheReport {
        model: revision.model().into(),
        revision: revision.id(),
        repo: names.repo,
        commit: names.commit,
        refs,
        snapshot: folder,
        files: files.len(),
        bytes,
        written_files: written.len(),
        written_bytes: written.iter().sum(),
    })
}

/// The hash that names the file's blob.
fn digest_of(source: &Snapshot, file: &FileEntry) -> Result<Digest> {
    if let Some(recorded) = Digest::recorded(file) {
        return Ok(recorded);
    }
    let hashes = source.hub_hashes(&file.path)?;
    Ok(hashes.sha256.map_or(Digest::GitSha1(hashes.blob_id), Digest::Sha256))
}

fn holds(path: &Path, file: &FileEntry, digest: &Digest, observer: &dyn Observer) -> Result<bool> {
    let may_hold = path.metadata().is_ok_and(|found| found.is_file() && found.len() == file.size);
    Ok(may_hold && super::hash(path, file.size, digest, observer)? == *digest)
}

/// Writes a blob and checks it against `digest`, since every snapshot that names that hash will
/// share it.
fn write_blob(source: &Snapshot, file: &FileEntry, digest: &Digest, at: &Path) -> Result<()> {
    struct Hashing(File, Hasher);
    impl Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(bytes).inspect(|&len| self.1.update(&bytes[..len]))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut out = Hashing(File::create(at).at("write", at)?, digest.hasher(file.size));
    source.read_file(&file.path, .., &mut out)?;
    out.0.sync_all().at("write", at)?;
    compare(&file.path, &out.1.finish(), digest)
}

fn refuse_linked_folders(snapshot: &Path, path: &str) -> Result<()> {
    let mut folders = path.match_indices('/').map(|(end, _)| snapshot.join(&path[..end]));
    match folders.find(|folder| folder.is_symlink()) {
        Some(link) => Err(Error::invalid("folder", link.display(), "it is a link; remove it")),
        None => Ok(()),
    }
}

/// Keeps two checkouts out of one repo's staging folder, where the filesystem has locks.
fn lock(folder: &Path) -> Result<File> {
    let path = folder.join("shardstore.lock");
    fs::create_dir_all(folder).at("create", folder)?;
    let file = File::create(&path).at("create", &path)?;
    _ = file.lock();
    Ok(file)
}

/// Where things are made before they get their names.
struct Staging(PathBuf);

impl Staging {
    fn new(repo: &Path) -> Result<Self> {
        let (folder, snapshots) = (repo.join(STAGING), repo.join("snapshots"));
        _ = fs::remove_dir_all(&folder);
        // `huggingface_hub` reports a repo without this folder as corrupted.
        fs::create_dir_all(&snapshots).at("create", &snapshots)?;
        fs::create_dir(&folder).at("create", &folder)?;
        Ok(Self(folder))
    }

    fn place(&self, path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (staged, parent) = (self.0.join("next"), path.parent().unwrap_or(path));
        make(&staged)?;
        fs::create_dir_all(parent).at("create", parent)?;
        fs::rename(&staged, path).at("write", path)?;
        File::open(parent).and_then(|folder| folder.sync_all()).at("write", parent)
    }

    /// A new snapshot appears with all its links at once.
    fn link(&self, snapshot: &Path, links: &[(&str, String)]) -> Result<()> {
        if snapshot.exists() {
            return links.iter().try_for_each(|(path, blob)| {
                self.place(&snapshot.join(path), |at| symlink(blob, at).at("link", at))
            });
        }
        self.place(snapshot, |folder| {
            links.iter().try_for_each(|(path, blob)| {
                let link = folder.join(path);
                let made = fs::create_dir_all(link.parent().unwrap_or(folder));
                made.and_then(|()| symlink(blob, &link)).at("link", &link)
            })
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}
