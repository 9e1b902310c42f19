//! Names that a browser, a download tool or a file manager has changed.

use super::{is_any_weight_file, is_shard_index, is_weight_extension, join, split};

/// The path that a weight file or shard index had before it was renamed, if it was.
pub(crate) fn original_path(path: &str) -> Option<String> {
    let (folder, name) = split(path);
    // wget keeps the query of an address, and numbers a second download.
    let plain = name.split_once("?download").map_or(name, |(plain, _)| plain);
    let plain = match plain.rsplit_once('.') {
        Some((plain, copy)) if matches!(copy.as_bytes(), [b'1'..=b'9']) => plain,
        _ => plain,
    };
    let (stem, extension) = without_copy_mark(plain).rsplit_once('.')?;
    let extension = match is_weight_extension(extension) {
        true => extension.to_ascii_lowercase(),
        false => extension.to_owned(),
    };
    let original = format!("{}.{extension}", without_copy_mark(stem));
    (original != name && (is_any_weight_file(&original) || is_shard_index(&original)))
        .then(|| join(folder, &original))
}

/// Takes off a ` (1)`, ` copy`, ` copy 2` or ` - Copy`.
pub(super) fn without_copy_mark(stem: &str) -> &str {
    fn before_digits(text: &str) -> Option<&str> {
        Some(text.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|it| it.len() < text.len())
    }
    let bracketed = stem.strip_suffix(')').and_then(before_digits);
    let stem = bracketed.and_then(|it| it.strip_suffix('(')).map_or(stem, str::trim_end);
    let unnumbered = before_digits(stem).map_or(stem, str::trim_end);
    [" - Copy", " copy", " (copy)"]
        .iter()
        .find_map(|it| unnumbered.strip_suffix(it))
        .unwrap_or(stem)
}
