//! Stores the bytes of files: reads them by windows on all cores, and assembles their tables.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::Tally;
use super::ahead::{self, Based};
use super::base::Bases;
use super::moments::Moments;
use super::search::Search;
use super::set_aside::SetAside;
use super::source::{Source, SpanKey};
use super::window::{Coded, SharedBase, WindowBytes, is_stored};
use crate::error::unless_damaged;
use crate::format::record::{Kind, Record};
use crate::format::segments::{Blob, ChunkRef, content_id};
use crate::hashing::{SpanHash, Window, hash_spans};
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, batches};
use crate::read::fetch::fetch_each;
use crate::read::layouts::{PlacedChunk, list_of};
use crate::source::SourceReader;
use crate::spans::{Span, spans_of};
use crate::write::{PackWriter, Writer};
use crate::{Id, Result};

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

impl<'a> Item<'a> {
    fn key(&self) -> SpanKey<'a> {
        self.source.key_of(self.span)
    }
}

enum Task<'a> {
    /// One window, and the id that an earlier read gave for its blob.
    Read { window: Window, expected: Option<Id>, base: Option<Arc<SharedBase<'a>>> },
    /// The blob is in the store, or an earlier task brings it.
    Reuse(Id),
    /// A damaged chunk of a blob whose list survives.
    Mend(PlacedChunk),
    /// An earlier round has stored and counted the blob.
    Place(Blob),
}

enum Outcome {
    Read { window: Window, expected: Option<Id>, hash: [u8; 32], coded: Coded },
    Reuse(Id),
    Mended(Coded),
    Place(Blob),
}

/// What new chunks may be coded on.
#[derive(Clone, Copy)]
pub(super) struct Support<'a, 's, 'f> {
    pub bases: Option<&'a Bases>,
    pub search: Option<&'a Search<'s, 'f>>,
    /// Whether even chunks that the store has are stored again, if they lean on others.
    pub standalone: bool,
}

struct Ingest<'a, 's, 'f> {
    writer: &'a Writer,
    support: Support<'a, 's, 'f>,
    moments: &'a Moments<'a>,
    /// The blobs that were stored before the rest, as sources for recipes.
    early: HashMap<SpanKey<'a>, Blob>,
    /// Blob to chunk list, for what this commit has stored or found and may meet again.
    lists: Mutex<HashMap<Id, Id>>,
}

/// Turns the workers' outcomes, which come in order, into lists and tables.
struct Assembly<'a> {
    packs: &'a mut PackWriter,
    set_aside: SetAside,
    tally: &'a mut Tally,
    span_hash: SpanHash,
    chunks: Vec<ChunkRef>,
    is_new: bool,
    table: Vec<u8>,
    blobs: Vec<Blob>,
    files: Vec<StoredFile>,
}

pub(super) fn ingest<'a>(
    writer: &Writer,
    packs: &mut PackWriter,
    support: Support,
    sources: &[&'a Source<'a>],
    tally: &mut Tally,
) -> Result<Vec<StoredFile>> {
    let moments = support.bases.map(|bases| Moments::plan(writer, bases, sources)).transpose()?;
    let moments = &moments.unwrap_or_default();
    let (lists, early) = Default::default();
    let mut ingest = Ingest { writer, support, moments, lists, early };
    let (set_aside, span_hash, chunks, table, blobs, files) = Default::default();
    let mut assembly =
        Assembly { packs, set_aside, tally, span_hash, chunks, is_new: false, table, blobs, files };
    let items_of = |&source: &&'a Source<'a>| {
        spans_of(source.layout, source.size).map(move |span| Item { source, span })
    };
    for round in moments.rounds.iter().filter(|round| !round.is_empty()) {
        let items = sources.iter().flat_map(items_of);
        let items = Vec::from_iter(items.filter(|item| round.contains(&item.key())));
        ingest.run_waves(items.iter().copied().map(Some), &mut assembly)?;
        ingest.early.extend(items.iter().map(Item::key).zip(assembly.blobs.drain(..)));
        assembly.table.clear();
        writer.flush(assembly.packs)?;
    }
    let items = sources.iter().flat_map(|source| items_of(source).map(Some).chain([None]));
    ingest.run_waves(items, &mut assembly)?;
    Ok(assembly.files)
}

