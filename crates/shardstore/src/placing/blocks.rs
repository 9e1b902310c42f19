//! Writes large files with direct I/O, which bypasses the page cache.
//!
//! The kernel handles cached writes to one file one at a time, and a large model would push
//! everything else out of the cache. Direct writes avoid both problems, but they must be aligned,
//! and chunks are not. So workers copy their chunks into blocks, and other threads write each block
//! once it is full.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::output::Output;
use crate::{Error, Result};

const BLOCK_LEN: usize = if cfg!(test) { 16 << 10 } else { 2 << 20 };
/// The alignment that direct writes require of a buffer's address.
const ALIGNMENT: usize = 4 << 10;

/// Takes the bytes of staged files from any thread, in any order, each byte at most once.
pub(crate) struct BlockWriter<'a> {
    /// `None` if everything is written through the page cache.
    queue: Option<SyncSender<Block>>,
    /// Blocks that are being filled, oldest first. A slot is empty once its block has been queued.
    open: Mutex<VecDeque<(Arc<Output>, u64, Slot)>>,
    most_open: usize,
    shared: &'a Shared,
}

type Slot = Arc<Mutex<Option<Block>>>;

#[derive(Default)]
struct Shared {
    spare_buffers: Mutex<Vec<Vec<u8>>>,
    failure: OnceLock<Error>,
}

struct Block {
    output: Arc<Output>,
    start: u64,
    buffer: Vec<u8>,
    filled: Vec<Range<usize>>,
    /// How many of the file's bytes in this block have not come yet.
    lacking: usize,
}

impl BlockWriter<'_> {
    /// Calls `fill` with a writer that is sized for `threads` workers. Everything that `fill` wrote
    /// is in the files when this returns, even after a failure, so that the next run can resume.
    pub(super) fn run<T>(
        threads: usize,
        is_direct: bool,
        fill: impl FnOnce(&BlockWriter) -> Result<T>,
    ) -> Result<T> {
        let (shared, writers) = (&Shared::default(), (threads / 2).clamp(4, 16));
        let (queue, queued) = mpsc::sync_channel(writers);
        let queued = &Mutex::new(queued);
        let filled = std::thread::scope(|scope| {
            let start = |_: &usize| {
                let thread = std::thread::Builder::new().name("block writer".into());
                thread.spawn_scoped(scope, || shared.write_all(queued)).is_ok()
            };
            let has_writers = is_direct && (0..writers).filter(start).count() > 0;
            let (queue, open) = (has_writers.then_some(queue), Mutex::default());
            let writer = BlockWriter { queue, open, most_open: 4 + 4 * threads, shared };
            let filled = fill(&writer);
            writer.open.lock().drain(..).for_each(|(.., slot)| writer.send(slot.lock().take()));
            filled
        })?;
        shared.check().map(|()| filled)
    }

    pub fn write(&self, output: &Arc<Output>, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        if self.queue.is_none() || output.size < BLOCK_LEN as u64 {
            return output.write(offset, bytes);
        }
        while !bytes.is_empty() {
            let at = (offset % BLOCK_LEN as u64) as usize;
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK_LEN - at));
            self.copy_into_block(output, offset - at as u64, at, part)?;
            (offset, bytes) = (offset + part.len() as u64, rest);
        }
        self.shared.check()
    }

    fn copy_into_block(
        &self,
        output: &Arc<Output>,
        start: u64,
        at: usize,
        part: &[u8],
    ) -> Result<()> {
        let slot = self.slot_of(output, start);
        let mut locked = slot.lock();
        let Some(block) = locked.as_mut() else { return output.write(start + at as u64, part) };
        block.add(at, part);
        if let Some(full) = locked.take_if(|block| block.lacking == 0) {
            drop(locked);
            self.open.lock().retain(|(.., other)| !Arc::ptr_eq(other, &slot));
            self.send(Some(full));
        }
        Ok(())
    }

    fn slot_of(&self, output: &Arc<Output>, start: u64) -> Slot {
        let mut open = self.open.lock();
        if let Some((.., slot)) =
            open.iter().rfind(|it| it.1 == start && Arc::ptr_eq(&it.0, output))
        {
            return slot.clone();
        }
        let slot = Arc::new(Mutex::new(Some(Block {
            output: output.clone(),
            start,
            buffer: self.shared.spare_buffers.lock().pop().unwrap_or_default(),
            filled: Vec::new(),
            lacking: output.size.saturating_sub(start).min(BLOCK_LEN as u64) as usize,
        })));
        open.push_back((output.clone(), start, slot.clone()));
        // A block never fills up if some of its bytes are already in the file, so the oldest is
        // written as it is.
        let oldest = (open.len() > self.most_open).then(|| open.pop_front()).flatten();
        drop(open);
        self.send(oldest.and_then(|(.., slot)| slot.lock().take()));
        slot
    }

    fn send(&self, block: Option<Block>) {
        if let Some((queue, block)) = self.queue.as_ref().zip(block) {
            queue.send(block).expect("the queue's other end outlives this one");
        }
    }
}

