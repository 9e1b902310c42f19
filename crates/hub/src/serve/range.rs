//! Reads a `Range` header.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Whole,
    Part(Range<u64>),
    Unsatisfiable,
}

/// Other units and lists of ranges get the whole file, as HTTP allows. An end is cut to `size`.
pub(super) fn parse(header: &str, size: u64) -> Wanted {
    let ranges = match header.split_once('=') {
        Some((unit, ranges)) if unit.eq_ignore_ascii_case("bytes") => ranges,
        Some(_) => return Wanted::Whole,
        None => return Wanted::Unsatisfiable,
    };
    let ranges: Option<Vec<_>> = ranges.split(',').map(|it| parse_one(it.trim(), size)).collect();
    match ranges.as_deref() {
        Some([only]) if !only.is_empty() => Wanted::Part(only.clone()),
        Some(several) if several.iter().any(|range| !range.is_empty()) => Wanted::Whole,
        _ => Wanted::Unsatisfiable,
    }
}

fn parse_one(range: &str, size: u64) -> Option<Range<u64>> {
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    Some(match range.split_once('-')? {
        ("", suffix) => size.saturating_sub(number(suffix)?)..size,
        (first, "") => number(first)?..size,
        (first, last) => number(first)?..number(last)?.saturating_add(1).min(size),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_to_the_file() {
        for (header, part) in [("2-4", 2..5), ("7-", 7..10), ("-3", 7..10), ("-99", 0..10)] {
            assert_eq!(parse(&format!("bytes={header}"), 10), Wanted::Part(part), "{header}");
        }
        assert_eq!(parse("bytes=0-99999999999999999999999", 10), Wanted::Part(0..10));
        for header in ["10-", "5-2", "-0", "-", "", "a-b", "+1-2", "1-2-3", "0-1,x"] {
            assert_eq!(parse(&format!("bytes={header}"), 10), Wanted::Unsatisfiable, "{header}");
        }
        assert_eq!(parse("bytes=0-", 0), Wanted::Unsatisfiable);
        assert_eq!(parse("bytes=0-1, 4-5", 10), Wanted::Whole);
        assert_eq!(parse("rows=0-1", 10), Wanted::Whole);
    }
}
