//! Moves staged files into place, without ever leaving a mix of revisions that a loader would
//! accept (invariant 11).

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use rustix::io::Errno;
use shardstore_folder::{CHECKOUT_MARKER, is_shard_index, is_weight_file};

use super::staging::Staging;
use super::{Found, NewFile};
use crate::backend::IfPresent;
use crate::backend::disk::{Disk, RealDisk};
use crate::error::IoContext;
use crate::files::if_found;
use crate::format::revision::folders_of;
use crate::{Error, Result};

/// Ends the name of a file that was set aside. No loader takes such a file for weights.
const SET_ASIDE_SUFFIX: &str = ".shardstore-kept";
const MARKER_TEXT: &str =
    "A shardstore checkout or export into this folder did not finish. Run it again.\n";

/// The order in which files are moved in. A loader starts from the shard index or, without one,
/// from the weights. So those are added last, and removed first.
fn rank(path: &str) -> u8 {
    if is_shard_index(path) { 2 } else { u8::from(is_weight_file(path)) }
}

/// What is to happen in a folder.
#[derive(Default)]
pub(crate) struct Switch<'a> {
    /// Staged files to move in.
    pub incoming: Vec<NewFile<'a>>,
    /// Files in the folder that are already correct.
    pub kept: Vec<(NewFile<'a>, &'a Found)>,
    /// Files to delete.
    pub outgoing: Vec<&'a Found>,
    /// Files that are in the way but may be the last copy, so they are only renamed.
    pub set_aside: Vec<&'a Found>,
}

impl Switch<'_> {
    /// Builds the folder in the staging area, and renames it into place.
    pub(super) fn build_new(&self, staging: &Staging, folder: &Path) -> Result<()> {
        let built = staging.folder.join("folder");
        fs::create_dir(&built).at("create", &built)?;
        move_in(staging, self.incoming.clone(), &built)?;
        // This fails rather than replace a folder that holds anything.
        match fs::rename(&built, folder) {
            // gcsfuse returns `EMFILE` for a folder with more files than it is allowed to rename.
            Err(error)
                if is_unsupported(&error) || Errno::from_io_error(&error) == Some(Errno::MFILE) =>
            {
                for file in &self.incoming {
                    let path = built.join(file.path);
                    fs::rename(&path, staging.path_of(*file)).at("move", &path)?;
                }
                fs::create_dir(folder).at("create", folder)?;
                self.in_place(staging, folder)?;
            }
            outcome => outcome.at("create", folder)?,
        }
        folder.parent().map_or(Ok(()), sync)
    }

    pub(super) fn in_place(&self, staging: &Staging, folder: &Path) -> Result<()> {
        // Staging may have taken hours, in which someone may have saved their work here.
        let mut judged = self.outgoing.iter().chain(self.kept.iter().map(|(_, found)| found));
        if let Some(found) = judged.find(|found| !found.is_unchanged()) {
            return Err(Error::SourceChanged { path: found.location.clone() });
        }
        let marker = folder.join(CHECKOUT_MARKER);
        if marker.symlink_metadata().is_err() {
            let file = RealDisk.create_file(&marker, &[MARKER_TEXT.into()]).at("write", &marker)?;
            file.sync_all().at("sync", &marker)?;
        }
        sync(folder)?;

        // Loaders ignore the marker, so even the weights that stay are moved away during the
        // switch.
        let parked: Vec<_> = self.kept.iter().filter(|(file, _)| rank(file.path) > 0).collect();
        for current in (0..=2).rev() {
            let (mut touched, is_due) = (BTreeSet::new(), |it: &Found| rank(&it.path) == current);
            for (file, found) in parked.iter().filter(|(_, found)| is_due(found)) {
                fs::rename(&found.location, staging.path_of(*file)).at("move", &found.location)?;
                touched.extend(found.location.parent());
            }
            for found in self.set_aside.iter().filter(|found| is_due(found)) {
                set_aside(&found.location)?;
                touched.extend(found.location.parent());
            }
            for found in self.outgoing.iter().filter(|found| is_due(found)) {
                fs::remove_file(&found.location).at("remove", &found.location)?;
                touched.extend(found.location.parent());
            }
            touched.into_iter().try_for_each(sync)?;
        }
        let emptied: BTreeSet<&str> =
            self.outgoing.iter().flat_map(|found| folders_of(&found.path)).collect();
        // Innermost first. Removing a folder fails harmlessly if it is not empty.
        emptied.iter().rev().for_each(|path| _ = fs::remove_dir(folder.join(path)));

        let returning = parked.iter().map(|(file, _)| *file);
        move_in(staging, self.incoming.iter().copied().chain(returning).collect(), folder)?;
        staging.remove()?;
        if_found(fs::remove_file(&marker)).at("remove", &marker)?;
        sync(folder)
    }
}

/// Adds the suffix to the file's name, as often as it takes to find a name that is free.
fn set_aside(path: &Path) -> Result<()> {
    let mut name = path.as_os_str().to_owned();
    loop {
        name.push(SET_ASIDE_SUFFIX);
        match rename_to_free(path, name.as_ref()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome.at("move", path),
        }
    }
}

fn move_in(staging: &Staging, mut files: Vec<NewFile>, folder: &Path) -> Result<()> {
    files.sort_by_key(|file| rank(file.path));
    for files in files.chunk_by(|a, b| rank(a.path) == rank(b.path)) {
        let folders: BTreeSet<&str> = files.iter().flat_map(|file| folders_of(file.path)).collect();
        for path in folders.iter().map(|path| folder.join(path)) {
            if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                fs::create_dir(&path).at("create", &path)?;
            }
        }
        for file in files {
            let path = folder.join(file.path);
            remove_empty_folders(&path);
            match rename_to_free(&staging.path_of(*file), &path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(Error::InTheWay {
                        folder: folder.to_owned(),
                        paths: vec![file.path.to_owned()],
                    });
                }
                outcome => outcome.at("write", &path)?,
            }
        }
        folders.into_iter().chain([""]).try_for_each(|path| sync(&folder.join(path)))?;
    }
    Ok(())
}

/// Renames, and fails with `AlreadyExists` if something is at `to`.
fn rename_to_free(from: &Path, to: &Path) -> io::Result<()> {
    match RealDisk.rename(from, to, IfPresent::Keep) {
        // This filesystem has neither `RENAME_NOREPLACE` nor hard links, so look first and then
        // rename. Other checkouts are locked out, so only a file that another program creates in
        // between could be replaced.
        Err(error) if is_unsupported(&error) => match if_found(fs::symlink_metadata(to))? {
            Some(_) => Err(ErrorKind::AlreadyExists.into()),
            None => fs::rename(from, to),
        },
        outcome => outcome,
    }
}

/// Filesystems have many ways to say that they lack a call.
fn is_unsupported(error: &io::Error) -> bool {
    let ways = [Errno::PERM, Errno::NOSYS, Errno::NOTSUP, Errno::INVAL, Errno::XDEV];
    error.kind() == ErrorKind::Unsupported
        || Errno::from_io_error(error).is_some_and(|errno| ways.contains(&errno))
}

/// Removes `path` if it is a folder that holds nothing but such folders.
fn remove_empty_folders(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|it| remove_empty_folders(&it.path()));
        let _ = fs::remove_dir(path);
    }
}

fn sync(folder: &Path) -> Result<()> {
    RealDisk.sync_folder(folder).at("sync", folder)
}
