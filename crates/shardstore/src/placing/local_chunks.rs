//! Chunks in a folder's existing files, which can serve as bases for those of a new revision.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Found;
use super::staging::total_len;
use crate::error::unless_damaged;
use crate::files::read_up_to;
use crate::hashing::hash_spans;
use crate::read::layouts::{FileLayout, PlacedChunk};
use crate::read::{AtHand, Reader};
use crate::{FileEntry, Id, Result};

/// Nothing here is trusted: what is made from these bytes is hashed (invariant 5).
#[derive(Default)]
pub(crate) struct LocalChunks {
    files: Vec<PathBuf>,
    places: HashMap<Id, Place>,
}

#[derive(Clone, Copy)]
struct Place {
    file: u32,
    len: u32,
    offset: u64,
}

impl LocalChunks {
    /// Adds files that are known to equal stored ones.
    pub fn add_stored(&mut self, reader: &Reader, files: &[(&Found, &FileEntry)]) -> Result<()> {
        let layouts = reader.layouts_of(files.iter().map(|(_, entry)| *entry));
        for ((found, _), (_, layout)) in files.iter().zip(layouts) {
            let chunks = unless_damaged(layout.and_then(FileLayout::into_chunks))?;
            self.add(found, chunks.unwrap_or_default());
        }
        Ok(())
    }

    /// Adds a file whose chunks are not known, by cutting it like `successor`, which has the same
    /// size. A tensor is cut like its base, so this finds the bases of the successor's chunks.
    pub fn add_cut_like(
        &mut self,
        reader: &Reader,
        found: &Found,
        successor: &FileEntry,
    ) -> Result<()> {
        for (_, layout) in reader.layouts_of([successor]) {
            let chunks = unless_damaged(layout.and_then(FileLayout::into_chunks))?;
            let mut chunks = chunks.unwrap_or_default();
            let spans = chunks.iter().map(|placed| (found.location.as_path(), placed.range()));
            // A file that cannot be read is skipped, and its chunks are read from the store.
            if let Ok(ids) = hash_spans(&reader.storage().workers, spans, drop) {
                chunks.iter_mut().zip(ids).for_each(|(placed, id)| placed.chunk.id = id);
                self.add(found, chunks);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    fn add(&mut self, found: &Found, chunks: Vec<PlacedChunk>) {
        let file = self.files.len() as u32;
        self.files.push(found.location.clone());
        let place = |it: &PlacedChunk| Place { file, len: it.chunk.len, offset: it.offset };
        self.places.extend(chunks.iter().map(|placed| (placed.chunk.id, place(placed))));
    }

    /// If the filesystem can share blocks, makes `path` a clone of the local file that has most of
    /// `chunks` at the right offsets. Returns the chunks that the clone should have, and the
    /// others.
    pub(super) fn clone_into(
        &self,
        path: &Path,
        chunks: Vec<PlacedChunk>,
    ) -> (Vec<PlacedChunk>, Vec<PlacedChunk>) {
        let holder = |placed: &PlacedChunk| {
            let place = self.places.get(&placed.chunk.id)?;
            (place.offset == placed.offset).then_some(place.file)
        };
        let mut held = HashMap::<u32, u64>::new();
        for (file, placed) in chunks.iter().filter_map(|it| Some((holder(it)?, it))) {
            *held.entry(file).or_default() += u64::from(placed.chunk.len);
        }
        let size = total_len(&chunks);
        // Overwriting a clone fragments the file, which is not worth it to share just a header.
        let best = held.into_iter().max_by_key(|&(_, bytes)| bytes).filter(|it| it.1 >= size / 16);
        match best.filter(|&(file, _)| self.open(file).is_some_and(|it| share_blocks(&it, path))) {
            Some((file, _)) => chunks.into_iter().partition(|placed| holder(placed) == Some(file)),
            None => (Vec::new(), chunks),
        }
    }

    /// A model may have more files than a process may keep open, so each read opens its own.
    fn open(&self, file: u32) -> Option<File> {
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        File::options().read(true).custom_flags(flags).open(&self.files[file as usize]).ok()
    }
}

impl AtHand for LocalChunks {
    fn len_of(&self, id: Id) -> Option<u32> {
        self.places.get(&id).map(|place| place.len)
    }

    fn load(&self, id: Id) -> Option<Vec<u8>> {
        let place = self.places.get(&id)?;
        read_up_to(&self.open(place.file)?, place.offset, place.len.into()).ok()
    }
}

#[cfg(target_os = "linux")]
fn share_blocks(original: &File, path: &Path) -> bool {
    File::create_new(path).is_ok_and(|clone| rustix::fs::ioctl_ficlone(&clone, original).is_ok())
}

#[cfg(not(target_os = "linux"))]
fn share_blocks(_original: &File, _path: &Path) -> bool {
    false
}
