//! BLAKE3 of long spans, a window at a time, so that one tensor can use every core.

use std::ops::Range;

use blake3::hazmat::{HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root};

use crate::gather::{Blocks, Pieces, read_range};
use crate::parallel::{ITEM_WEIGHT, JOB_WEIGHT, Workers, batches};
use crate::source::{Origin, SourceReader};
use crate::{Id, Result};

/// Small enough to be hashed while it is still in the processor's cache.
const WINDOW_LEN: u64 = 256 << 10;

/// One of the equal parts that a span is read in. Their length is a power of two.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub offset: u64,
    pub len: u64,
    pub is_last: bool,
}

impl Window {
    /// An empty span has one empty window.
    pub fn all(span_len: u64, window_len: u64) -> impl Iterator<Item = Self> {
        (0..span_len.div_ceil(window_len).max(1)).map(move |number| {
            let offset = number * window_len;
            let len = window_len.min(span_len - offset);
            Self { offset, len, is_last: offset + len == span_len }
        })
    }

    pub fn is_whole_span(self) -> bool {
        self.offset == 0 && self.is_last
    }

    /// The span's id if this is its only window, and otherwise a subtree of that hash.
    pub fn hash(self, bytes: &[u8]) -> [u8; 32] {
        if self.is_whole_span() {
            return Id::of(bytes).0;
        }
        blake3::Hasher::new().set_input_offset(self.offset).update(bytes).finalize_non_root()
    }
}

/// Joins the hashes of a span's windows, which come in order.
#[derive(Default)]
pub(crate) struct SpanHash {
    subtrees: Vec<[u8; 32]>,
    windows: u64,
}

impl SpanHash {
    /// Gives the span's id with its last window, and is then ready for the next span.
    pub fn push(&mut self, window: Window, mut hash: [u8; 32]) -> Option<Id> {
        self.windows += 1;
        let merges = match window.is_last {
            true => self.subtrees.len(),
            false => self.windows.trailing_zeros() as usize,
        };
        let kept = self.subtrees.len() - merges;
        for (depth, left) in self.subtrees.drain(kept..).enumerate().rev() {
            hash = match window.is_last && depth == 0 {
                true => merge_subtrees_root(&left, &hash, Mode::Hash).into(),
                false => merge_subtrees_non_root(&left, &hash, Mode::Hash),
            };
        }
        if window.is_last {
            self.windows = 0;
            return Some(Id(hash));
        }
        self.subtrees.push(hash);
        None
    }
}

/// The ids of ranges of local files. `progress` is told of the bytes as they are done.
pub(crate) fn hash_spans<'a>(
    workers: &Workers,
    spans: impl IntoIterator<Item = (impl Into<Origin<'a>>, Range<u64>)>,
    progress: impl Fn(u64),
) -> Result<Vec<Id>> {
    let windows = spans.into_iter().flat_map(|(path, Range { start, end })| {
        let path: Origin = path.into();
        Window::all(end - start, WINDOW_LEN).map(move |window| Ok((path, start, window)))
    });
    let (mut ids, mut span_hash) = (Vec::new(), SpanHash::default());
    workers.pipeline(
        batches(windows, 2 * JOB_WEIGHT, |(_, _, window)| window.len + ITEM_WEIGHT),
        |windows| {
            let mut source = SourceReader::default();
            let hash = |(path, start, window): (_, u64, Window)| {
                Ok((window, window.hash(&source.read(path, start + window.offset, window.len)?)))
            };
            windows.into_iter().map(hash).collect::<Result<Vec<_>>>()
        },
        |hashes| {
            progress(hashes.iter().map(|(window, _)| window.len).sum());
            ids.extend(
                hashes.into_iter().filter_map(|(window, hash)| span_hash.push(window, hash)),
            );
            Ok(())
        },
    )?;
    Ok(ids)
}

/// The ids of tensors that lie in pieces, each given with its size.
pub(crate) fn hash_pieces<'a>(
    workers: &Workers,
    files: &(impl Blocks + Sync),
    tensors: impl IntoIterator<Item = (&'a Pieces, u64)>,
) -> Result<Vec<Id>> {
    let windows = tensors.into_iter().flat_map(|(tensor, len)| {
        Window::all(len, tensor.window_len()).map(move |window| Ok((tensor, window)))
    });
    let (mut ids, mut span_hash) = (Vec::new(), SpanHash::default());
    workers.pipeline(
        batches(windows, JOB_WEIGHT, |(_, window)| window.len + ITEM_WEIGHT),
        |windows| {
            let hash = |(tensor, window): (&Pieces, Window)| {
                let bytes = read_range(files, tensor, window.offset..window.offset + window.len)?;
                Ok((window, window.hash(&bytes)))
            };
            windows.into_iter().map(hash).collect::<Result<Vec<_>>>()
        },
        |hashes| {
            workers.observer().advance(hashes.iter().map(|(window, _)| window.len).sum());
            ids.extend(
                hashes.into_iter().filter_map(|(window, hash)| span_hash.push(window, hash)),
            );
            Ok(())
        },
    )?;
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_join_to_the_plain_hash() {
        let bytes: Vec<u8> = (0..40_000u32).map(|at| (at * 7 % 251) as u8).collect();
        let mut span_hash = SpanHash::default();
        for len in [0, 1, 2048, 2049, 4096, 6144, 6145, 8192, 14_336, 16_385, 40_000] {
            let ids: Vec<Id> = Window::all(len as u64, 2048)
                .filter_map(|window| {
                    let part = &bytes[window.offset as usize..][..window.len as usize];
                    span_hash.push(window, window.hash(part))
                })
                .collect();
            assert_eq!(ids, [Id::of(&bytes[..len])], "{len} bytes");
        }
    }
}
