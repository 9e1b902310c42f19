//! Element types, known by their safetensors names in every format.

use safetensors::Dtype;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

pub(crate) fn parse(dtype: &str) -> Option<Dtype> {
    Dtype::deserialize(StrDeserializer::<Error>::new(dtype)).ok()
}

/// Bits per element for safetensors dtype names; `None` for unknown and block-quantised types.
pub fn dtype_bits(dtype: &str) -> Option<u32> {
    parse(dtype).map(|dtype| dtype.bitsize() as u32)
}

/// The number of elements, unless it overflows.
pub(crate) fn element_count(shape: &[u64]) -> Option<u64> {
    if shape.contains(&0) {
        return Some(0);
    }
    shape.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent))
}
