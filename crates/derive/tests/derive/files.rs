//! Tensors in memory, and what a store would keep of them.

use std::io::Cursor;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use shardstore_codec::{Base, Element, encode};
use shardstore_derive::{Derivation, Span, Tensor, Tensors};

#[derive(Default)]
pub struct Memory {
    pub list: Vec<Tensor>,
    pub bytes: Vec<Vec<u8>>,
    pub reads: AtomicU64,
}

impl Tensors for Memory {
    fn list(&self) -> &[Tensor] {
        &self.list
    }

    fn read(&self, tensor: usize, bytes: Range<u64>) -> Option<Vec<u8>> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        Some(self.bytes[tensor][bytes.start as usize..bytes.end as usize].to_vec())
    }
}

impl Memory {
    /// Each file is a set.
    pub fn of_files(paths: &[impl AsRef<Path>]) -> Self {
        let mut memory = Self::default();
        for (set, path) in (0..).zip(paths) {
            let (name, file) = (path.as_ref().to_string_lossy(), std::fs::read(path).unwrap());
            let layout =
                shardstore_formats::read_layout(&name, &mut Cursor::new(&file), file.len() as u64);
            for span in layout.unwrap().tensors {
                memory.bytes.push(file[span.offset as usize..][..span.len as usize].to_vec());
                memory.list.push(Tensor {
                    name: span.name,
                    dtype: span.dtype,
                    shape: span.shape,
                    set,
                });
            }
        }
        memory
    }

    /// The inputs of a range of a target.
    pub fn gather(&self, derivation: &Derivation, range: Range<u64>) -> Vec<Vec<u8>> {
        let join = |spans: &Vec<Span>| {
            let runs = spans.iter().flat_map(|span| span.runs().map(|run| (span.tensor, run)));
            let runs = runs.map(|(at, run)| &self.bytes[at][run.start as usize..run.end as usize]);
            runs.collect::<Vec<_>>().concat()
        };
        derivation.inputs(range).unwrap().iter().map(join).collect()
    }
}

/// Cuts a target into ranges of `rows` rows.
pub fn ranges(
    derivation: &Derivation,
    len: usize,
    rows: u64,
) -> impl Iterator<Item = Range<u64>> + use<> {
    let step = (rows * derivation.alignment()).min(derivation.max_len());
    (0..len as u64).step_by(step as usize).map(move |start| start..(start + step).min(len as u64))
}

/// The length of the payload for some bytes, on their prediction or alone.
pub fn coded_len(dtype: &str, bytes: &[u8], prediction: Option<&[u8]>) -> usize {
    let element = match dtype {
        "F32" => Element::F32,
        "F16" => Element::F16,
        "BF16" => Element::BF16,
        "F8_E4M3" => Element::F8E4M3,
        _ => Element::Byte,
    };
    let mut payload = Vec::new();
    if prediction != Some(bytes) {
        encode(bytes, element, prediction.map(|bytes| Base { bytes, element }), &mut payload);
    }
    payload.len()
}
