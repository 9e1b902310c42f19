//! Copies the records of one revision, and checks each against its id on the way (invariant 4).

use std::collections::HashSet;
use std::sync::Arc;

use shardstore_codec::Element;

use super::blob_hash::{BlobHash, ChunkHash};
use crate::catalog::Catalog;
use crate::catalog::plan::{self, Needs};
use crate::commit::{SetAside, is_stored};
use crate::error::unless_damaged;
use crate::format::config::Feature;
use crate::format::pack::Entry;
use crate::format::record::{Header, Kind, Record};
use crate::format::segments::{Blob, ChunkRef};
use crate::parallel::flatten;
use crate::read::fetch::{Stored, fetch_each, plan_in};
use crate::read::layouts::{ChunkList, FileLayout, PlacedChunk, check_blob_hash};
use crate::read::{Reader, decode_steps, name_of};
use crate::write::{PackWriter, Writer};
use crate::{Error, FileEntry, Id, Result, Revision};

/// Twice the longest chain that a commit makes, so that only a long series of pushes ever forces a
/// chunk to be encoded without its base.
const LONGEST_CHAIN: usize = 34;

enum Task {
    /// A chunk to copy if the destination lacks it. If its blob has a list, it is decoded either
    /// way, to check the blob's hash.
    Chunk {
        chunk: ChunkRef,
        element: Element,
        /// Where it lies in its blob, if that has a list.
        offset: Option<u64>,
    },
    /// The shortcut of the next chunk: its delta on the previous step, which is smaller than its
    /// usual record.
    Shortcut(Entry),
    /// The chunks before this were those of `blob`.
    EndOfBlob {
        blob: Blob,
        list: ChunkList,
    },
    Table {
        content: Id,
        bytes: Vec<u8>,
    },
}

/// The blobs that one pass over the files copies.
#[derive(Clone, Copy)]
enum Share<'a> {
    Only(&'a HashSet<Id>),
    /// The last pass, which also copies the files' tables.
    AllBut(&'a HashSet<Id>),
}

impl Share<'_> {
    fn has(self, blob: Id) -> bool {
        match self {
            Self::Only(blobs) => blobs.contains(&blob),
            Self::AllBut(blobs) => !blobs.contains(&blob),
        }
    }
}

#[derive(Default)]
struct Arrived {
    hash: ChunkHash,
    records: Vec<Record>,
}

/// A chunk's bytes, and those of its records that the destination lacks.
type Decoded = (Vec<u8>, Vec<Record>);

struct Transfer<'a> {
    catalog: &'a Catalog,
    source: &'a Reader,
    writer: &'a Writer,
    /// Whether the destination must have each chunk in a record without a base or sources.
    standalone: bool,
}

pub(super) fn copy(
    catalog: &Arc<Catalog>,
    writer: &Writer,
    packs: &mut PackWriter,
    revision: &Revision,
) -> Result<()> {
    let source = &Reader::over(catalog);
    let (storage, standalone) = (source.storage(), revision.manifest.standalone);
    let transfer = Transfer { catalog, source, writer, standalone };
    storage.observer().begin("copying", revision.bytes());
    let missing = transfer.missing_files(revision)?;
    // A blob that was predicted from others of this revision waits until those are there.
    let mut copied = HashSet::new();
    while storage.config()?.has(Feature::Recipes) {
        let Some(ready) = transfer.blobs_to_copy_first(&missing, &copied)? else { break };
        copy_files(&transfer, packs, &missing, Share::Only(&ready))?;
        writer.flush(packs)?;
        copied.extend(ready);
    }
    copy_files(&transfer, packs, &missing, Share::AllBut(&copied))
}

