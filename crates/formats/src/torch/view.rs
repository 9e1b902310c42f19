//! One tensor as torch pickles it: a view of a storage.

use std::ops::Range;

use super::graph::{Graph, Node, Value};
use crate::dtype::element_count;
use crate::limits;

/// A dtype's safetensors name, and the bytes of what torch counts as one element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Element {
    pub dtype: &'static str,
    pub bytes: u64,
}

#[derive(Debug)]
pub(super) struct View<'a> {
    /// The name of the storage's entry under `data/`.
    pub storage: &'a [u8],
    pub element: Element,
    /// `None` unless the tensor is a run of the storage's bytes in row-major order.
    pub dense: Option<Dense>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Dense {
    /// Within the storage.
    pub bytes: Range<u64>,
    pub shape: Vec<u64>,
}

impl Element {
    pub const BYTE: Self = Self { dtype: "U8", bytes: 1 };

    /// By the name of a storage class or of a `torch.dtype`.
    fn named(name: &[u8]) -> Option<Self> {
        let (dtype, bytes) = match name {
            b"BoolStorage" | b"bool" => ("BOOL", 1),
            b"ByteStorage" | b"uint8" => ("U8", 1),
            b"CharStorage" | b"int8" => ("I8", 1),
            b"ShortStorage" | b"int16" => ("I16", 2),
            b"IntStorage" | b"int32" => ("I32", 4),
            b"LongStorage" | b"int64" => ("I64", 8),
            b"HalfStorage" | b"float16" => ("F16", 2),
            b"BFloat16Storage" | b"bfloat16" => ("BF16", 2),
            b"FloatStorage" | b"float32" => ("F32", 4),
            b"DoubleStorage" | b"float64" => ("F64", 8),
            b"ComplexFloatStorage" | b"complex64" => ("C64", 8),
            b"ComplexDoubleStorage" | b"complex128" => ("C128", 16),
            b"complex32" => ("C32", 4),
            b"uint16" => ("U16", 2),
            b"uint32" => ("U32", 4),
            b"uint64" => ("U64", 8),
            b"float8_e4m3fn" => ("F8_E4M3", 1),
            b"float8_e4m3fnuz" => ("F8_E4M3FNUZ", 1),
            b"float8_e5m2" => ("F8_E5M2", 1),
            b"float8_e5m2fnuz" => ("F8_E5M2FNUZ", 1),
            b"float8_e8m0fnu" => ("F8_E8M0", 1),
            b"float4_e2m1fn_x2" => ("F4", 1),
            _ => return None,
        };
        Some(Self { dtype, bytes })
    }

    /// torch counts a pair of `F4` as one element, and safetensors as two.
    pub fn convert_shape(self, mut shape: Vec<u64>) -> Option<Vec<u64>> {
        if self.dtype == "F4" {
            let innermost = shape.last_mut()?;
            *innermost = innermost.checked_mul(2)?;
        }
        Some(shape)
    }
}

impl<'a> View<'a> {
    /// A storage on its own: the persistent id `("storage", class, key, device, size)`.
    pub fn of_storage(graph: &Graph<'a>, storage: Value) -> Option<Self> {
        let (storage, element) = storage_id(graph, storage)?;
        Some(Self { storage, element: element.unwrap_or(Element::BYTE), dense: None })
    }

    /// The tensor that `function` would make of `arguments`, if it is one that makes tensors.
    pub fn of_call(graph: &Graph<'a>, function: &[u8], arguments: &[Value]) -> Option<Self> {
        let [storage, offset, shape, strides, rest @ ..] = arguments else {
            return None;
        };
        let (storage, stored_as) = storage_id(graph, *storage)?;
        let (element, flags) = match function {
            b"_rebuild_tensor" | b"_rebuild_tensor_v2" => (stored_as, rest.get(2)),
            b"_rebuild_tensor_v3" => {
                (Element::named(graph.global_name(*rest.get(2)?)), rest.get(3))
            }
            b"_rebuild_qtensor" => (None, None),
            _ => return None,
        };
        // Flags say that the values are the negation or the conjugate of what is stored.
        let flagged = matches!(flags.and_then(|&flags| graph.node(flags)),
            Some(Node::Mapping(flags)) if !flags.is_empty());
        let dense = element.filter(|_| !flagged).and_then(|element| {
            dense(element, natural(*offset)?, naturals(graph, *shape)?, &naturals(graph, *strides)?)
        });
        Some(Self { storage, element: element.unwrap_or(Element::BYTE), dense })
    }
}

fn storage_id<'a>(graph: &Graph<'a>, storage: Value) -> Option<(&'a [u8], Option<Element>)> {
    let Node::Persistent(id) = graph.node(storage)? else {
        return None;
    };
    match *graph.elements(*id) {
        [Value::Text(b"storage"), class, Value::Text(key), ..] => {
            Some((key, Element::named(graph.global_name(class))))
        }
        _ => None,
    }
}

fn dense(element: Element, offset: u64, shape: Vec<u64>, strides: &[u64]) -> Option<Dense> {
    let count = element_count(&shape).filter(|_| shape.len() == strides.len())?;
    if count == 0 {
        return Some(Dense { bytes: 0..0, shape: element.convert_shape(shape)? });
    }
    let mut inner = 1;
    for (&extent, &stride) in shape.iter().zip(strides).rev() {
        if extent > 1 && stride != inner {
            return None;
        }
        inner *= extent;
    }
    let end = offset.checked_add(count)?.checked_mul(element.bytes)?;
    Some(Dense { bytes: offset * element.bytes..end, shape: element.convert_shape(shape)? })
}

fn natural(value: Value) -> Option<u64> {
    match value {
        Value::Int(number) => number.try_into().ok(),
        _ => None,
    }
}

fn naturals(graph: &Graph, tuple: Value) -> Option<Vec<u64>> {
    match graph.node(tuple)? {
        Node::Sequence(numbers) if numbers.len() <= limits::RANK => {
            numbers.iter().copied().map(natural).collect()
        }
        _ => None,
    }
}
