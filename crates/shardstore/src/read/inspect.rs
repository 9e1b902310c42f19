//! Inspects a stored file, as if it were on disk.

use std::ops::Range;

use parking_lot::Mutex;
use shardstore_folder::{Inspection, inspect_reader};

use super::Reader;
use super::layouts::PlacedChunk;
use crate::source::{MadeFile, Seekable};
use crate::{FileEntry, Result};

struct StoredFile<'a> {
    reader: &'a Reader,
    chunks: Vec<PlacedChunk>,
    /// The last chunk that was decoded, by its number, since parsers read a little at a time.
    decoded: Mutex<Option<(usize, Vec<u8>)>>,
}

impl Reader {
    /// What the check would learn of `file` under the name `path`.
    pub fn inspect(&self, path: &str, file: &FileEntry) -> Result<Inspection> {
        let mut chunks = Vec::new();
        for (_, layout) in self.layouts_of([file]) {
            chunks = layout?.into_chunks()?;
        }
        let stored = StoredFile { reader: self, chunks, decoded: Mutex::default() };
        Seekable::parse((path, file.size, &stored), |it| inspect_reader(path, file.size, it))
    }
}

impl MadeFile for StoredFile<'_> {
    fn read(&self, bytes: Range<u64>) -> Result<Vec<u8>> {
        let (mut out, mut decoded) = (Vec::new(), self.decoded.lock());
        let first = self.chunks.partition_point(|it| it.range().end <= bytes.start);
        for (number, placed) in
            (first..).zip(&self.chunks[first..]).take_while(|it| it.1.offset < bytes.end)
        {
            let chunk = match decoded.take() {
                Some((last, chunk)) if last == number => chunk,
                _ => self.reader.chunk(placed.chunk)?,
            };
            let within =
                |offset: u64| chunk.len().min(offset.saturating_sub(placed.offset) as usize);
            out.extend(&chunk[within(bytes.start)..within(bytes.end)]);
            *decoded = Some((number, chunk));
        }
        Ok(out)
    }
}
