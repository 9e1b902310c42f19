//! One `TensorProto`: its description, and where its data lies.

use std::ops::Range;

use super::wire::{Field, Message};
use crate::defect::{Defect, Stop, quoted};
use crate::dtype::element_count;
use crate::layout::{TensorSpan, beyond_any_file};
use crate::limits;
use crate::source::Source;

const DIMS: u64 = 1;
const DATA_TYPE: u64 = 2;
const FLOAT_DATA: u64 = 4;
const INT32_DATA: u64 = 5;
const STRING_DATA: u64 = 6;
const INT64_DATA: u64 = 7;
const NAME: u64 = 8;
const RAW_DATA: u64 = 9;
const DOUBLE_DATA: u64 = 10;
const UINT64_DATA: u64 = 11;
const EXTERNAL_DATA: u64 = 13;
const DATA_LOCATION: u64 = 14;

/// Names and bits, in the order of ONNX's numbers from 1. Strings have no size.
#[rustfmt::skip]
const DTYPES: [(&str, u64); 26] = [
    ("F32", 32), ("U8", 8), ("I8", 8), ("U16", 16), ("I16", 16), ("I32", 32), ("I64", 64),
    ("STRING", 0), ("BOOL", 8), ("F16", 16), ("F64", 64), ("U32", 32), ("U64", 64), ("C64", 64),
    ("C128", 128), ("BF16", 16), ("F8_E4M3", 8), ("F8_E4M3FNUZ", 8), ("F8_E5M2", 8),
    ("F8_E5M2FNUZ", 8), ("U4", 4), ("I4", 4), ("F4_E2M1", 4), ("F8_E8M0", 8), ("U2", 2), ("I2", 2),
];

pub(super) enum Tensor {
    Inside(TensorSpan),
    /// In the file of this path.
    Outside(String, TensorSpan),
    /// By its name. Its data is strings, of an unknown type, or not in one run of bytes.
    Unread(String),
}

#[derive(Default)]
struct Proto {
    name: String,
    shape: Vec<u64>,
    data_type: u64,
    data: Option<Field>,
    is_scattered: bool,
    is_external: bool,
    location: String,
    offset: Option<String>,
    length: Option<String>,
}

/// `name` replaces the tensor's own, because a tensor in a node's attribute may have none.
pub(super) fn read(
    source: &mut Source,
    place: Range<u64>,
    name: Option<&str>,
) -> Result<Tensor, Stop> {
    let (mut proto, mut message) = (Proto::default(), Message(place.clone()));
    while let Some(field) = message.next(source)? {
        match field.number {
            DIMS => {
                let mut extents = Message(field.place);
                while !extents.0.is_empty() && proto.shape.len() <= limits::RANK {
                    proto.shape.push(extents.varint(source)?);
                }
            }
            DATA_TYPE => proto.data_type = field.varint.unwrap_or(0),
            NAME => proto.name = field.text(source)?,
            DATA_LOCATION => proto.is_external = field.varint == Some(1),
            EXTERNAL_DATA => proto.read_external_entry(source, field.place)?,
            FLOAT_DATA | INT32_DATA | STRING_DATA | INT64_DATA | RAW_DATA | DOUBLE_DATA
            | UINT64_DATA
                if field.len() > 0 =>
            {
                proto.is_scattered |= proto.data.replace(field).is_some();
            }
            _ => {}
        }
    }
    proto.name = name.map_or(proto.name, str::to_owned);
    Ok(proto.into_tensor(place.start)?)
}

impl Proto {
    fn read_external_entry(&mut self, source: &mut Source, place: Range<u64>) -> Result<(), Stop> {
        let (mut key, mut value, mut message) = (String::new(), String::new(), Message(place));
        while let Some(field) = message.next(source)? {
            *(if field.number == 1 { &mut key } else { &mut value }) = field.text(source)?;
        }
        match &*key {
            "location" => self.location = value,
            "offset" => self.offset = Some(value),
            "length" => self.length = Some(value),
            _ => {}
        }
        Ok(())
    }

    fn into_tensor(self, own_offset: u64) -> Result<Tensor, Defect> {
        let Self { name, shape, data, .. } = self;
        let known = DTYPES.get(self.data_type.wrapping_sub(1) as usize).filter(|it| it.1 > 0);
        let is_plain = !self.is_scattered && shape.len() <= limits::RANK;
        let Some(&(dtype, bits)) = known.filter(|_| is_plain) else {
            return Ok(Tensor::Unread(name));
        };
        let bits = element_count(&shape).and_then(|count| count.checked_mul(bits));
        let len = bits.ok_or_else(|| beyond_any_file(&name))?.div_ceil(8);
        let (dtype, aliases) = (dtype.to_owned(), Vec::new());
        let mut span = TensorSpan { name, dtype, shape, offset: own_offset, len, aliases };

        let parse = |number: Option<String>, default| {
            number.map_or(Ok(default), |it| it.parse().map_err(|_| beyond_any_file(&span.name)))
        };
        let (offset, found) = match &data {
            Some(_) if self.is_external => return Ok(Tensor::Unread(span.name)),
            Some(data) => (data.place.start, data.len()),
            None if self.is_external => (parse(self.offset, 0)?, parse(self.length, len)?),
            None => (own_offset, 0),
        };
        span.offset = offset;
        if data.is_some_and(|data| matches!(data.number, INT32_DATA | INT64_DATA | UINT64_DATA)) {
            // These numbers vary in length. A dtype of their own lets them be compared as bytes.
            (span.dtype, span.len) = (format!("{}_VARINT", span.dtype), found);
        } else if found != len {
            let TensorSpan { name, dtype, shape, .. } = &span;
            let cause = format!(
                "tensor {} has {found} bytes, which is not {dtype} {shape:?}",
                quoted(name)
            );
            return Err(Defect::malformed(&cause).about(name));
        }
        Ok(if self.is_external {
            Tensor::Outside(self.location, span)
        } else {
            Tensor::Inside(span)
        })
    }
}
