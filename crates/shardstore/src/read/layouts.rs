//! From a file of a revision to its segments and their chunks.
//!
//! If a table or a list is lost, a later commit may have stored the same bytes cut into other
//! chunks. That layout is used as a *stand-in*, after its chunks have been checked against the blob
//! ids of the revision.

use std::ops::Range;

use shardstore_codec::Element;

use super::{Reader, name_of};
use crate::error::unless_damaged;
use crate::format::segments::{self, Blob, ChunkRef, Segment};
use crate::parallel::batches;
use crate::{Error, FileEntry, Id, Result};

pub(crate) struct Table {
    /// The file's own table, or its stand-in.
    pub id: Id,
    pub segments: Vec<Segment>,
}

#[derive(Clone)]
pub(crate) struct ChunkList {
    /// The blob's own list, its stand-in, or none.
    pub id: Option<Id>,
    pub chunks: Vec<ChunkRef>,
}

impl ChunkList {
    /// Each chunk with its offset, where the blob begins at `start`.
    pub fn placed_at(self, mut start: u64) -> impl Iterator<Item = PlacedChunk> {
        self.chunks.into_iter().map(move |chunk| {
            let offset = start;
            start += u64::from(chunk.len);
            PlacedChunk { offset, chunk }
        })
    }
}

/// A chunk at its place in a file or a blob.
#[derive(Clone, Copy)]
pub(crate) struct PlacedChunk {
    pub offset: u64,
    pub chunk: ChunkRef,
}

impl PlacedChunk {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.chunk.len)
    }
}

pub(crate) struct FileLayout {
    pub table: Id,
    /// Each segment with its chunks, or the reason why these are not known.
    pub parts: Vec<(Segment, Result<ChunkList>)>,
}

impl FileLayout {
    /// The file's table, lists and chunks, with an error in place of each list that is lost.
    pub fn into_ids(self) -> Vec<Result<(Id, Element)>> {
        let mut ids = vec![Ok((self.table, Element::Byte))];
        for (segment, list) in self.parts {
            match list {
                Ok(list) => {
                    ids.extend(list.id.map(|id| Ok((id, Element::Byte))));
                    ids.extend(list.chunks.iter().map(|chunk| Ok((chunk.id, segment.element()))));
                }
                Err(error) => ids.push(Err(error)),
            }
        }
        ids
    }

    pub fn into_chunks(self) -> Result<Vec<PlacedChunk>> {
        let mut places = Vec::new();
        for (segment, list) in self.parts {
            places.extend(list?.placed_at(segment.offset));
        }
        Ok(places)
    }
}

impl Reader {
    pub fn table(&self, file: &FileEntry) -> Result<Table> {
        self.parse_table(file, self.record(file.table))
    }

