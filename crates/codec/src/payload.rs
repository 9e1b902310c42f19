//! The payload of the float, delta and sparse codecs: a header, the trailing bytes, a stream.
//!
//! The elements that the base has too are a delta or sparse section. The rest, which for the
//! float codec is all of them, are a dense section with no base: the tail.

use crate::array::Array;
use crate::bits::{BitReader, BitWriter};
use crate::cast::cast_into;
use crate::dense::{self, Focus, Source};
use crate::entropy::{Decoder, Encoder, MAX_LANES};
use crate::scratch::Scratch;
use crate::sparse::{self, Changes};
use crate::word::for_words;
use crate::{Base, Codec, DecodeError, Element};

/// Appends a payload, or gives `None` and leaves scraps in `out` if it outgrows the data.
///
/// With a base, the codec is sparse if that is wanted and few enough words changed, or else delta.
pub(crate) fn encode(
    array: &Array,
    base: Option<Base>,
    want_sparse: bool,
    out: &mut Vec<u8>,
) -> Option<Codec> {
    for_words!(array.coded, encode_words(array, base, want_sparse, out))
}

fn encode_words<const W: usize>(
    array: &Array,
    base: Option<Base>,
    want_sparse: bool,
    out: &mut Vec<u8>,
) -> Option<Codec> {
    let coded = array.coded;
    let old = base.map(|base| array.shared_part(base));
    let old = old.as_deref().unwrap_or_default().as_chunks::<W>().0;
    let (new, tail) = array.data.as_chunks::<W>().0.split_at(old.len());
    let changes = (base.is_some() && want_sparse).then(|| Changes::find(new, old, coded)).flatten();
    let lanes = match &changes {
        // Chains hold many patches, so a patch spends more on lanes than its length would say.
        Some(changes) => match changes.count() {
            few @ 0..1024 => lanes_for(4 * few + tail.len()),
            many => lanes_for(16 * many + tail.len()),
        },
        None => lanes_for(new.len() + tail.len()),
    };

    let mut header = BitWriter::new(out);
    header.bits(array.element.code(), 4);
    header.bits(coded.code(), 4);
    header.bits(lanes.ilog2(), 3);
    if let Some(base) = base {
        header.bits(array.element.reading_of(base.element).code(), 4);
        header.number((tail.len() * W / coded.width()) as u32, 0);
    }
    let mut stream = Encoder::new(lanes, array.data.len() / coded.width() * array.element.width());
    let mut encode_dense = |source: Source<W>| {
        let plan = source.plan();
        plan.write_header(&mut header);
        plan.prepend_all(&mut stream);
    };
    if !tail.is_empty() {
        encode_dense(Source::alone(tail, coded, tail.len()));
    }
    let codec = match (base, changes) {
        (None, _) => Codec::Float,
        (Some(_), None) => {
            encode_dense(Source::on_base(new, old, coded, new.len(), Focus::Large));
            Codec::Delta
        }
        (Some(_), Some(changes)) => {
            changes.encode(&mut header, &mut stream);
            Codec::Sparse
        }
    };
    header.finish();
    out.extend_from_slice(array.trailing);
    stream.finish(out).map(|()| codec)
}

/// More lanes decode faster, and each costs about three bytes.
fn lanes_for(values: usize) -> usize {
    match values {
        0..128 => 1,
        128..2048 => 2,
        2048..4096 => 8,
        4096..32_768 => 16,
        32_768..131_072 => 32,
        _ => MAX_LANES,
    }
}

/// The first fields of a header.
#[derive(Clone, Copy)]
struct Shape {
    element: Element,
    coded: Element,
    base: Element,
    lanes: usize,
    /// Whole elements in the chunk.
    count: usize,
    /// How many of them are coded against the base.
    shared: usize,
}

impl Shape {
    fn read(header: &mut BitReader, codec: Codec, len: usize) -> Result<Self, DecodeError> {
        let invalid = DecodeError("the header is not valid");
        let read_element =
            |header: &mut BitReader| Element::from_code(header.bits(4)?).ok_or(invalid);
        let (element, coded) = (read_element(header)?, read_element(header)?);
        let lanes = 1 << header.bits(3)?;
        let count = len / element.width();
        let (base, shared) = if codec.needs_base() {
            (read_element(header)?, count.checked_sub(header.number(0)? as usize).ok_or(invalid)?)
        } else {
            (coded, 0)
        };
        let castable = [element, base].iter().all(|other| other.is_float() == coded.is_float());
        let narrower = coded == element || coded.width() < element.width();
        let valid = castable && narrower && lanes <= MAX_LANES;
        valid.then_some(Self { element, coded, base, lanes, count, shared }).ok_or(invalid)
    }
}

/// Replaces the base in `chunk`, if the codec has one, with the `len` decoded bytes.
pub(crate) fn decode(
    codec: Codec,
    payload: &[u8],
    len: usize,
    chunk: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let mut header = BitReader::new(payload);
    let shape = Shape::read(&mut header, codec, len)?;
    if chunk.len() < shape.shared * shape.base.width() {
        return Err(DecodeError("the base is too short"));
    }
    cast_in_place(chunk, shape.shared, shape.base, shape.coded);
    // Shrinking is left to the end, since growing again would write zeros for nothing.
    grow(chunk, len);
    let coded = &mut chunk[..shape.count * shape.coded.width()];
    let trailing_len = len % shape.element.width();
    let trailing =
        for_words!(shape.coded, decode_words(codec, shape, header, trailing_len, coded))?;
    cast_in_place(chunk, shape.count, shape.coded, shape.element);
    chunk.truncate(len - trailing_len);
    chunk.extend_from_slice(trailing);
    Ok(())
}

/// Decodes the sections, and returns the trailing bytes.
fn decode_words<'a, const W: usize>(
    codec: Codec,
    shape: Shape,
    mut header: BitReader<'a>,
    trailing_len: usize,
    coded: &mut [u8],
) -> Result<&'a [u8], DecodeError> {
    let (shared, tail) = coded.split_at_mut(shape.shared * shape.coded.width());
    let alone = (!tail.is_empty()).then(|| dense::Section::<W>::read(&mut header, false));
    let alone = alone.transpose()?;
    let delta = (codec == Codec::Delta).then(|| dense::Section::<W>::read(&mut header, true));
    let sparse = (codec == Codec::Sparse).then(|| sparse::Section::<W>::read(&mut header));
    let (delta, sparse) = (delta.transpose()?, sparse.transpose()?);
    let (trailing, stream) = header
        .finish()
        .split_at_checked(trailing_len)
        .ok_or(DecodeError("the payload is cut short"))?;

    let mut stream = Decoder::new(stream, shape.lanes)?;
    if let Some(section) = delta {
        section.decode(&mut stream, shared.as_chunks_mut().0);
    }
    if let Some(section) = sparse {
        section.decode(&mut stream, shared.as_chunks_mut().0)?;
    }
    if let Some(section) = alone {
        section.decode(&mut stream, tail.as_chunks_mut().0);
    }
    stream.finish().map(|()| trailing)
}

/// Casts the first `count` elements of `chunk`, which grows if it must.
fn cast_in_place(chunk: &mut Vec<u8>, count: usize, from: Element, to: Element) {
    if from != to {
        let mut original = Scratch::new(count * from.width());
        original.copy_from_slice(&chunk[..count * from.width()]);
        grow(chunk, count * to.width());
        cast_into(&original, from, to, &mut chunk[..count * to.width()]);
    }
}

fn grow(chunk: &mut Vec<u8>, len: usize) {
    chunk.resize(len.max(chunk.len()), 0);
}
