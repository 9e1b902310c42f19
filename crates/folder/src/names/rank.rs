//! The names of files that each rank of a parallel run saves for itself.

use super::split;

/// What the short names of the kinds of parallelism are.
const KINDS: [&str; 5] = ["tp", "pp", "mp", "dp", "ep"];

/// A path such as `consolidated.01.pth` or `mp_rank_01/model.pt`, cut at the numbers of its ranks.
#[derive(Debug, Clone)]
pub(crate) struct RankName<'a> {
    /// The text around the numbers, which the files of a series share.
    pub pattern: Vec<&'a str>,
    /// The rank numbers as written, one for each kind of parallelism.
    digits: Vec<&'a str>,
    pub ranks: Vec<u64>,
    /// The number of ranks, if the name gives it.
    pub count: Option<u64>,
    /// Whether the number is certainly a rank. `rank16` may be an adapter's rank, and `tp4` the
    /// degree of parallelism.
    pub is_certain: bool,
}

impl<'a> RankName<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let (pattern, digits, ranks) = Default::default();
        let mut name = Self { pattern, digits, ranks, count: None, is_certain: false };
        let lower = path.to_ascii_lowercase();
        let (mut rest, mut end) = (0, 0);
        while let Some(start) = path[end..].find(|c: char| c.is_ascii_digit()).map(|at| end + at) {
            end = path.len() - path[start..].trim_start_matches(|c: char| c.is_ascii_digit()).len();
            let number: u64 = path[start..end].parse().ok()?;
            let mut words = lower[..start].trim_end_matches(['_', '-', '.']).rsplit(is_separator);
            let (word, before) = (words.next().unwrap_or(""), words.next().unwrap_or(""));
            let follows_rank = !name.ranks.is_empty() && start - rest <= 4;
            let is_count = (before, word) == ("world", "size")
                || (follows_rank && matches!(word, "of" | "mp") && name.ranks.len() == 1)
                    && (word == "of" || name.pattern[0].ends_with("model"));
            if is_count {
                name.count = Some(number);
                continue;
            }
            let is_certain = (word == "rank" && KINDS.contains(&before))
                || (lower[..start].ends_with("consolidated.") && end - start == 2)
                // DeepSeek writes `model0-mp8`, and Megatron adds the stage as in `mp_rank_00_001`.
                || (lower[..start].ends_with("model") && lower[end..].starts_with("-mp"))
                || (follows_rank && name.is_certain && &path[rest..start] == "_")
                // DeepSpeed's pipelines write `layer_01-model_00-model_states.pt`.
                || (word == "model" && lower[end..].starts_with("-model_states"));
            if is_certain || word == "rank" || KINDS.contains(&word) {
                name.is_certain |= is_certain;
                name.pattern.push(&path[rest..start]);
                name.digits.push(&path[start..end]);
                name.ranks.push(number);
                rest = end;
            }
        }
        name.pattern.push(&path[rest..]);
        name.is_certain |= name.count.is_some();
        (!name.ranks.is_empty()).then_some(name)
    }

    /// Whether the ranks are in the file's own name, and not only in that of a folder.
    pub fn is_in_file_name(&self) -> bool {
        self.pattern.last().is_some_and(|rest| split(rest).1 == *rest)
    }

    /// The path of the file of other ranks in the same series.
    pub fn sibling(&self, ranks: &[u64]) -> String {
        let mut path = self.pattern[0].to_owned();
        for ((rank, digits), after) in ranks.iter().zip(&self.digits).zip(&self.pattern[1..]) {
            let width = if digits.starts_with('0') { digits.len() } else { 0 };
            path += &format!("{rank:0width$}{after}");
        }
        path
    }
}

fn is_separator(c: char) -> bool {
    !c.is_ascii_alphabetic()
}
