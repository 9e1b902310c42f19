//! Reads samples through a small cache, and counts what the reads cost.

use std::collections::{HashMap, VecDeque};

use crate::dtype::Dtype;
use crate::tensors::{Matrix, Span, Tensors};

const PAGE: u64 = 256 << 10;
const PAGES_IN_A_READ: u64 = 16;
const KEPT_BYTES: usize = 32 << 20;

/// A read decodes about this much besides what it asks for.
const CHUNK: u64 = 512 << 10;

pub(super) struct Pages<'a> {
    pub tensors: &'a dyn Tensors,
    /// By tensor and number. One that could not be read is empty.
    kept: HashMap<(usize, u64), Vec<u8>>,
    oldest_first: VecDeque<(usize, u64)>,
    kept_bytes: usize,
    /// About how many bytes have been decoded.
    pub cost: u64,
}

impl<'a> Pages<'a> {
    pub fn new(tensors: &'a dyn Tensors) -> Self {
        Self {
            tensors,
            kept: HashMap::new(),
            oldest_first: VecDeque::new(),
            kept_bytes: 0,
            cost: 0,
        }
    }

    /// The bytes of the spans, joined.
    pub fn gather(&mut self, spans: &[Span]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        for &span in spans {
            for mut run in span.runs() {
                let wanted_until = if span.stride <= PAGE { span.extent().end } else { run.end };
                while !run.is_empty() {
                    let page = self.page(span.tensor, run.start / PAGE, wanted_until)?;
                    let (at, len) = (run.start % PAGE, run.end - run.start);
                    let len = len.min(PAGE - at);
                    out.extend_from_slice(page.get(at as usize..(at + len) as usize)?);
                    run.start += len;
                }
            }
        }
        Some(out)
    }

    fn page(&mut self, tensor: usize, number: u64, wanted_until: u64) -> Option<&Vec<u8>> {
        if !self.kept.contains_key(&(tensor, number)) {
            while self.kept_bytes > KEPT_BYTES {
                let page = self.kept.remove(&self.oldest_first.pop_front()?)?;
                self.kept_bytes -= page.len().max(1024);
            }
            let wanted = number..wanted_until.div_ceil(PAGE).min(number + PAGES_IN_A_READ);
            let missing = wanted.take_while(|&page| !self.kept.contains_key(&(tensor, page)));
            let end = number + missing.count() as u64;
            let about = &self.tensors.list()[tensor];
            let len = Dtype::named(&about.dtype)?.bytes(Matrix::of(&about.shape)?.count() as u64);
            let range = number * PAGE..len.min(end * PAGE);
            self.cost += len.min(range.end.checked_sub(range.start)? + CHUNK);
            let bytes = self.tensors.read(tensor, range).unwrap_or_default();
            let mut pages = bytes.chunks(PAGE as usize);
            for number in number..end {
                let page = pages.next().unwrap_or_default();
                self.kept_bytes += page.len().max(1024);
                self.kept.insert((tensor, number), page.to_vec());
                self.oldest_first.push_back((tensor, number));
            }
        }
        self.kept.get(&(tensor, number))
    }
}