    /// The tables of `files`, fetched a good many at a time.
    pub fn tables<'a>(
        &'a self,
        files: impl IntoIterator<Item = &'a FileEntry> + 'a,
    ) -> impl Iterator<Item = (&'a FileEntry, Result<Table>)> + 'a {
        groups(files).flat_map(|files| {
            let tables = self.tables_of(&files);
            files.into_iter().zip(tables)
        })
    }

    /// The tables and chunk lists of `files`, fetched a good many at a time.
    pub fn layouts_of<'a>(
        &'a self,
        files: impl IntoIterator<Item = &'a FileEntry> + 'a,
    ) -> impl Iterator<Item = (&'a FileEntry, Result<FileLayout>)> + 'a {
        groups(files).flat_map(|files| {
            let tables = self.tables_of(&files);
            let segments = tables.iter().flatten().flat_map(|table| &table.segments);
            let mut lists = self.lists(segments.map(|segment| segment.blob).collect());
            let maps = tables.into_iter().map(move |table| {
                let Table { id, segments } = table?;
                Ok(FileLayout { table: id, parts: segments.into_iter().zip(&mut lists).collect() })
            });
            files.into_iter().zip(maps)
        })
    }

    pub fn list(&self, blob: Blob) -> Result<ChunkList> {
        self.parse_list(blob, blob.list.map(|list| self.record(list)))
    }

    /// The chunks of each of `blobs`, in order.
    pub fn lists(&self, blobs: Vec<Blob>) -> impl Iterator<Item = Result<ChunkList>> {
        let mut records = self.records(blobs.iter().filter_map(|blob| blob.list).collect());
        blobs.into_iter().map(move |blob| {
            let records = records.as_mut().map_err(|error| error.clone())?;
            self.parse_list(blob, blob.list.and_then(|_| records.next()))
        })
    }

    /// Whether every chunk has a whole chain. Nothing is decoded.
    pub fn knows_all(&self, list: &ChunkList) -> Result<bool> {
        for id in list.id.into_iter().chain(list.chunks.iter().map(|chunk| chunk.id)) {
            if !self.catalog.knows(id)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the table, the lists and the chunks of `file` are all known.
    pub fn knows_file(&self, file: &FileEntry) -> Result<bool> {
        let check = || {
            for (_, map) in self.layouts_of([file]) {
                let map = map?;
                for (_, list) in map.parts {
                    if !self.knows_all(&list?)? {
                        return Ok(false);
                    }
                }
                if !self.catalog.knows(map.table)? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        Ok(unless_damaged(check())? == Some(true))
    }

    fn tables_of(&self, files: &[&FileEntry]) -> Vec<Result<Table>> {
        match self.records(files.iter().map(|file| file.table).collect()) {
            Ok(records) => {
                files.iter().zip(records).map(|(file, it)| self.parse_table(file, it)).collect()
            }
            Err(error) => files.iter().map(|_| Err(error.clone())).collect(),
        }
    }

    fn parse_table(&self, file: &FileEntry, own: Result<Vec<u8>>) -> Result<Table> {
        let parse = |id, bytes: Vec<u8>| {
            let segments =
                segments::parse_table(&bytes, file.size, file.content).ok_or_else(|| {
                    Error::damaged(name_of(id), "it is not this file's segment table")
                })?;
            Ok(Table { id, segments })
        };
        let table =
            self.or_stand_in(file.content, own.and_then(|it| parse(file.table, it)), |id| {
                let table = parse(id, self.record(id)?)?;
                for segment in table.segments.iter().filter(|segment| segment.blob.list.is_some()) {
                    self.prove(segment.blob, &self.list(segment.blob)?)?;
                }
                Ok(table)
            });
        table.map_err(|error| error.reaching(&file.path))
    }

    fn parse_list(&self, blob: Blob, own: Option<Result<Vec<u8>>>) -> Result<ChunkList> {
        let Some((id, own)) = blob.list.zip(own) else {
            return Ok(ChunkList { id: None, chunks: blob.own_chunks() });
        };
        self.or_stand_in(blob.id, own.and_then(|bytes| list_of(blob, id, &bytes)), |id| {
            let list = list_of(blob, id, &self.record(id)?)?;
            self.prove(blob, &list).map(|()| list)
        })
    }

    fn or_stand_in<T>(
        &self,
        subject: Id,
        own: Result<T>,
        load: impl Fn(Id) -> Result<T>,
    ) -> Result<T> {
        if matches!(own, Err(Error::Damaged { .. })) {
            for other in self.catalog.layouts(subject)? {
                if let Some(stand_in) = unless_damaged(load(other))? {
                    return Ok(stand_in);
                }
            }
        }
        own
    }

    fn prove(&self, blob: Blob, list: &ChunkList) -> Result<()> {
        let mut hasher = blake3::Hasher::new();
        for &chunk in &list.chunks {
            self.storage().workers.go_on()?;
            hasher.update(&self.chunk(chunk)?);
        }
        check_blob_hash(blob, Id(hasher.finalize().into()))
    }
}

pub(crate) fn list_of(blob: Blob, id: Id, bytes: &[u8]) -> Result<ChunkList> {
    let chunks = (blob.parse_list(bytes))
        .ok_or_else(|| Error::damaged(name_of(id), "it is not this blob's chunk list"))?;
    Ok(ChunkList { id: Some(id), chunks })
}

/// Fails unless `hash`, computed over the chunks of a list, is the id of `blob`.
pub(crate) fn check_blob_hash(blob: Blob, hash: Id) -> Result<()> {
    match hash == blob.id {
        true => Ok(()),
        false => {
            Err(Error::damaged(format!("blob {}", blob.id.short()), "its chunk list is false"))
        }
    }
}

/// Groups files so that their tables and lists fit in memory together.
fn groups<'a>(
    files: impl IntoIterator<Item = &'a FileEntry>,
) -> impl Iterator<Item = Vec<&'a FileEntry>> {
    batches(files.into_iter().map(Ok), 16 << 30, |file| file.size + (512 << 20)).flatten()
}
