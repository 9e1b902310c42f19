//! Judges a folder from its files' headers. Nothing here touches a disk.

mod companions;
mod each_file;
mod index_tensors;
mod indexed;
mod sets;
mod unindexed;

use std::collections::{BTreeMap, HashMap};

use shardstore_formats::TensorSpan;

pub(crate) use companions::check_trainer_checkpoint;

use crate::findings::Findings;
use crate::inspect::Inspection;
use crate::names;
use crate::report::{CheckReport, WeightSet};

/// A tensor and the file that holds it.
pub(crate) type Placed<'a> = (&'a Inspection, &'a TensorSpan);
pub(crate) type SameBytes<'a> = dyn FnMut(Placed, Placed) -> bool + 'a;

/// What the user pointed at. One file on its own is not expected to have its companions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Folder,
    LoneFile,
}

/// Finds the weight sets among all the files of a folder, and every problem that their headers show.
///
/// `same_bytes` is asked only about a tensor name that occurs twice in a set.
pub fn assess(files: &[Inspection], same_bytes: &mut SameBytes) -> CheckReport {
    let mut findings = Findings::default();
    let sets = find_sets(files, Scope::Folder, same_bytes, &mut findings);
    CheckReport::new(files, sets, findings)
}

pub(crate) fn find_sets(
    files: &[Inspection],
    scope: Scope,
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) -> Vec<WeightSet> {
    let tree = Tree::new(files);
    for file in tree.files() {
        each_file::check(file, findings);
    }
    let mut groups = Vec::new();
    if scope == Scope::Folder {
        groups = indexed::group(&tree, findings);
    }
    groups.extend(unindexed::group(&tree, &groups, scope, findings));
    let sets = sets::name_and_count(groups, same_bytes, findings);
    match scope {
        Scope::Folder => companions::check(&tree, &sets, findings),
        Scope::LoneFile => files.iter().for_each(|file| companions::note_unchecked(file, findings)),
    }
    sets
}

/// The files by path and by folder.
struct Tree<'a> {
    by_path: BTreeMap<&'a str, &'a Inspection>,
    by_folder: HashMap<&'a str, Vec<&'a Inspection>>,
}

impl<'a> Tree<'a> {
    fn new(files: &'a [Inspection]) -> Self {
        let by_path: BTreeMap<_, _> = files.iter().map(|file| (file.path.as_str(), file)).collect();
        let mut by_folder: HashMap<_, Vec<_>> = HashMap::new();
        for (path, &file) in &by_path {
            by_folder.entry(names::split(path).0).or_default().push(file);
        }
        Self { by_path, by_folder }
    }

    fn files(&self) -> impl Iterator<Item = &'a Inspection> {
        self.by_path.values().copied()
    }

    fn get(&self, path: &str) -> Option<&'a Inspection> {
        self.by_path.get(path).copied()
    }

    fn named(&self, folder: &str, name: &str) -> Option<&'a Inspection> {
        self.get(&names::join(folder, name))
    }

    fn in_folder(&self, folder: &str) -> impl Iterator<Item = &'a Inspection> {
        self.by_folder.get(folder).into_iter().flatten().copied()
    }
}
