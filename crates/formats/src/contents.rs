//! What a file says beyond its spans, kept so that checkpoints can be assembled with no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dcp_metadata::DcpMetadata;
use crate::onnx::External;
use crate::torch::{ZeroModel, ZeroOptimizer};

/// The part of a [`Layout`](crate::Layout) that only [`checkpoints`](crate::checkpoints) reads.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Contents {
    /// The tensors that have no span of their own.
    pub(crate) strided: Vec<Strided>,
    /// The names of the spans that only hold those.
    pub(crate) storages: BTreeSet<String>,
    /// For each name in nested containers, the positions of the dots that separate their keys.
    pub(crate) key_ends: BTreeMap<String, Vec<usize>>,
    pub(crate) part: Part,
}

/// A tensor whose elements are picked from a storage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Strided {
    /// Its own name, then its aliases.
    pub names: Vec<String>,
    pub dtype: String,
    pub shape: Vec<u64>,
    /// The byte of the file at which the first element lies. All lie inside the file.
    pub offset: u64,
    /// In what torch counts as elements. Empty if they follow each other in row-major order.
    pub strides: Vec<u64>,
}

/// What the file is to a checkpoint of several files.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Part {
    #[default]
    Unknown,
    /// The zips of a `.distcp` file, in order.
    Archives(Vec<Archive>),
    DcpMetadata(DcpMetadata),
    /// Where each tensor of one rank's safetensors file begins in the whole tensor.
    Corners(BTreeMap<String, Vec<u64>>),
    ZeroModel(Box<ZeroModel>),
    ZeroOptimizer(ZeroOptimizer),
    /// The tensors that an ONNX graph keeps in other files.
    External(Vec<External>),
}

/// One zip of a `.distcp` file. The names of its tensors begin with its number and a dot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Archive {
    pub place: Range<u64>,
    /// Whether its tensors are all that it holds, apart from small values.
    pub is_read_whole: bool,
}
