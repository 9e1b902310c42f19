//! Reads sizes and durations as people write them, for the command and for Python alike.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Reads `5GB`, `1.5 GiB`, `60m` or a number of bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = match prefix.strip_suffix('i') {
        Some(prefix) if !prefix.is_empty() => (prefix, 1024f64),
        _ => (prefix, 1000f64),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim_end().parse::<f64>().ok().zip(power);
    let bytes = bytes.map(|(number, power)| (number * base.powi(power as i32)).round() as u64);
    bytes.filter(|&bytes| bytes > 0).ok_or_else(|| "it must look like 5GB, 60MB or 1GiB".into())
}

/// Reads `90min`, `1d 12h` or `2w`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = duration.ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.ok_or_else(|| "it must look like 90min, 12h, 30d or 2w".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_decimal_and_binary_units() {
        let sizes = ["5GB", "60mb", "1GiB", "1.5 KiB", "4.1M", "700"].map(parse_size);
        assert_eq!(sizes, [5_000_000_000, 60_000_000, 1 << 30, 1536, 4_100_000, 700].map(Ok));
        let bad = ["", "GB", "0", "-1GB", "5XB", "5iB", "inf", "5,5GB"];
        assert!(bad.iter().all(|text| parse_size(text).is_err()));
    }

    #[test]
    fn durations_have_fixed_lengths() {
        assert_eq!(parse_duration("2w"), Ok(Duration::from_secs(14 * 86_400)));
        assert_eq!(parse_duration("1d 12h"), Ok(Duration::from_secs(36 * 3600)));
        assert!(["30", "-1d", "1mo"].iter().all(|text| parse_duration(text).is_err()));
    }
}
