//! Judges a folder from its files' headers. Nothing here touches a disk.

mod assembled;
mod companions;
mod config;
mod each_file;
mod index_tensors;
mod indexed;
mod leftovers;
mod parts;
mod pipeline;
mod ranks;
mod rivals;
mod roles;
mod sets;
mod unindexed;
mod weights;

use std::collections::HashSet;

use shardstore_formats::TensorSpan;

pub(crate) use companions::check_trainer_checkpoint;

use crate::findings::Findings;
use crate::inspect::{Inspection, external_data};
use crate::report::{CheckReport, WeightSet};
use crate::tree::Tree;
use crate::unread;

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
/// `same_bytes` is asked only about tensors of one name and size, in two files.
pub fn assess(files: &[Inspection], same_bytes: &mut SameBytes) -> CheckReport {
    let mut findings = Findings::default();
    let external = external_data(files);
    let tree = Tree::new(files.iter().chain(&external));
    let sets = find_sets(&tree, Scope::Folder, same_bytes, &mut findings);
    CheckReport::new(&tree, sets, findings)
}

pub(crate) fn find_sets(
    tree: &Tree,
    scope: Scope,
    same_bytes: &mut SameBytes,
    findings: &mut Findings,
) -> Vec<WeightSet> {
    let is_folder = scope == Scope::Folder;
    let mut groups = if is_folder { indexed::group(tree, findings) } else { Vec::new() };
    groups.extend(assembled::group(tree, &paths_in(&groups)));
    let claimed = paths_in(&groups);
    groups.extend(unindexed::group(tree, &groups, scope, same_bytes, findings));
    let mut sets = sets::name_and_count(groups, same_bytes, findings);

    parts::check_byte_parts(tree, findings);
    if is_folder {
        parts::check_split_names(tree, findings);
        ranks::check(tree, &claimed, findings);
        pipeline::check(tree, findings);
        rivals::check_renamed(tree, findings);
    }
    roles::assign(tree, &mut sets, findings);
    assembled::report_defects(&mut sets, findings);
    weights::check_empty_files(tree, findings);

    let models = unread::whole_models(tree, &sets, findings);
    each_file::check(tree, &models, findings);
    if is_folder {
        models.iter().for_each(|set| config::check(tree, set, findings));
        rivals::check_preferred(tree, &models, same_bytes, findings);
        companions::check(tree, &sets, findings);
    } else {
        tree.files().for_each(|file| companions::note_unchecked(file, findings));
    }
    sets
}

fn paths_in<'a>(groups: &[sets::Group<'a>]) -> HashSet<&'a str> {
    groups.iter().flat_map(|group| &group.files).map(|file| &*file.path).collect()
}
