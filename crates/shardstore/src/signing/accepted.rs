//! Checks files against a signature that has already been verified with a key.
//!
//! The files' bytes are always hashed. Digests and ids in the store prove nothing here, since
//! anyone who can write to the store can change them.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;
use shardstore_folder::{CHECKOUT_MARKER, STAGING_DIR};

use super::statement::Statement;
use crate::error::IoContext;
use crate::files::{if_found, read_up_to};
use crate::parallel::{Workers, fan_out};
use crate::placing::{Found, Switch, Target};
use crate::{Error, Result, Snapshot};

/// Few files are read at once, because each file from a bucket has its own requests under way.
pub(super) const STORED_FILES_AT_ONCE: usize = 4;

/// The result of a successful signature check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SignatureCheck {
    /// The fingerprint of its key.
    pub key: String,
    /// Whether it is the revision's own `model.sig`, and not a bundle beside the revision.
    pub in_revision: bool,
    /// How many files were hashed, and matched.
    pub files: usize,
    /// The files that the signer left out, and that were therefore not checked.
    pub not_covered: Vec<String>,
}

/// A statement that the wanted key has signed, and whose paths are the revision's.
pub(crate) struct Accepted {
    pub(super) statement: Statement,
    pub(super) key: String,
    pub(super) in_revision: bool,
    /// The revision, as errors name it.
    pub(super) revision: String,
    pub(super) workers: Workers,
}

/// A file on disk, which may not have its final name yet.
struct OnDisk {
    location: PathBuf,
    size: u64,
}

impl Accepted {
    pub(super) fn check_stored(&self, snapshot: &Snapshot) -> Result<SignatureCheck> {
        let files = snapshot.revision().files().iter().map(|file| (file.path.as_str(), file.size));
        self.check(&self.revision, files.collect(), STORED_FILES_AT_ONCE, |path, out| {
            snapshot.read_file(path, .., out)
        })
    }

    /// The folder must hold every signed file, and no other.
    pub(super) fn check_folder(&self, folder: &Path) -> Result<SignatureCheck> {
        let (name, files) = (folder.display().to_string(), files_in(folder)?);
        let paths = files.keys().map(String::as_str);
        self.statement.check_paths(paths).map_err(|reason| self.refusal(&name, reason))?;
        self.check_on_disk(&name, &files)
    }

    /// Fails if a checkout would leave a file in its folder that is not signed. Loaders act on
    /// whatever they find there, such as an `adapter_config.json`.
    pub fn refuse_strangers<'a>(
        &self,
        target: &Target,
        leaving: impl IntoIterator<Item = &'a Found>,
    ) -> Result<()> {
        self.staying(target, leaving).map(drop)
    }

    /// Checks the folder as `switch` would leave it. If that fails, nothing stays staged.
    pub fn admit(&self, target: &Target, switch: &Switch) -> Result<SignatureCheck> {
        let leaving = switch.outgoing.iter().chain(&switch.set_aside).copied();
        let checked = self.staying(target, leaving).and_then(|mut files| {
            for &file in &switch.incoming {
                let staged = OnDisk { location: target.staged(file), size: file.size };
                files.insert(file.path.to_owned(), staged);
            }
            self.check_on_disk(&self.revision, &files)
        });
        if let Err(Error::BadSignature { .. }) = checked {
            target.clear_staging()?;
        }
        checked
    }

    fn staying<'a>(
        &self,
        target: &Target,
        leaving: impl IntoIterator<Item = &'a Found>,
    ) -> Result<BTreeMap<String, OnDisk>> {
        let leaving: HashSet<&Path> = leaving.into_iter().map(|it| it.location.as_path()).collect();
        let mut files = files_in(target.folder())?;
        files
            .retain(|path, it| !leaving.contains(it.location.as_path()) && path != CHECKOUT_MARKER);
        for path in files.keys() {
            let refuse = |reason| self.refusal(&target.folder().display().to_string(), reason);
            self.statement.allows(path).map_err(refuse)?;
        }
        Ok(files)
    }

    fn check_on_disk(
        &self,
        name: &str,
        files: &BTreeMap<String, OnDisk>,
    ) -> Result<SignatureCheck> {
        let sizes = files.iter().map(|(path, file)| (path.as_str(), file.size));
        self.check(name, sizes.collect(), usize::MAX, |path, out| {
            let location = &files[path].location;
            // Opening a pipe would wait for ever.
            if !location.is_file() {
                return Err(self.refusal(name, format!("{path} is not a regular file")));
            }
            let (file, mut offset) = (File::open(location).at("read", location)?, 0);
            loop {
                self.workers.go_on()?;
                let bytes = read_up_to(&file, offset, 1 << 20).at("read", location)?;
                if bytes.is_empty() {
                    return Ok(());
                }
                out.write_all(&bytes).at("hash", location)?;
                offset += bytes.len() as u64;
                self.workers.observer().advance(bytes.len() as u64);
            }
        })
    }

    fn check(
        &self,
        name: &str,
        files: Vec<(&str, u64)>,
        most_at_once: usize,
        read: impl Fn(&str, &mut dyn Write) -> Result<()> + Sync,
    ) -> Result<SignatureCheck> {
        let (covered, others): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(path, _)| self.statement.covers(path));
        let total = covered.iter().map(|(_, size)| size).sum();
        self.workers.observer().begin("checking the signature", total);
        fan_out(self.workers.threads().min(most_at_once), &covered, |(path, _)| {
            match self.statement.matches(path, |out| read(path, out))? {
                true => Ok(()),
                false => Err(self.refusal(name, format!("{path} is not the file that was signed"))),
            }
        })?;
        let others = others.into_iter().map(|(path, _)| path.to_owned());
        Ok(SignatureCheck {
            key: self.key.clone(),
            in_revision: self.in_revision,
            files: covered.len(),
            not_covered: others.filter(|path| path != super::SIGNATURE_FILE).collect(),
        })
    }

    fn refusal(&self, subject: &str, reason: String) -> Error {
        Error::BadSignature { subject: subject.to_owned(), key: self.key.clone(), reason }
    }
}

/// Everything below `folder` but git's and a checkout's own folders. A link counts as a file.
fn files_in(folder: &Path) -> Result<BTreeMap<String, OnDisk>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![(String::new(), folder.to_owned())]);
    while let Some((prefix, folder)) = folders.pop() {
        for entry in if_found(fs::read_dir(&folder)).at("list", &folder)?.into_iter().flatten() {
            let entry = entry.at("list", &folder)?;
            let (location, name) = (entry.path(), entry.file_name());
            // A name that is not UTF-8 gets a NUL, so that it cannot match a signed path.
            let name = name.to_str().map_or(format!("{}\0", name.display()), str::to_owned);
            let (path, found) = (prefix.clone() + &name, entry.metadata().at("read", &location)?);
            if !found.is_dir() {
                files.insert(path, OnDisk { location, size: found.len() });
            } else if path != STAGING_DIR && path != ".git" {
                folders.push((path + "/", location));
            }
        }
    }
    Ok(files)
}
