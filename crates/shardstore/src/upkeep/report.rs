//! What `verify` and `repair` say of damage.

use serde::Serialize;

use crate::history::keys::{self, Slot};
use crate::{FileEntry, Id, Revision};

/// What is damaged, if anything.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct VerifyReport {
    /// Whether no problem was found.
    pub ok: bool,
    /// How many revisions were looked at.
    pub revisions: usize,
    /// The bytes that were checked: of packs for a whole store, of files for one revision.
    pub checked_bytes: u64,
    /// The parts of revisions that cannot be read back.
    pub damaged: Vec<Damaged>,
    /// Objects that have newly found damage or have vanished, and tags that are damaged or pin a
    /// missing revision.
    pub damaged_objects: Vec<String>,
    /// The damaged objects that `repair` can restore exactly.
    pub healable: Vec<String>,
    /// How many packs and revision objects have no parity, in a store that keeps it.
    pub unprotected_objects: u64,
    /// Packs whose damage was already known. They make the report fail only if the damage affects a
    /// revision.
    pub awaiting_repair: Vec<String>,
    /// After [`Store::verify_against`](crate::Store::verify_against), the folder's files that the revision does not hold.
    pub not_stored: Vec<NotStored>,
    /// After [`Store::verify_against`](crate::Store::verify_against), the paths in the folder that
    /// commits always skip, such as `.git`.
    pub left_out: Vec<String>,
}

/// A part of a revision that is affected by damage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Damaged {
    /// The model's name.
    pub model: String,
    /// The revision's id.
    pub revision: Id,
    /// The file. `None` if the revision's own object is damaged or has vanished.
    pub path: Option<String>,
    /// The tensor. `None` if the damage lies outside the file's tensors, or if the file's list of
    /// tensors is lost.
    pub tensor: Option<String>,
}

/// A local file that would be lost if it were deleted.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NotStored {
    /// Relative to the folder.
    pub path: String,
    /// `absent` from the revision, `different` in it, or `damaged` in the store.
    pub reason: &'static str,
}

impl VerifyReport {
    pub(super) fn concluded(self) -> Self {
        Self {
            ok: self.damaged.is_empty()
                && self.damaged_objects.is_empty()
                && self.not_stored.is_empty(),
            ..self
        }
    }

    pub(super) fn add_healable(&mut self, key: String) {
        if !self.damaged_objects.contains(&key) {
            self.damaged_objects.push(key.clone());
        }
        self.healable.push(key);
    }

    pub(super) fn add_vanished(&mut self, vanished: &[(String, Slot)]) {
        for (model, slot) in vanished {
            self.revisions += 1;
            self.damaged_objects.push(keys::revision(model, *slot));
            let (model, revision) = (model.clone(), slot.id);
            self.damaged.push(Damaged { model, revision, path: None, tensor: None });
        }
    }

    pub(super) fn add(
        &mut self,
        revision: &Revision,
        file: &FileEntry,
        tensors: &[Option<String>],
    ) {
        self.damaged.extend(tensors.iter().map(|tensor| Damaged {
            model: revision.model().to_owned(),
            revision: revision.id(),
            path: Some(file.path.clone()),
            tensor: tensor.clone(),
        }));
    }
}
