//! Finds out which of the model's files a folder holds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use shardstore_folder::{CHECKOUT_MARKER, STAGING_DIR};

use crate::compare::identify;
use crate::error::IoContext;
use crate::files::if_found;
use crate::format::revision::folders_of;
use crate::placing::Found;
use crate::read::Reader;
use crate::{FileEntry, Id, Result, Revision};

/// The contents of a folder, as they are compared with more and more revisions.
pub(super) struct Survey<'a> {
    reader: &'a Reader,
    folder: &'a Path,
    /// Each with the stored file that it equals.
    pub identified: BTreeMap<PathBuf, (Found, FileEntry)>,
    pub strangers: Vec<Found>,
    /// Whether there are folders that were not entered, as no revision so far has files in them.
    pub has_unknown_folders: bool,
    pub known_folders: HashSet<String>,
    compared: HashSet<(String, Id)>,
}

impl<'a> Survey<'a> {
    pub fn new(reader: &'a Reader, folder: &'a Path) -> Self {
        let (identified, strangers, known_folders, compared) = Default::default();
        let has_unknown_folders = false;
        Self { reader, folder, identified, strangers, has_unknown_folders, known_folders, compared }
    }

    /// Compares the files that are not yet identified with `revisions`, of which the likeliest come
    /// first. It enters only the folders of those revisions, and the folders for which `is_wanted`
    /// is true.
    pub fn compare_with<'r>(
        &mut self,
        revisions: impl IntoIterator<Item = &'r Revision>,
        is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<()> {
        let mut held: HashMap<&str, Vec<&FileEntry>> = HashMap::new();
        for file in revisions.into_iter().flat_map(Revision::files) {
            if self.compared.insert((file.path.clone(), file.content)) {
                held.entry(&file.path).or_default().push(file);
            }
        }
        self.known_folders.extend(held.keys().flat_map(|path| folders_of(path)).map(String::from));
        let (mut found, mut is_all_entered) = (BTreeMap::new(), true);
        let mut is_entered = |path: &str| {
            let matters = self.known_folders.contains(path) || is_wanted(path);
            is_all_entered &= matters;
            matters
        };
        walk(self.folder, "", &mut is_entered, &mut found)?;
        found.retain(|location, _| !self.identified.contains_key(location));
        (self.strangers, self.has_unknown_folders) = (Vec::new(), !is_all_entered);

        let candidates_for = |found: &Found| -> Vec<&FileEntry> {
            let at_path = held.get(found.path.as_str()).into_iter().flatten().copied();
            at_path
                .filter(|file| found.metadata.is_file() && file.size == found.metadata.len())
                .collect()
        };
        let to_read = found.values().filter(|found| !candidates_for(found).is_empty());
        let observer = self.reader.storage().observer();
        observer.begin("comparing", to_read.map(|found| found.metadata.len()).sum());
        for (location, found) in found {
            match identify(self.reader, &location, &candidates_for(&found))? {
                Some(file) => _ = self.identified.insert(location, (found, file.clone())),
                None => self.strangers.push(found),
            }
        }
        Ok(())
    }
}

/// Lists what is in `location`, following no link and entering only the folders that `matter`.
pub(super) fn walk(
    location: &Path,
    path: &str,
    matter: &mut dyn FnMut(&str) -> bool,
    found: &mut BTreeMap<PathBuf, Found>,
) -> Result<()> {
    for entry in fs::read_dir(location).at("list", location)? {
        let entry = entry.at("list", location)?;
        let (location, name) = (entry.path(), entry.file_name());
        let path = [path, &name.to_string_lossy()].join(if path.is_empty() { "" } else { "/" });
        let Some(metadata) = if_found(entry.metadata()).at("read", &location)? else { continue };
        if path == STAGING_DIR || path == CHECKOUT_MARKER {
            continue;
        }
        if !metadata.is_dir() {
            found.insert(location.clone(), Found { path, location, metadata });
        } else if matter(&path) {
            walk(&location, &path, matter, found)?;
        }
    }
    Ok(())
}
