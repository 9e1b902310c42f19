//! Quotes the names and paths in commands that messages suggest.

/// `text` as one word of a shell command, in quotes only if it needs them.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_~".contains(c);
    // Shells expand `~` and `=` only at the start of a word.
    match !text.is_empty() && text.chars().all(is_plain) && !text.starts_with(['~', '=']) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
