//! Escapes untrusted text, so that it cannot control a terminal or reorder what is shown.

use std::borrow::Cow;

/// Control codes, and the marks that reorder text on a screen.
pub fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |c: char| if is_active(c) { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(spell).collect()
}
