//! The names of files that were cut into parts with `split`, to be joined with `cat`.

use super::is_any_weight_file;

/// A name such as `X.gguf.part1of2`, `X.gguf.001`, `X.gguf.partaa` or `X.gguf-split-a`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BytePart<'a> {
    /// The path of the file that the parts make.
    pub whole: &'a str,
    /// Letters count from 1, and digits as they are written.
    pub position: u64,
    pub count: Option<u64>,
}

impl<'a> BytePart<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let mut cuts = path.rmatch_indices(['.', '-', '_']).take(4).map(|(at, _)| at);
        let cut = cuts.find(|&at| is_any_weight_file(&path[..at]))?;
        let (whole, ending) = (&path[..cut], path[cut + 1..].to_ascii_lowercase());
        let labelled = ending.strip_prefix("part").or_else(|| ending.strip_prefix("split"));
        let number = labelled.unwrap_or(&ending).trim_start_matches(['.', '-', '_']);
        let (position, count) = match (number.split_once("of"), number.as_bytes()) {
            (Some((position, count)), _) => {
                let parse = |digits: &str| digits.trim_matches(['-', '_']).parse::<u64>().ok();
                (parse(position)?, Some(parse(count)?))
            }
            (None, [last @ b'a'..=b'z']) if labelled.is_some() => {
                (u64::from(last - b'a') + 1, None)
            }
            (None, [first @ b'a'..=b'z', last @ b'a'..=b'z'])
                if labelled.is_some() || *first == b'a' =>
            {
                (u64::from(first - b'a') * 26 + u64::from(last - b'a') + 1, None)
            }
            // A bare number without a leading zero is a step, or a second download.
            _ if labelled.is_some() || number.starts_with('0') => (number.parse().ok()?, None),
            _ => return None,
        };
        Some(Self { whole, position, count })
    }
}
