//! Stores the bytes of files: reads them by windows on all cores, and assembles their tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::base::Bases;
use super::spans::{Span, spans_of};
use super::window::{BlobBase, Coded, WindowBytes};
use super::{Source, Tally};
use crate::error::unless_damaged;
use crate::files::SourceReader;
use crate::format::record::{Kind, Record};
use crate::format::segments::{Blob, ChunkRef, content_id};
use crate::hashing::{SpanHash, Window, hash_spans};
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, batches};
use crate::read::maps::{Piece, list_of};
use crate::write::{Intake, PackWriter};
use crate::{Error, Id, Result};

/// Large tensors are hashed before they are cut, in case they are known. So much per thread is
/// taken at a time, so that the second read finds it in the page cache.
const WAVE_LEN: u64 = 128 << 20;

/// A file's content id and the id of its table.
#[derive(Clone, Copy)]
pub(super) struct StoredFile {
    pub content: Id,
    pub table: Id,
}

#[derive(Clone, Copy)]
struct Item<'a> {
    source: &'a Source<'a>,
    span: Span<'a>,
}

enum Task {
    /// One window, and the id that an earlier read gave for its blob.
    Read { window: Window, hint: Option<Id>, base: Option<Arc<BlobBase>> },
    /// The blob is in the store, or an earlier task brings it.
    Reuse(Id),
    /// A damaged chunk of a blob whose list survives.
    Mend(Piece),
}

enum Outcome {
    Read { window: Window, hint: Option<Id>, hash: [u8; 32], coded: Coded },
    Reuse(Id),
    Mended(Vec<Record>),
}

struct Ingest<'a> {
    intake: &'a Intake,
    bases: Option<&'a Bases>,
    /// Blob to chunk list, for what this commit has stored or found and may meet again.
    lists: Mutex<HashMap<Id, Id>>,
}

/// Turns the workers' outcomes, which come in order, into lists and tables.
struct Assembly<'a> {
    packs: &'a mut PackWriter,
    tally: &'a mut Tally,
    span_hash: SpanHash,
    chunks: Vec<ChunkRef>,
    is_new: bool,
    table: Vec<u8>,
    blobs: Vec<(u64, Id)>,
    files: Vec<StoredFile>,
}

pub(super) fn ingest(
    intake: &Intake,
    packs: &mut PackWriter,
    bases: Option<&Bases>,
    sources: &[Source],
    tally: &mut Tally,
) -> Result<Vec<StoredFile>> {
    let ingest = Ingest { intake, bases, lists: Mutex::default() };
    let (span_hash, chunks, table, blobs, files) = Default::default();
    let mut assembly =
        Assembly { packs, tally, span_hash, chunks, is_new: false, table, blobs, files };
    // Each file ends in a `None`.
    let items = sources.iter().flat_map(|source| {
        let spans = spans_of(source.layout, source.file.size);
        spans.map(move |span| Some(Item { source, span })).chain([None])
    });
    let wave_len = WAVE_LEN * intake.store().pool().current_num_threads() as u64;
    for wave in
        batches(items.map(Ok), wave_len, |item| ITEM_WEIGHT + item.map_or(0, |it| it.span.len))
    {
        ingest.run_wave(&wave?, &mut assembly)?;
        if intake.settle_if_due(assembly.packs)? {
            ingest.lists.lock().clear();
        }
    }
    Ok(assembly.files)
}