fn copy_files(
    transfer: &Transfer,
    packs: &mut PackWriter,
    files: &[&FileEntry],
    share: Share,
) -> Result<()> {
    let Transfer { source, writer, .. } = *transfer;
    let storage = source.storage();
    // The writer can be flushed between groups, which keeps its set of claimed ids small.
    for files in crate::parallel::batches(files.iter().copied().map(Ok), 64 << 30, |it| it.size) {
        let mut blob_hash = BlobHash::default();
        let (mut shortcut, mut set_aside) = (None, SetAside::default());
        fetch_each(
            storage,
            flatten(source.layouts_of(files?).map(|(file, map)| transfer.tasks(file, map?, share))),
            |task| if let Task::Chunk { chunk, .. } = task { chunk.len.into() } else { 0 },
            |task| match task {
                Task::Chunk { chunk, .. } => transfer.route(chunk.id),
                Task::Shortcut(entry) => Ok(vec![entry.clone()]),
                _ => Ok(Vec::new()),
            },
            |task, stored| Ok((transfer.run(&task, &stored)?, task)),
            |(mut arrived, task)| {
                match task {
                    Task::Shortcut(_) => shortcut = arrived.records.pop(),
                    Task::Chunk { chunk, .. } => {
                        let own = arrived.records.pop_if(|last| last.header.id == chunk.id);
                        let is_other = |it: &Record| {
                            own.as_ref().is_some_and(|own| own.header.base != it.header.base)
                        };
                        arrived.records.extend(shortcut.take().filter(is_other));
                        arrived.records.extend(own);
                        set_aside.push(arrived.records, packs)?;
                        blob_hash.push(arrived.hash);
                        storage.observer().advance(chunk.len.into());
                    }
                    Task::EndOfBlob { blob, list } => {
                        check_blob_hash(blob, std::mem::take(&mut blob_hash).finish())?;
                        writer.add_metadata(
                            packs,
                            Kind::List(blob.id),
                            &Blob::encode_list(blob.id, &list.chunks),
                        )?;
                    }
                    Task::Table { content, bytes } => {
                        _ = writer.add_metadata(packs, Kind::Table(content), &bytes)?
                    }
                }
                Ok(())
            },
        )?;
        set_aside.release(packs)?;
        writer.flush_if_due(packs)?;
    }
    Ok(())
}

