//! Predicts from a sample what each way of coding a chunk would cost.

use crate::array::Array;
use crate::dense::{Focus, Source};
use crate::word::for_words;
use crate::{Base, Element, Estimate, sample};

/// Enough elements to tell a good base from a poor one.
pub(crate) const QUICK: usize = 1024;

/// Enough to tell a gain of a few percent from none.
pub(crate) const CAREFUL: usize = 16_384;

pub(crate) struct Forecast {
    pub sizes: Estimate,
    /// Whether the changes are few enough, or bunched enough, for a sparse patch.
    pub sparse: bool,
}

/// Looks at about `budget` elements.
pub(crate) fn forecast(data: &[u8], element: Element, base: Base, budget: usize) -> Forecast {
    let element = element.or_byte();
    let base = Base { element: element.reading_of(base.element), ..base };
    let count = data.len() / element.width();
    let shared = count.min(base.bytes.len() / base.element.width());
    let pick = |bytes: &[u8], width: usize, end: usize| {
        let mut picked = Vec::with_capacity(budget * width);
        for run in sample::runs(count, budget).take_while(|run| run.start < end) {
            picked.extend_from_slice(&bytes[run.start * width..run.end.min(end) * width]);
        }
        picked
    };
    let (new, old) =
        (pick(data, element.width(), count), pick(base.bytes, base.element.width(), shared));
    let array = Array::new(&new, element);
    let old = array.shared_part(Base { bytes: &old, ..base });
    let mut forecast = for_words!(array.coded, from_sample(&array, &old, count, shared));
    for size in [&mut forecast.sizes.alone, &mut forecast.sizes.on_base] {
        *size = data.len().min(*size + FIXED_COST);
    }
    forecast
}

/// The bytes of the smallest header and stream.
const FIXED_COST: usize = 8;

/// `array` is a sample of `count` elements, and `old` of the `shared` ones that the base has too.
fn from_sample<const W: usize>(array: &Array, old: &[u8], count: usize, shared: usize) -> Forecast {
    let (new, old) = (array.data.as_chunks::<W>().0, old.as_chunks::<W>().0);
    let words_each = array.coded.width() / W;
    let alone = Source::alone(new, array.coded, count * words_each).cost();
    if old.is_empty() {
        return Forecast { sizes: Estimate { alone, on_base: alone }, sparse: false };
    }
    let new = &new[..old.len()];
    let changed: Vec<bool> = new.iter().zip(old).map(|(new, old)| new != old).collect();
    let changes = changed.iter().filter(|&&changed| changed).count();
    let bunches = changed.windows(2).filter(|pair| pair[1] & !pair[0]).count();
    let delta = match changes {
        0 => 0,
        _ => Source::on_base(new, old, array.coded, shared * words_each, Focus::Large).cost(),
    };
    let tail = (alone as u64 * (count - shared) as u64 / count as u64) as usize;
    Forecast {
        sizes: Estimate { alone, on_base: delta + tail },
        sparse: 16 * bunches <= old.len() && 2 * changes <= old.len(),
    }
}

/// Whether runs of bytes recur, which zstd can use and the array codecs cannot.
pub(crate) fn repeats(data: &[u8]) -> bool {
    let pieces = data.as_chunks::<8>().0;
    let mut seen = [u32::MAX; 1024];
    let (mut sampled, mut repeated) = (0, 0);
    for &piece in sample::runs(pieces.len(), 512).flat_map(|run| &pieces[run]) {
        let piece = u64::from_le_bytes(piece);
        let hash = (piece ^ piece >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (place, mark) = ((hash >> 54) as usize, (hash >> 22) as u32);
        repeated += usize::from(std::mem::replace(&mut seen[place], mark) == mark);
        sampled += 1;
    }
    8 * repeated > sampled
}
