//! Fills an empty folder with the files of a plan, verified and durable.

use std::fs;
use std::path::Path;

use shardstore_folder::STAGING_DIR;

use super::plan::{Made, Plan};
use crate::error::IoContext;
use crate::files::{if_found, resolved};
use crate::gather::Gather;
use crate::hashing::Window;
use crate::parallel::flatten;
use crate::placing::{BlockWriter, LocalChunks, NewFile, Staging, Switch, Target, WhenBusy};
use crate::{Error, Id, Result, Snapshot};

pub(super) fn files(snapshot: &Snapshot, plan: &Plan, folder: &Path) -> Result<()> {
    let (reader, folder) = (snapshot.reader(), resolved(folder)?);
    let (storage, workers) = (reader.storage(), &reader.storage().workers);
    if let Some(root) = storage.root().filter(|root| folder.starts_with(root)) {
        return Err(Error::Nested { store: root.to_owned(), folder });
    }
    let target = Target::lock(workers, &folder, WhenBusy::Refuse)?;
    ensure_empty(&folder)?;
    let copies = plan.copied.iter().map(|&file| file.into());
    let incoming: Vec<NewFile> = plan.made.iter().map(new_file).chain(copies).collect();
    let written = target.stage(storage, &incoming, |staging, writer| {
        workers.observer().begin("exporting", plan.bytes());
        staging.check_case(incoming.iter().map(|file| file.path))?;
        staging.fill(writer, reader, &plan.copied, &LocalChunks::default(), false)?;
        plan.made.iter().try_for_each(|file| make(snapshot, file, staging, writer))
    });
    // Staging may have taken hours, in which someone may have saved their work here.
    (written.and_then(|()| workers.go_on()).and_then(|()| ensure_empty(&folder)))
        .and_then(|()| target.switch(&Switch { incoming, ..Switch::default() }))
        .inspect_err(|_| _ = target.clear_staging())
}

fn ensure_empty(folder: &Path) -> Result<()> {
    let mut paths = Vec::new();
    for entry in if_found(fs::read_dir(folder)).at("list", folder)?.into_iter().flatten() {
        paths.push(entry.at("list", folder)?.file_name().to_string_lossy().into_owned());
    }
    paths.retain(|name| ![STAGING_DIR, "lost+found"].contains(&name.as_str()));
    paths.sort();
    if paths.is_empty() { Ok(()) } else { Err(Error::InTheWay { folder: folder.into(), paths }) }
}

/// The header alone can serve as the content id, because this file is always written in full and
/// never resumed.
fn new_file(made: &Made) -> NewFile<'_> {
    NewFile { path: &made.path, size: made.size(), executable: false, content: Id::of(&made.head) }
}

fn make(snapshot: &Snapshot, made: &Made, staging: &Staging, writer: &BlockWriter) -> Result<()> {
    let (reader, output) = (snapshot.reader(), staging.output(new_file(made)));
    let advance = |written| {
        reader.storage().observer().advance(written);
        Ok(())
    };
    writer.write(&output, 0, &made.head)?;
    advance(made.head.len() as u64)?;

    let (mut end, mut blobs, mut pieced) = (made.head.len() as u64, Vec::new(), Vec::new());
    for tensor in &made.tensors {
        match tensor.blob() {
            Some(blob) => blobs.push((blob, end, &tensor.name)),
            None => pieced.push((tensor, end)),
        }
        end += tensor.bytes;
    }
    let lists = reader.lists(blobs.iter().map(|(blob, ..)| *blob).collect());
    let chunks = blobs.iter().zip(lists).map(|(&(_, start, name), list)| {
        let chunks = list.map_err(|error| error.reaching(name))?.placed_at(start);
        Ok(chunks.map(|placed| (placed.chunk, (placed.offset, name))).collect())
    });
    reader.read_each(
        flatten(chunks),
        |(offset, name), bytes| {
            let bytes = bytes.map_err(|error| error.reaching(name))?;
            writer.write(&output, offset, &bytes).map(|()| bytes.len() as u64)
        },
        advance,
    )?;

    let windows = pieced.into_iter().flat_map(|(tensor, start)| {
        let pieces = tensor.as_pieces();
        Window::all(tensor.bytes, pieces.window_len()).map(move |Window { offset, len, .. }| {
            let gather = Gather::of_range(&snapshot.files, &pieces, offset..offset + len)?;
            Ok((gather, (start + offset, len, &tensor.name)))
        })
    });
    snapshot.files.gather_each(
        windows,
        |(offset, len, name), fill| {
            let mut bytes = vec![0; len as usize];
            fill(&mut bytes).map_err(|error| error.reaching(name))?;
            writer.write(&output, offset, &bytes).map(|()| len)
        },
        advance,
    )
}
