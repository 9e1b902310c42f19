//! Decides, for each thing in an existing folder, whether it stays, goes or is in the way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use shardstore_folder::{CHECKOUT_MARKER, STAGING_DIR, would_shadow};

use crate::compare::{content_of, identify};
use crate::error::{IoContext, unless_damaged};
use crate::files::if_found;
use crate::format::revision::folders_of;
use crate::history::{History, traces};
use crate::parallel::flatten;
use crate::placing::Found;
use crate::read::Reader;
use crate::{Error, FileEntry, Notice, Result, Revision};

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub incoming: Vec<&'a FileEntry>,
    /// Files of the revision that are already right, whether or not they were asked for.
    pub kept: Vec<(&'a FileEntry, Found)>,
    /// Each with its copy in the store, if it has one.
    pub outgoing: Vec<(Found, Option<FileEntry>)>,
    pub has_file_of_damaged_revision: bool,
    /// Whether an earlier checkout was interrupted while it moved files.
    is_marked: bool,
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
        let history = History::load(reader.storage(), revision.model())?;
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
        let is_entered = |path: &str| known_folders.contains(path) || is_under_wanted(path);
        walk(folder, "", &is_entered, &mut found)?;
        let candidates_for = |found: &Found| -> Vec<&FileEntry> {
            let at_path = held.get(found.path.as_str()).into_iter().flatten().copied();
            at_path
                .filter(|file| found.metadata.is_file() && file.size == found.metadata.len())
                .collect()
        };
        let to_read = found.values().filter(|found| !candidates_for(found).is_empty());
        reader
            .storage()
            .observer()
            .begin("comparing", to_read.map(|found| found.metadata.len()).sum());

        let mut strangers = Vec::new();
        for found in found.into_values() {
            let identity = identify(reader, &found.location, &candidates_for(&found))?;
            let own = revision.find_file(&found.path);
            match (own.filter(|own| identity.is_some_and(|it| it.content == own.content)), identity)
            {
                (Some(own), _) => plan.kept.push((own, found)),
                (_, Some(file)) if reader.knows_file(file)? => {
                    plan.outgoing.push((found, Some(file.clone())));
                }
                (_, identity) => {
                    plan.has_file_of_damaged_revision |= identity.is_some();
                    strangers.push(found);
                }
            }
        }
        let is_in_the_way = |found: &Found| {
            let path = found.path.as_str();
            is_under_wanted(path) || wanted_folders.contains(path) || would_shadow(&paths, path)
        };
        if strangers.iter().any(is_in_the_way) {
            // The files of a forgotten revision may be its last copy. They go only where a new model
            // takes their place, which shows that the user is moving on.
            let mut models = revision.weight_sets().iter().filter(|set| !set.training_state);
            let brings_model = paths.len() == revision.files().len()
                || models.any(|set| set.files.iter().all(|path| is_wanted(path)));
            let (forgotten, rest) = match brings_model {
                true => split_off_forgotten(reader, &history, strangers)?,
                false => (Vec::new(), strangers),
            };
            if forgotten.iter().any(is_in_the_way) {
                // A trace has no paths, so the revision's other files are sought in every folder.
                let mut elsewhere = BTreeMap::new();
                walk(folder, "", &|path| !path.ends_with(".git"), &mut elsewhere)?;
                let was_walked = |it: &Found| folders_of(&it.path).all(is_entered);
                let elsewhere = elsewhere.into_values().filter(|it| !was_walked(it)).collect();
                let (more, _) = split_off_forgotten(reader, &history, elsewhere)?;
                plan.outgoing.extend(forgotten.into_iter().chain(more).map(|found| (found, None)));
            }
            let in_the_way: Vec<Found> = rest.into_iter().filter(is_in_the_way).collect();
            if !force && !in_the_way.is_empty() {
                name_other_model(reader, revision, &in_the_way)?;
                let paths = in_the_way.into_iter().map(|found| found.path).collect();
                return Err(Error::InTheWay { folder: folder.to_owned(), paths });
            }
            plan.outgoing.extend(in_the_way.into_iter().map(|found| (found, None)));
        }
        let kept: HashSet<&str> = plan.kept.iter().map(|(file, _)| file.path.as_str()).collect();
        plan.incoming =
            wanted.into_iter().filter(|file| !kept.contains(file.path.as_str())).collect();
        Ok(plan)
    }

    pub fn moves_files(&self) -> bool {
        self.is_marked || !self.incoming.is_empty() || !self.outgoing.is_empty()
    }

    /// For a store that has proved damaged: takes out the outgoing files that do not decode from it.
    pub fn take_irreplaceable(&mut self, reader: &Reader) -> Result<Vec<Found>> {
        let mut irreplaceable = Vec::new();
        for (found, copy) in std::mem::take(&mut self.outgoing) {
            let decode = |file: &FileEntry| {
                let places = flatten(reader.layouts_of([file]).map(|(_, map)| map?.into_chunks()));
                let chunks = places.map(|place| Ok((place?.chunk, ())));
                unless_damaged(reader.read_each(chunks, |(), bytes| bytes.map(drop), Ok))
            };
            match copy.as_ref().map(decode).transpose()?.flatten() {
                Some(()) => self.outgoing.push((found, copy)),
                None => irreplaceable.push(found),
            }
        }
        Ok(irreplaceable)
    }
}

/// Those of `found` that a forgotten revision of the model had at their paths, and the others.
fn split_off_forgotten(
    reader: &Reader,
    history: &History,
    found: Vec<Found>,
) -> Result<(Vec<Found>, Vec<Found>)> {
    let traces = traces::of_model(history)?;
    let (mut forgotten, mut others) = (Vec::new(), Vec::new());
    for found in found {
        let (path, size) = (&found.path, found.metadata.len());
        let was_held = found.metadata.is_file()
            && traces.iter().any(|trace| trace.may_have_had(path, size))
            && {
                let content = content_of(&reader.storage().workers, path, &found.location)?;
                traces.iter().any(|trace| trace.had(path, size, content))
            };
        if was_held { forgotten.push(found) } else { others.push(found) }
    }
    Ok((forgotten, others))
}

/// Tells the user if the largest of the files is safe in another model.
fn name_other_model(reader: &Reader, revision: &Revision, in_the_way: &[Found]) -> Result<()> {
    let files = in_the_way.iter().filter(|found| found.metadata.is_file());
    let Some(largest) = files.max_by_key(|found| found.metadata.len()) else { return Ok(()) };
    let mut holders = Vec::new();
    for history in History::of_all_models(reader.storage())? {
        let others = history.live().into_iter().filter(|_| history.model != revision.model());
        for slots in Vec::from_iter(others).chunks(256) {
            holders.extend(history.readable(slots)?.into_iter().filter_map(|other| {
                let file = other.find_file(&largest.path)?;
                (file.size == largest.metadata.len()).then(|| (file.clone(), other.reference()))
            }));
        }
    }
    let candidates: Vec<&FileEntry> = holders.iter().map(|(file, _)| file).collect();
    let identity = identify(reader, &largest.location, &candidates)?;
    if let Some((file, holder)) = holders.iter().find(|(file, _)| identity == Some(file)) {
        let (path, holder) = (file.path.clone(), holder.to_string());
        reader.storage().observer().notice(&Notice::OfAnotherModel { path, holder });
    }
    Ok(())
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