impl Ingest<'_> {
    fn run_wave(&self, wave: &[Option<Item>], assembly: &mut Assembly) -> Result<()> {
        let store = self.intake.store();
        let (mut looked_up, mut begun) = (self.look_up_large(wave)?.into_iter(), HashSet::new());
        let tasks = wave.iter().flat_map(|&item| -> Box<dyn Iterator<Item = _>> {
            let Some(item) = item else { return Box::new([None].into_iter()) };
            let (hint, damaged) =
                item.span.has_many_windows().then(|| looked_up.next()).flatten().unzip();
            let tasks: Box<dyn Iterator<Item = Task>> = match (hint, damaged.flatten()) {
                (Some(id), Some(damaged)) => {
                    Box::new(damaged.into_iter().map(Task::Mend).chain([Task::Reuse(id)]))
                }
                (Some(id), None) if !begun.insert(id) => Box::new([Task::Reuse(id)].into_iter()),
                _ => {
                    let base = item
                        .span
                        .has_many_windows()
                        .then(|| self.base_of(item))
                        .flatten()
                        .map(Arc::new);
                    Box::new(item.span.windows().map(move |window| Task::Read {
                        window,
                        hint,
                        base: base.clone(),
                    }))
                }
            };
            Box::new(tasks.map(move |task| Some((item, task))))
        });
        let weigh = |task: &Option<(Item, Task)>| match task {
            Some((_, Task::Read { window, .. })) => ITEM_WEIGHT + window.len,
            Some((_, Task::Mend(piece))) => ITEM_WEIGHT + u64::from(piece.chunk.len),
            _ => ITEM_WEIGHT,
        };
        store.pipeline(
            batches(tasks.map(Ok), JOB_WEIGHT, weigh),
            |tasks| {
                let mut source = SourceReader::default();
                let mut run = |(item, task)| Ok((item, self.run(item, task, &mut source)?));
                tasks
                    .into_iter()
                    .map(|task| task.map(&mut run).transpose())
                    .collect::<Result<Vec<_>>>()
            },
            |outcomes| {
                outcomes.into_iter().try_for_each(|outcome| match outcome {
                    Some((item, outcome)) => assembly.take(self, item, outcome),
                    None => assembly.end_file(self.intake),
                })
            },
        )
    }

    /// For each blob of many windows: its id and, if the store has its list, its damaged chunks.
    fn look_up_large(&self, wave: &[Option<Item>]) -> Result<Vec<(Id, Option<Vec<Piece>>)>> {
        let store = self.intake.store();
        if self.intake.reader.catalog.view().packs.is_empty() {
            return Ok(Vec::new());
        }
        let large: Vec<&Item> =
            wave.iter().flatten().filter(|it| it.span.has_many_windows()).collect();
        let ids = hash_spans(
            store,
            large.iter().map(|it| (&*it.source.file.location, it.span.range())),
            drop,
        )?;
        let look_up = |(item, id): (&&Item, Id)| Ok((id, self.look_up(id, item.span.len)?));
        store.pool().install(|| large.par_iter().zip(ids).map(look_up).collect())
    }

    /// If a list of this blob is at hand, remembers it and gives the chunks that need mending.
    fn look_up(&self, id: Id, len: u64) -> Result<Option<Vec<Piece>>> {
        if self.lists.lock().contains_key(&id) {
            return Ok(Some(Vec::new()));
        }
        let (reader, blob) = (&self.intake.reader, Blob { id, len, list: None });
        let (mut first, mut damaged) = (None, Vec::new());
        // Each of its lists may be the one that some revision needs.
        for list_id in reader.catalog.layouts(id)? {
            if reader.catalog.knows(list_id)?
                && let Some(list) = unless_damaged(
                    reader.record(list_id).and_then(|it| list_of(blob, list_id, &it)),
                )?
            {
                first.get_or_insert(list_id);
                for piece in list.pieces(0) {
                    damaged.extend((!self.intake.has(piece.chunk.id)?).then_some(piece));
                }
            }
        }
        Ok(first.map(|list| {
            self.lists.lock().insert(id, list);
            damaged
        }))
    }

    fn base_of(&self, item: Item) -> Option<BlobBase> {
        self.bases?.find(&item.source.file.path, item.span.tensor?).map(BlobBase::new)
    }

    fn run<'a>(
        &self,
        item: Item<'a>,
        task: Task,
        source: &mut SourceReader<'a>,
    ) -> Result<Outcome> {
        let Item { source: Source { file, .. }, span } = item;
        let (window, hint, base) = match task {
            Task::Reuse(id) => return Ok(Outcome::Reuse(id)),
            Task::Mend(piece) => {
                let bytes = source.read(
                    &file.location,
                    span.offset + piece.offset,
                    piece.chunk.len.into(),
                )?;
                return Ok(Outcome::Mended(Vec::from_iter(self.mend(item, piece, &bytes)?)));
            }
            Task::Read { window, hint, base } => (window, hint, base),
        };
        let bytes = source.read(&file.location, span.offset + window.offset, window.len)?;
        let hash = window.hash(&bytes);
        let content = WindowBytes { intake: self.intake, span, window, bytes: &bytes };
        let coded = if !window.is_whole_span() {
            content.code(base.as_deref())?
        } else if span.is_one_chunk() {
            content.code_whole(Id(hash), self.base_of(item).as_ref())?
        } else if let Some(damaged) = self.look_up(Id(hash), span.len)? {
            let mend = |piece: Piece| {
                self.mend(item, piece, &bytes[piece.offset as usize..piece.range().end as usize])
                    .transpose()
            };
            Coded {
                chunks: Vec::new(),
                records: damaged.into_iter().filter_map(mend).collect::<Result<_>>()?,
            }
        } else {
            content.code(self.base_of(item).as_ref())?
        };
        Ok(Outcome::Read { window, hint, hash, coded })
    }

    fn mend(&self, item: Item, piece: Piece, bytes: &[u8]) -> Result<Option<Record>> {
        let id = piece.chunk.id;
        if Id::of(bytes) != id {
            return Err(changed(item));
        }
        self.intake
            .claim(id)
            .then(|| Record::of_chunk(id, bytes, item.span.element(), None))
            .transpose()
    }
}

