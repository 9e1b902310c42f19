//! Estimates, without parsing it, whether parsing a card's HTML could take gigabytes of memory.
//!
//! An HTML parser copies each unclosed styling tag, with its attributes, into every later block. It
//! remembers up to three of each such tag, and one link.

use std::collections::HashMap;

const MOST_TAGS: usize = 30_000;
const LONGEST_TAG: usize = 4096;
const MOST_COPIED_BYTES: usize = 8 << 20;
/// What a copy costs beyond its text.
const TAG_OVERHEAD: usize = 16;
const STYLING_TAGS: [&str; 14] = [
    "a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u",
];

/// Every `<` is taken to begin a tag, wherever it stands, so the estimate is never too low.
pub(super) fn is_cheap_to_parse(html: &str) -> bool {
    let tags = html.matches('<').count();
    if tags > MOST_TAGS {
        return false;
    }
    let (mut left_open, mut longest_link) = (HashMap::<&str, usize>::new(), 0);
    for rest in html.match_indices('<').map(|(at, _)| &html[at + 1..]) {
        let name = rest.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
        if !STYLING_TAGS.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            continue;
        }
        let Some(len) = tag_len(&rest.as_bytes()[..rest.len().min(LONGEST_TAG)]) else {
            return false;
        };
        let (tag, after) = rest.split_at(len);
        let next_tag = after.split_once('<').map_or("", |(_, next)| next);
        match name {
            _ if next_tag.starts_with(&format!("/{name}>")) => {}
            "a" | "A" => longest_link = longest_link.max(len + TAG_OVERHEAD),
            _ => *left_open.entry(tag).or_default() += 1,
        }
    }
    let copied = left_open.iter().map(|(tag, count)| (tag.len() + TAG_OVERHEAD) * count.min(&3));
    (copied.sum::<usize>() + longest_link) * tags <= MOST_COPIED_BYTES
}

/// From a tag's name to its `>`, which a quoted value may hold too. `None` if it does not end.
fn tag_len(tag: &[u8]) -> Option<usize> {
    let until = |from: usize, ends: &dyn Fn(u8) -> bool| {
        Some(from + tag.get(from..)?.iter().position(|&byte| ends(byte))?)
    };
    let past_space = |from| until(from, &|byte| !byte.is_ascii_whitespace());
    let ends_word = |byte: u8| byte.is_ascii_whitespace() || byte == b'>';
    let mut at = until(0, &|byte| ends_word(byte) || byte == b'/')?;
    loop {
        at = until(at, &|byte| !byte.is_ascii_whitespace() && byte != b'/')?;
        if tag[at] == b'>' {
            return Some(at + 1);
        }
        at = past_space(until(at + 1, &|byte| ends_word(byte) || b"/=".contains(&byte))?)?;
        if tag[at] == b'=' {
            at = past_space(at + 1)?;
            at = match tag[at] {
                quote @ (b'"' | b'\'') => until(at + 1, &|byte| byte == quote)? + 1,
                _ => until(at, &ends_word)?,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_blow_up_is_left_unparsed() {
        let row = r#"<tr><td><b><a href="x">1</a></b></td><td><font color=red>2</font></td></tr>"#;
        assert!(is_cheap_to_parse(&row.repeat(2000)));
        assert!(!is_cheap_to_parse(&"<blockquote>".repeat(50_000)));

        let (blocks, long) = ("<p>x".repeat(20_000), "A".repeat(3000));
        let many = String::from_iter((0..3000).map(|number| format!("<B id={number}>")));
        let hidden = ["title=\">", "x=y=\" title=\">", "=\" title = \"></b>"];
        let hidden = hidden.map(|start| format!("<b {start}{long}\">"));
        let links = [3000, 500_000].map(|len| format!("<a href={}>", "A".repeat(len)));
        for open in hidden.iter().chain(&links).chain([&many]) {
            assert!(!is_cheap_to_parse(&format!("<p>{open}{blocks}")), "{open:.30}");
        }
    }
}
