//! The element types that the codecs tell apart.

/// What a chunk is an array of. Elements are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// Bytes: 8-bit integers, booleans, quantised blocks, and whatever is not a tensor.
    Byte,
    /// 16-bit integers.
    Int16,
    /// 32-bit integers.
    Int32,
    /// 64-bit integers.
    Int64,
    /// 8-bit floats with 4 exponent bits and no infinity.
    F8E4M3,
    /// 8-bit floats with 5 exponent bits.
    F8E5M2,
    /// IEEE half precision.
    F16,
    /// The upper half of an `F32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl Element {
    /// Bytes per element.
    pub fn width(self) -> usize {
        match self {
            Self::Byte | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::Int16 | Self::F16 | Self::BF16 => 2,
            Self::Int32 | Self::F32 => 4,
            Self::Int64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the floating-point types.
    pub fn is_float(self) -> bool {
        !matches!(self, Self::Byte | Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub(crate) fn mantissa_bits(self) -> Option<u32> {
        match self {
            Self::F8E4M3 => Some(3),
            Self::F8E5M2 => Some(2),
            Self::F16 => Some(10),
            Self::BF16 => Some(7),
            Self::F32 => Some(23),
            Self::F64 => Some(52),
            Self::Byte | Self::Int16 | Self::Int32 | Self::Int64 => None,
        }
    }

    /// Integers are coded byte by byte, which also suits the small fields packed into them.
    pub(crate) fn or_byte(self) -> Self {
        if self.is_float() { self } else { Self::Byte }
    }

    /// The type that a chunk of this type reads a base as: only floats are cast to each other.
    pub(crate) fn reading_of(self, base: Self) -> Self {
        if self.is_float() && base.is_float() { base } else { self.or_byte() }
    }

    /// The types that a payload can name, in the order of their codes.
    const CODED: [Self; 7] =
        [Self::Byte, Self::F8E4M3, Self::F8E5M2, Self::F16, Self::BF16, Self::F32, Self::F64];

    pub(crate) fn code(self) -> u32 {
        Self::CODED.iter().position(|&coded| coded == self).unwrap_or(0) as u32
    }

    pub(crate) fn from_code(code: u32) -> Option<Self> {
        Self::CODED.get(code as usize).copied()
    }
}