impl Assembly<'_> {
    fn take(&mut self, ingest: &Ingest, item: Item, outcome: Outcome) -> Result<()> {
        let observer = &ingest.intake.store().observer;
        let id = match outcome {
            Outcome::Mended(records) => return self.add_records(records),
            Outcome::Reuse(id) => {
                observer.advance(item.span.len);
                id
            }
            Outcome::Read { window, hint, hash, coded } => {
                observer.advance(window.len);
                self.add_records(coded.records)?;
                self.chunks.extend(coded.chunks);
                let Some(id) = self.span_hash.push(window, hash) else { return Ok(()) };
                if hint.is_some_and(|hint| hint != id) {
                    return Err(changed(item));
                }
                id
            }
        };
        let chunks = std::mem::take(&mut self.chunks);
        let list = if item.span.is_one_chunk() {
            None
        } else if chunks.is_empty() {
            ingest.lists.lock().get(&id).copied()
        } else {
            let list = ingest.intake.add_metadata(
                self.packs,
                Kind::List(id),
                &Blob::encode_list(id, &chunks),
            )?;
            ingest.lists.lock().insert(id, list);
            Some(list)
        };
        assert_eq!(list.is_none(), item.span.is_one_chunk(), "a reused blob's list is remembered");
        item.span.segment(Blob { id, len: item.span.len, list }).write(&mut self.table);
        self.blobs.push((item.span.len, id));
        let is_new = std::mem::take(&mut self.is_new);
        if item.span.tensor.is_some() {
            *(if is_new { &mut self.tally.new_tensors } else { &mut self.tally.reused_tensors }) +=
                1;
        }
        Ok(())
    }

    fn add_records(&mut self, records: Vec<Record>) -> Result<()> {
        for record in records {
            let Tally { delta_bytes, new_bytes, .. } = self.tally;
            *(if record.header.base.is_some() { delta_bytes } else { new_bytes }) +=
                u64::from(record.header.len);
            self.is_new = true;
            self.packs.push(record)?;
        }
        Ok(())
    }

    fn end_file(&mut self, intake: &Intake) -> Result<()> {
        let content = content_id(self.blobs.drain(..));
        let table = intake.add_metadata(
            self.packs,
            Kind::Table(content),
            &std::mem::take(&mut self.table),
        )?;
        self.files.push(StoredFile { content, table });
        Ok(())
    }
}

fn changed(item: Item) -> Error {
    Error::SourceChanged { path: item.source.file.location.clone() }
}
