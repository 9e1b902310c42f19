//! Moves the records of one revision, deriving every id again on the way (invariant 4).

use std::collections::HashSet;

use shardstore_codec::Element;

use crate::error::unless_damaged;
use crate::format::pack::Entry;
use crate::format::record::{Kind, Record};
use crate::format::segments::{Blob, ChunkRef};
use crate::parallel::flatten;
use crate::read::fetch::{Stored, fetch_each};
use crate::read::maps::{ChunkList, FileMap, check_blob_hash};
use crate::read::{Reader, decode_steps, name_of};
use crate::write::{Intake, PackWriter};
use crate::{Error, FileEntry, Id, Result, Revision};

enum Task {
    /// A chunk to move if it is missing. If its blob has a list, its bytes are needed either way.
    Chunk {
        chunk: ChunkRef,
        element: Element,
        is_listed: bool,
    },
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

#[derive(Default)]
struct Arrived {
    bytes: Vec<u8>,
    records: Vec<Record>,
}

struct Transfer<'a> {
    source: &'a Reader,
    intake: &'a Intake,
}

pub(super) fn copy(
    source: &Reader,
    intake: &Intake,
    packs: &mut PackWriter,
    revision: &Revision,
) -> Result<()> {
    let (transfer, store) = (Transfer { source, intake }, source.store());
    store.observer.begin("copying", revision.bytes());
    let missing = transfer.missing_files(revision)?;
    // Between these groups the ids that were claimed can be handed to the index.
    for files in crate::parallel::batches(missing.into_iter().map(Ok), 64 << 30, |file| file.size) {
        let mut hasher = blake3::Hasher::new();
        fetch_each(
            store,
            flatten(source.maps(files?).map(|(file, map)| transfer.tasks(file, map?))),
            |task| if let Task::Chunk { chunk, .. } = task { chunk.len.into() } else { 0 },
            |task| match task {
                Task::Chunk { chunk, .. } => transfer.route(chunk.id),
                _ => Ok(Vec::new()),
            },
            |task, stored| Ok((transfer.run(&task, &stored)?, task)),
            |(arrived, task)| {
                arrived.records.into_iter().try_for_each(|record| packs.push(record))?;
                match task {
                    Task::Chunk { chunk, .. } => {
                        hasher.update(&arrived.bytes);
                        store.observer.advance(chunk.len.into());
                    }
                    Task::EndOfBlob { blob, list } => {
                        check_blob_hash(blob, &std::mem::take(&mut hasher))?;
                        intake.add_metadata(
                            packs,
                            Kind::List(blob.id),
                            &Blob::encode_list(blob.id, &list.chunks),
                        )?;
                    }
                    Task::Table { content, bytes } => {
                        _ = intake.add_metadata(packs, Kind::Table(content), &bytes)?
                    }
                }
                Ok(())
            },
        )?;
        intake.settle_if_due(packs)?;
    }
    Ok(())
}

