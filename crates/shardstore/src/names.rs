//! What models and tags may be called, and how a name becomes one part of a key.

use crate::{Error, Result};

/// Leaves room under the 255 bytes that filesystems allow a name.
const MAX_ESCAPED_LEN: usize = 240;

pub(crate) fn check_model(name: &str) -> Result<()> {
    if name.matches('/').count() > 1 || name.starts_with(['/', '.']) {
        return Err(Error::invalid("model name", name, "it must look like `name` or `org/name`"));
    }
    check_parts("model name", name)
}

pub(crate) fn check_tag(name: &str) -> Result<()> {
    if looks_like_id(name) {
        return Err(Error::invalid("tag", name, "eight or more hex digits would read as an id"));
    }
    check_parts("tag", name)
}

pub(crate) fn looks_like_id(text: &str) -> bool {
    text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn check_parts(what: &'static str, name: &str) -> Result<()> {
    let reason = if name.split('/').any(|part| part.is_empty() || part.starts_with(['.', '-'])) {
        "each part must begin with a letter, a digit or `_`"
    } else if !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+/".contains(c)) {
        "only ASCII letters, digits and `. _ - + /` are allowed"
    } else if escape(name).len() > MAX_ESCAPED_LEN {
        "it is too long"
    } else {
        return Ok(());
    };
    Err(Error::invalid(what, name, reason))
}

/// Turns a name into one part of a key. Names that differ only in case stay distinct, even on a
/// filesystem that ignores case.
pub(crate) fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for c in name.chars() {
        match c {
            '/' => escaped.push('='),
            '+' => escaped.push_str("!_"),
            'A'..='Z' => escaped.extend(['!', c.to_ascii_lowercase()]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// `None` for a part that [`escape`] cannot have made from a valid name.
pub(crate) fn unescape(part: &str) -> Option<String> {
    let mut name = String::new();
    let mut chars = part.chars();
    while let Some(c) = chars.next() {
        name.push(match c {
            '=' => '/',
            '!' => match chars.next()? {
                '_' => '+',
                letter => letter.to_ascii_uppercase(),
            },
            _ => c,
        });
    }
    (check_parts("name", &name).is_ok() && escape(&name) == part).then_some(name)
}

/// The few `known` names that someone who typed `wanted` may have meant.
pub(crate) fn nearest<'a>(wanted: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let contained = if name.contains(&wanted) { 0.7 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&wanted, &name).max(contained)
    };
    let mut near: Vec<_> = known.into_iter().map(|name| (likeness(name), name)).collect();
    near.retain(|(likeness, _)| *likeness >= 0.5);
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(3).map(|(_, name)| name.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_case_apart_and_reverses() {
        assert_eq!(escape("Org/llama-3.1+X"), "!org=llama-3.1!_!x");
        assert_eq!(unescape("!org=llama-3.1!_!x").as_deref(), Some("Org/llama-3.1+X"));
        for foreign in ["Org", "a!", "!1", ".DS_Store", "a b"] {
            assert_eq!(unescape(foreign), None, "{foreign}");
        }
    }

    #[test]
    fn names_that_could_be_misread_are_refused() {
        for name in ["", "a/b/c", "../a", "a/..", "/a", "a/", "a@b", "a~1", "-a", "a=b", "é"] {
            assert!(check_model(name).is_err(), "{name}");
        }
        assert!(check_tag("deadbeef").is_err());
        assert!(check_tag("release/v1.0").is_ok());
    }
}
