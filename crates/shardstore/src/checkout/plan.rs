//! Decides, for each thing in an existing folder, whether it stays, goes or is in the way.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use shardstore_folder::{CHECKOUT_MARKER, would_shadow};

use super::CheckoutOptions;
use super::survey::{Survey, walk};
use crate::compare::{content_of, identify};
use crate::error::{IoContext, unless_damaged};
use crate::format::revision::folders_of;
use crate::history::keys::Slot;
use crate::history::{History, Recent, traces};
use crate::parallel::flatten;
use crate::placing::{Found, LocalChunks};
use crate::read::Reader;
use crate::{Error, FileEntry, Notice, Result, Revision};

/// The folder is first compared with this many revisions on each side of the wanted one, and only
/// then with the whole history.
const NEIGHBOURS: usize = 3;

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
        options: &CheckoutOptions,
    ) -> Result<Self> {
        let mut plan = Self {
            is_marked: folder.join(CHECKOUT_MARKER).symlink_metadata().is_ok(),
            ..Self::default()
        };
        if fs::read_dir(folder).at("list", folder)?.next().is_none() {
            return Ok(Self::for_new_folder(wanted));
        }
        let paths: Vec<&str> = wanted.iter().map(|file| file.path.as_str()).collect();
        let is_wanted = |path: &str| paths.binary_search(&path).is_ok();
        let is_under_wanted = |path: &str| folders_of(path).chain([path]).any(is_wanted);
        let wanted_folders: HashSet<&str> =
            paths.iter().flat_map(|path| folders_of(path)).collect();
        let is_in_the_way = |found: &Found| {
            let path = found.path.as_str();
            is_under_wanted(path) || wanted_folders.contains(path) || would_shadow(&paths, path)
        };

        let recent = Recent::load(reader.storage(), revision.model())?;
        let previous = options.previous.as_ref().filter(|it| it.model() == revision.model());
        let likely =
            previous.map_or_else(|| neighbours(&recent, revision), |it| Ok(vec![it.clone()]))?;
        let mut survey = Survey::new(reader, folder);
        survey.compare_with([revision].into_iter().chain(&likely), &is_under_wanted)?;
        let is_settled = match previous {
            // The checkout of `previous` already removed the files of all other revisions.
            Some(_) => !survey.strangers.iter().any(is_in_the_way),
            None => survey.strangers.is_empty() && !survey.has_unknown_folders,
        };
        if !is_settled {
            let others = recent.readable(&recent.whole()?.live())?;
            survey.compare_with(others.iter().rev(), &is_under_wanted)?;
        }

        let Survey { identified, mut strangers, known_folders, .. } = survey;
        let is_entered = |path: &str| known_folders.contains(path) || is_under_wanted(path);
        let mut replaced =
            identified.values().filter(|(_, file)| same_in(revision, file).is_none());
        let holder = |(_, file): &(_, _)| likely.iter().find(|it| same_in(it, file).is_some());
        if let Some(holder) = replaced.find_map(holder) {
            reader.add_packs_of(holder)?;
        }
        for (found, file) in identified.into_values() {
            if let Some(own) = same_in(revision, &file) {
                plan.kept.push((own, found));
            } else if reader.knows_file(&file)? {
                plan.outgoing.push((found, Some(file)));
            } else if let Some(previous) = previous.filter(|it| same_in(it, &file).is_some())
                && recent.find(previous.id())?.is_none_or(|slot| recent.is_forgotten(slot.id))
            {
                plan.outgoing.push((found, None));
            } else {
                plan.has_file_of_damaged_revision = true;
                strangers.push(found);
            }
        }
        if strangers.iter().any(is_in_the_way) {
            // The files of a forgotten revision may be its last copy. They are removed only if this
            // checkout brings a whole model, which shows that the user means to replace them.
            let mut models = revision.weight_sets().iter().filter(|set| !set.training_state);
            let brings_model = paths.len() == revision.files().len()
                || models.any(|set| set.files.iter().all(|path| is_wanted(path)));
            let (forgotten, rest) = match brings_model {
                true => split_off_forgotten(reader, recent.whole()?, strangers)?,
                false => (Vec::new(), strangers),
            };
            if forgotten.iter().any(is_in_the_way) {
                // A trace holds only hashes of paths, so every folder must be searched for the
                // revision's other files.
                let mut elsewhere = BTreeMap::new();
                walk(folder, "", &mut |path| !path.ends_with(".git"), &mut elsewhere)?;
                let was_walked = |it: &Found| folders_of(&it.path).all(is_entered);
                let elsewhere = elsewhere.into_values().filter(|it| !was_walked(it)).collect();
                let (more, _) = split_off_forgotten(reader, recent.whole()?, elsewhere)?;
                plan.outgoing.extend(forgotten.into_iter().chain(more).map(|found| (found, None)));
            }
            let in_the_way: Vec<Found> = rest.into_iter().filter(is_in_the_way).collect();
            if !options.force && !in_the_way.is_empty() {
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

    /// What the outgoing files offer as bases for the incoming ones.
    pub fn local_chunks(&self, reader: &Reader) -> Result<LocalChunks> {
        let (mut local, mut stored) = (LocalChunks::default(), Vec::new());
        for (found, copy) in self.outgoing.iter().filter(|_| !self.incoming.is_empty()) {
            let at = self.incoming.binary_search_by(|file| file.path.cmp(&found.path));
            let is_alike =
                |it: &&FileEntry| found.metadata.is_file() && found.metadata.len() == it.size;
            match (copy, at.ok().map(|at| self.incoming[at]).filter(is_alike)) {
                (Some(copy), _) => stored.push((found, copy)),
                (None, Some(successor)) => local.add_cut_like(reader, found, successor)?,
                (None, None) => {}
            }
        }
        local.add_stored(reader, &stored).map(|()| local)
    }

    /// Call this once the store has proved damaged. It removes and returns the outgoing files that
    /// can no longer be decoded from the store.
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

/// The file of `revision` that has the path and the bytes of `file`.
fn same_in<'r>(revision: &'r Revision, file: &FileEntry) -> Option<&'r FileEntry> {
    revision.find_file(&file.path).filter(|own| own.content == file.content)
}

/// The live revisions just before and after `revision`, one of which a folder most likely holds.
fn neighbours(recent: &Recent, revision: &Revision) -> Result<Vec<Revision>> {
    let own = Slot::from(revision);
    let live = recent.since(own.time)?.live();
    let before = live.iter().rev().filter(|slot| **slot < own).take(NEIGHBOURS);
    let after = live.iter().filter(|slot| **slot > own).take(NEIGHBOURS);
    recent.readable(&Vec::from_iter(before.chain(after).copied()))
}

/// Splits `found` into the files that a forgotten revision of the model had at the same paths, and
/// the others.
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