impl Shared {
    fn write_all(&self, queued: &Mutex<Receiver<Block>>) {
        let next = || queued.lock().recv().ok();
        while let Some(mut block) = next() {
            if let Err(error) = block.write() {
                let _ = self.failure.set(error);
            }
            self.spare_buffers.lock().push(block.buffer);
        }
    }

    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}

impl Block {
    fn add(&mut self, at: usize, part: &[u8]) {
        self.buffer.resize(BLOCK_LEN + ALIGNMENT, 0);
        let origin = self.origin();
        self.buffer[origin + at..][..part.len()].copy_from_slice(part);
        self.filled.push(at..at + part.len());
        self.lacking = self.lacking.saturating_sub(part.len());
    }

    fn origin(&self) -> usize {
        self.buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT
    }

    /// Writes only what was filled, since the rest of the buffer holds an earlier block's bytes.
    fn write(&mut self) -> Result<()> {
        self.filled.sort_unstable_by_key(|range| range.start);
        for run in self.filled.chunk_by(|a, b| a.end == b.start) {
            let (start, end) = (run[0].start, run[run.len() - 1].end);
            let bytes = &self.buffer[self.origin()..][start..end];
            match bytes.len() == BLOCK_LEN {
                true => self.output.write_directly(self.start, bytes)?,
                false => self.output.write(self.start + start as u64, bytes)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::parallel::fan_out;

    /// Pieces of all sizes come in any order, and some are left out, as when a checkout is resumed.
    #[test]
    fn the_files_get_what_was_written_and_keep_the_rest() {
        for seed in 0..24 {
            let (mut rng, folder) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let (mut pieces, mut expected) = (Vec::new(), Vec::new());
            for name in ["a", "b"] {
                let (path, size) = (folder.path().join(name), rng.usize(1..40 * BLOCK_LEN));
                let mut content = vec![0xee; size];
                fs::write(&path, &content).unwrap();
                let (output, mut at) = (Arc::new(Output::new(path.clone(), size as u64)), 0);
                while at < size {
                    let end = size.min(at + rng.usize(1..256 << (seed % 9)));
                    if seed % 3 > 0 || rng.usize(..8) > 0 {
                        rng.fill(&mut content[at..end]);
                        pieces.push((output.clone(), at as u64, content[at..end].to_vec()));
                    }
                    at = end;
                }
                expected.push((path, content));
            }
            if seed % 2 == 0 {
                rng.shuffle(&mut pieces);
            }
            let write = |to: &BlockWriter| fan_out(3, &pieces, |it| to.write(&it.0, it.1, &it.2));
            BlockWriter::run(2, true, write).unwrap();
            for (path, content) in expected {
                assert!(fs::read(path).unwrap() == content, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_write_that_fails_in_the_background_fails_the_run() {
        let output = Arc::new(Output::new("/no/such/folder/file".into(), 2 * BLOCK_LEN as u64));
        let outcome = BlockWriter::run(2, true, |to| Ok(to.write(&output, 0, b"part").is_ok()));
        assert!(matches!(outcome, Err(Error::Io { .. })));
    }
}
