//! numpy's `.npy`, a short Python literal and then one array, and `.npz`, a zip of those.

use std::ops::Range;

use crate::contents::{Contents, Strided};
use crate::defect::{Defect, Stop, quoted};
use crate::dtype::element_count;
use crate::layout::{Format, Layout, STORAGE_SUFFIX, TensorSpan};
use crate::limits;
use crate::names::{LONE_TENSOR, UniqueNames};
use crate::source::{Source, number};
use crate::zip::{self, Zip};

const MAGIC: &[u8] = b"\x93NUMPY";
const EXTENSION: &str = ".npy";
/// numpy itself refuses a header of over 10,000 bytes unless it is told to trust the file.
const HEADER_BYTES: u64 = 64 << 10;

pub(crate) fn begins(opening: &[u8]) -> bool {
    let is_array = |name: &[u8]| name.ends_with(EXTENSION.as_bytes());
    opening.starts_with(MAGIC)
        || (opening.starts_with(zip::LOCAL_MAGIC) && zip::first_name(opening).is_some_and(is_array))
}

/// Whether a file ends before it has shown that it is an array or a zip.
pub(crate) fn is_cut_in_magic(file: &[u8]) -> bool {
    MAGIC.starts_with(file) || zip::LOCAL_MAGIC.starts_with(file)
}

pub(crate) fn read(source: &mut Source) -> Result<Layout, Stop> {
    let mut arrays = Arrays::default();
    if source.peek(0, MAGIC.len() as u64)? == MAGIC {
        arrays.add(source, LONE_TENSOR, 0..source.len)?;
    } else {
        let mut zip = Zip::open(source, 0..source.len)?;
        let names: Vec<String> = zip.sizes().map(|(name, _)| name.to_owned()).collect();
        let places = names.iter().map(|name| zip.locate(name)).collect::<Result<Vec<_>, _>>()?;
        arrays.doubt = zip.unclaimed()?;
        for (name, place) in names.iter().zip(places.into_iter().flatten()) {
            arrays.add(source, name.strip_suffix(EXTENSION).unwrap_or(name), place)?;
        }
    }
    let Arrays { spans, contents, doubt, .. } = arrays;
    let views = contents.strided.iter().flat_map(|strided| strided.names.clone()).collect();
    let layout = Layout::of_spans(Format::Numpy, spans, source.len)?;
    Ok(Layout { views, contents, defects: Vec::from_iter(doubt), ..layout })
}

#[derive(Default)]
struct Arrays {
    spans: Vec<TensorSpan>,
    contents: Contents,
    names: UniqueNames,
    doubt: Option<Defect>,
}

impl Arrays {
    /// Adds the `.npy` that takes up `place`.
    fn add(&mut self, source: &mut Source, name: &str, place: Range<u64>) -> Result<(), Stop> {
        let Some((header, offset)) = read_header(source, name, &place)? else {
            let cause = format!("{} is not an array of little-endian numbers", quoted(name));
            self.doubt.get_or_insert_with(|| Defect::partly_understood(&cause).about(name));
            return Ok(());
        };
        let Header { dtype, count, len, shape, is_fortran } = header;
        let end = offset.saturating_add(len);
        if end > place.end {
            let cause =
                format!("array {} is cut off: {} bytes are missing", quoted(name), end - place.end);
            return Err(Defect::damage("truncated", &cause).about(name).into());
        }
        let trailing = Defect::unclaimed("trailing-bytes", place.end - end, "after an array");
        self.doubt = self.doubt.take().or(trailing);

        let (name, aliases) = (self.names.claim(name, ""), Vec::new());
        let mut span = TensorSpan { name, dtype: dtype.to_owned(), shape, offset, len, aliases };
        if is_fortran && count > 0 && span.shape.iter().filter(|&&extent| extent > 1).count() > 1 {
            let strides =
                (0..span.shape.len()).map(|at| span.shape[..at].iter().product()).collect();
            let (names, shape) = (vec![span.name.clone()], span.shape);
            self.contents.strided.push(Strided {
                names,
                dtype: dtype.to_owned(),
                shape,
                offset,
                strides,
            });
            (span.name, span.shape) = (self.names.claim(&span.name, STORAGE_SUFFIX), vec![count]);
            self.contents.storages.insert(span.name.clone());
        }
        self.spans.push(span);
        Ok(())
    }
}

struct Header {
    dtype: &'static str,
    shape: Vec<u64>,
    count: u64,
    len: u64,
    /// Whether the first dimension is the innermost.
    is_fortran: bool,
}

/// Also returns where the data begins. `None` for anything but an array of plain numbers.
fn read_header(
    source: &mut Source,
    name: &str,
    place: &Range<u64>,
) -> Result<Option<(Header, u64)>, Stop> {
    let opening = source.peek(place.start, (place.end - place.start).min(12))?;
    let (fixed, text_len) = match opening.strip_prefix(MAGIC) {
        Some([1, _, len @ ..]) if len.len() >= 2 => (10, number(&len[..2])),
        Some([2 | 3, _, len @ ..]) if len.len() == 4 => (12, number(len)),
        Some([] | [1..=3, ..]) => (12, 0),
        _ => return Ok(None),
    };
    let data_start = place.start + fixed + text_len;
    if data_start > place.end {
        let cause = format!("array {} is cut off inside its header", quoted(name));
        return Err(Defect::damage("truncated", &cause).about(name).into());
    }
    let text = source.peek(place.start + fixed, text_len.min(HEADER_BYTES))?;
    Ok(str::from_utf8(text).ok().and_then(parse_header).map(|header| (header, data_start)))
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (5, 7), }`.
fn parse_header(text: &str) -> Option<Header> {
    let text = text.replace('"', "'").replace(char::is_whitespace, "");
    let after = |key: &str| Some(text.split_once(key)?.1);
    let (order, code) = after("'descr':'")?.split_once('\'')?.0.split_at_checked(1)?;
    let (dtype, width) = match code {
        "b1" => ("BOOL", 1),
        "i1" => ("I8", 1),
        "u1" => ("U8", 1),
        _ if order != "<" => return None,
        "i2" => ("I16", 2),
        "u2" => ("U16", 2),
        "f2" => ("F16", 2),
        "i4" => ("I32", 4),
        "u4" => ("U32", 4),
        "f4" => ("F32", 4),
        "i8" => ("I64", 8),
        "u8" => ("U64", 8),
        "f8" => ("F64", 8),
        "c8" => ("C64", 8),
        "c16" => ("C128", 16),
        _ => return None,
    };
    // Python 2 wrote an `L` after long numbers.
    let extents = after("'shape':(")?.split_once(')')?.0.split_terminator(',');
    let shape: Vec<u64> =
        extents.map(|it| it.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    let count = element_count(&shape).filter(|_| shape.len() <= limits::RANK)?;
    let is_fortran = after("'fortran_order':")?.starts_with("True");
    Some(Header { dtype, shape, count, len: count.checked_mul(width)?, is_fortran })
}
