//! The names of weight files, shards and shard indexes.

use super::copies::without_copy_mark;
use super::{is_weight_extension, join, split};

/// The name of a weight file or shard index, taken apart.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct WeightName<'a> {
    pub folder: &'a str,
    /// Stem and variant, such as `diffusion_pytorch_model.fp16`.
    pub base: String,
    /// In lower case. Empty if it is not one that weights have.
    pub extension: String,
    pub number: Option<ShardNumber<'a>>,
}

/// The `-00003-of-00008` of a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShardNumber<'a> {
    /// `None` where a word stands in its place, as in `model-mtp-of-00005`.
    pub position: Option<u64>,
    pub count: u64,
    /// The file name before the position, the position as spelled, and the rest.
    pub spelling: [&'a str; 3],
}

impl<'a> WeightName<'a> {
    pub fn of_file(path: &'a str) -> Self {
        let (folder, name) = split(path);
        let (stem, extension) = match name.rsplit_once('.') {
            Some((stem, extension)) if !stem.is_empty() && is_weight_extension(extension) => {
                (stem, extension)
            }
            _ => (name, ""),
        };
        let extension = extension.to_ascii_lowercase();
        let Some((number, after)) = ShardNumber::find(name, stem.len()) else {
            return Self { folder, base: stem.to_owned(), extension, number: None };
        };
        let before = number.spelling[0].trim_end_matches(['-', '_', '.']);
        // Some writers repeat the extension: `model.safetensors-00001-of-00002.safetensors`.
        let before = before.strip_suffix(&format!(".{extension}")).unwrap_or(before);
        let before = if before.is_empty() { "model" } else { before };
        let after = without_copy_mark(after);
        Self { folder, base: format!("{before}{after}"), extension, number: Some(number) }
    }

    pub fn of_index(path: &'a str) -> Option<Self> {
        let (folder, name) = split(path);
        let (stem, _) = name.rsplit_once('.').filter(|it| it.1.eq_ignore_ascii_case("json"))?;
        let mut parts: Vec<&str> = stem.split('.').collect();
        let marker = parts.iter().rposition(|part| part.eq_ignore_ascii_case("index"))?;
        let extension = parts[..marker].iter().rposition(|part| is_weight_extension(part))?;
        if extension == 0 || name.starts_with("._") {
            return None;
        }
        parts.remove(marker);
        let extension = parts.remove(extension).to_ascii_lowercase();
        Some(Self { folder, base: parts.join("."), extension, number: None })
    }

    /// The base without its variant.
    pub fn stem(&self) -> &str {
        self.base.split_once('.').map_or(&self.base, |(stem, _)| stem)
    }

    /// The variant with its dot, such as `.fp16`, or nothing.
    pub fn variant(&self) -> &str {
        &self.base[self.stem().len()..]
    }

    /// Whether transformers, PEFT or diffusers look for weights under this name.
    pub fn is_standard(&self) -> bool {
        ["model", "pytorch_model", "adapter_model", "diffusion_pytorch_model"]
            .contains(&self.stem())
    }

    pub fn set_name(&self) -> String {
        join(self.folder, &self.base)
    }

    /// The path of the same weights in one file.
    pub fn unsharded(&self) -> String {
        match &*self.extension {
            "" => self.set_name(),
            extension => format!("{}.{extension}", self.set_name()),
        }
    }
}

impl<'a> ShardNumber<'a> {
    /// Also returns what follows the count in the first `stem_len` bytes of `name`.
    fn find(name: &'a str, stem_len: usize) -> Option<(Self, &'a str)> {
        let stem = &name[..stem_len];
        let of = stem.rfind("-of-").or_else(|| stem.rfind("_of_"))?;
        let after = stem[of + 4..].trim_start_matches(|c: char| c.is_ascii_digit());
        let count = &stem[of + 4..stem.len() - after.len()];
        let start = stem[..of].rfind(['-', '_', '.']).map_or(0, |separator| separator + 1);
        let position = stem[start..of].parse().ok();
        // Names such as `best-of-3` and `mix-1-of-8b` are not shard numbers.
        if (position.is_none() && !count.starts_with('0')) || after.starts_with(char::is_alphabetic)
        {
            return None;
        }
        // The ranks of `rank-0-of-2` have the same tensor names, so they are no shards of one set.
        let word = stem[..start].trim_end_matches(['-', '_', '.']).rsplit(['-', '_', '.']).next();
        if word.is_some_and(|word| matches!(word, "rank" | "tp" | "mp")) {
            return None;
        }
        let spelling = [&name[..start], &name[start..of], &name[of..]];
        Some((Self { position, count: count.parse().ok()?, spelling }, after))
    }

    /// The file name of another shard of the same series.
    pub fn sibling(&self, position: u64) -> String {
        let [before, digits, after] = self.spelling;
        let width = if digits.starts_with('0') { digits.len() } else { 0 };
        format!("{before}{position:0width$}{after}")
    }
}
