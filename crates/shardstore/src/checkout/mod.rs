//! Makes a folder hold the exact files of a revision.

pub(crate) mod compare;
mod plan;
mod staging;
mod switch;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::Serialize;
use shardstore_folder::STAGING_DIR;

use self::plan::Plan;
use self::staging::{Staging, set_executable};
use crate::error::IoContext;
use crate::files::{self, if_found};
use crate::lock::FileLock;
use crate::read::Reader;
use crate::{Error, FileEntry, Globs, Id, Result, Revision, Store, names};

/// Which files to check out, and what may make way for them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CheckoutOptions {
    /// If not empty, only the files that match.
    pub include: Globs,
    /// Not the files that match.
    pub exclude: Globs,
    /// Also replace or remove files in the way that no revision of the model holds.
    pub force: bool,
    /// Leave out the files that the store cannot give whole, and list them in the report.
    pub skip_damaged: bool,
}

/// What a checkout did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckoutReport {
    /// The model's name.
    pub model: String,
    /// The revision that the folder now holds.
    pub revision: Id,
    /// Whether anything in the folder had to change.
    pub changed: bool,
    /// The number of files asked for.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// How many of them were written; the others were already right.
    pub written_files: usize,
    /// The bytes that were written, not counting those that an interrupted run had left.
    pub written_bytes: u64,
    /// Paths that were removed and not replaced.
    pub removed: Vec<String>,
    /// With [`CheckoutOptions::skip_damaged`], the paths that were left out.
    pub damaged: Vec<String>,
}

impl Store {
    /// Makes `folder` hold the files of `revision`, each verified and durable.
    ///
    /// Files that are already right stay. A file is replaced or removed only if some revision of
    /// the model holds it at that path; any other that is in the way stops the checkout, and the
    /// rest are left alone. An interrupted checkout goes on where it stopped when it is run again.
    pub fn checkout(
        &self,
        revision: &Revision,
        folder: impl AsRef<Path>,
        options: &CheckoutOptions,
    ) -> Result<CheckoutReport> {
        let wanted = options.select(revision)?;
        let folder = files::resolved(folder.as_ref())?;
        let nested =
            |root: &Path| Err(Error::Nested { store: root.to_owned(), folder: folder.clone() });
        if let Some(root) = self.root() {
            let overlaps = |path: PathBuf| path.starts_with(root) || root.starts_with(path);
            if revision.files().iter().any(|file| overlaps(folder.join(&file.path))) {
                return nested(root);
            }
        }
        let reader = Reader::for_revision(self, revision)?;
        let (_lock, beside) = self.lock_target(&folder)?;
        let mut plan = match beside {
            Some(_) => Plan::for_new_folder(wanted.clone()),
            None => Plan::for_folder(&reader, &folder, revision, wanted.clone(), options.force)?,
        };
        if let Some(root) =
            self.root().filter(|root| plan.outgoing.iter().any(|it| it.location.starts_with(root)))
        {
            return nested(root);
        }

        let is_new = beside.is_some();
        let mut changed = plan.moves_files() || is_new;
        let (mut written_bytes, mut damaged) = (0, Vec::new());
        if changed {
            let staging = beside.map_or_else(|| Staging::create(folder.join(STAGING_DIR)), Ok)?;
            let staged = switch::check_case(&staging, &wanted)
                .and_then(|()| staging.fill(&reader, &plan.incoming, options.skip_damaged))
                // Whatever is in it serves the next run.
                .inspect_err(|_| _ = fs::remove_dir(&staging.folder))?;
            (written_bytes, damaged) = (staged.written_bytes, staged.damaged);
            plan.incoming.retain(|file| !damaged.contains(&file.path));
            self.go_on()?;
            match is_new {
                true => switch::into_new_folder(&staging, plan.incoming.clone(), &folder)?,
                false => switch::in_place(&staging, &plan, &folder)?,
            }
            staging.remove()?;
        } else if folder.join(STAGING_DIR).symlink_metadata().is_ok() {
            Staging::create(folder.join(STAGING_DIR))?.remove()?;
        }
        for (file, found) in
            plan.kept.iter().filter(|(file, found)| file.executable != found.is_executable())
        {
            set_executable(
                &File::open(&found.location).at("read", &found.location)?,
                &found.location,
                file.executable,
            )?;
            changed = true;
        }
        let is_replaced = |path: &str| {
            plan.incoming.binary_search_by(|file| file.path.as_str().cmp(path)).is_ok()
        };
        Ok(CheckoutReport {
            model: revision.model().to_owned(),
            revision: revision.id(),
            changed,
            files: wanted.len(),
            bytes: wanted.iter().map(|file| file.size).sum(),
            written_files: plan.incoming.len(),
            written_bytes,
            removed: plan
                .outgoing
                .iter()
                .map(|it| it.path.clone())
                .filter(|it| !is_replaced(it))
                .collect(),
            damaged,
        })
    }

    /// Keeps other checkouts out of `folder`. If that is absent, gives a staging folder beside it.
    fn lock_target(&self, folder: &Path) -> Result<(Option<FileLock>, Option<Staging>)> {
        let mut name = OsString::from(".");
        name.extend([folder.file_name().unwrap_or_default(), STAGING_DIR.as_ref()]);
        let beside = folder.with_file_name(name);
        loop {
            let found = if_found(fs::symlink_metadata(folder)).at("use", folder)?;
            if found.as_ref().is_some_and(|found| !found.is_dir()) {
                return Err(Error::invalid(
                    "folder",
                    folder.display(),
                    "something that is no folder is there",
                ));
            }
            let staging = found.is_none().then(|| Staging::create(beside.clone())).transpose()?;
            let locked = if staging.is_some() { &beside } else { folder };
            let Some(file) = if_found(File::open(locked)).at("open", locked)? else { continue };
            let lock = FileLock::on_folder(self, file, locked)?;
            if lock.as_ref().is_none_or(FileLock::is_held) {
                match &staging {
                    // The checkout that this one waited for has made the folder.
                    Some(staging) if folder.exists() => staging.remove()?,
                    _ => return Ok((lock, staging)),
                }
            }
        }
    }
}

impl CheckoutOptions {
    fn select<'a>(&self, revision: &'a Revision) -> Result<Vec<&'a FileEntry>> {
        let is_included = |path: &str| self.include.is_empty() || self.include.matches_path(path);
        let files = revision.files().iter();
        let wanted: Vec<_> = files
            .filter(|it| is_included(&it.path) && !self.exclude.matches_path(&it.path))
            .collect();
        if !wanted.is_empty() || revision.files().is_empty() {
            return Ok(wanted);
        }
        if self.include.is_empty() {
            return Err(Error::invalid("pattern", &self.exclude, "it excludes every file"));
        }
        let paths = revision.files().iter().map(|file| file.path.as_str());
        Err(Error::UnknownFile {
            near: names::nearest(&self.include.to_string(), paths),
            path: self.include.to_string(),
        })
    }
}
