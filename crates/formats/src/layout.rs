//! Where a file's tensors lie.

use serde::{Deserialize, Serialize};

use crate::contents::Contents;
use crate::defect::{Defect, Severity, quoted};

/// Ends the name of a span that is a whole torch storage and not one tensor.
pub const STORAGE_SUFFIX: &str = "#storage";

/// The container that a file was read as.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A JSON header, then the data.
    Safetensors,
    /// What `torch.save` writes: a zip, or the bare pickles of versions before 1.6.
    Torch,
    /// One rank's file of a `torch.distributed.checkpoint` save: torch zips back to back.
    Distcp,
    /// The `.metadata` of such a save. It has no tensors, and says where the pieces belong.
    DcpMetadata,
    /// One numpy array, or a zip of them.
    Numpy,
    /// An ONNX graph.
    Onnx,
    /// GGUF version 2 or 3.
    Gguf,
    /// Anything else, damaged files included.
    Opaque,
}

/// The bytes of one tensor within a file: little-endian, in row-major order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorSpan {
    /// Unique within the file.
    pub name: String,
    /// The safetensors name where there is one, such as `BF16`; otherwise the format's, such as `Q4_K`.
    pub dtype: String,
    /// Outermost dimension first. Where [`dtype_bits`](crate::dtype_bits) knows the dtype, the
    /// elements fill `len` exactly.
    pub shape: Vec<u64>,
    /// From the start of the file.
    pub offset: u64,
    /// In bytes. Zero is legal.
    pub len: u64,
    /// Further names of the very same tensor, as tied weights have.
    pub aliases: Vec<String>,
}

/// What a file's header says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    /// [`Format::Opaque`] unless the file parsed.
    pub format: Format,
    /// Sorted by offset, never overlapping, and inside the file.
    pub tensors: Vec<TensorSpan>,
    /// Names of tensors that have no span of their own, being strided or overlapping views of one.
    pub views: Vec<String>,
    /// What is wrong or unusual. A file with an error has no tensors.
    pub defects: Vec<Defect>,
    /// Its place among the files of a GGUF model that was split.
    pub split: Option<Split>,
    /// What else the file says, for [`checkpoints::assemble`](crate::checkpoints::assemble).
    pub contents: Contents,
}

/// What one file of a split GGUF model says of the whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// `split.no`, which counts from 0.
    pub number: u64,
    /// `split.count`, the number of files. It is above `number`.
    pub count: u64,
    /// `split.tensors.count`, the number of tensors in all the files.
    pub tensors: Option<u64>,
}

impl Layout {
    /// The layout of a file that has no tensors and nothing to remark on.
    pub fn opaque() -> Self {
        let (tensors, views, defects, contents) = Default::default();
        Self { format: Format::Opaque, tensors, views, defects, split: None, contents }
    }

    /// Why the file does not count as fully read: it is damaged, or may hold weights that no span
    /// describes. `None` also for a file that has no tensors and was not expected to.
    pub fn unaccounted(&self) -> Option<&Defect> {
        self.defects.iter().filter(|defect| defect.hides_bytes()).min_by_key(|it| it.severity)
    }

    /// Sorts the spans, and refuses those that overlap or leave a file of `len` bytes.
    pub(crate) fn of_spans(
        format: Format,
        mut tensors: Vec<TensorSpan>,
        len: u64,
    ) -> Result<Self, Defect> {
        tensors.sort_by_key(|span| (span.offset, span.len));
        let (mut end, mut owner) = (0, 0);
        for at in 0..tensors.len() {
            let span = &mut tensors[at];
            if span.len == 0 {
                // Writers put empty tensors anywhere, the inside of another tensor included.
                span.offset = span.offset.max(end).min(len);
                continue;
            }
            let span = &tensors[at];
            if span.offset < end {
                let (first, second) = (quoted(&tensors[owner].name), quoted(&span.name));
                let cause = format!("tensors {first} and {second} claim the same bytes");
                return Err(Defect::malformed(&cause).about(&span.name));
            }
            end = span.offset.checked_add(span.len).ok_or_else(|| beyond_any_file(&span.name))?;
            owner = at;
        }
        if end > len {
            return Err(Defect::truncated(end, len));
        }
        tensors.shrink_to_fit();
        Ok(Self { format, tensors, ..Self::opaque() })
    }

    pub(crate) fn note_unknown_dtypes(&mut self, is_unknown: impl Fn(&TensorSpan) -> bool) {
        let mut unknown = self.tensors.iter().filter(|span| is_unknown(span));
        let Some(first) = unknown.next() else {
            return;
        };
        let others = match unknown.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        let message = format!(
            "tensor {}{others} has the unknown dtype {}, so its size and values cannot be checked",
            quoted(&first.name),
            quoted(&first.dtype)
        );
        self.defects.push(Defect::new(Severity::Note, "unknown-dtype", message).about(&first.name));
    }
}

pub(crate) fn beyond_any_file(tensor: &str) -> Defect {
    let cause = format!("tensor {} has an impossible size or offset", quoted(tensor));
    Defect::malformed(&cause).about(tensor)
}
