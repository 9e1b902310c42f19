//! One tensor as torch pickles it: a view of a storage.

use std::ops::Range;

use crate::dtype::element_count;
use crate::pickle::{Graph, Item, Value};

/// A dtype's safetensors name, and the bytes of what torch counts as one element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Element {
    pub dtype: &'static str,
    pub bytes: u64,
}

/// What a pickle says of a storage.
pub(super) struct Storage<'g> {
    /// The name by which the file holds its data.
    pub key: &'g [u8],
    element: Option<Element>,
    pub element_bytes: u64,
    pub bytes: Option<u64>,
    /// Whether it stands for a part of that data, which only the earliest versions wrote.
    pub is_part: bool,
}

#[derive(Debug)]
pub(super) struct View<'g> {
    /// The key of its storage.
    pub storage: &'g [u8],
    pub element: Element,
    /// `None` unless the tensor's values are plainly elements of the storage.
    pub geometry: Option<Geometry>,
    /// Whether it is the storage itself, and not a tensor.
    pub is_bare: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Geometry {
    /// From its first element to its last, within the storage.
    pub bytes: Range<u64>,
    /// The bytes that the tensor would take on its own.
    pub size: u64,
    pub shape: Vec<u64>,
    /// Empty if the elements follow each other in row-major order.
    pub strides: Vec<u64>,
}

impl Element {
    pub const BYTE: Self = Self { dtype: "U8", bytes: 1 };

    /// By the name of a storage class or of a `torch.dtype`.
    pub fn named(name: &[u8]) -> Option<Self> {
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

impl<'g> Storage<'g> {
    /// From the persistent id `("storage", class, key, device, size)`.
    pub fn of_id(graph: &'g Graph, id: Value) -> Option<Self> {
        let [kind, class, key, rest @ ..] = graph.elements(id) else {
            return None;
        };
        let (Item::Text(b"storage"), Item::Text(key)) = (graph.get(*kind), graph.get(*key)) else {
            return None;
        };
        let class = graph.global_name(*class);
        let element = Element::named(class);
        let element_bytes =
            element.map_or(if class == b"QInt32Storage" { 4 } else { 1 }, |it| it.bytes);
        let count = rest.get(1).and_then(|&count| graph.natural(count));
        let bytes = count.and_then(|count| count.checked_mul(element_bytes));
        let is_part = rest.get(2).is_some_and(|&part| part != Value::NONE);
        Some(Self { key, element, element_bytes, bytes, is_part })
    }

    fn of_reference(graph: &'g Graph, reference: Value) -> Option<Self> {
        match graph.get(reference) {
            Item::Persistent(id) => Self::of_id(graph, id),
            _ => None,
        }
    }
}

impl<'g> View<'g> {
    /// A storage on its own.
    pub fn of_storage(graph: &'g Graph, reference: Value) -> Option<Self> {
        let storage = Storage::of_reference(graph, reference)?;
        let element = storage.element.unwrap_or(Element::BYTE);
        let shape = storage.bytes.map(|bytes| vec![bytes / element.bytes]);
        let geometry = shape.and_then(|shape| Geometry::new(element, 0, shape, vec![1]));
        Some(Self { storage: storage.key, element, geometry, is_bare: true })
    }

    /// The tensor that `function` would make of `arguments`, if it is one that makes tensors.
    pub fn of_call(graph: &'g Graph, function: &[u8], arguments: &[Value]) -> Option<Self> {
        let [storage, offset, shape, strides, rest @ ..] = arguments else {
            return None;
        };
        let storage = Storage::of_reference(graph, *storage)?;
        let (element, flags) = match function {
            b"_rebuild_tensor" | b"_rebuild_tensor_v2" => (storage.element, rest.get(2)),
            b"_rebuild_tensor_v3" => {
                (Element::named(graph.global_name(*rest.get(2)?)), rest.get(3))
            }
            b"_rebuild_qtensor" => (None, None),
            _ => return None,
        };
        // Flags say that the values are the negation or the conjugate of what is stored.
        let flagged = matches!(flags.map(|&flags| graph.get(flags)), Some(Item::Mapping([_, ..])));
        let geometry = element.filter(|_| !flagged).and_then(|element| {
            let (shape, strides) = (graph.shape(*shape)?, graph.shape(*strides)?);
            Geometry::new(element, graph.natural(*offset)?, shape, strides)
        });
        Some(Self {
            storage: storage.key,
            element: element.unwrap_or(Element::BYTE),
            geometry,
            is_bare: false,
        })
    }
}

impl Geometry {
    /// From what torch pickles, which all counts elements.
    fn new(element: Element, offset: u64, shape: Vec<u64>, strides: Vec<u64>) -> Option<Self> {
        let count = element_count(&shape).filter(|_| shape.len() == strides.len())?;
        let (mut reach, mut inner, mut is_dense) = (offset.checked_add(1)?, 1, true);
        for (&extent, &stride) in shape.iter().zip(&strides).rev().filter(|_| count > 0) {
            is_dense &= extent == 1 || stride == inner;
            reach = reach.checked_add((extent - 1).checked_mul(stride)?)?;
            inner *= extent;
        }
        let bytes = match count {
            0 => 0..0,
            _ => offset.checked_mul(element.bytes)?..reach.checked_mul(element.bytes)?,
        };
        let size = count.checked_mul(element.bytes)?;
        let strides = if is_dense { Vec::new() } else { strides };
        Some(Self { bytes, size, shape: element.convert_shape(shape)?, strides })
    }
}
