//! Picks a codec for a chunk and runs it.

use crate::array::Array;
use crate::forecast::{self, Forecast, forecast};
use crate::{Base, Codec, Element, Estimate, MAX_CHUNK_LEN, general, payload};

/// Predicts payload sizes from a sample, in a few percent of the time that [`encode`] takes.
///
/// It leaves out what zstd would find, so it overrates text and data that repeats.
pub fn estimate(data: &[u8], element: Element, base: Base<'_>) -> Estimate {
    forecast(data, element, base, forecast::QUICK).sizes
}

/// Appends the cheapest payload to `out`. It is never longer than `data`.
///
/// The base is used only if it saves about 2 % or more: see [`Codec::needs_base`].
pub fn encode(data: &[u8], element: Element, base: Option<Base<'_>>, out: &mut Vec<u8>) -> Codec {
    let start = out.len();
    if let Some(codec) = compress(data, element, base, out) {
        return codec;
    }
    out.truncate(start);
    out.extend_from_slice(data);
    Codec::Raw
}

/// Appends a payload for 16-bit differences, which lie near zero or near a bare change of sign.
///
/// It decodes on a base of as many zeros, and is never longer than `words`.
pub fn encode_differences(words: &[u8], out: &mut Vec<u8>) -> Codec {
    let (start, element) = (out.len(), Element::BF16);
    if (MIN_LEN..=MAX_CHUNK_LEN).contains(&words.len()) {
        let zeros = Base { bytes: &vec![0; words.len()], element };
        let codec = payload::encode(&Array::new(words, element), Some(zeros), false, out);
        if let Some(codec) = codec.filter(|_| out.len() - start < words.len()) {
            return codec;
        }
    }
    out.truncate(start);
    out.extend_from_slice(words);
    Codec::Raw
}

/// No header and stream are shorter than this.
const MIN_LEN: usize = 8;

/// Gives `None`, and leaves scraps in `out`, if nothing is shorter than the data.
fn compress(data: &[u8], element: Element, base: Option<Base>, out: &mut Vec<u8>) -> Option<Codec> {
    if !(MIN_LEN..=MAX_CHUNK_LEN).contains(&data.len()) {
        return None;
    }
    let start = out.len();
    let promising = base.and_then(|base| Some((base, promise(data, element, base)?)));
    let mut codec = None;
    if promising.is_some() || element.is_float() {
        let sparse = promising.as_ref().is_some_and(|(_, forecast)| forecast.sparse);
        let base = promising.as_ref().map(|(base, _)| *base);
        codec = payload::encode(&Array::new(data, element), base, sparse, out);
    }
    let size = out.len() - start;
    let codec = codec.filter(|_| size < data.len());

    let repeats = forecast::repeats(data);
    let beyond_zstd = element.is_float()
        || promising.is_some_and(|(_, forecast)| size < forecast.sizes.alone / 4);
    if codec.is_some() && beyond_zstd && !repeats {
        return codec;
    }
    // Text repays a harder search, and quantised weights do not.
    let level = if repeats && !element.is_float() { 3 } else { 1 };
    let frame = general::compress(data, level).filter(|frame| frame.len() < data.len());
    let Some(frame) = frame else { return codec };
    match codec {
        Some(codec) if codec.needs_base() && worth_a_base(size, frame.len()) => Some(codec),
        Some(codec) if !codec.needs_base() && size < frame.len() => Some(codec),
        _ => {
            out.truncate(start);
            out.extend_from_slice(&frame);
            Some(Codec::Zstd)
        }
    }
}

/// The forecast for a base, if it is worth using.
fn promise(data: &[u8], element: Element, base: Base) -> Option<Forecast> {
    let mut outlook = forecast(data, element, base, forecast::QUICK);
    let Estimate { alone, on_base } = outlook.sizes;
    let close_call = on_base.abs_diff(alone) < alone / 12;
    if close_call && data.len() / element.width() >= 2 * forecast::QUICK {
        outlook = forecast(data, element, base, forecast::CAREFUL);
    }
    worth_a_base(outlook.sizes.on_base, outlook.sizes.alone).then_some(outlook)
}

/// A base slows every read, so it must save 2 %.
fn worth_a_base(on_base: usize, alone: usize) -> bool {
    on_base < alone - alone / 50
}
