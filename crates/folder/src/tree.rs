//! Finds a folder's inspected files by path.

use std::collections::{BTreeMap, HashMap};

use crate::inspect::{Content, Inspection};
use crate::names;
use crate::settings::ModelConfig;

/// The files by path and by folder.
pub(crate) struct Tree<'a> {
    by_path: BTreeMap<&'a str, &'a Inspection>,
    by_folder: HashMap<&'a str, Vec<&'a Inspection>>,
}

impl<'a> Tree<'a> {
    /// Of two files with one path, the later counts.
    pub fn new(files: impl IntoIterator<Item = &'a Inspection>) -> Self {
        let by_path: BTreeMap<_, _> =
            files.into_iter().map(|file| (file.path.as_str(), file)).collect();
        let mut by_folder: HashMap<_, Vec<_>> = HashMap::new();
        for (path, &file) in &by_path {
            by_folder.entry(names::split(path).0).or_default().push(file);
        }
        Self { by_path, by_folder }
    }

    pub fn files(&self) -> impl Iterator<Item = &'a Inspection> {
        self.by_path.values().copied()
    }

    pub fn get(&self, path: &str) -> Option<&'a Inspection> {
        self.by_path.get(path).copied()
    }

    pub fn named(&self, folder: &str, name: &str) -> Option<&'a Inspection> {
        self.get(&names::join(folder, name))
    }

    pub fn config(&self, folder: &str) -> Option<&'a ModelConfig> {
        match &self.named(folder, "config.json")?.content {
            Content::ModelConfig(config) => Some(config),
            _ => None,
        }
    }

    pub fn in_folder(&self, folder: &str) -> impl Iterator<Item = &'a Inspection> {
        self.by_folder.get(folder).into_iter().flatten().copied()
    }
}
