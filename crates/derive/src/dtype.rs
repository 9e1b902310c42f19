//! The dtypes that programs read and write.

use shardstore_codec::{Element, cast_into, vectorised};

use crate::blocks::{self, BlockType, Method};

/// Adding this to a float of magnitude below 2^22 leaves the nearest integer in its low bits.
const INTEGER_IN_LOW_BITS: f32 = 12_582_912.0;

/// Clamps `value`, and gives `low` for a NaN.
#[inline(always)]
pub(crate) fn clamp(value: f32, low: f32, high: f32) -> f32 {
    let raised = if value > low { value } else { low };
    if raised < high { raised } else { high }
}

/// The integer from `low` to `high` that is nearest to `value`, with ties to even.
#[inline(always)]
pub(crate) fn nearest(value: f32, low: i32, high: i32) -> i32 {
    let shifted = clamp(value, low as f32, high as f32) + INTEGER_IN_LOW_BITS;
    shifted.to_bits().wrapping_sub(INTEGER_IN_LOW_BITS.to_bits()) as i32
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dtype {
    Float(Element),
    I8,
    U8,
    Blocks(BlockType),
}

pub(crate) const F32: Dtype = Dtype::Float(Element::F32);
pub(crate) const F16: Dtype = Dtype::Float(Element::F16);
pub(crate) const BF16: Dtype = Dtype::Float(Element::BF16);

/// In the order of their codes.
const DTYPES: [(&str, Dtype); 20] = [
    ("F32", F32),
    ("F16", F16),
    ("BF16", BF16),
    ("F64", Dtype::Float(Element::F64)),
    ("F8_E4M3", Dtype::Float(Element::F8E4M3)),
    ("F8_E5M2", Dtype::Float(Element::F8E5M2)),
    ("I8", Dtype::I8),
    ("U8", Dtype::U8),
    ("Q4_0", Dtype::Blocks(BlockType::Q4_0)),
    ("Q4_1", Dtype::Blocks(BlockType::Q4_1)),
    ("Q5_0", Dtype::Blocks(BlockType::Q5_0)),
    ("Q5_1", Dtype::Blocks(BlockType::Q5_1)),
    ("Q8_0", Dtype::Blocks(BlockType::Q8_0)),
    ("Q2_K", Dtype::Blocks(BlockType::Q2K)),
    ("Q3_K", Dtype::Blocks(BlockType::Q3K)),
    ("Q4_K", Dtype::Blocks(BlockType::Q4K)),
    ("Q5_K", Dtype::Blocks(BlockType::Q5K)),
    ("Q6_K", Dtype::Blocks(BlockType::Q6K)),
    ("IQ4_NL", Dtype::Blocks(BlockType::Iq4Nl)),
    ("IQ4_XS", Dtype::Blocks(BlockType::Iq4Xs)),
];

/// The smallest run of a dtype's elements that has bytes of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSize {
    /// 1 for a plain type.
    pub elements: usize,
    /// What they take.
    pub bytes: usize,
}

/// The block of any dtype that [`dequantise`] reads.
pub fn block_size(dtype: &str) -> Option<BlockSize> {
    Dtype::named(dtype).map(Dtype::block)
}

/// Appends the values of whole blocks. Returns false if the dtype is not one that programs know.
///
/// Those are GGUF's legacy and K types, `IQ4_NL`, `IQ4_XS`, the floats, `I8` and `U8`.
pub fn dequantise(dtype: &str, bytes: &[u8], out: &mut Vec<f32>) -> bool {
    Dtype::named(dtype).map(|dtype| dtype.append_values(bytes, out)).is_some()
}

