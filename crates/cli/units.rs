//! Sizes, counts, times and durations, as people read and write them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// Three digits in decimal units, as the Hub and disk makers use.
pub fn size(bytes: u64) -> String {
    let (mut value, mut units) = (bytes as f64, ["kB", "MB", "GB", "TB", "PB", "EB"].into_iter());
    let mut unit = "B";
    while value >= 999.5 {
        (value, unit) = (value / 1000.0, units.next().unwrap_or(unit));
    }
    let decimals = if unit == "B" || value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$} {unit}")
}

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

/// Three digits of a measured number, or a dash where there is none.
pub fn figure(number: Option<f64>) -> String {
    match number {
        None => "-".into(),
        Some(0.0) => "0".into(),
        Some(number) if (0.001..1000.0).contains(&number.abs()) => {
            format!("{number:.*}", (2.0 - number.abs().log10().floor()) as usize)
        }
        Some(number) => format!("{number:.2e}"),
    }
}

pub fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    format!("{percent:.*} %", if percent < 1.0 { 2 } else { 1 })
}

/// As in "1 file" and "12,000 files".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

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
    fn sizes_have_three_digits() {
        let sizes = [0, 999, 1000, 999_499, 999_500, 12_340_000, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "999 B", "1.00 kB", "999 kB", "1.00 MB", "12.3 MB", "18.4 EB"]);
    }

    #[test]
    fn sizes_are_read_in_decimal_and_binary_units() {
        let sizes = ["5GB", "60mb", "1GiB", "1.5 KiB", "4.1M", "700"].map(parse_size);
        assert_eq!(sizes, [5_000_000_000, 60_000_000, 1 << 30, 1536, 4_100_000, 700].map(Ok));
        let bad = ["", "GB", "0", "-1GB", "5XB", "5iB", "inf", "5,5GB"];
        assert!(bad.iter().all(|text| parse_size(text).is_err()));
    }

    #[test]
    fn figures_have_three_digits() {
        let figures = [0.0, 0.012_345, 1.0, 123.4, 0.000_123_4, 5e9].map(|it| figure(Some(it)));
        assert_eq!(figures, ["0", "0.0123", "1.00", "123", "1.23e-4", "5.00e9"]);
    }

    #[test]
    fn durations_have_fixed_lengths() {
        assert_eq!(parse_duration("2w"), Ok(Duration::from_secs(14 * 86_400)));
        assert_eq!(parse_duration("1d 12h"), Ok(Duration::from_secs(36 * 3600)));
        assert!(["30", "-1d", "1mo"].iter().all(|text| parse_duration(text).is_err()));
    }
}
