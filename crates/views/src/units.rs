//! Sizes, counts and measured figures, as people read them.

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
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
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
    fn figures_have_three_digits() {
        let figures = [0.0, 0.012_345, 1.0, 123.4, 0.000_123_4, 5e9].map(|it| figure(Some(it)));
        assert_eq!(figures, ["0", "0.0123", "1.00", "123", "1.23e-4", "5.00e9"]);
    }

    #[test]
    fn digits_come_in_threes() {
        assert_eq!([0, 999, 1000, 12_003_040].map(grouped), ["0", "999", "1,000", "12,003,040"]);
    }
}