impl<'a> Ingest<'a, '_, '_> {
    /// A `None` ends a file.
    fn run_waves(
        &self,
        items: impl Iterator<Item = Option<Item<'a>>>,
        assembly: &mut Assembly,
    ) -> Result<()> {
        let wave_len = WAVE_LEN * self.writer.storage().workers.threads() as u64;
        let weigh = |item: &Option<Item>| ITEM_WEIGHT + item.map_or(0, |it| it.span.len);
        for wave in batches(items.map(Ok), wave_len, weigh) {
            self.run_wave(&wave?, assembly)?;
            assembly.set_aside.release(assembly.packs)?;
            if self.writer.flush_if_due(assembly.packs)? {
                self.lists.lock().clear();
            }
        }
        Ok(())
    }

    fn run_wave(&self, wave: &[Option<Item<'a>>], assembly: &mut Assembly) -> Result<()> {
        let (storage, reader) = (self.writer.storage(), &self.writer.reader);
        let unstored = wave.iter().flatten().filter(|it| !self.early.contains_key(&it.key()));
        let unstored = Vec::from_iter(unstored.copied());
        let based = self.bases_worth_fetching_ahead(&unstored)?;
        let _lists = reader.fetch_ahead(based.iter().filter_map(|it| it.list))?;
        let looked_up = self.look_up_large(&unstored)?;
        let large = unstored.iter().filter(|it| it.span.has_many_windows());
        let stored = large.zip(&looked_up).filter(|(_, (_, list))| list.is_some());
        let stored: HashSet<_> = stored.map(|(it, _)| (it.source.path, it.span.offset)).collect();
        let needs = ahead::needs(self.writer, &based, |path, at| stored.contains(&(path, at)))?;
        let (mut looked_up, mut begun) = (looked_up.into_iter(), HashSet::new());
        let tasks = wave.iter().flat_map(|&item| -> Box<dyn Iterator<Item = _>> {
            let Some(item) = item else { return Box::new([Ok(None)].into_iter()) };
            if let Some(&blob) = self.early.get(&item.key()) {
                return Box::new([Ok(Some((item, Task::Place(blob))))].into_iter());
            }
            let (expected, damaged) =
                item.span.has_many_windows().then(|| looked_up.next()).flatten().unzip();
            let tasks: Box<dyn Iterator<Item = Task>> = match (expected, damaged.flatten()) {
                (Some(id), Some(damaged)) => {
                    Box::new(damaged.into_iter().map(Task::Mend).chain([Task::Reuse(id)]))
                }
                (Some(id), None) if !begun.insert(id) => Box::new([Task::Reuse(id)].into_iter()),
                _ => {
                    let base = match item
                        .span
                        .has_many_windows()
                        .then(|| self.base_of(item))
                        .transpose()
                    {
                        Ok(base) => base.map(Arc::new),
                        Err(error) => return Box::new([Err(error)].into_iter()),
                    };
                    Box::new(item.span.windows().map(move |window| Task::Read {
                        window,
                        expected,
                        base: base.clone(),
                    }))
                }
            };
            Box::new(tasks.map(move |task| Ok(Some((item, task)))))
        });
        let weigh = |task: &Option<(Item, Task)>| match task {
            Some((_, Task::Read { window, .. })) => ITEM_WEIGHT + window.len,
            Some((_, Task::Mend(place))) => ITEM_WEIGHT + u64::from(place.chunk.len),
            _ => ITEM_WEIGHT,
        };
        let needs_of = |(item, task): &(Item, Task)| match task {
            Task::Read { window, .. } => {
                needs.get(&(item.source.path, item.span.offset + window.offset)).cloned()
            }
            _ => None,
        };
        fetch_each(
            storage,
            batches(tasks, JOB_WEIGHT, weigh),
            |tasks| tasks.iter().map(weigh).sum(),
            |tasks| reader.routes_ahead(tasks.iter().flatten().filter_map(needs_of).flatten()),
            |tasks, bases| {
                let _bases = reader.lend(bases);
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
                    None => assembly.end_file(self.writer),
                })
            },
        )
    }

    fn bases_worth_fetching_ahead(&self, items: &[Item<'a>]) -> Result<Vec<Based<'a>>> {
        let is_slow = self.writer.storage().costs().planning_horizon > 0;
        let Some(bases) = self.support.bases.filter(|_| is_slow) else { return Ok(Vec::new()) };
        let spans = items.iter().map(|item| (item.source, item.span));
        let planned = |span| self.moments.base_of(self.writer, span, &self.early);
        ahead::with_bases(self.writer, bases, &Vec::from_iter(spans), planned)
    }

    /// For each blob of many windows: its id and, if the store has its list, its damaged chunks.
    fn look_up_large(&self, items: &[Item]) -> Result<Vec<(Id, Option<Vec<PlacedChunk>>)>> {
        let storage = self.writer.storage();
        if self.writer.catalog.is_empty() {
            return Ok(Vec::new());
        }
        let large: Vec<&Item> = items.iter().filter(|it| it.span.has_many_windows()).collect();
        let ids = hash_spans(
            &storage.workers,
            large.iter().map(|it| (it.source.origin, it.span.range())),
            drop,
        )?;
        let look_up = |(item, id): (&&Item, Id)| Ok((id, self.look_up(id, item.span.len)?));
        storage.workers.install(|| large.par_iter().zip(ids).map(look_up).collect())
    }

    /// If a list of this blob is at hand, remembers it and gives the chunks that need mending.
    fn look_up(&self, id: Id, len: u64) -> Result<Option<Vec<PlacedChunk>>> {
        if self.lists.lock().contains_key(&id) {
            return Ok(Some(Vec::new()));
        }
        let (reader, blob) = (&self.writer.reader, Blob { id, len, list: None });
        let (mut first, mut damaged) = (None, Vec::new());
        // Each of its lists may be the one that some revision needs.
        for list_id in self.writer.catalog.layouts(id)? {
            if self.writer.catalog.knows(list_id)?
                && let Some(list) = unless_damaged(
                    reader.record(list_id).and_then(|it| list_of(blob, list_id, &it)),
                )?
            {
                first.get_or_insert(list_id);
                for place in list.placed_at(0) {
                    let is_there = is_stored(self.writer, place.chunk.id, self.support.standalone)?;
                    damaged.extend((!is_there).then_some(place));
                }
            }
        }
        Ok(first.map(|list| {
            self.lists.lock().insert(id, list);
            damaged
        }))
    }

    fn base_of(&self, item: Item<'a>) -> Result<SharedBase<'_>> {
        if let Some(base) = self.moments.base_of(self.writer, item.key(), &self.early) {
            return Ok(base);
        }
        let Support { bases, search, .. } = self.support;
        let base = bases.map(|it| it.for_span(item.source, item.span)).transpose()?.flatten();
        if let Some(search) = search
            && let Some(derived) = search.find(item.source, item.span, bases.zip(base.as_ref()))?
        {
            return Ok(SharedBase::Derived(derived.into()));
        }
        SharedBase::new(self.writer, base)
    }

    fn run(&self, item: Item<'a>, task: Task, source: &mut SourceReader<'a>) -> Result<Outcome> {
        let span = item.span;
        let (window, expected, base) = match task {
            Task::Reuse(id) => return Ok(Outcome::Reuse(id)),
            Task::Place(blob) => return Ok(Outcome::Place(blob)),
            Task::Mend(place) => {
                let bytes = source.read(
                    item.source.origin,
                    span.offset + place.offset,
                    place.chunk.len.into(),
                )?;
                let mut coded = Coded::default();
                return self.mend(item, place, &bytes, &mut coded).map(|()| Outcome::Mended(coded));
            }
            Task::Read { window, expected, base } => (window, expected, base),
        };
        let bytes = source.read(item.source.origin, span.offset + window.offset, window.len)?;
        let hash = window.hash(&bytes);
        let (writer, standalone) = (self.writer, self.support.standalone);
        let content = WindowBytes { writer, standalone, span, window, bytes: &bytes };
        let coded = if let Some(base) = base {
            content.code(&base)?
        } else if span.is_one_chunk() {
            content.code_whole(Id(hash), || self.base_of(item))?
        } else if let Some(damaged) = self.look_up(Id(hash), span.len)? {
            let mut coded = Coded::default();
            for place in damaged {
                self.mend(
                    item,
                    place,
                    &bytes[place.offset as usize..place.range().end as usize],
                    &mut coded,
                )?;
            }
            coded
        } else {
            content.code(&self.base_of(item)?)?
        };
        Ok(Outcome::Read { window, expected, hash, coded })
    }

    fn mend(&self, item: Item, place: PlacedChunk, bytes: &[u8], coded: &mut Coded) -> Result<()> {
        let id = place.chunk.id;
        if Id::of(bytes) != id {
            return Err(item.source.origin.changed());
        }
        if self.writer.claim(id) {
            coded.take(vec![Record::of_chunk(id, bytes, item.span.element(), None)?]);
        }
        Ok(())
    }
}

impl Assembly<'_> {
    fn take(&mut self, ingest: &Ingest, item: Item, outcome: Outcome) -> Result<()> {
        let observer = ingest.writer.storage().observer();
        let id = match outcome {
            Outcome::Mended(coded) => return self.add(coded),
            Outcome::Place(blob) => {
                self.place(item, blob);
                return Ok(());
            }
            Outcome::Reuse(id) => {
                observer.advance(item.span.len);
                id
            }
            Outcome::Read { window, expected, hash, coded } => {
                observer.advance(window.len);
                self.add(coded)?;
                let Some(id) = self.span_hash.push(window, hash) else { return Ok(()) };
                if expected.is_some_and(|expected| expected != id) {
                    return Err(item.source.origin.changed());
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
            let list = ingest.writer.add_metadata(
                self.packs,
                Kind::List(id),
                &Blob::encode_list(id, &chunks),
            )?;
            ingest.lists.lock().insert(id, list);
            Some(list)
        };
        assert_eq!(list.is_none(), item.span.is_one_chunk(), "a reused blob's list is remembered");
        self.place(item, Blob { id, len: item.span.len, list });
        let is_new = std::mem::take(&mut self.is_new);
        if item.span.tensor.is_some() {
            *(if is_new { &mut self.tally.new_tensors } else { &mut self.tally.reused_tensors }) +=
                1;
        }
        Ok(())
    }

    fn place(&mut self, item: Item, blob: Blob) {
        item.span.segment(blob).write(&mut self.table);
        self.blobs.push(blob);
    }

    fn add(&mut self, coded: Coded) -> Result<()> {
        self.tally.new_bytes += coded.new_bytes;
        self.tally.delta_bytes += coded.delta_bytes;
        self.tally.derived_bytes += coded.derived_bytes;
        self.is_new |= !coded.records.is_empty();
        self.chunks.extend(coded.chunks);
        self.set_aside.push(coded.records, self.packs)
    }

    fn end_file(&mut self, writer: &Writer) -> Result<()> {
        let content = content_id(self.blobs.drain(..).map(|blob| (blob.len, blob.id)));
        let table = writer.add_metadata(
            self.packs,
            Kind::Table(content),
            &std::mem::take(&mut self.table),
        )?;
        self.files.push(StoredFile { content, table });
        Ok(())
    }
}
