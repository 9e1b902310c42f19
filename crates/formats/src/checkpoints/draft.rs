//! A checkpoint that a format's reader is still filling in.

use std::collections::HashMap;

use super::naming::{Keys, Naming, Saved};
use super::stored::Stored;
use super::{Checkpoint, FileView};
use crate::defect::{Defect, Severity, quoted};
use crate::layout::Layout;
use crate::pieces::PiecedTensor;

/// One lost rank can affect every tensor, so only this many examples of each defect are kept.
const DEFECTS_OF_A_KIND: usize = 8;

pub(super) struct Draft<'a> {
    name: String,
    /// Sorted by path.
    pub files: Vec<FileView<'a>>,
    tensors: Vec<Saved>,
    /// Saved values that may hold more than their tensors show, each with its file.
    unread: Vec<(&'a str, Keys)>,
    defects: Vec<(String, Defect)>,
    counts: HashMap<&'static str, usize>,
    pub is_whole: bool,
}

impl<'a> Draft<'a> {
    pub fn new(name: String, mut files: Vec<FileView<'a>>) -> Self {
        files.sort_by_key(|file| file.path);
        files.dedup_by_key(|file| file.path);
        let is_whole = files.iter().all(|file| file.layout.unaccounted().is_none());
        let (tensors, unread, defects, counts) = Default::default();
        Self { name, files, tensors, unread, defects, counts, is_whole }
    }

    /// The number by which pieces refer to a file.
    pub fn number_of(&self, path: &str) -> Option<u32> {
        self.files.binary_search_by_key(&path, |file| file.path).ok().map(|at| at as u32)
    }

    /// Adds a tensor under the names that it was saved with, of which there is at least one.
    pub fn add(&mut self, names: Vec<Keys>, tensor: PiecedTensor) {
        self.tensors.push(Saved { names, tensor });
    }

    /// Adds a tensor under its own name, which is not taken apart.
    pub fn add_as_named(&mut self, tensor: PiecedTensor) {
        let names = [&tensor.name].into_iter().chain(&tensor.aliases);
        self.add(names.map(|name| Keys { name: name.clone(), ends: Vec::new() }).collect(), tensor);
    }

    /// Adds all of a tensor that lies in one file, under the keys that it has there.
    pub fn add_stored(&mut self, file: u32, stored: &Stored) {
        let layout = self.files[file as usize].layout;
        self.add(stored.names().map(|name| keys_in(layout, name)).collect(), stored.whole(file));
    }

    /// Notes a value that was not read. It spoils the checkpoint unless it is training state.
    pub fn add_unread(&mut self, path: &'a str, keys: Keys) {
        self.unread.push((path, keys));
    }

    /// Reports why the checkpoint is not whole.
    pub fn fault(&mut self, path: &str, defect: Defect) {
        self.is_whole = false;
        self.remark(path, defect);
    }

    pub fn remark(&mut self, path: &str, defect: Defect) {
        let count = self.counts.entry(defect.code).or_default();
        *count += 1;
        if *count <= DEFECTS_OF_A_KIND {
            self.defects.push((path.to_owned(), defect));
        }
    }

    pub fn finish(mut self) -> Checkpoint {
        let naming = Naming::of(&self.tensors);
        for (path, keys) in std::mem::take(&mut self.unread) {
            if !naming.is_training_state(&keys) {
                let cause = format!("{} holds data that is not a plain tensor", quoted(&keys.name));
                self.fault(path, Defect::partly_understood(&cause).about(&keys.name));
            }
        }
        for (_, defect) in self.defects.iter_mut().rev() {
            if let Some(count) =
                self.counts.remove(defect.code).filter(|&it| it > DEFECTS_OF_A_KIND)
            {
                defect.message += &format!(" (and {} more like this)", count - DEFECTS_OF_A_KIND);
            }
        }
        Checkpoint {
            name: self.name,
            files: self.files.iter().map(|file| file.path.to_owned()).collect(),
            tensors: naming.apply(self.tensors),
            wrapper: naming.wrapper,
            prefix: naming.prefix,
            defects: self.defects,
            is_whole: self.is_whole,
        }
    }
}

/// The keys that lead to a tensor of a file.
pub(super) fn keys_in(layout: &Layout, name: &str) -> Keys {
    let ends = layout.contents.key_ends.get(name).cloned().unwrap_or_default();
    Keys { name: name.to_owned(), ends }
}

/// For a file that a checkpoint needs, as `reason` says.
pub(super) fn missing_file(code: &'static str, reason: &str) -> Defect {
    let message = format!("the file is missing, and {reason}; copy it here, or save again");
    Defect::new(Severity::Error, code, message)
}

/// For a save that may be perfectly good, but whose tensors cannot be put together.
pub(super) fn not_assembled(cause: &str) -> Defect {
    let message = format!("{cause}, so the files are handled as they are, not as whole tensors");
    Defect::new(Severity::Note, "opaque", message)
}

/// For data that a checkpoint's files hold and its loader would pass over.
pub(super) fn unused(subject: &str) -> Defect {
    let message = format!(
        "{subject}, as is left when one save overwrites another; save into an empty folder"
    );
    Defect::new(Severity::Warning, "unused-data", message)
}
