//! Spares one commit the round trips for small things that it has read or written already: a pack's
//! directory, segment tables, chunk lists and the latest revision. None of them ever changes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::Result;
use crate::backend::{Backend, Costs, IfPresent, Object};
use crate::parity::Subject;
use crate::storage::Storage;

/// The most that is kept of one pack.
const MAX_LEN: u64 = 512 << 10;
const MAX_TOTAL: usize = 16 << 20;

struct Remembering {
    backend: Arc<dyn Backend>,
    /// What is read must not crowd out what is written, which is sure to be needed.
    read: Mutex<Kept>,
    written: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    /// By key, each with its offset in the object.
    parts: HashMap<String, (u64, Bytes)>,
    total: usize,
}

/// The store for one commit. Where reads are as good as instant, it is `storage` as it is.
pub(super) fn over(storage: &Storage) -> Storage {
    if storage.costs().planning_horizon == 0 {
        return storage.clone();
    }
    let (read, written) = Default::default();
    storage.through(Arc::new(Remembering { backend: storage.backend().clone(), read, written }))
}

impl Kept {
    fn has_room(&self) -> bool {
        self.total < MAX_TOTAL
    }

    fn keep(&mut self, key: &str, offset: u64, bytes: Bytes) {
        self.total += bytes.len();
        self.parts.insert(key.to_owned(), (offset, bytes));
    }

    /// A read past the end is not answered here, so that one can tell whether a pack is still there.
    fn get(&self, key: &str, range: &Range<u64>) -> Option<Bytes> {
        let (offset, bytes) = self.parts.get(key)?;
        let (start, end) = (range.start.checked_sub(*offset)?, range.end.checked_sub(*offset)?);
        (start < end && end <= bytes.len() as u64)
            .then(|| bytes.slice(start as usize..end as usize))
    }
}

impl Remembering {
    fn read_pack(&self, key: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let kept =
            [&self.written, &self.read].into_iter().find_map(|it| it.lock().get(key, &range));
        if kept.is_some() {
            return Ok(kept);
        }
        // The directory of a small pack is a good part of it, and its records are often wanted next.
        let is_much_of_little = range.end <= MAX_LEN && range.start * 16 < range.end * 15;
        if !is_much_of_little || !self.read.lock().has_room() {
            return self.backend.read(key, Some(range));
        }
        Ok(self.backend.read(key, Some(0..range.end))?.map(|bytes| {
            self.read.lock().keep(key, 0, bytes.clone());
            bytes.slice(bytes.len().min(range.start as usize)..)
        }))
    }

    fn read_revision(&self, key: &str, subject: Subject) -> Result<Option<Bytes>> {
        if let Some((_, bytes)) = self.read.lock().parts.get(key) {
            return Ok(Some(bytes.clone()));
        }
        let object = self.backend.read(key, None)?;
        if let Some(bytes) = object.as_ref().filter(|it| subject.is_whole(it))
            && self.read.lock().has_room()
        {
            self.read.lock().keep(key, 0, bytes.clone());
        }
        Ok(object)
    }
}

impl Backend for Remembering {
    fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        match (Subject::at(key), range) {
            (Some(Subject::Pack(_)), Some(range)) => self.read_pack(key, range),
            (Some(subject @ Subject::Revision(_)), None) => self.read_revision(key, subject),
            (_, range) => self.backend.read(key, range),
        }
    }

    fn write(&self, key: &str, parts: &[Bytes], if_present: IfPresent) -> Result<bool> {
        let is_written = self.backend.write(key, parts, if_present)?;
        if matches!(Subject::at(key), Some(Subject::Pack(_))) && self.written.lock().has_room() {
            let len: usize = parts.iter().map(Bytes::len).sum();
            let (offset, mut tail) = (len.saturating_sub(MAX_LEN as usize), Vec::new());
            let mut skipped = offset;
            for part in parts {
                tail.extend_from_slice(&part[skipped.min(part.len())..]);
                skipped = skipped.saturating_sub(part.len());
            }
            self.written.lock().keep(key, offset as u64, tail.into());
        }
        Ok(is_written)
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        self.backend.list(folder)
    }

    fn names_after(&self, folder: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        self.backend.names_after(folder, after, limit)
    }

    fn children(&self, folder: &str) -> Result<Vec<String>> {
        self.backend.children(folder)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.backend.delete(key)
    }

    fn make_durable(&self, key: &str) -> Result<()> {
        self.backend.make_durable(key)
    }

    fn keeps_deleted(&self) -> bool {
        self.backend.keeps_deleted()
    }

    fn costs(&self) -> &'static Costs {
        self.backend.costs()
    }
}