impl Transfer<'_> {
    fn missing_files<'r>(&self, revision: &'r Revision) -> Result<Vec<&'r FileEntry>> {
        let (destination, mut listed) = (&self.intake.reader, Vec::new());
        for file in revision.files() {
            // Bytes that merely equal a table, stored as some file, have not been checked as one.
            let is_checked = destination.catalog.layouts(file.content)?.contains(&file.table);
            listed.extend((is_checked && destination.catalog.knows(file.table)?).then_some(file));
        }
        let mut whole = HashSet::new();
        for (file, map) in destination.maps(listed) {
            let knows_all = |map: FileMap| {
                let mut lists = map.parts.into_iter().map(|(_, list)| list);
                lists.try_fold(true, |so_far, list| Ok(so_far && destination.knows_all(&list?)?))
            };
            if unless_damaged(map.and_then(knows_all))? == Some(true) {
                self.source.store().observer.advance(file.size);
                whole.insert(&file.path);
            }
        }
        Ok(revision.files().iter().filter(|file| !whole.contains(&file.path)).collect())
    }

    fn tasks(&self, file: &FileEntry, map: FileMap) -> Result<Vec<Task>> {
        let (destination, mut tasks, mut table) = (&self.intake.reader, Vec::new(), Vec::new());
        for (segment, list) in map.parts {
            segment.write(&mut table);
            let (list, blob, element) = (list?, segment.blob, segment.element());
            let is_checked = match list.id {
                Some(id) => destination.catalog.layouts(blob.id)?.contains(&id),
                None => self.has_length(blob)?,
            };
            if is_checked && destination.knows_all(&list)? {
                self.source.store().observer.advance(blob.len);
                continue;
            }
            let is_listed = list.id.is_some();
            tasks.extend(list.chunks.iter().map(|&chunk| Task::Chunk {
                chunk,
                element,
                is_listed,
            }));
            tasks.extend(is_listed.then_some(Task::EndOfBlob { blob, list }));
        }
        tasks.push(Task::Table { content: file.content, bytes: table });
        Ok(tasks)
    }

    fn has_length(&self, blob: Blob) -> Result<bool> {
        let own = self.intake.reader.route(blob.id)?.pop();
        Ok(own.is_some_and(|own| u64::from(own.header.len) == blob.len))
    }

    /// The source's records that are read for `id`. A destination in a folder gives its own part.
    fn route(&self, id: Id) -> Result<Vec<Entry>> {
        let seen = self.source.catalog.view();
        let mut chain = self.source.route(id)?;
        // With hints that are out of date, every chunk would be fetched alone and coded anew.
        if chain.is_empty() && self.source.catalog.look_again(&seen, false)? {
            chain = self.source.route(id)?;
        }
        if !self.intake.store().backend().is_remote() {
            chain.drain(..self.known_links(chain.iter())?);
        }
        Ok(chain)
    }

    /// How many links of `chain` lead up to the last id that the destination knows.
    fn known_links<'e>(
        &self,
        chain: impl DoubleEndedIterator<Item = &'e Entry> + ExactSizeIterator,
    ) -> Result<usize> {
        for (at, link) in chain.enumerate().rev() {
            if self.intake.reader.catalog.knows(link.header.id)? {
                return Ok(at + 1);
            }
        }
        Ok(0)
    }

    /// The bytes of `id`, from `links` or the nearer store. Their hash vouches for them either way.
    fn bytes_of(&self, id: Id, links: &[Stored]) -> Result<Vec<u8>> {
        if links.first().is_some_and(|first| first.entry.header.base.is_none()) {
            return self.source.finish(id, links);
        }
        let destination = &self.intake.reader;
        if !destination.store().backend().is_remote()
            && destination.catalog.knows(id)?
            && let Some(bytes) = unless_damaged(destination.record(id))?
        {
            return Ok(bytes);
        }
        self.source.record(id)
    }

    fn run(&self, task: &Task, links: &[Stored]) -> Result<Arrived> {
        let &Task::Chunk { chunk, element, is_listed } = task else {
            return Ok(Arrived::default());
        };
        let (id, catalog) = (chunk.id, &self.intake.reader.catalog);
        // What replaces a damaged record has no base.
        let encoded =
            if catalog.entries(id)?.is_empty() { self.still_encoded(links)? } else { None };
        let mut arrived = match encoded {
            Some(arrived) => arrived,
            None => {
                let bytes = self.bytes_of(id, links)?;
                let record =
                    (!catalog.knows(id)?).then(|| Record::of_chunk(id, &bytes, element, None));
                Arrived { records: Vec::from_iter(record.transpose()?), bytes }
            }
        };
        if arrived.bytes.len() != chunk.len as usize {
            return Err(Error::damaged(name_of(id), "it is listed with another length"));
        }
        arrived.records.retain(|record| self.intake.claim(record.header.id));
        if !is_listed {
            arrived.bytes = Vec::new();
        }
        Ok(arrived)
    }

    /// The records that the destination lacks, as they are, if each decodes to its id.
    fn still_encoded(&self, chain: &[Stored]) -> Result<Option<Arrived>> {
        let (known, links) = chain.split_at(self.known_links(chain.iter().map(|it| &it.entry))?);
        let Some(first) = links.first() else { return Ok(None) };
        let base = first.entry.header.base.map_or(Ok(Vec::new()), |it| self.bytes_of(it.id, known));
        let Some(base) = unless_damaged(base)? else { return Ok(None) };
        // Reading the base may have shown that the destination's copy is damaged.
        if let Some(link) = first.entry.header.base
            && !self.intake.reader.catalog.knows(link.id)?
        {
            return Ok(None);
        }
        let Ok(bytes) = decode_steps(links, base)? else { return Ok(None) };
        let mut records = Vec::new();
        for link in links {
            // Only a list that was checked here may be filed as one.
            let payload = link.payload()?.filter(|_| link.entry.header.kind == Kind::Chunk);
            let Some(payload) = payload else { return Ok(None) };
            records.push(Record::new(link.entry.header, payload));
        }
        Ok(Some(Arrived { bytes, records }))
    }
}
