//! The result of a diff.

use serde::Serialize;
use serde_json::Value;

use crate::{Id, Tensor};

/// How the new side differs from the old.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The first side.
    pub old: SideSummary,
    /// The second side.
    pub new: SideSummary,
    /// Whether every file is the same.
    pub identical: bool,
    /// Whether the model's tensors have the same names, dtypes, shapes and bytes, whatever their
    /// sharding and format. Training state does not count, and no filter narrows it.
    pub same_weights: bool,
    /// The files that differ, by path.
    pub files: Vec<FileChange>,
    /// Files in which weights may differ without showing here: changed files that could not be read
    /// in full, and files that are missing.
    pub unread_weights: Vec<String>,
    /// The selected tensors that differ, by weight set and then in natural order.
    pub tensors: Vec<TensorChange>,
    /// How many selected tensors are unchanged.
    pub unchanged_tensors: usize,
    /// Present with [`expect_only`](super::DiffOptions::expect_only). It lists the model's changed
    /// tensors that those patterns do not match, whether or not they are selected, followed by
    /// `unread_weights`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unexpected: Option<Vec<String>>,
}

/// What one side is.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SideSummary {
    /// A selector, or the path as it was given.
    pub name: String,
    /// Absent for a folder.
    pub revision: Option<Id>,
    /// The number of files.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
    /// The number of tensors.
    pub tensors: usize,
    /// Whether the check of this side found no errors.
    pub whole: bool,
}

/// What happened to a file, a key or a tensor. If several apply, the one listed last here is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// Only the new side has it.
    Added,
    /// Only the old side has it.
    Removed,
    /// The tensor has another name.
    Renamed,
    /// Its content differs.
    Modified,
    /// The tensor has another dtype. [`Values::exact_cast`] says whether its values changed too.
    Cast,
    /// The tensor has another shape.
    Reshaped,
    /// The tensor's elements lie in another order, or came from a larger tensor or from several.
    /// [`TensorChange::layout`] says how.
    Rearranged,
    /// The tensor was converted to a block type, or to an 8-bit type with scales. It may have been
    /// quantised before. [`Values::within_rounding`] says whether its values changed too.
    Quantised,
    /// The tensor was quantised, and is now plain floats.
    Dequantised,
}

/// How the elements of a tensor were moved. This is inferred from samples, and only [`Values`]
/// confirm it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Layout {
    /// Its rows were columns.
    Transposed,
    /// Its rows are in another order.
    Permuted,
    /// It is a part of a larger tensor.
    Split,
    /// It is made of several tensors.
    Joined,
    /// It has other axes, or was padded.
    Reshaped,
}

impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Change {
    pub(super) fn by_presence<T>(old: Option<T>, new: Option<T>) -> Self {
        match (old, new) {
            (None, _) => Self::Added,
            (_, None) => Self::Removed,
            _ => Self::Modified,
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A file that was added, removed or modified.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FileChange {
    /// Relative, with `/` between its parts.
    pub path: String,
    /// What happened to it.
    pub change: Change,
    /// Whether it is a shard or a shard index.
    pub in_weight_set: bool,
    /// Absent if it was added.
    pub old: Option<FileState>,
    /// Absent if it was removed.
    pub new: Option<FileState>,
    /// The keys that differ, if this is a modified JSON file of up to 1 MiB and not a shard index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Vec<KeyChange>>,
}

/// A file on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FileState {
    /// In bytes.
    pub size: u64,
    /// Whether its owner may run it.
    pub executable: bool,
    /// See [`FileEntry::content`](crate::FileEntry::content).
    pub content: Id,
}

/// A key of a JSON file that was added, removed or modified.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyChange {
    /// The keys of nested objects, joined by dots. An array is one value.
    pub key: String,
    /// What happened to it.
    pub change: Change,
    /// Null if it was added.
    pub old: Value,
    /// Null if it was removed.
    pub new: Value,
}

/// A tensor that differs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorChange {
    /// Its name on the new side, or on the old if it was removed.
    pub name: String,
    /// Its weight set on that side.
    pub set: String,
    /// What happened to it.
    pub change: Change,
    /// Its old name, if that differs. Any change but `added` and `removed` may have one.
    pub from: Option<String>,
    /// How its elements were moved, if they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// If it was joined from several tensors, their names. `from` and `old` describe the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// The tensors on either side that hold its scales and zero points, and count as part of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scales: Vec<String>,
    /// For a removed tensor: whether part of it was found in new tensors.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_part: bool,
    /// Whether it is an optimiser's or a trainer's, and not the model's.
    pub training_state: bool,
    /// Absent if it was added.
    pub old: Option<Form>,
    /// Absent if it was removed.
    pub new: Option<Form>,
    /// Present if values were asked for.
    #[serde(flatten)]
    pub values: Option<Box<Values>>,
}

/// A tensor on one side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Form {
    /// The safetensors name where there is one, such as `BF16`.
    pub dtype: String,
    /// Outermost dimension first.
    pub shape: Vec<u64>,
    /// Its size.
    pub bytes: u64,
}

impl Form {
    pub(super) fn of(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype.clone(), shape: tensor.shape.clone(), bytes: tensor.bytes }
    }
}

/// By how much a tensor changed, summed in `f64`.
///
/// The sides are compared element by element. If only their first dimension differs, the rows that
/// both have are compared. Quantised tensors are dequantised first, and the old elements are put in
/// the new order. Elements that are NaN or infinite on either side are counted, and left out of the
/// sums. A figure is absent if it is undefined or there is nothing to compare.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Values {
    /// The elements that were compared.
    pub compared_elements: u64,
    /// The elements whose value changed. Here -0 equals 0, and NaN equals NaN.
    pub changed_elements: Option<u64>,
    /// The largest |new − old|.
    pub max_abs: Option<f64>,
    /// ‖new − old‖.
    pub l2: Option<f64>,
    /// ‖old‖. It is absent if the tensor's bytes are unchanged, because it is then not read.
    pub old_l2: Option<f64>,
    /// ‖new − old‖ / ‖old‖.
    pub relative_l2: Option<f64>,
    /// The cosine of the angle between old and new.
    pub cosine: Option<f64>,
    /// Elements that are NaN and were not, added ones included. Absent if the dtype is no number.
    pub new_nan: Option<u64>,
    /// Elements that are infinite and were not, added ones included.
    pub new_inf: Option<u64>,
    /// For a cast: whether each new element is exactly the old one, converted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact_cast: Option<bool>,
    /// If the dtype changed or a side is quantised: whether rounding explains every difference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within_rounding: Option<bool>,
    /// For an embedding or an output head: the first and last row of each run of changed rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_rows: Option<Vec<[u64; 2]>>,
}

impl Values {
    /// Of two tensors with the same hash.
    pub(super) fn of_equal(elements: u64) -> Self {
        Self {
            compared_elements: elements,
            changed_elements: Some(0),
            max_abs: Some(0.0),
            l2: Some(0.0),
            relative_l2: Some(0.0),
            cosine: Some(1.0),
            new_nan: Some(0),
            new_inf: Some(0),
            ..Self::default()
        }
    }
}
