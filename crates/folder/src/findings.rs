//! A single problem, and a collection that summarises large numbers of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use shardstore_formats::Severity;

const TENSORS_PER_FILE: usize = 5;
const TENSORS_PER_CODE: usize = 25;
const FILES_PER_CODE: usize = 200;
/// A name may promise any number of files, so only this many missing paths are recorded.
const PATHS_PER_FINDING: usize = 4096;

/// Something wrong with a folder, or worth knowing about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// A stable name for the kind of finding, such as `missing-shard`.
    pub code: String,
    /// The file or folder concerned, relative to the top, which is `.`.
    pub path: String,
    /// The tensor concerned, if it is about one.
    #[serde(default)]
    pub tensor: Option<String>,
    /// The cause and what to do. It names the tensor but not the path.
    pub message: String,
}

impl Finding {
    /// A finding that is about no tensor in particular.
    pub fn new(
        severity: Severity,
        code: impl Into<String>,
        path: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        let path = Some(path.into()).filter(|path| !path.is_empty()).unwrap_or_else(|| ".".into());
        Self { severity, code: code.into(), path, tensor: None, message: message.into() }
    }

    pub(crate) fn about(mut self, tensor: &str) -> Self {
        self.tensor = Some(tensor.to_owned());
        self
    }
}

/// Keeps the first few findings of each kind and counts the rest.
#[derive(Default)]
pub(crate) struct Findings {
    kinds: BTreeMap<(Severity, String), Kind>,
}

#[derive(Default)]
struct Kind {
    kept: Vec<Finding>,
    kept_by_path: HashMap<String, usize>,
    folded: usize,
    /// The path of all folded findings, if they share one.
    folded_path: String,
    /// Every path concerned, whether or not its finding was kept.
    paths: BTreeSet<String>,
}

impl Findings {
    pub fn error(&mut self, code: &str, path: &str, message: impl Into<String>) {
        self.push(Finding::new(Severity::Error, code, path, message));
    }

    pub fn warning(&mut self, code: &str, path: &str, message: impl Into<String>) {
        self.push(Finding::new(Severity::Warning, code, path, message));
    }

    pub fn note(&mut self, code: &str, path: &str, message: impl Into<String>) {
        self.push(Finding::new(Severity::Note, code, path, message));
    }

    pub fn push(&mut self, finding: Finding) {
        let kind = self.kinds.entry((finding.severity, finding.code.clone())).or_default();
        if !kind.paths.contains(&finding.path) {
            kind.paths.insert(finding.path.clone());
        }
        let room = if finding.tensor.is_some() { TENSORS_PER_CODE } else { FILES_PER_CODE };
        let in_file = kind.kept_by_path.get(&finding.path).copied().unwrap_or(0);
        if kind.kept.len() < room && in_file < TENSORS_PER_FILE {
            kind.kept_by_path.insert(finding.path.clone(), in_file + 1);
            kind.kept.push(finding);
            return;
        }
        if kind.folded == 0 {
            kind.folded_path = finding.path;
        } else if kind.folded_path != finding.path {
            kind.folded_path.clear();
        }
        kind.folded += 1;
    }

    /// Records the further paths that an error is about, which has been reported once for all.
    pub fn extend_error(&mut self, code: &str, paths: impl Iterator<Item = String>) {
        let kind = self.kinds.entry((Severity::Error, code.to_owned())).or_default();
        kind.paths.extend(paths.take(PATHS_PER_FINDING));
    }

    pub fn has(&self, severity: Severity, code: &str, path: &str) -> bool {
        let kind = self.kinds.get(&(severity, code.to_owned()));
        kind.is_some_and(|kind| kind.paths.contains(path))
    }

    /// The severity, code and path of every finding, folded or not.
    pub fn all(&self) -> impl Iterator<Item = (Severity, &str, &str)> {
        self.kinds.iter().flat_map(|((severity, code), kind)| {
            kind.paths.iter().map(move |path| (*severity, &**code, &**path))
        })
    }

    /// The worst first, then by code, then in the order found.
    pub fn into_sorted(self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for ((severity, code), kind) in self.kinds {
            findings.extend(kind.kept);
            if kind.folded > 0 {
                let message = format!("and {} more of this kind", kind.folded);
                findings.push(Finding::new(severity, code, kind.folded_path, message));
            }
        }
        findings
    }
}

/// Names the first few of `total` things and counts the rest.
pub(crate) fn first_few(names: impl Iterator<Item = impl AsRef<str>>, total: u64) -> String {
    let shown: Vec<String> =
        names.take(5).map(|name| shardstore_formats::quoted(name.as_ref())).collect();
    match total - shown.len() as u64 {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// A count with its noun: `1 shard`, `2 shards`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
