//! Decides, for each thing in an existing folder, whether it stays, goes or is in the way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use shardstore_folder::{CHECKOUT_MARKER, STAGING_DIR, Stamp, would_shadow};

use super::compare::identify;
use crate::error::IoContext;
use crate::files::if_found;
use crate::format::revision::folders_of;
use crate::history::History;
use crate::read::Reader;
use crate::{Error, FileEntry, Result, Revision};

/// Something in the folder that is no folder itself, as it was when it was judged.
pub(super) struct Found {
    pub path: String,
    pub location: PathBuf,
    pub metadata: Metadata,
}

impl Found {
    pub fn is_unchanged(&self) -> bool {
        fs::symlink_metadata(&self.location)
            .is_ok_and(|now| Stamp::of(&now) == Stamp::of(&self.metadata))
    }

    pub fn is_executable(&self) -> bool {
        self.metadata.permissions().mode() & 0o100 != 0
    }
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub incoming: Vec<&'a FileEntry>,
    /// Files of the revision that are already right, whether or not they were asked for.
    pub kept: Vec<(&'a FileEntry, Found)>,
    pub outgoing: Vec<Found>,
    /// Whether an earlier checkout was interrupted while it moved files.
    pub is_marked: bool,
}

impl<'a> Plan<'a> {
    pub fn for_new_folder(wanted: Vec<&'a FileEntry>) -> Self {
        Self { incoming: wanted, ..Self::default() }
    }

    pub fn for_folder(
        reader: &Reader,
        folder: &Path,
        revision: &'a Revision,
        wanted: Vec<&'a FileEntry>,
        force: bool,
    ) -> Result<Self> {
        let mut plan = Self {
            is_marked: folder.join(CHECKOUT_MARKER).symlink_metadata().is_ok(),
            ..Self::default()
        };
        let is_empty = fs::read_dir(folder).at("list", folder)?.next().is_none();
        let history = History::load(reader.store(), revision.model())?;
        let others = if is_empty { Vec::new() } else { history.readable(&history.live())? };
        // What the model has ever held at each path, the likeliest first.
        let mut held: HashMap<&str, Vec<&FileEntry>> = HashMap::new();
        let mut seen = HashSet::new();
        for file in [revision].into_iter().chain(others.iter().rev()).flat_map(Revision::files) {
            if seen.insert((&file.path, file.content)) {
                held.entry(&file.path).or_default().push(file);
            }
        }
        let paths: Vec<&str> = wanted.iter().map(|file| file.path.as_str()).collect();
        let is_wanted = |path: &str| paths.binary_search(&path).is_ok();
        let is_under_wanted = |path: &str| folders_of(path).chain([path]).any(is_wanted);
        let known_folders: HashSet<&str> = held.keys().flat_map(|path| folders_of(path)).collect();
        let wanted_folders: HashSet<&str> =
            paths.iter().flat_map(|path| folders_of(path)).collect();

        let mut found = BTreeMap::new();
        walk(
            folder,
            "",
            &|path| known_folders.contains(path) || is_under_wanted(path),
            &mut found,
        )?;
        let candidates_for = |found: &Found| -> Vec<&FileEntry> {
            let at_path = held.get(found.path.as_str()).into_iter().flatten().copied();
            at_path
                .filter(|file| found.metadata.is_file() && file.size == found.metadata.len())
                .collect()
        };
        let to_read = found.values().filter(|found| !candidates_for(found).is_empty());
        reader.store().observer.begin("comparing", to_read.map(|found| found.metadata.len()).sum());

        let mut in_the_way = Vec::new();
        for found in found.into_values() {
            let path = found.path.as_str();
            let identity = identify(reader, &found.location, &candidates_for(&found))?;
            if let Some(own) = revision
                .find_file(path)
                .filter(|own| identity.is_some_and(|it| it.content == own.content))
            {
                plan.kept.push((own, found));
            } else if identity.map_or(Ok(false), |file| reader.knows_file(file))? {
                plan.outgoing.push(found);
            } else if is_under_wanted(path)
                || wanted_folders.contains(path)
                || would_shadow(&paths, path)
            {
                in_the_way.push(found);
            }
        }
        if !force && !in_the_way.is_empty() {
            let paths = in_the_way.into_iter().map(|found| found.path).collect();
            return Err(Error::InTheWay { folder: folder.to_owned(), paths });
        }
        plan.outgoing.extend(in_the_way);
        let kept: HashSet<&str> = plan.kept.iter().map(|(file, _)| file.path.as_str()).collect();
        plan.incoming =
            wanted.into_iter().filter(|file| !kept.contains(file.path.as_str())).collect();
        Ok(plan)
    }

    pub fn moves_files(&self) -> bool {
        self.is_marked || !self.incoming.is_empty() || !self.outgoing.is_empty()
    }
}

/// Lists what is in `location`, following no link and entering only the folders that `matter`.
fn walk(
    location: &Path,
    path: &str,
    matter: &dyn Fn(&str) -> bool,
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
