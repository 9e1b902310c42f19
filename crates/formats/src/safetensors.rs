//! The safetensors header.
//!
//! The `safetensors` crate refuses a whole header for one unknown dtype or one gap, and silently
//! drops a repeated name. So the JSON is parsed here, and the crate only supplies the dtypes.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::io::{Read, Seek};

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::contents::Part;
use crate::defect::{Defect, Severity, Stop, quoted};
use crate::dtype::{dtype_bits, element_count};
use crate::layout::{Format, Layout, TensorSpan, beyond_any_file};
use crate::limits;

/// Whether a file opens with a length and then a JSON object.
pub(crate) fn begins(opening: &[u8]) -> bool {
    opening.split_at_checked(8).is_some_and(|(length, json)| {
        // Text has no zero byte, and every length under 2^56 has one.
        length.contains(&0) && json.trim_ascii_start().starts_with(b"{")
    })
}

pub(crate) fn read(file: &mut (impl Read + Seek), len: u64) -> Result<Layout, Stop> {
    let header = read_header(file, len)?;
    let data_start = 8 + header.len() as u64;
    let Entries { tensors: entries, corners } =
        serde_json::from_slice(&header).map_err(|error| {
            Defect::malformed(&format!("the header cannot be read: {}", quoted(&error.to_string())))
        })?;
    drop(header);

    let mut spans = (entries.into_iter())
        .map(|(name, entry)| entry.into_span(name, data_start))
        .collect::<Result<Vec<_>, _>>()?;
    let repeated = keep_last_of_each_name(&mut spans);
    let mut layout = Layout::of_spans(Format::Safetensors, spans, len)?;
    layout.defects.extend(repeated);
    if let Some(corners) = corners {
        match parse_corners(&corners) {
            Some(corners) => layout.contents.part = Part::Corners(corners),
            None => {
                layout.defects.push(Defect::partly_understood("DCP_SHARDING_INFO cannot be read"))
            }
        }
    }
    layout.note_unknown_dtypes(|span| dtype_bits(&span.dtype).is_none());
    layout.defects.extend(unclaimed_bytes(&layout.tensors, data_start, len).into_iter().flatten());
    Ok(layout)
}

fn read_header(file: &mut (impl Read + Seek), len: u64) -> Result<Vec<u8>, Stop> {
    let mut length = [0; 8];
    file.rewind()?;
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let limit = limits::SAFETENSORS_HEADER_BYTES;
    if length > limit {
        let cause = format!("the header claims {length} bytes, and the format allows {limit}");
        return Err(Defect::malformed(&cause).into());
    }
    if 8 + length > len {
        let cause = format!("the file ends inside its header, at byte {len} of {}", 8 + length);
        return Err(Defect::damage("truncated", &cause).into());
    }
    let mut header = vec![0; length as usize];
    file.read_exact(&mut header)?;
    Ok(header)
}

/// Reads the JSON text `{name: {"saved_offsets": [..]}}`.
fn parse_corners(text: &RawValue) -> Option<BTreeMap<String, Vec<u64>>> {
    #[derive(Deserialize)]
    struct Saved {
        saved_offsets: Shape,
    }
    let text: String = serde_json::from_str(text.get()).ok()?;
    let saved: BTreeMap<String, Saved> = serde_json::from_str(&text).ok()?;
    Some(saved.into_iter().map(|(name, saved)| (name, saved.saved_offsets.0)).collect())
}

/// Loaders keep the last entry of a name, so that is the tensor.
fn keep_last_of_each_name(spans: &mut Vec<TensorSpan>) -> Option<Defect> {
    let mut seen = HashSet::with_capacity(spans.len());
    let mut kept: Vec<bool> = spans.iter().rev().map(|span| seen.insert(&span.name)).collect();
    kept.reverse();
    let name = &spans[kept.iter().position(|&is_last| !is_last)?].name;
    let message = format!(
        "the header names tensor {} more than once, and loaders take the last; save the file again",
        quoted(name)
    );
    let defect = Defect::new(Severity::Warning, "repeated-name", message).about(name);
    let mut kept = kept.into_iter();
    spans.retain(|_| kept.next() == Some(true));
    Some(defect)
}

fn unclaimed_bytes(spans: &[TensorSpan], data_start: u64, len: u64) -> [Option<Defect>; 2] {
    let end = spans.last().map_or(data_start, |span| span.offset + span.len);
    let between = end - data_start - spans.iter().map(|span| span.len).sum::<u64>();
    [
        Defect::unclaimed("gap", between, "between the tensors"),
        Defect::unclaimed("trailing-bytes", len - end, "after the last tensor"),
    ]
}

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Shape,
    data_offsets: (u64, u64),
}

impl Entry {
    fn into_span(self, name: String, data_start: u64) -> Result<TensorSpan, Defect> {
        let Self { dtype, shape: Shape(shape), data_offsets: (start, end) } = self;
        let (Some(offset), Some(len)) = (data_start.checked_add(start), end.checked_sub(start))
        else {
            return Err(beyond_any_file(&name));
        };
        if let Some(bits) = dtype_bits(&dtype) {
            let needed = element_count(&shape).map(|count| u128::from(count) * u128::from(bits));
            if needed != Some(u128::from(len) * 8) {
                let tensor = quoted(&name);
                let cause =
                    format!("tensor {tensor} has {len} bytes, which is not {dtype} {shape:?}");
                return Err(Defect::malformed(&cause).about(&name));
            }
        }
        Ok(TensorSpan { name, dtype, shape, offset, len, aliases: Vec::new() })
    }
}

#[derive(Default)]
struct Entries {
    /// In the order written, repeated names included.
    tensors: Vec<(String, Entry)>,
    corners: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Metadata {
    /// `torch.distributed.checkpoint` notes here which part of each tensor the file has.
    #[serde(rename = "DCP_SHARDING_INFO")]
    corners: Option<Box<RawValue>>,
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                // Metadata of any other form is tolerated, and says nothing.
                let metadata = map.next_value::<&RawValue>()?.get();
                let parsed = serde_json::from_str::<Metadata>(metadata).ok();
                self.corners =
                    parsed.filter(|_| metadata.starts_with('{')).and_then(|it| it.corners);
            } else if self.tensors.len() == limits::TENSORS {
                return Err(Error::custom(format_args!("over {} tensors", limits::TENSORS)));
            } else {
                self.tensors.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}

struct Shape(Vec<u64>);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a shape")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut extents: A) -> Result<Self, A::Error> {
        while let Some(extent) = extents.next_element()? {
            if self.0.len() == limits::RANK {
                return Err(Error::custom(format_args!("over {} dimensions", limits::RANK)));
            }
            self.0.push(extent);
        }
        Ok(self)
    }
}
