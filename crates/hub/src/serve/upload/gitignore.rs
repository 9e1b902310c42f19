//! The files that a model's `.gitignore` keeps out. Clients leave it to the Hub to say which.

use globset::{GlobBuilder, GlobMatcher};
use shardstore::Revision;

use crate::serve::site::Site;

const MAX_LEN: u64 = 256 << 10;

pub(super) struct Ignored(Vec<Rule>);

struct Rule {
    pattern: GlobMatcher,
    is_exception: bool,
    is_for_folders: bool,
}

impl Ignored {
    pub fn by_revision(site: &Site, revision: &Revision) -> shardstore::Result<Self> {
        let mut text = Vec::new();
        if revision.files().iter().any(|file| file.path == ".gitignore") {
            site.snapshot(revision)?.read_file(".gitignore", ..MAX_LEN, &mut text)?;
        }
        Ok(Self::by(&String::from_utf8_lossy(&text)))
    }

    /// As in git, a line that is no pattern matches nothing.
    pub fn by(text: &str) -> Self {
        let rule = |line: &str| {
            let wanted = line.strip_prefix('!').unwrap_or(line);
            let name = wanted.strip_suffix('/').unwrap_or(wanted);
            let pattern = match name.contains('/') {
                true => name.trim_start_matches('/').to_owned(),
                false => format!("**/{name}"),
            };
            // To git, braces are plain text.
            let pattern = ['{', '}'].iter().fold(pattern, |pattern, brace| {
                let escaped = format!("\\{brace}");
                pattern.replace(&escaped, &brace.to_string()).replace(*brace, &escaped)
            });
            let pattern = GlobBuilder::new(&pattern).literal_separator(true).build().ok()?;
            let (is_exception, is_for_folders) = (wanted != line, name != wanted);
            Some(Rule { pattern: pattern.compile_matcher(), is_exception, is_for_folders })
        };
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim_end);
        let lines = lines.filter(|line| (1..1000).contains(&line.len()) && !line.starts_with('#'));
        Self(lines.take(5000).filter_map(rule).collect())
    }

    pub fn has(&self, path: &str) -> bool {
        let is_ignored = |path: &str, is_folder: bool| {
            let fits = |it: &&Rule| (is_folder || !it.is_for_folders) && it.pattern.is_match(path);
            self.0.iter().rfind(fits).is_some_and(|rule| !rule.is_exception)
        };
        is_ignored(path, false) || path.match_indices('/').any(|it| is_ignored(&path[..it.0], true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_mean_what_they_mean_to_git() {
        let ignored =
            Ignored::by("# notes\r\n*.log\r\n!keep.log\r\nruns/\r\n/.env\r\n[\r\n*.{a,b}");
        for path in ["a.log", "x/a.log", "runs/keep.log", "x/runs/y", ".env", "x.{a,b}"] {
            assert!(ignored.has(path), "{path}");
        }
        for path in ["keep.log", "runs", "x/.env", "a.logs", "x.a", "# notes"] {
            assert!(!ignored.has(path), "{path}");
        }
    }
}
