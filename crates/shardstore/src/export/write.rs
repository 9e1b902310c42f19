//! Fills a folder with the files of a plan, verified and durable.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::plan::{Made, Plan};
use crate::error::IoContext;
use crate::format::revision::folders_of;
use crate::parallel::flatten;
use crate::read::Reader;
use crate::{Result, Snapshot};

pub(super) fn files(snapshot: &Snapshot, plan: &Plan, root: &Path) -> Result<()> {
    let store = snapshot.reader.store();
    store.observer.begin("exporting", plan.bytes());
    let folders: BTreeSet<&str> = plan.paths().flat_map(|it| folders_of(it)).chain([""]).collect();
    for folder in folders.iter().map(|folder| root.join(folder)) {
        fs::create_dir(&folder).at("create", &folder)?;
    }
    for file in &plan.copied {
        let mut out = create(&root.join(&file.path), file.executable)?;
        snapshot.read_file(&file.path, .., &mut out)?;
    }
    for file in &plan.made {
        make(&snapshot.reader, file, &root.join(&file.path))?;
    }
    let paths = plan.paths().map(String::as_str).chain(folders);
    let paths: Vec<_> = paths.map(|path| root.join(path)).collect();
    store.request_each(&paths, |path| {
        File::open(path).and_then(|it| it.sync_all()).at("sync", path)
    })?;
    Ok(())
}

/// Fails if the name is taken, as it may be by another file of the plan where case is ignored.
fn create(path: &Path, executable: bool) -> Result<File> {
    let mode = if executable { 0o777 } else { 0o666 };
    File::options().write(true).create_new(true).mode(mode).open(path).at("write", path)
}

fn make(reader: &Reader, made: &Made, path: &Path) -> Result<()> {
    let observer = &reader.store().observer;
    let mut file = create(path, false)?;
    file.write_all(&made.head).at("write", path)?;
    observer.advance(made.head.len() as u64);

    let lists = reader.lists(made.tensors.iter().map(|tensor| tensor.blob).collect());
    let mut end = made.head.len() as u64;
    let pieces = made.tensors.iter().zip(lists).map(|(tensor, list)| {
        let pieces = list.map_err(|error| error.reaching(&tensor.name))?.pieces(end);
        end += tensor.bytes;
        Ok(pieces.map(|piece| (piece.chunk, (piece.offset, &tensor.name))).collect())
    });
    reader.read_each(
        flatten(pieces),
        |(offset, name), bytes| {
            let bytes = bytes.map_err(|error| error.reaching(name))?;
            file.write_all_at(&bytes, offset).at("write", path)?;
            Ok(bytes.len() as u64)
        },
        |written| {
            observer.advance(written);
            Ok(())
        },
    )
}
