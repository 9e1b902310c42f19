//! A tensor map: the tensors of the weight sets whose tensors are made of pieces.

use std::collections::BTreeMap;
use std::io::Read;

use shardstore_formats::{Axis, Piece, PiecedTensor};

use super::wire::{Cursor, Put};
use crate::Id;

const IS_TRAINING_STATE: u8 = 1;
const HAS_HASH: u8 = 2;
const MAX_LEN: u64 = 1 << 30;
/// No position or size goes beyond this, so that sums of them cannot overflow.
const MAX_EXTENT: u64 = 1 << 56;

/// By the name of the set.
#[derive(Clone, Default)]
pub(crate) struct TensorMap(pub BTreeMap<String, MappedSet>);

#[derive(Clone, Default)]
pub(crate) struct MappedSet {
    /// What a wrapper put before the name of every weight, and was taken off.
    pub prefix: String,
    /// Each with the hash of its bytes, if someone has read them in order.
    pub tensors: Vec<(PiecedTensor, Option<Id>)>,
}

impl TensorMap {
    pub const FOLDER: &str = "maps";

    pub fn key(id: Id) -> String {
        format!("{}/{id}", Self::FOLDER)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (name, set) in &self.0 {
            out.put_text(name);
            out.put_text(&set.prefix);
            out.put_number(set.tensors.len() as u64);
            set.tensors.iter().for_each(|(tensor, hash)| write_tensor(tensor, *hash, &mut out));
        }
        zstd::bulk::compress(&out, 3).expect("zstd compresses any bytes")
    }

    pub fn parse(object: &[u8]) -> Option<Self> {
        let mut bytes = Vec::new();
        zstd::Decoder::with_buffer(object).ok()?.take(MAX_LEN).read_to_end(&mut bytes).ok()?;
        let sets = Cursor(&bytes).rest(|bytes| {
            let (name, prefix) = (bytes.text()?, bytes.text()?);
            Some((name, MappedSet { prefix, tensors: bytes.counted(u32::MAX, read_tensor)? }))
        })?;
        Some(Self(sets.into_iter().collect()))
    }
}

fn write_tensor(tensor: &PiecedTensor, hash: Option<Id>, out: &mut Vec<u8>) {
    out.push(
        if tensor.training_state { IS_TRAINING_STATE } else { 0 } | hash.map_or(0, |_| HAS_HASH),
    );
    out.extend(hash.iter().flat_map(|hash| hash.0));
    out.put_tensor(&tensor.name, &tensor.dtype, &tensor.shape, &tensor.aliases);
    out.put_number(tensor.pieces.len() as u64);
    for piece in &tensor.pieces {
        let head = [piece.file.into(), piece.offset, piece.start, piece.axes.len() as u64];
        let axes = piece.axes.iter().flat_map(|it| [it.len, it.file_stride, it.tensor_stride]);
        head.into_iter().chain(axes).for_each(|number| out.put_number(number));
    }
}

fn read_tensor(bytes: &mut Cursor) -> Option<(PiecedTensor, Option<Id>)> {
    let flags = bytes.byte().filter(|flags| *flags <= IS_TRAINING_STATE | HAS_HASH)?;
    let hash = if flags & HAS_HASH != 0 { Some(bytes.id()?) } else { None };
    let tensor = PiecedTensor {
        name: bytes.text()?,
        dtype: bytes.text()?,
        shape: bytes.counted(u32::MAX, Cursor::number)?,
        aliases: bytes.counted(u32::MAX, Cursor::text)?,
        training_state: flags & IS_TRAINING_STATE != 0,
        pieces: bytes.counted(u32::MAX, read_piece)?,
    };
    let elements = tensor.pieces.iter().try_fold(0u64, |sum, it| sum.checked_add(it.elements()))?;
    let is_inside = tensor.pieces.iter().all(|piece| piece.end() <= elements);
    (elements <= MAX_EXTENT && is_inside).then_some((tensor, hash))
}

fn read_piece(bytes: &mut Cursor) -> Option<Piece> {
    let (file, offset, start) = (bytes.small_number()?, bytes.number()?, bytes.number()?);
    let axes = bytes.counted(64, |bytes| {
        Some(Axis {
            len: bytes.number()?,
            file_stride: bytes.number()?,
            tensor_stride: bytes.number()?,
        })
    })?;
    let mut reach = 1u64;
    for axis in axes.iter().rev() {
        if axis.tensor_stride < reach {
            return None;
        }
        reach = axis.len.checked_sub(1)?.checked_mul(axis.tensor_stride)?.checked_add(reach)?;
    }
    let is_row_last = axes.last()?.tensor_stride == 1;
    let piece = Piece { file, offset, start, axes };
    let extents = [offset, start, reach, piece.file_extent()?];
    (is_row_last && extents.iter().all(|extent| *extent <= MAX_EXTENT)).then_some(piece)
}
