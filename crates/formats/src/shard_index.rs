//! The JSON that says which shard holds each tensor.

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::defect::quoted;
use crate::json::parse_json;
use crate::limits;

/// Larger metadata is passed over, since a map of it would take many times its size.
const METADATA_BYTES: usize = 1 << 20;

/// A parsed `model.safetensors.index.json` or one of its kin.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardIndex {
    /// Each shard once, spelled as in the JSON, in order of first mention.
    pub shards: Vec<String>,
    /// Tensor names in the order written, each with its position in `shards`.
    pub weight_map: Vec<(String, usize)>,
    /// The bytes of all tensors, if the index gives a whole number for it.
    pub total_size: Option<u64>,
}

/// Why a shard index cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ShardIndexError {
    /// The JSON ends early, or is empty.
    #[error("the shard index is cut off")]
    CutOff,
    /// It exceeds [`limits::SHARD_INDEX_BYTES`].
    #[error("the shard index is larger than {} bytes", limits::SHARD_INDEX_BYTES)]
    TooLarge,
    /// It is not JSON, or not this JSON.
    #[error("this is not a shard index: {}", quoted(.0))]
    Invalid(String),
}

impl ShardIndex {
    /// Reads whatever [`parse_json`] does.
    pub fn parse(bytes: &[u8]) -> Result<Self, ShardIndexError> {
        if bytes.len() as u64 > limits::SHARD_INDEX_BYTES {
            return Err(ShardIndexError::TooLarge);
        }
        let index = parse_json(bytes, |json| {
            let mut json = serde_json::Deserializer::from_slice(json);
            json.deserialize_map(Document).and_then(|index| json.end().and(Ok(index)))
        });
        index.map_err(|error| {
            if error.is_eof() {
                ShardIndexError::CutOff
            } else {
                ShardIndexError::Invalid(error.to_string())
            }
        })
    }
}

/// Keeps the last of two equal keys, as Python does. Code derived by serde would fail instead.
struct Document;

impl<'de> Visitor<'de> for Document {
    type Value = ShardIndex;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object with a weight_map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ShardIndex, A::Error> {
        let (mut weight_map, mut total_size) = (None, None);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "weight_map" => weight_map = Some(map.next_value()?),
                "metadata" => total_size = read_total_size(map.next_value()?),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        let WeightMap(index) = weight_map.ok_or_else(|| Error::missing_field("weight_map"))?;
        Ok(ShardIndex { total_size, ..index })
    }
}

/// Some writers put floats or strings here. Loaders ignore the field, so no value is an error.
fn read_total_size(metadata: &RawValue) -> Option<u64> {
    let metadata = Some(metadata.get()).filter(|json| json.len() <= METADATA_BYTES)?;
    let fields: HashMap<String, &RawValue> = serde_json::from_str(metadata).ok()?;
    let number = fields.get("total_size")?.get().trim_matches(['"', ' ']);
    let whole = |bytes: f64| (bytes >= 0.0 && bytes.fract() == 0.0).then_some(bytes as u64);
    number.parse().ok().or_else(|| whole(number.parse().ok()?))
}

struct WeightMap(ShardIndex);

impl<'de> Deserialize<'de> for WeightMap {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self(ShardIndex::default()))
    }
}

impl<'de> Visitor<'de> for WeightMap {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensor names and file names")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let ShardIndex { shards, weight_map, .. } = &mut self.0;
        let mut positions = HashMap::new();
        while let Some((tensor, shard)) = map.next_entry::<String, String>()? {
            if weight_map.len() == limits::SHARD_INDEX_ENTRIES {
                return Err(Error::custom(format_args!("over {} entries", weight_map.len())));
            }
            let position = positions.entry(shard).or_insert_with_key(|shard| {
                shards.push(shard.clone());
                shards.len() - 1
            });
            weight_map.push((tensor, *position));
        }
        Ok(self)
    }
}