impl Transfer<'_> {
    fn missing_files<'r>(&self, revision: &'r Revision) -> Result<Vec<&'r FileEntry>> {
        let (destination, mut listed) = (&self.writer.reader, Vec::new());
        for file in revision.files() {
            // A record with the table's id is not enough. It could be a file with the same bytes,
            // which was never checked as a table.
            let is_checked = self.writer.catalog.layouts(file.content)?.contains(&file.table);
            listed.extend((is_checked && self.writer.catalog.knows(file.table)?).then_some(file));
        }
        let mut whole = HashSet::new();
        for (file, map) in destination.layouts_of(listed) {
            let knows_all = |map: FileLayout| {
                let mut lists = map.parts.into_iter().map(|(_, list)| list);
                lists.try_fold(true, |so_far, list| Ok(so_far && self.has_all(&list?)?))
            };
            if unless_damaged(map.and_then(knows_all))? == Some(true) {
                self.source.storage().observer().advance(file.size);
                whole.insert(&file.path);
            }
        }
        Ok(revision.files().iter().filter(|file| !whole.contains(&file.path)).collect())
    }

    fn tasks(&self, file: &FileEntry, map: FileLayout, share: Share) -> Result<Vec<Task>> {
        let (mut tasks, mut table) = (Vec::new(), Vec::new());
        for (segment, list) in map.parts {
            segment.write(&mut table);
            if !share.has(segment.blob.id) {
                continue;
            }
            let (list, blob, element) = (list?, segment.blob, segment.element());
            let is_checked = match list.id {
                Some(id) => self.writer.catalog.layouts(blob.id)?.contains(&id),
                None => self.has_length(blob)?,
            };
            if is_checked && self.has_all(&list)? {
                self.source.storage().observer().advance(blob.len);
                continue;
            }
            let is_listed = list.id.is_some();
            for PlacedChunk { offset, chunk } in list.clone().placed_at(0) {
                tasks.extend(self.shortcut_to(chunk.id)?.map(Task::Shortcut));
                tasks.push(Task::Chunk { chunk, element, offset: is_listed.then_some(offset) });
            }
            tasks.extend(is_listed.then_some(Task::EndOfBlob { blob, list }));
        }
        if let Share::AllBut(_) = share {
            tasks.push(Task::Table { content: file.content, bytes: table });
        }
        Ok(tasks)
    }

    /// The source's delta on the step before, if the destination has that step and would get
    /// another record of `id`.
    fn shortcut_to(&self, id: Id) -> Result<Option<Entry>> {
        let entries = self.catalog.entries(id)?;
        if entries.len() < 2 || self.standalone || !self.writer.catalog.entries(id)?.is_empty() {
            return Ok(None);
        }
        let usual = self.source.route(id)?.pop();
        let is_shortcut = |entry: &Entry| {
            entry.header.base.is_some_and(|base| base.distance == 1)
                && usual.as_ref().is_some_and(|it| it.header.payload_len > entry.header.payload_len)
        };
        let Some(entry) = entries.into_iter().find(is_shortcut) else { return Ok(None) };
        Ok(self.has_needs_of(&entry.header)?.then_some(entry))
    }

    fn has_all(&self, list: &ChunkList) -> Result<bool> {
        for chunk in list.chunks.iter().filter(|_| self.standalone) {
            if !is_stored(self.writer, chunk.id, true)? {
                return Ok(false);
            }
        }
        self.writer.reader.knows_all(list)
    }

    /// Whether chunks that the destination has are best read from there. That is so for a folder,
    /// where reads are instant.
    fn reads_destination(&self) -> bool {
        self.writer.storage().costs().planning_horizon == 0
    }

    fn has_length(&self, blob: Blob) -> Result<bool> {
        let own = self.writer.reader.route(blob.id)?.pop();
        Ok(own.is_some_and(|own| u64::from(own.header.len) == blob.len))
    }

    /// The records to fetch from the source for `id`. Those that a destination in a folder has
    /// already are left out.
    fn route(&self, id: Id) -> Result<Vec<Entry>> {
        let seen = self.catalog.view();
        let mut chain = self.source.route(id)?;
        // Look again if a hint was out of date. Otherwise every chunk would be fetched on its own
        // and encoded again.
        if chain.is_empty() && self.catalog.look_again(&seen, false)? {
            chain = self.source.route(id)?;
        }
        if self.reads_destination() {
            chain.drain(..self.known_links(&chain)?);
        }
        Ok(chain)
    }

    /// How many records of `plan` lead up to the last link of its chain that the destination knows.
    fn known_links(&self, plan: &[impl AsRef<Entry>]) -> Result<usize> {
        for (at, link) in plan.iter().map(AsRef::as_ref).enumerate().rev() {
            if self.writer.catalog.knows(link.header.id)? {
                return Ok(at + 1);
            }
            if link.header.base.is_none() {
                break;
            }
        }
        Ok(0)
    }

    /// Whether the destination has all that a record with this header needs.
    fn has_needs_of(&self, header: &Header) -> Result<bool> {
        header.needs().try_fold(true, |so_far, id| Ok(so_far && self.writer.catalog.knows(id)?))
    }

    /// Whether `count` records that begin with `first` stay within a writer's bounds in the
    /// destination. A `gc` of the source may have shortened plans that are still long there.
    fn can_afford(&self, first: &Header, count: usize) -> Result<bool> {
        let (mut needs, mut chain_len) = (Needs::default(), count);
        for id in first.needs() {
            let plan = self.writer.catalog.route(id)?;
            needs.add(&plan);
            chain_len += if first.base.is_some() { plan::chain(&plan).len() } else { 0 };
        }
        Ok(chain_len <= LONGEST_CHAIN
            && (first.sources.is_none() || needs.suit_a_recipe(first.len.into())))
    }

    /// The blobs that are not `copied` yet and lack no sources. `None` if there are none, or if no
    /// other blob is waiting for a source.
    fn blobs_to_copy_first(
        &self,
        files: &[&FileEntry],
        copied: &HashSet<Id>,
    ) -> Result<Option<HashSet<Id>>> {
        let (mut ready, mut is_any_waiting) = (HashSet::new(), false);
        for (_, layout) in self.source.layouts_of(files.iter().copied()) {
            for (segment, list) in layout?.parts {
                match segment.blob.id {
                    id if copied.contains(&id) => {}
                    _ if self.lacks_sources(&list?)? => is_any_waiting = true,
                    id => _ = ready.insert(id),
                }
            }
        }
        Ok(Some(ready).filter(|ready| is_any_waiting && !ready.is_empty()))
    }

    /// Whether one of these chunks depends on a recipe whose sources the destination lacks.
    fn lacks_sources(&self, list: &ChunkList) -> Result<bool> {
        for chunk in &list.chunks {
            let plan = self.catalog.route(chunk.id)?;
            if let Some(root) = plan::chain(&plan).first().filter(|it| it.header.sources.is_some())
                && !self.has_needs_of(&root.header)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The verified bytes of `id`, from `links` or from whichever store is cheaper to read.
    fn bytes_of(&self, id: Id, links: &[Stored]) -> Result<Vec<u8>> {
        if links.first().is_some_and(|first| first.entry.header.needs().next().is_none()) {
            return self.source.finish(id, links);
        }
        let destination = &self.writer.reader;
        if self.reads_destination()
            && self.writer.catalog.knows(id)?
            && let Some(bytes) = unless_damaged(destination.record(id))?
        {
            return Ok(bytes);
        }
        self.source.record(id)
    }

    fn run(&self, task: &Task, links: &[Stored]) -> Result<Arrived> {
        if let Task::Shortcut(_) = task {
            let (_, records) = self.still_encoded(links)?.unwrap_or_default();
            return Ok(Arrived { records, ..Arrived::default() });
        }
        let &Task::Chunk { chunk, element, offset } = task else {
            return Ok(Arrived::default());
        };
        let (id, catalog) = (chunk.id, &self.writer.catalog);
        // If the destination has a record of this id, it may be damaged, and a replacement must
        // have no base (invariant 8).
        let may_stay_encoded = catalog.entries(id)?.is_empty()
            && !(self.standalone
                && links.iter().any(|it| it.entry.header.needs().next().is_some()));
        let encoded = if may_stay_encoded { self.still_encoded(links)? } else { None };
        let (bytes, mut records) = match encoded {
            Some(decoded) => decoded,
            None => {
                let bytes = self.bytes_of(id, links)?;
                let record = (!is_stored(self.writer, id, self.standalone)?)
                    .then(|| Record::of_chunk(id, &bytes, element, None));
                (bytes, Vec::from_iter(record.transpose()?))
            }
        };
        if bytes.len() != chunk.len as usize {
            return Err(Error::damaged(name_of(id), "it is listed with another length"));
        }
        records.retain(|record| self.writer.claim(record.header.id));
        let hash = offset.map(|offset| ChunkHash::of(&bytes, offset)).unwrap_or_default();
        Ok(Arrived { hash, records })
    }

    /// The records that the destination lacks, as they are, if each decodes to its id.
    fn still_encoded(&self, chain: &[Stored]) -> Result<Option<Decoded>> {
        let root = chain.iter().rposition(|it| it.entry.header.base.is_none()).unwrap_or(0);
        let (known, links) = chain.split_at(self.known_links(chain)?.max(root));
        let Some(first) = links.first().map(|it| &it.entry.header) else { return Ok(None) };
        // Copying a recipe's sources too would cost more than the chunk, so it is then encoded on
        // its own.
        if !self.has_needs_of(first)?
            || (first.sources.is_some() && !self.writer.may_use(Feature::Recipes)?)
        {
            return Ok(None);
        }
        if !self.can_afford(first, links.len())? {
            return Ok(None);
        }
        let needed = first.needs().map(|id| self.bytes_of(id, plan_in(known, id)));
        let Some(needed) = unless_damaged(needed.collect())? else { return Ok(None) };
        // Reading them may have shown that the destination's copy is damaged.
        if !self.has_needs_of(first)? {
            return Ok(None);
        }
        let Ok(bytes) = decode_steps(links, needed)? else { return Ok(None) };
        let mut records = Vec::new();
        for link in links {
            // Only chunks are copied as they are. A list or table is stored as one only after it
            // has been checked.
            let payload = link.payload()?.filter(|_| link.entry.header.kind == Kind::Chunk);
            let Some(payload) = payload else { return Ok(None) };
            records.push(Record::new(link.entry.header.clone(), payload));
        }
        Ok(Some((bytes, records)))
    }
}
