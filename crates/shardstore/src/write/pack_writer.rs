//! Gathers records into packs, and writes those in the background.

use std::collections::VecDeque;
use std::thread::JoinHandle;

use crate::backend::IfPresent;
use crate::catalog::packs::Packs;
use crate::format::pack::PackBuilder;
use crate::format::record::{Kind, Record};
use crate::storage::Storage;
use crate::{Error, Result};

const MAX_PACK_LEN: u64 = 64 << 20;

pub(crate) struct PackWriter {
    storage: Storage,
    chunks: PackBuilder,
    /// Tables and lists lie apart from chunks, so that `diff` and `gc` read little.
    metadata: PackBuilder,
    uploads: VecDeque<JoinHandle<Result<bool>>>,
    written_bytes: u64,
    closed: Packs,
    /// The length of the first packs of chunks.
    least_len: u64,
}

impl PackWriter {
    pub fn new(storage: &Storage) -> Self {
        let (chunks, metadata) = (PackBuilder::new(), PackBuilder::new());
        Self {
            storage: storage.clone(),
            chunks,
            metadata,
            uploads: VecDeque::new(),
            written_bytes: 0,
            closed: Packs::new(),
            least_len: storage.costs().least_pack_len,
        }
    }

    /// A writer that fills every pack to the maximum size, for background work where few packs
    /// matter more than speed.
    pub fn of_full_packs(storage: &Storage) -> Self {
        let mut writer = Self::new(storage);
        writer.least_len = MAX_PACK_LEN;
        writer
    }

    /// The size of the packs that have been closed.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// The packs that were closed since the last call. After a flush they are durable.
    pub fn take_closed(&mut self) -> Packs {
        std::mem::take(&mut self.closed)
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        // Packs start small, so that the disk is busy early and little is left to wait for.
        let least = self.storage.costs().least_pack_len;
        let target_len = (self.written_bytes / 16).clamp(least, MAX_PACK_LEN);
        if record.header.kind == Kind::Chunk {
            self.chunks.push(record);
            if !self.chunks.has_room(target_len.max(self.least_len)) {
                self.close(|writer| &mut writer.chunks)?;
            }
        } else {
            self.metadata.push(record);
            if !self.metadata.has_room(target_len) {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Makes all records durable: chunks first, so that a crash leaves no list without them.
    pub fn flush(&mut self) -> Result<()> {
        self.close(|writer| &mut writer.chunks)?;
        self.wait_until_left(0)?;
        self.close(|writer| &mut writer.metadata)?;
        self.wait_until_left(0)
    }

    fn close(&mut self, lane: fn(&mut Self) -> &mut PackBuilder) -> Result<()> {
        if lane(self).len() == 0 {
            return Ok(());
        }
        let backend = self.storage.backend().clone();
        let least = backend.costs().uploads_at_once;
        self.wait_until_left((self.storage.workers.threads() / 4).clamp(least, 16) - 1)?;
        let pack = std::mem::replace(lane(self), PackBuilder::new());
        let (id, key, parts) = (pack.id, pack.id.key(), pack.finish());
        let size = parts.iter().map(|part| part.len() as u64).sum();
        self.written_bytes += size;
        self.closed.insert(id, size);
        let upload = std::thread::Builder::new()
            .name("pack writer".into())
            .spawn(move || backend.write(&key, &parts, IfPresent::Replace));
        self.uploads.push_back(
            upload.map_err(|e| Error::io("start writing to", self.storage.location(), e))?,
        );
        Ok(())
    }

    fn wait_until_left(&mut self, count: usize) -> Result<()> {
        while self.uploads.len() > count
            && let Some(upload) = self.uploads.pop_front()
        {
            upload.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(())
    }
}

impl Drop for PackWriter {
    fn drop(&mut self) {
        // Only an operation that has already failed leaves uploads.
        self.uploads.drain(..).for_each(|upload| _ = upload.join());
    }
}
