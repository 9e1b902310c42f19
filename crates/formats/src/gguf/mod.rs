//! GGUF versions 2 and 3: counts, metadata, a record per tensor, padding, then the data.

mod header;
mod types;

use std::collections::HashSet;
use std::io::{Read, Seek};

use self::header::{Header, over};
use self::types::block_type;
use crate::defect::{Defect, Stop, quoted};
use crate::dtype::element_count;
use crate::layout::{Format, Layout, Split, TensorSpan, beyond_any_file};
use crate::limits;

const DEFAULT_ALIGNMENT: u64 = 32;
/// Starts the dtype of a tensor whose type is newer than this code. The type's number follows.
const UNKNOWN_TYPE: &str = "GGUF_TYPE_";

/// Whether a file opens with the magic and a small version, which a text about GGUF does not.
pub(crate) fn begins(opening: &[u8]) -> bool {
    matches!(opening, [b'G', b'G', b'U', b'F', _, 0, 0, _, ..])
}

pub(crate) fn read(file: &mut (impl Read + Seek), len: u64) -> Result<Layout, Stop> {
    let mut header = Header::new(file, len)?;
    header.skip(4)?;
    check_version(header.u32()?)?;
    let (tensors, keys) = (header.u64()?, header.u64()?);
    if tensors.max(keys) > len {
        let cause = format!("the header claims {tensors} tensors and {keys} keys in {len} bytes");
        return Err(Defect::damage("truncated", &cause).into());
    }
    if tensors > limits::TENSORS as u64 {
        return Err(over(limits::TENSORS, "tensors"));
    }
    let (alignment, split) = read_metadata(&mut header, keys)?;
    let mut spans =
        (0..tensors).map(|_| read_record(&mut header)).collect::<Result<Vec<_>, _>>()?;
    refuse_repeated_names(&spans)?;

    let data_start = header.position.next_multiple_of(alignment);
    for span in &mut spans {
        span.offset =
            span.offset.checked_add(data_start).ok_or_else(|| beyond_any_file(&span.name))?;
    }
    cut_unknown_types(&mut spans, len);
    let mut layout = Layout::of_spans(Format::Gguf, spans, len)?;
    layout.split = split;
    layout.note_unknown_dtypes(has_unknown_type);
    let (mut end, mut between) = (data_start, 0);
    for span in layout.tensors.iter().filter(|span| span.len > 0) {
        between += span.offset.saturating_sub(end.next_multiple_of(alignment));
        end = span.offset + span.len;
    }
    layout.defects.extend(Defect::unclaimed("gap", between, "between the tensors"));
    let trailing = len.saturating_sub(end.next_multiple_of(alignment));
    layout.defects.extend(Defect::unclaimed("trailing-bytes", trailing, "after the last tensor"));
    Ok(layout)
}

fn check_version(version: u32) -> Result<(), Defect> {
    match version {
        2 | 3 => Ok(()),
        0 => Err(Defect::malformed("the GGUF version is 0")),
        0x0100_0000.. => Err(Defect::not_understood("the tensors are big-endian")),
        _ => Err(Defect::not_understood(&format!("GGUF version {version} is not read"))),
    }
}

/// Passes over the metadata, and returns the alignment and what it says of a split.
fn read_metadata(
    header: &mut Header<impl Read + Seek>,
    keys: u64,
) -> Result<(u64, Option<Split>), Stop> {
    let mut alignment = DEFAULT_ALIGNMENT;
    let (mut number, mut count, mut tensors) = (None, None, None);
    for _ in 0..keys {
        match (header.name()?.as_str(), header.u32()?) {
            ("general.alignment", header::U32) => alignment = header.u32()?.into(),
            ("general.alignment", _) => alignment = 0,
            ("split.no", kind) => number = header.natural(kind)?,
            ("split.count", kind) => count = header.natural(kind)?,
            ("split.tensors.count", kind) => tensors = header.natural(kind)?,
            (_, kind) => header.skip_values(kind, 1, 0)?,
        }
    }
    if alignment == 0 {
        return Err(Defect::malformed("general.alignment is not a positive 32-bit number").into());
    }
    // Merging with llama.cpp leaves the keys in place, with a count of 0.
    let Some(count) = count.filter(|&count| count > 0) else {
        return Ok((alignment, None));
    };
    let number = number.or((count == 1).then_some(0)).filter(|&number| number < count);
    let number = number.ok_or_else(|| Defect::malformed("split.no is not below split.count"))?;
    Ok((alignment, Some(Split { number, count, tensors })))
}

/// The offset counts from the start of the data. The length of an unknown type is left at zero.
fn read_record(header: &mut Header<impl Read + Seek>) -> Result<TensorSpan, Stop> {
    let name = header.name()?;
    let rank = header.u32()?;
    if rank as usize > limits::RANK {
        return Err(over(limits::RANK, "dimensions in one tensor"));
    }
    let mut shape = (0..rank).map(|_| header.u64()).collect::<Result<Vec<_>, _>>()?;
    shape.reverse();
    let (id, offset) = (header.u32()?, header.u64()?);
    let (dtype, len) = match block_type(id) {
        None => (format!("{UNKNOWN_TYPE}{id}"), 0),
        Some(block) => {
            let whole_blocks = shape.last().unwrap_or(&1).is_multiple_of(block.elements);
            let len = (element_count(&shape).filter(|_| whole_blocks))
                .and_then(|count| (count / block.elements).checked_mul(block.bytes));
            (block.dtype.to_owned(), len.ok_or_else(|| beyond_any_file(&name))?)
        }
    };
    Ok(TensorSpan { name, dtype, shape, offset, len, aliases: Vec::new() })
}

fn refuse_repeated_names(spans: &[TensorSpan]) -> Result<(), Defect> {
    let mut seen = HashSet::new();
    spans.iter().find(|span| !seen.insert(&span.name)).map_or(Ok(()), |span| {
        let cause = format!("the header names tensor {} more than once", quoted(&span.name));
        Err(Defect::malformed(&cause).about(&span.name))
    })
}

fn has_unknown_type(span: &TensorSpan) -> bool {
    span.dtype.starts_with(UNKNOWN_TYPE)
}

/// A tensor of unknown type reaches to the next tensor, or to the end of the file.
fn cut_unknown_types(spans: &mut [TensorSpan], len: u64) {
    spans.sort_by_key(|span| span.offset);
    let mut next = len;
    for span in spans.iter_mut().rev().filter(|span| !span.shape.contains(&0)) {
        if has_unknown_type(span) {
            // One byte at least, so that a file that ends before the tensor is seen to be short.
            span.len = next.saturating_sub(span.offset).max(1);
        }
        next = span.offset;
    }
}
