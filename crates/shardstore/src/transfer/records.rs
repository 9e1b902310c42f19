//! Moves the records of one revision, deriving every id again on the way (invariant 4).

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
    let mut missing = Vec::new();
    for file in revision.files() {
        match intake.reader.catalog.knows(file.table)? && intake.reader.knows_file(file)? {
            true => store.observer.advance(file.size),
            false => missing.push(file),
        }
    }
    // Between these groups the ids that were claimed can be handed to the index.
    for files in crate::parallel::batches(missing.into_iter().map(Ok), 64 << 30, |file| file.size) {
        let mut hasher = blake3::Hasher::new();
        fetch_each(
            store,
            flatten(source.maps(files?).map(|(file, map)| transfer.tasks(file, map?))),
            |task| if let Task::Chunk { chunk, .. } = task { chunk.len.into() } else { 0 },
            |task| {
                if let Task::Chunk { chunk, .. } = task {
                    transfer.missing_links(chunk.id)
                } else {
                    Ok(Vec::new())
                }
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
    fn tasks(&self, file: &FileEntry, map: FileMap) -> Result<Vec<Task>> {
        let (destination, mut tasks, mut table) = (&self.intake.reader, Vec::new(), Vec::new());
        for (segment, list) in map.parts {
            segment.write(&mut table);
            let (list, blob, element) = (list?, segment.blob, segment.element());
            // Bytes that merely equal a list, stored as some file, have not been checked as one.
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

    /// The end of the source's chain to `id` that the destination does not have.
    fn missing_links(&self, id: Id) -> Result<Vec<Entry>> {
        let mut chain = self.source.route(id)?;
        for at in (0..chain.len()).rev() {
            if self.intake.reader.catalog.knows(chain[at].header.id)? {
                return Ok(chain.split_off(at + 1));
            }
        }
        Ok(chain)
    }

    /// Bytes that both stores have, from the nearer one. Their hash vouches for them either way.
    fn shared(&self, id: Id) -> Result<Vec<u8>> {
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
                let bytes = self.shared(id)?;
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

    /// The records as they are, if each decodes to its id.
    fn still_encoded(&self, links: &[Stored]) -> Result<Option<Arrived>> {
        let Some(first) = links.first() else { return Ok(None) };
        let base = first.entry.header.base.map_or(Ok(Vec::new()), |base| self.shared(base.id));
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