impl Dtype {
    pub fn named(name: &str) -> Option<Self> {
        DTYPES.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    pub fn from_code(code: u8) -> Option<Self> {
        DTYPES.get(usize::from(code)).map(|entry| entry.1)
    }

    pub fn code(self) -> u8 {
        DTYPES.iter().position(|entry| entry.1 == self).expect("every dtype is listed") as u8
    }

    pub fn block(self) -> BlockSize {
        match self {
            Self::Float(element) => BlockSize { elements: 1, bytes: element.width() },
            Self::I8 | Self::U8 => BlockSize { elements: 1, bytes: 1 },
            Self::Blocks(kind) => BlockSize { elements: kind.elements(), bytes: kind.bytes() },
        }
    }

    /// The bytes of that many elements, which are whole blocks.
    pub fn bytes(self, elements: u64) -> u64 {
        elements / self.block().elements as u64 * self.block().bytes as u64
    }

    /// The elements in the whole blocks of that many bytes.
    pub fn elements(self, bytes: u64) -> u64 {
        bytes / self.block().bytes as u64 * self.block().elements as u64
    }

    /// Whether it is an 8-bit type, which means little without a scale.
    pub fn is_scaled(self) -> bool {
        self.block().bytes == 1
    }

    /// Whether any program makes it.
    pub fn is_predictable(self) -> bool {
        !matches!(self, Self::Blocks(kind) if !Method::Stored.suits(kind))
    }

    pub fn append_values(self, bytes: &[u8], out: &mut Vec<f32>) {
        let (start, count) = (out.len(), self.elements(bytes.len() as u64));
        out.resize(start + count as usize, 0.0);
        let bytes = &bytes[..self.bytes(count) as usize];
        vectorised(
            #[inline(always)]
            || self.load(bytes, &mut out[start..]),
        );
    }

    pub fn values(self, bytes: &[u8]) -> Vec<f32> {
        let mut values = Vec::new();
        self.append_values(bytes, &mut values);
        values
    }

    /// Reads `bytes`, which hold as many elements as `values`.
    #[inline(always)]
    pub fn load(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            F32 => load_each(bytes, values, f32::from_le_bytes),
            BF16 => load_each(bytes, values, |word| {
                f32::from_bits(u32::from(u16::from_le_bytes(word)) << 16)
            }),
            Self::I8 => load_each(bytes, values, |[byte]| f32::from(byte as i8)),
            Self::U8 => load_each(bytes, values, |[byte]| f32::from(byte)),
            Self::Blocks(kind) => blocks::dequantise(kind, bytes, values),
            Self::Float(element) => {
                let mut singles = [0; 4 * CAST_RUN];
                let runs = bytes.chunks(CAST_RUN * element.width());
                for (bytes, values) in runs.zip(values.chunks_mut(CAST_RUN)) {
                    let singles = &mut singles[..4 * values.len()];
                    cast_into(bytes, element, Element::F32, singles);
                    load_each(singles, values, f32::from_le_bytes);
                }
            }
        }
    }

    /// Writes `values` as a plain type. The 8-bit types saturate, as quantisers make them.
    #[inline(always)]
    pub fn store(self, values: &[f32], bytes: &mut [u8]) {
        // Processors disagree on the sign and payload of a NaN that arithmetic makes.
        let single = |value: f32| if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() };
        match self {
            F32 => store_each(values, bytes, |value| single(value).to_le_bytes()),
            BF16 => store_each(values, bytes, |value| {
                let bits = single(value);
                (((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16).to_le_bytes()
            }),
            Self::I8 => store_each(values, bytes, |value| [nearest(value, -128, 127) as u8]),
            Self::U8 => store_each(values, bytes, |value| [nearest(value, 0, 255) as u8]),
            Self::Blocks(_) => unreachable!("blocks are written by their quantiser"),
            Self::Float(element) => {
                let mut singles = [0; 4 * CAST_RUN];
                let runs = bytes.chunks_mut(CAST_RUN * element.width());
                for (values, bytes) in values.chunks(CAST_RUN).zip(runs) {
                    let singles = &mut singles[..4 * values.len()];
                    if element.width() == 1 {
                        let top = if element == Element::F8E4M3 { 448.0 } else { 57_344.0 };
                        store_each(values, singles, |value| clamp(value, -top, top).to_le_bytes());
                    } else {
                        store_each(values, singles, |value| single(value).to_le_bytes());
                    }
                    cast_into(singles, Element::F32, element, bytes);
                }
            }
        }
    }
}

/// How many elements pass through the codec's cast at a time.
const CAST_RUN: usize = 512;

#[inline(always)]
fn load_each<const W: usize>(bytes: &[u8], values: &mut [f32], load: impl Fn([u8; W]) -> f32) {
    for (value, &word) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = load(word);
    }
}

#[inline(always)]
fn store_each<const W: usize>(values: &[f32], bytes: &mut [u8], store: impl Fn(f32) -> [u8; W]) {
    for (word, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
        *word = store(value);
    }
}
