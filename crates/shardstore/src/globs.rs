//! Patterns that pick files or tensors by name.

use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::{Error, Result};

/// A list of glob patterns, in which `*` also matches `/` and `.`.
#[derive(Clone, Debug, Default)]
pub struct Globs {
    set: GlobSet,
    patterns: Vec<String>,
}

impl Globs {
    /// Compiles `patterns`.
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let patterns: Vec<String> = patterns.into_iter().map(Into::into).collect();
        let mut set = GlobSetBuilder::new();
        for pattern in &patterns {
            let bare = pattern.trim_start_matches("./").trim_end_matches('/');
            set.add(Glob::new(bare).map_err(|e| Error::invalid("pattern", pattern, e.kind()))?);
        }
        let set = set.build().map_err(|e| Error::invalid("pattern", patterns.join(" "), e))?;
        Ok(Self { set, patterns })
    }

    /// Whether there are no patterns.
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether a pattern matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.set.is_match(name)
    }

    /// Whether a pattern matches `path`, a folder above it, or one of its parts alone.
    pub fn matches_path(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        [path].into_iter().chain(folders).chain(path.split('/')).any(|name| self.matches(name))
    }
}

impl std::fmt::Display for Globs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.patterns.join(" "))
    }
}
