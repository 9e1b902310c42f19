//! Whether some spans leave out any part of a tensor.

use std::collections::BTreeMap;
use std::ops::Range;

use shardstore_derive::Span;

/// Whether each of `len` bytes lies in a span. Spans of several runs must share their stride.
pub(super) fn is_covered(len: u64, spans: &[Span]) -> bool {
    let width = spans.iter().find(|span| span.count > 1).map_or(len, |span| span.stride);
    // Treat the tensor as rows of `width` bytes, so that each span covers some rectangles. For each
    // column, this lists the rows of the rectangles that begin or end there.
    let mut edges: BTreeMap<u64, Vec<(Range<u64>, bool)>> = BTreeMap::from([(0, Vec::new())]);
    for span in spans.iter().filter(|span| span.count == 1 || span.stride == width) {
        let (mut at, end) = (span.start, span.start + span.len);
        while at < end {
            let (row, column) = (at / width, at % width);
            let columns = (end - at).min(width - column);
            let rows = if columns == width { (end - at) / width } else { 1 };
            for (edge, begins) in [(column, true), (column + columns, false)] {
                edges.entry(edge).or_default().push((row..row + rows * span.count, begins));
            }
            at += rows * columns;
        }
    }
    let mut boxes: BTreeMap<(u64, u64), i64> = BTreeMap::new();
    edges.range(..width).all(|(_, changes)| {
        for (rows, begins) in changes {
            *boxes.entry((rows.start, rows.end)).or_default() += if *begins { 1 } else { -1 };
        }
        boxes.retain(|_, count| *count > 0);
        let reach = |reach, &(start, end): &(u64, u64)| (start <= reach).then(|| end.max(reach));
        boxes.keys().try_fold(0, reach).is_some_and(|rows| rows * width >= len)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_marking_each_byte() {
        let (mut rng, mut covered) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let span = |_| {
                let (start, tensor) = (rng.u64(0..12) * rng.u64(0..2), 0);
                let (len, count) = match rng.bool() {
                    true => (rng.u64(1..=12 - start), 1),
                    false => (rng.u64(1..=4 - start % 4), rng.u64(1..=3 - start / 4)),
                };
                Span { tensor, start, len, stride: if count > 1 { 4 } else { len }, count }
            };
            let spans: Vec<_> = (0..6).map(span).collect();
            let has = |at| spans.iter().flat_map(|it| it.runs()).any(|run| run.contains(&at));
            assert_eq!(is_covered(12, &spans), (0..12).all(has), "{spans:?}");
            covered += usize::from(is_covered(12, &spans));
        }
        assert!((500..4500).contains(&covered), "{covered}");
    }
}
