//! Moves staged files into place without ever leaving a mix that loads (invariant 11).

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use shardstore_folder::{CHECKOUT_MARKER, is_shard_index, is_weight_file};

use super::plan::Plan;
use super::staging::Staging;
use crate::backend::IfPresent;
use crate::backend::disk::{Disk, RealDisk};
use crate::error::IoContext;
use crate::files::if_found;
use crate::format::revision::folders_of;
use crate::{Error, FileEntry, Result};

const MARKER_TEXT: &str = "A shardstore checkout into this folder did not finish. Run it again.\n";

/// A loader starts from the shard index or, without one, from the weights. So those come last and
/// go first.
fn rank(path: &str) -> u8 {
    if is_shard_index(path) { 2 } else { u8::from(is_weight_file(path)) }
}

/// Builds the folder beside its place, and renames it there.
pub(super) fn into_new_folder(
    staging: &Staging,
    files: Vec<&FileEntry>,
    folder: &Path,
) -> Result<()> {
    let built = staging.folder.join("folder");
    fs::create_dir(&built).at("create", &built)?;
    move_in(staging, files, &built)?;
    fs::rename(&built, folder).at("create", folder)?;
    folder.parent().map_or(Ok(()), sync)
}

pub(super) fn in_place(staging: &Staging, plan: &Plan, folder: &Path) -> Result<()> {
    // Staging may have taken hours, in which someone may have saved their work here.
    if let Some(found) =
        plan.outgoing.iter().chain(plan.kept.iter().map(|(_, it)| it)).find(|it| !it.is_unchanged())
    {
        return Err(Error::SourceChanged { path: found.location.clone() });
    }
    let marker = folder.join(CHECKOUT_MARKER);
    if !plan.is_marked {
        let file = RealDisk.create_file(&marker, &[MARKER_TEXT.into()]).at("write", &marker)?;
        file.sync_all().at("sync", &marker)?;
    }
    sync(folder)?;

    // Loaders do not know the marker, so even weights that stay are out of their sight meanwhile.
    let parked: Vec<_> = plan.kept.iter().filter(|(file, _)| rank(&file.path) > 0).collect();
    for current in (0..=2).rev() {
        let mut touched = BTreeSet::new();
        for (file, found) in parked.iter().filter(|(file, _)| rank(&file.path) == current) {
            fs::rename(&found.location, staging.path_of(file)).at("move", &found.location)?;
            touched.extend(found.location.parent());
        }
        for found in plan.outgoing.iter().filter(|found| rank(&found.path) == current) {
            fs::remove_file(&found.location).at("remove", &found.location)?;
            touched.extend(found.location.parent());
        }
        touched.into_iter().try_for_each(sync)?;
    }
    let emptied: BTreeSet<&str> =
        plan.outgoing.iter().flat_map(|found| folders_of(&found.path)).collect();
    // Innermost first. One that holds something else stays.
    emptied.iter().rev().for_each(|path| _ = fs::remove_dir(folder.join(path)));

    let returning = parked.iter().map(|(file, _)| *file);
    move_in(staging, plan.incoming.iter().copied().chain(returning).collect(), folder)?;
    staging.remove()?;
    if_found(fs::remove_file(&marker)).at("remove", &marker)?;
    sync(folder)
}

fn move_in(staging: &Staging, mut files: Vec<&FileEntry>, folder: &Path) -> Result<()> {
    files.sort_by_key(|file| rank(&file.path));
    for files in files.chunk_by(|a, b| rank(&a.path) == rank(&b.path)) {
        let folders: BTreeSet<&str> =
            files.iter().flat_map(|file| folders_of(&file.path)).collect();
        for path in folders.iter().map(|path| folder.join(path)) {
            if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
                fs::create_dir(&path).at("create", &path)?;
            }
        }
        for file in files {
            let path = folder.join(&file.path);
            remove_empty_folders(&path);
            match RealDisk.rename(&staging.path_of(file), &path, IfPresent::Keep) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(Error::InTheWay {
                        folder: folder.to_owned(),
                        paths: vec![file.path.clone()],
                    });
                }
                outcome => outcome.at("write", &path)?,
            }
        }
        folders.into_iter().chain([""]).try_for_each(|path| sync(&folder.join(path)))?;
    }
    Ok(())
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

/// Fails if two of `files` differ only in case and the filesystem does not tell them apart.
pub(super) fn check_case(staging: &Staging, files: &[&FileEntry]) -> Result<()> {
    let paths: BTreeSet<&str> =
        files.iter().flat_map(|it| folders_of(&it.path).chain([&*it.path])).collect();
    let mut folded = BTreeSet::new();
    let Some(twin) = paths.into_iter().find(|path| !folded.insert(path.to_lowercase())) else {
        return Ok(());
    };
    let probe = staging.folder.join("Case");
    File::create(&probe).at("write", &probe)?;
    let ignores_case = staging.folder.join("cASE").exists();
    fs::remove_file(&probe).at("remove", &probe)?;
    let reason = "it differs from another only in case, which this filesystem ignores; exclude one";
    if ignores_case { Err(Error::invalid("path", twin, reason)) } else { Ok(()) }
}

fn sync(folder: &Path) -> Result<()> {
    RealDisk.sync_folder(folder).at("sync", folder)
}
