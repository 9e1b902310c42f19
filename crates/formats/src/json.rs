//! JSON as Python writes it and editors save it.

use std::borrow::Cow;

/// Runs `parse` on the standard JSON that `bytes` stand for.
///
/// The bytes may be UTF-8, with or without a byte order mark, or UTF-16 with one. Python's `NaN`,
/// `Infinity` and `-Infinity` are read as `[]`, `["Inf"]` and `["-Inf"]`, which cannot be mistaken
/// for a number or a name.
pub fn parse_json<T>(
    bytes: &[u8],
    parse: impl Fn(&[u8]) -> serde_json::Result<T>,
) -> serde_json::Result<T> {
    let json = as_utf8(bytes);
    match parse(&json) {
        Err(error) if error.is_syntax() => parse(&without_non_finite(json.into_owned())),
        result => result,
    }
}

/// Keeps every length, so that an error still names the right column.
fn without_non_finite(mut json: Vec<u8>) -> Vec<u8> {
    const STAND_INS: [(&str, &str); 3] =
        [("NaN", "[] "), ("Infinity", r#"["Inf"] "#), ("-Infinity", r#"["-Inf"] "#)];
    let (mut at, mut in_string) = (0, false);
    while at < json.len() {
        let mut words = STAND_INS.into_iter();
        if json[at] == b'"' {
            in_string = !in_string;
        } else if in_string {
            at += usize::from(json[at] == b'\\');
        } else if let Some((word, stand_in)) =
            words.find(|it| json[at..].starts_with(it.0.as_bytes()))
        {
            json[at..at + word.len()].copy_from_slice(stand_in.as_bytes());
        }
        at += 1;
    }
    json
}

fn as_utf8(bytes: &[u8]) -> Cow<'_, [u8]> {
    let from_utf16 = |text: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = text.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    match bytes {
        [0xef, 0xbb, 0xbf, text @ ..] => Cow::Borrowed(text),
        [0xff, 0xfe, text @ ..] => from_utf16(text, u16::from_le_bytes),
        [0xfe, 0xff, text @ ..] => from_utf16(text, u16::from_be_bytes),
        text => Cow::Borrowed(text),
    }
}
